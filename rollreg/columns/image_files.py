"""A camera that is stored as a PNG or JPEG file for each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import cast

import numpy as np

from rollreg.codecs.images import decode_blocks, decode_image, decode_images, image_shape
from rollreg.columns.base import Column
from rollreg.columns.ranges import Ranges
from rollreg.columns.sinks import Block
from rollreg.errors import DataError, FaultList, UsageError, WrongTypeError
from rollreg.sources.files import Bytes
from rollreg.sources.locating import Location, locate
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec
from rollreg.support.threads import ordered_map

_FILES_AT_ONCE = 32
_FILES_SAMPLED = 5
_REQUESTS_AT_ONCE = 16


class ImageFiles(Column):
    """A column with a PNG or JPEG file for each step.

    Frames are decoded a few at a time, without the GIL, and go straight through any transforms.
    Conversions that keep encoded images take the files' bytes as they are. The frames' size is
    that which most of a few files have. A file that is damaged, or of another size, is an error
    only in its own episode.

    Args:
        files: For each episode, its files in the order of their steps, as `Source.glob` gives
            them. One list of all the files, with the episodes end to end, works too.
        lengths: The number of steps that each episode should have, for instance by its table. An
            episode with more or fewer files then raises when it is read, since nothing says which
            step lacks its frame.

    Raises:
        DataError: There is no file, or none of those that were tried is an image.

    Example:
        >>> from pathlib import Path
        >>> for step in range(3):
        ...     frame = np.full((4, 6, 3), step, np.uint8)
        ...     _ = Path(f"{step}.png").write_bytes(rr.codecs.encode_png(frame))
        >>> camera = rr.columns.ImageFiles([rr.locate(".").glob("*.png")], lengths=[3])
        >>> rr.Dataset({"image": camera}, [3])[2]["image"].shape
        (4, 6, 3)
    """

    access = "step"

    def __init__(
        self,
        files: Iterable[Iterable[Location]] | Iterable[Location],
        lengths: Sequence[int] | None = None,
    ) -> None:
        self._files = _by_episode(files, lengths)
        counts = [len(own) for own in self._files] if lengths is None else list(lengths)
        if len(counts) != len(self._files):
            raise UsageError(f"there are {len(counts)} lengths for {len(self._files)} episodes")
        self._lengths, self._episodes = counts, Ranges(counts)
        self.spec = _commonest_spec([file for own in self._files for file in own])

    def __len__(self) -> int:
        return self._episodes.total

    def files(self, rows: Rows) -> list[Source]:
        episodes, steps = (numbers.tolist() for numbers in self._episodes.locate(rows))
        for episode in set(episodes):
            own, length = self._files[episode], self._lengths[episode]
            if len(own) != length:
                folder = own[0].parent if own else None
                raise DataError(f"has {len(own)} images for an episode of {length} steps", folder)
        return [self._files[episode][step] for episode, step in zip(episodes, steps, strict=True)]

    def blocks(self, rows: Rows) -> Iterator[Block]:
        files, shape, dtype = self.files(rows), self.spec.fixed_shape, self.spec.dtype
        for first in range(0, len(files), _FILES_AT_ONCE):
            own = files[first : first + _FILES_AT_ONCE]
            images = _contents(own)
            try:
                for data, take, put in decode_blocks(images, shape, dtype, None):
                    yield Block(data, take, put + first)
            except DataError:
                for image, file in zip(images, own, strict=True):  # Find out which file it was.
                    decode_images([image], shape, dtype, file)
                raise

    def encoded(self, rows: Rows) -> Sequence[Bytes] | None:
        files = self.files(rows)
        images = _contents(files)
        shapes = [self._checked_shape(*pair) for pair in zip(images, files, strict=True)]
        # A gray file among colour ones is converted as it is decoded, which its bytes are not.
        return images if all(shape == self.spec.shape for shape in shapes) else None

    def check(self, rows: Rows, *, deep: bool) -> None:
        faults = FaultList()
        for file in self.files(rows):
            with faults.catch():
                self._checked_shape(file.read_bytes(), file)
        faults.raise_if_any()

    def _checked_shape(self, image: Bytes, file: Source) -> tuple[int, int, int]:
        """Return the shape in a file's header, unless its size is wrong or it was cut short."""
        shape = image_shape(image, file)
        if shape[:2] != self.spec.shape[:2]:
            raise DataError(f"expected an image of {self.spec.shape}, found {shape}", file)
        if not bytes(image[-12:]).endswith((b"\xff\xd9", b"IEND\xaeB`\x82")):
            decode_image(image, file)  # Some cameras add bytes at the end, so only this can tell.
        return shape


def _by_episode(files: Iterable[object], lengths: Sequence[int] | None) -> list[list[Source]]:
    """Return the files of each episode. One flat list is cut at the lengths, if they fit it."""
    if isinstance(files, str) or not isinstance(files, Iterable):
        raise WrongTypeError(f"ImageFiles takes a list of files for each episode, not {files!r}")
    items = list(files)
    if not any(isinstance(item, str) or not isinstance(item, Iterable) for item in items):
        return [[locate(file) for file in cast("Iterable[Location]", own)] for own in items]
    flat = [locate(cast("Location", file)) for file in items]
    if lengths is None:
        return [flat]
    bounds = Ranges(lengths).bounds
    if bounds[-1] != len(flat):
        raise DataError(f"there are {len(flat)} images for {bounds[-1]} steps", flat[0].parent)
    return [flat[start:stop] for start, stop in pairwise(bounds)]


def _commonest_spec(files: Sequence[Source]) -> Spec:
    if not files:
        raise DataError("expected image files, but there are none")
    faults, specs = FaultList(), Counter[Spec]()
    for position in np.unique(np.linspace(0, len(files) - 1, _FILES_SAMPLED).astype(int)).tolist():
        with faults.catch():
            pixels = decode_image(files[position].read_bytes(), files[position])
            specs[Spec(pixels.shape, pixels.dtype, "image")] += 1
    if not specs:
        faults.raise_if_any()
    return specs.most_common(1)[0][0]


def _contents(files: Sequence[Source]) -> list[bytes]:
    """Return the bytes of the files. Those on a server are fetched side by side."""
    threads = _REQUESTS_AT_ONCE if len(files) > 1 and files[0].is_remote else 0
    return list(ordered_map(Source.read_bytes, files, threads))
