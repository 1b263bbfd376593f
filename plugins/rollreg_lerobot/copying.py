"""Copying a camera that is video in the source, without decoding it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import Clip
from rollreg.columns import StoredFrames
from rollreg.support import ordered_map
from rollreg_lerobot.depth import depth_scale
from rollreg_lerobot.info import Feature
from rollreg_lerobot.statistics import QUANTILES, EpisodeStatistics
from rollreg_lerobot.video import VideoColumn

_FRAMES_SAMPLED = 3  # Of an episode, for statistics that the source does not state.
_PIXELS_SAMPLED = 100  # Along the longer side of such a frame.


class CopyPlan(NamedTuple):
    """Whether a camera can be copied. Both are None if none of it is unchanged video.

    Attributes:
        details: If it can be copied, what `info.json` is to say of its videos.
        obstacle: If it cannot, why.
    """

    details: Mapping[str, Any] | None = None
    obstacle: str | None = None


def plan_copy(data: rr.Dataset, camera: str) -> CopyPlan:
    """Look at each episode's clip of a camera. Damaged ones are left for the writing to report."""
    first, not_video = None, None
    for episode, plan in ordered_map(partial(_plan_episode, camera), data.episodes):
        if plan is None:
            continue
        if plan.obstacle:
            return CopyPlan(obstacle=f"the clip of episode {episode!r} {plan.obstacle}")
        if plan.details is None:
            not_video = not_video or episode
        elif first is None:
            first = plan.details
        elif _meaning(plan.details) != _meaning(first):
            encodings = " and ".join("{} {}".format(*_meaning(d)) for d in (first, plan.details))
            return CopyPlan(
                obstacle=f"its clips cannot be joined, as their encodings differ ({encodings})"
            )
        if first and not_video:
            return CopyPlan(obstacle=f"episode {not_video!r} has no unchanged video of it")
    return CopyPlan(first)


def _plan_episode(camera: str, episode: rr.Episode) -> tuple[str, CopyPlan | None]:
    with rr.FaultList().catch():
        if not len(episode):
            return episode.id, None
        if not (runs := _stored_frames(episode, camera)):
            return episode.id, CopyPlan()
        if obstacle := _obstacle(_clips(runs)):
            return episode.id, CopyPlan(obstacle=obstacle)
        return episode.id, CopyPlan(_describe(runs[0]))
    return episode.id, None


def _stored_frames(episode: rr.Episode, camera: str) -> list[StoredFrames]:
    """Return where an episode's frames are, or nothing unless all are unchanged video."""
    described = episode.video_frames(camera) or []
    runs = [run for run in described if isinstance(run, StoredFrames)]
    return runs if len(runs) == len(described) else []


def _clips(runs: list[StoredFrames]) -> list[Clip]:
    return [clip for run in runs for clip in Clip.runs(run.video, run.frames)]


def _obstacle(clips: list[Clip]) -> str | None:
    if obstacle := next(filter(None, map(Clip.obstacle, clips)), None):
        return obstacle
    return (
        "is made of parts that cannot be joined"
        if len(set(map(Clip.settings, clips))) > 1
        else None
    )


def _describe(run: StoredFrames) -> dict[str, Any]:
    declared = run.column.feature.details if isinstance(run.column, VideoColumn) else None
    format = run.video.format
    encoding = {"video.codec": format.codec, "video.pix_fmt": format.pixel_format}
    return {**(declared or {"video.is_depth_map": False}), **encoding}


def _meaning(details: Mapping[str, Any]) -> tuple[object, ...]:
    """Return what `info.json` says once for all of a camera's videos, and so has to be equal."""
    encoding = details["video.codec"], details["video.pix_fmt"]
    return *encoding, depth_scale(details), details.get("depth_unit")


def clips_to_copy(episode: rr.Episode, camera: str) -> list[Clip]:
    """Return the clips that make up an episode's frames, in a camera that `plan_copy` accepted."""
    runs = _stored_frames(episode, camera)
    for run in runs:
        run.video.require_stored(run.frames)
    clips = _clips(runs)
    if not clips or _obstacle(clips):
        raise rr.OutputError(f"the video of episode {episode.id!r} has changed: convert it again")
    return clips


def copied_statistics(
    episode: rr.Episode, camera: str, feature: Feature, quantiles: bool
) -> dict[str, Any]:
    """Return the source's statistics of an episode. Those it lacks come from a few key frames."""
    runs = _stored_frames(episode, camera)
    (run, *others), entry = runs, None
    if isinstance(run.column, VideoColumn) and not others:
        entry = run.column.stated_statistics(run)
    if entry is None or (quantiles and not entry.keys() >= QUANTILES.keys()):
        # Nothing normalises pixels by their quantiles, so those alone are not worth more frames.
        steps = _key_steps(runs, 1 if entry else _FRAMES_SAMPLED)
        statistics = EpisodeStatistics(len(steps), quantiles)
        for step in steps:
            frame = episode.read([camera], step, step + 1)[camera]
            stride = -(-max(frame.shape) // _PIXELS_SAMPLED)
            statistics.add(camera, frame[:, ::stride, ::stride], feature)
        entry = statistics.entries()[camera] | (entry or {})
    return {key: value for key, value in entry.items() if quantiles or key not in QUANTILES}


def _key_steps(runs: list[StoredFrames], most: int) -> list[int]:
    """Return some steps, spread through an episode, whose frames are key frames."""
    is_key = [run.video.start_of[run.frames] == run.video.packet_of[run.frames] for run in runs]
    keys = np.flatnonzero(np.concatenate(is_key))
    return [int(share[len(share) // 2]) for share in np.array_split(keys, min(most, len(keys)))]
