"""The cameras of Diffusion Policy's real robot, in `videos/<episode>/<camera>.mp4` by the store."""

from collections.abc import Iterable, Sequence

import numpy as np

import rollreg as rr
from rollreg.codecs import PacketIndex
from rollreg.columns import VideoColumn, VideoFiles
from rollreg.support import natural_key

FOLDER = "videos"


def find_cameras(
    folder: rr.Source, lengths: Sequence[int], clock: rr.Column | None, fps: float | None
) -> tuple[dict[str, rr.Column], dict[str, str]]:
    """Return a column for each camera that most episodes have, and the reason for each other.

    Args:
        folder: The folder of videos.
        lengths: The number of steps in each episode.
        clock: Each step's time in seconds, if the store has that.
        fps: The rate of the steps, if that is known.
    """
    found: dict[str, set[str]] = {}
    for file in folder.glob("*/*.mp4"):
        found.setdefault(file.stem, set()).add(file.parent.name)
    episodes = list(map(str, range(len(lengths))))
    columns: dict[str, rr.Column] = {}
    unread = {}
    for camera in sorted(found, key=natural_key):
        name = f"camera_{camera}" if camera.isdecimal() else camera  # As Diffusion Policy does.
        if 2 * (count := len(found[camera].intersection(episodes))) < max(len(episodes), 1):
            unread[name] = f"only {count} of {len(episodes)} episodes have this video"
            continue
        files = [folder / episode / f"{camera}.mp4" for episode in episodes]
        columns[name] = _Camera(files, lengths, clock, fps)
    return columns, unread


def rate_of(clock: rr.Column, lengths: Sequence[int]) -> float | None:
    """Return the steps a second in the longest episode, or None if its times do not rise."""
    longest = int(np.argmax(lengths))
    times = clock.read(sum(lengths[:longest]) + np.arange(lengths[longest])).reshape(-1)
    if len(times) < 2 or not (np.diff(times) > 0).all():
        return None
    rate = round(1 / float(np.median(np.diff(times))), 2)
    return int(rate) if rate.is_integer() else rate


class _Camera(VideoColumn):
    """A video for each episode, which starts with its first step and may have a higher rate."""

    def __init__(
        self,
        files: list[rr.Source],
        lengths: Sequence[int],
        clock: rr.Column | None,
        fps: float | None,
    ) -> None:
        super().__init__(VideoFiles(files, lengths).spec, lengths)
        self._files, self._clock, self._fps = files, clock, fps

    def frames(self, episode: int, steps: rr.Rows) -> tuple[PacketIndex, rr.Rows]:
        """Return the frame that is nearest in time to each step."""
        video = self.index(self._files[episode])
        first, stop = self.episodes.bounds[episode : episode + 2]
        if len(video) == stop - first:
            return video, steps
        if self._clock is not None:
            times = self._clock.read(np.append(first, first + steps)).reshape(-1).astype(float)
            times = times[1:] - times[0]
        elif self._fps:
            times = steps / self._fps
        else:
            problem = f"has {len(video)} frames for {stop - first} steps: give their rate as fps="
            raise rr.DataError(problem, video.file)
        period = video.period or 0.0
        if not (times <= video.times[-1] + period * 0.51).all():
            problem = f"ends after {video.times[-1]:.2f} s, before the step at {times.max():.2f} s"
            raise rr.DataError(problem, video.file)
        # Just over half a period, so that rounding cannot decide between two equally near frames.
        return video, np.maximum(video.times.searchsorted(times + period * 0.501, "right") - 1, 0)

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        yield from (self._files[episode] for episode, _, _ in self.episodes.partition(rows))
        yield from self._clock.files(rows) if self._clock is not None else ()

    def fingerprint(self, rows: rr.Rows) -> object:
        return self.episodes.locate(rows), self._fps
