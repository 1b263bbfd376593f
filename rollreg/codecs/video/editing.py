"""Taking any frames out of a video with every pixel kept, by copying as many as possible."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from rollreg.codecs.video.clips import Clip
from rollreg.codecs.video.decoding import decode_frames
from rollreg.codecs.video.encoding import lossless_codec, takes_patches
from rollreg.codecs.video.packet_index import PacketIndex
from rollreg.errors import OutputError
from rollreg.sources.locating import locate
from rollreg.spec import Rows

# Margins hold copied frames that nobody asked for. One costs a tenth of a lossless frame or less.
_LEAD_FRAMES, _LEAD_FRAMES_PER_FRAME, _TAIL_FRAMES = 300, 10, 32
_FRAMES_PER_PATCH = 10  # Each patch starts an encoder. With more, all frames are encoded as one.


class VideoEdit:
    """A plan for writing some frames of a video. Making one decodes nothing.

    Frames that refer to frames which are left out cannot be copied. Each run of those becomes a
    patch, which is encoded without loss from the decoded planes.

    Args:
        index: The video.
        frames: The frames' numbers. There is at least one, and they may repeat or skip.
        margins: Whether the result may have other frames before the first and after the last.
        codec: The codec of the result, by its usual name. By default, the video's.

    Attributes:
        lead: How many frames the result has before the first that was asked for.
        encoded: How many frames have to be encoded.
        is_possible: False if some have to be, and no encoder keeps them exactly.
    """

    def __init__(
        self, index: PacketIndex, frames: Rows, *, margins: bool = False, codec: str | None = None
    ) -> None:
        format = index.format
        self._index, self._codec = index, lossless_codec(format, codec or format.codec)
        segments = list(_segments(index, frames, margins)) if codec in (None, format.codec) else []
        self._segments = _with_patches_joined(segments)
        most = max(2, len(frames) // _FRAMES_PER_PATCH) if takes_patches(format) else 0
        if not segments or len(self._patches()) > most:
            self._segments = [frames]
        first = self._segments[0]
        self.lead = frames.item(0) - first.frames.start if isinstance(first, Clip) else 0
        self.encoded = sum(map(len, self._patches().values()))
        self.is_possible = not self.encoded or self._codec is not None

    def _patches(self) -> dict[int, Rows]:
        return {n: part for n, part in enumerate(self._segments) if not isinstance(part, Clip)}

    def encode(self, stem: Path, fps: float) -> list[Path]:
        """Write the patches, to files whose paths start with `stem`, and return those paths.

        Raises:
            DataError: The video is damaged.
            OutputError: The encoder changed a pixel.
        """
        paths = []
        for number, frames in self._patches().items():
            assert self._codec, "the edit has to be possible"
            paths.append(path := _patch_file(stem, number))
            with self._codec.writing(path, self._index.format.stored_size, fps) as add:
                add(decode_frames(self._index, frames.tolist(), "edits", lambda frame: frame))
            self._require_exact(frames, PacketIndex(locate(path)))
        return paths

    def _require_exact(self, frames: Rows, patch: PacketIndex) -> None:
        """Compare a patch with its source, since an encoder ignores options that it lacks."""
        expected = decode_frames(self._index, frames.tolist(), "edits")
        found = decode_frames(patch, range(len(patch)), "edits")
        pairs = zip(expected, found, strict=True)
        if len(patch) != len(frames) or not all(np.array_equal(*pair) for pair in pairs):
            raise OutputError(
                f"this build of PyAV cannot encode frames of {self._index.file} without loss in "
                "their own format: pass video=lossless"
            )

    def clips(self, stem: Path) -> list[Clip]:
        """Return what `write_clips` takes, after `encode` has written the patches to `stem`."""
        is_patched = len(self._segments) > 1
        return [
            part
            if isinstance(part, Clip)
            else Clip(PacketIndex(locate(_patch_file(stem, number))), is_patch=is_patched)
            for number, part in enumerate(self._segments)
        ]


def _patch_file(stem: Path, number: int) -> Path:
    return stem.with_name(f"{stem.name}-{number}.part")


def _segments(index: PacketIndex, frames: Rows, margins: bool) -> Iterator[Clip | Rows]:
    """Yield the clips to copy and the frames to encode, in their order."""
    cuts = [0, *(np.flatnonzero(np.diff(frames) != 1) + 1).tolist(), len(frames)]
    lead = max(_LEAD_FRAMES, _LEAD_FRAMES_PER_FRAME * len(frames)) if margins else 0
    for start, stop in pairwise(cuts):
        run, after = frames[start:stop], _TAIL_FRAMES if margins and stop == len(frames) else 0
        wanted = Clip(index, range(run.item(0), run.item(-1) + 1))
        if clip := wanted.copyable(0 if start else lead, after):
            yield from (run[run < clip.frames.start], clip, run[run >= clip.frames.stop])
        else:
            yield run


def _with_patches_joined(segments: list[Clip | Rows]) -> list[Clip | Rows]:
    joined: list[Clip | Rows] = []
    for part in segments:
        if isinstance(part, Clip):
            joined.append(part)
        elif joined and not isinstance(joined[-1], Clip):
            joined[-1] = np.concatenate([joined[-1], part])
        elif len(part):
            joined.append(part)
    return joined
