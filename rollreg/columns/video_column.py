"""The base of cameras whose frames are in mp4 files."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rollreg.codecs.video import planes
from rollreg.codecs.video.decoding import decode_frames, grey_samples
from rollreg.codecs.video.mp4 import pyav
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.columns.base import Block, Column
from rollreg.columns.cache import PROCESS_CACHE
from rollreg.columns.ranges import Ranges, group_by
from rollreg.errors import DataError, FaultList
from rollreg.kernels import yuv
from rollreg.sources.changes import FileVersion
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec
from rollreg.support.recycling import Recycler
from rollreg.transforms.base import Transform

# Each block costs as much Python as copying a few small frames into one. Large frames go singly.
_BLOCK_BYTES, _FEWEST_IN_A_BLOCK = 2 << 20, 8
_allocate = Recycler(spare=8, largest=_BLOCK_BYTES)
_Decode: TypeAlias = Callable[[PacketIndex, Iterable[int]], Iterator[Array]]


class StoredFrames(NamedTuple):
    """Some steps of one episode, as frames of a video. `video_frames` returns a list of these.

    Attributes:
        video: The video's index.
        frames: The frame that each step shows.
        column: The column that they are from.
        episode: The episode's position in that column.
        steps: Which of its steps they are.
    """

    video: PacketIndex
    frames: Rows
    column: Column
    episode: int
    steps: Rows


class VideoColumn(Column):
    """A base for cameras whose steps are frames of videos. A subclass defines `frames` and `files`.

    It decodes any frames without playing the file, and lets writers copy them undecoded. To change
    the pixels, override `blocks` alone: the videos are then never copied in place of the steps.

    Args:
        spec: What the frames have to be: RGB as uint8 (H, W, 3), or the samples of a video with
            one deep channel as uint16 (H, W, 1).
        lengths: The number of steps in each episode.

    Attributes:
        episodes: The rows of each episode.
    """

    access = "step"

    def __init__(self, spec: Spec, lengths: Sequence[int]) -> None:
        self.spec, self.episodes = spec, Ranges(lengths)
        self._versions: dict[Source, FileVersion] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_versions": dict(self._versions)}  # Another thread may add to it.

    @abstractmethod
    def frames(self, episode: int, steps: Rows) -> tuple[PacketIndex, Rows]:
        """Return the `index` of an episode's video, and the frame that each of these steps shows.

        Raises:
            DataError: The video is damaged, or lacks a frame.
        """

    def index(self, file: Source) -> PacketIndex:
        """Return a video's index, which is made when it is first needed.

        Raises:
            DataError: It is missing or damaged, has frames of another size, or has changed.
        """
        version = self._versions.get(file) or FileVersion(file)
        version.require_unchanged(now=True)
        index = PROCESS_CACHE.get(self, (file, version.stamp), lambda: PacketIndex(file))
        self._versions[file] = version
        if (size := (index.format.height, index.format.width)) != self.spec.shape[:2]:
            raise DataError(f"expected {self.spec}, found frames of {size}", file)
        return index

    def pixels(self, video: PacketIndex, frames: Iterable[int]) -> Iterator[Array]:
        """Yield these frames, which rise and do not repeat, as steps."""
        if self.spec.dtype == np.uint8:
            return decode_frames(video, frames, id(self))
        samples = decode_frames(video, frames, id(self), grey_samples)
        return map(video.format.orientation.apply, samples)

    def __len__(self) -> int:
        return self.episodes.total

    def blocks(self, rows: Rows) -> Iterator[Block]:
        return _frame_blocks(self, rows, self.pixels, self.spec.nbytes)

    def decoded_with(self, row: int) -> range:
        """Return the rows of the row's episode whose decoding starts at the same key frame."""
        episode, rows = self.episodes.range_of(row)
        video, frames = self.frames(episode, np.arange(len(rows)))
        starts, step = video.start_of[frames], row - rows.start
        others = np.flatnonzero(starts != starts[step])
        first = others[others < step].max(initial=-1) + 1
        return rows[first : others[others > step].min(initial=len(rows))]

    def decoder_version(self) -> str:
        """Return the versions of FFmpeg's libraries."""
        return str(sorted(pyav().library_versions.items()))

    def compact(self) -> tuple[Column, Transform] | None:
        """Return the frames as their YUV planes, and the transform from those to steps."""
        is_plain = type(self).pixels is VideoColumn.pixels and shows_its_videos(self)
        if is_plain and self.spec.dtype == np.uint8 and len(self):
            with FaultList().catch():
                video, _ = self.frames(self.episodes.range_of(0)[0], np.zeros(1, np.int64))
                if planes.can_pack(video.format):
                    return _Planes(self), _PlanesToRgb(self.spec)
        return None

    def check(self, rows: Rows, *, deep: bool) -> None:
        for episode, steps, _ in self.episodes.partition(rows):
            video, frames = self.frames(episode, steps)
            video.require_stored(frames)

    def video_frames(self, rows: Rows) -> list[StoredFrames]:
        """Return where these rows are stored, in their order."""
        owners, steps = self.episodes.locate(rows)
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        runs = zip(owners[starts].tolist(), np.split(steps, starts[1:]), strict=False)
        return [StoredFrames(*self.frames(number, own), self, number, own) for number, own in runs]


def shows_its_videos(camera: VideoColumn) -> bool:
    """Return whether a camera's steps are the frames that its `video_frames` names.

    A subclass with its own `blocks` may change them, unless it defines `video_frames` as well.
    """
    kinds = (vars(kind) for kind in type(camera).__mro__)
    return "video_frames" in next(own for own in kinds if "blocks" in own or "video_frames" in own)


def _frame_blocks(camera: VideoColumn, rows: Rows, decode: _Decode, size: int) -> Iterator[Block]:
    """Yield the distinct frames that these rows show, which have `size` bytes, a few at a time."""
    frames, count = _distinct_frames(camera, rows, decode), min(_BLOCK_BYTES // size, len(rows))
    for first, put in frames:
        if count < _FEWEST_IN_A_BLOCK:
            yield Block(first[None], np.zeros_like(put), put)
            continue
        data, puts = _allocate((count, *first.shape), first.dtype), [put]
        data[0] = first
        for step, own in islice(frames, count - 1):
            data[len(puts)] = step
            puts.append(own)
        take = np.arange(len(puts)).repeat(list(map(len, puts)))
        yield Block(data[: len(puts)], take, np.concatenate(puts))


def _distinct_frames(
    camera: VideoColumn, rows: Rows, decode: _Decode
) -> Iterator[tuple[Array, Rows]]:
    """Yield each frame that these rows show, and the positions of the rows that show it."""
    for episode, steps, positions in camera.episodes.partition(rows):
        video, frames = camera.frames(episode, steps)
        wanted = dict(group_by(frames))
        for step, own in zip(decode(video, wanted), wanted.values(), strict=True):
            yield step, positions[own]


class _Planes(Column):
    """A camera's frames as packed YUV planes."""

    access = "step"

    def __init__(self, camera: VideoColumn) -> None:
        self._camera = camera
        self.spec = Spec((yuv.packed_size(*camera.spec.fixed_shape[:2]),), np.uint8)

    def __len__(self) -> int:
        return len(self._camera)

    def blocks(self, rows: Rows) -> Iterator[Block]:
        return _frame_blocks(self._camera, rows, self._packed, self.spec.nbytes)

    def _packed(self, video: PacketIndex, frames: Iterable[int]) -> Iterator[Array]:
        def pack(frame: Any) -> Array:
            if any(video.format.orientation) or (packed := planes.pack(frame)) is None:
                raise DataError("cannot keep its frames as planes", video.file)
            return packed

        return decode_frames(video, frames, id(self._camera), pack)

    def decoded_with(self, row: int) -> range:
        return self._camera.decoded_with(row)

    def decoder_version(self) -> str:
        return self._camera.decoder_version()

    def files(self, rows: Rows) -> Iterable[Source]:
        return self._camera.files(rows)

    def fingerprint(self, rows: Rows) -> object:
        return "planes", self._camera.fingerprint(rows)


@dataclass(frozen=True)
class _PlanesToRgb(Transform):
    """Turn the steps of `_Planes` into those of their camera, which has this spec."""

    camera: Spec

    def spec(self, step: Spec) -> Spec:
        return self.camera

    def apply(self, data: Array, take: Rows, out: Array, put: Rows, *others: Array) -> None:
        height, width, _ = self.camera.fixed_shape
        yuv.yuv_to_rgb(data, (height, width), take, out, put)
