"""Copying a camera that is video in the source, with as little decoding as possible."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import VideoEdit
from rollreg.columns import StoredFrames
from rollreg.support import ordered_map
from rollreg_lerobot.depth import depth_scale
from rollreg_lerobot.info import CODEC, PIXEL_FORMAT, Feature
from rollreg_lerobot.statistics import QUANTILES, Gatherer, as_entry, from_entry, statistics_shape
from rollreg_lerobot.video import CameraVideo

_FRAMES_SAMPLED = 3  # Of an episode, for statistics that the source does not state.
_PIXELS_SAMPLED = 100  # Along the longer side of such a frame.


class CopyPlan(NamedTuple):
    """Whether a camera can be copied. It has no details and no obstacle if none of it is video.

    Attributes:
        details: If it can be copied, what `info.json` is to say of its videos.
        obstacle: If it cannot, why.
        encoded: How many of its frames cannot be copied all the same, and are encoded without loss.
    """

    details: Mapping[str, Any] | None = None
    obstacle: str | None = None
    encoded: int = 0


_PARTLY_VIDEO = CopyPlan(obstacle="only some episodes are video")


def plan_copy(
    data: rr.Dataset, camera: str, margins: bool, details: Mapping[str, Any] | None = None
) -> CopyPlan:
    """Look at each episode's video of a camera. Damaged ones are left for the writing to report.

    Args:
        data: The episodes.
        camera: The field.
        margins: Whether a file may have frames that no episode shows.
        details: What `info.json` already says of the videos. By default, the first episode decides.
    """
    if details is None:
        firsts = (_plan_episode(camera, margins, None, episode) for episode in data.episodes)
        first = next((plan for plan in firsts if plan is not None), CopyPlan())
        if (details := first.details) is None:
            ends_in_video = _is_from_video(camera, data.episodes[-1])
            return first if first.obstacle or not ends_in_video else _PARTLY_VIDEO
    encoded = 0
    for plan in ordered_map(partial(_plan_episode, camera, margins, details), data.episodes):
        if plan is not None and plan.details is None:
            return plan if plan.obstacle else _PARTLY_VIDEO
        encoded += plan.encoded if plan else 0
    return CopyPlan(details, encoded=encoded)


def _plan_episode(
    camera: str, margins: bool, details: Mapping[str, Any] | None, episode: rr.Episode
) -> CopyPlan | None:
    """Return the plan for one episode, or None if it is damaged or empty."""
    with rr.FaultList().catch():
        if not len(episode):
            return None
        if (run := _stored_frames(episode, camera)) is None:
            is_changed = _is_from_video(camera, episode)
            return CopyPlan(obstacle="a transform has changed it" if is_changed else None)
        own = _describe(run)
        if details and _meaning(own) != _meaning(details):
            formats = " and ".join(f"{d.get(CODEC)} {d.get(PIXEL_FORMAT)}" for d in (details, own))
            return CopyPlan(obstacle=f"its encodings differ ({formats})")
        edit = VideoEdit(run.video, run.frames, margins=margins, codec=(details or own).get(CODEC))
        if not edit.is_possible:
            cause = "are not whole groups from a key frame on, in the codec of the others"
            return CopyPlan(obstacle=f"the frames of episode {episode.id!r} {cause}")
        return CopyPlan(own, encoded=edit.encoded)
    return None


def _is_from_video(camera: str, episode: rr.Episode) -> bool:
    with rr.FaultList().catch():
        return any(file.suffix.lower() == ".mp4" for file in episode.files(camera))
    return False


def _stored_frames(episode: rr.Episode, camera: str) -> StoredFrames | None:
    """Return where an episode's frames are, or None unless they are unchanged, in one video."""
    runs = episode.video_frames(camera) or []
    return runs[0] if len(runs) == 1 and isinstance(runs[0], StoredFrames) else None


def _describe(run: StoredFrames) -> dict[str, Any]:
    declared = run.column.feature.details if isinstance(run.column, CameraVideo) else None
    format = run.video.format
    encoding = {CODEC: format.codec, PIXEL_FORMAT: format.pixel_format}
    return {**(declared or {"video.is_depth_map": False}), **encoding}


def _meaning(details: Mapping[str, Any]) -> tuple[object, ...]:
    """Return what `info.json` says once for all of a camera's videos, apart from the codec."""
    return details.get(PIXEL_FORMAT), depth_scale(details), details.get("depth_unit")


def video_edit(episode: rr.Episode, camera: str, feature: Feature, margins: bool) -> VideoEdit:
    """Return how an episode's frames are copied, in a camera that `plan_copy` accepted."""
    if run := _stored_frames(episode, camera):
        run.video.require_stored(run.frames)
        edit = VideoEdit(
            run.video, run.frames, margins=margins, codec=(feature.details or {})[CODEC]
        )
        if edit.is_possible:
            return edit
    raise rr.OutputError(f"the video of episode {episode.id!r} has changed: convert it again")


def copied_statistics(
    episode: rr.Episode, camera: str, feature: Feature, quantiles: bool
) -> rr.Array:
    """Return the source's statistics of an episode. Those it lacks come from a few key frames."""
    run = _stored_frames(episode, camera)
    assert run, "the camera is copied"
    entry = run.column.stated_statistics(run) if isinstance(run.column, CameraVideo) else None
    if entry is None or (quantiles and not entry.keys() >= QUANTILES.keys()):
        # Nothing normalises pixels by their quantiles, so those alone are not worth more frames.
        steps = _key_steps(run, 1 if entry else _FRAMES_SAMPLED)
        stride = -(-max(feature.spec.fixed_shape) // _PIXELS_SAMPLED)
        frames = [episode.read([camera], at, at + 1)[camera][:, ::stride, ::stride] for at in steps]
        gatherer = Gatherer(feature, np.array([len(steps)]))
        gatherer.add(np.concatenate(frames))
        entry = as_entry(gatherer.records()[0], quantiles=True) | (entry or {})
    return from_entry(entry, statistics_shape(feature), len(episode))


def _key_steps(run: StoredFrames, most: int) -> list[int]:
    """Return some steps that are spread through an episode, and are key frames if any are."""
    keys = np.flatnonzero(run.video.start_of[run.frames] == run.video.packet_of[run.frames])
    steps = keys if len(keys) else np.arange(len(run.frames))
    return [int(share[len(share) // 2]) for share in np.array_split(steps, min(most, len(steps)))]
