"""Getting an episode's frames as image files, for the writers that store them so."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from rollreg.codecs.images import encode_png, image_format
from rollreg.codecs.jpeg import LARGEST_SIDE, encode_jpeg
from rollreg.errors import DataError, UsageError
from rollreg.sources.files import Bytes
from rollreg.spec import Array, Spec
from rollreg.support.values import whole_number

if TYPE_CHECKING:
    from rollreg import Dataset, Episode

DEFAULT_QUALITY = 95
_EPISODES_PROBED = 32
_RUN_BYTES, _RUN_STEPS = 64 << 20, 4096  # The most pixels and steps that are handled at once.


def jpeg_quality(images: str | None, quality: int | None) -> int | None:
    """Check a writer's `quality=`, and return the one to use, or None without `images="jpeg"`."""
    if images != "jpeg":
        if quality is not None:
            raise UsageError("quality= is for JPEG images: give images=jpeg with it")
        return None
    chosen = DEFAULT_QUALITY if quality is None else whole_number("quality", quality, 1)
    if chosen > 100:
        raise UsageError(f"quality must be from 1 to 100, not {chosen}")
    return chosen


def lossy_jpeg_note(fields: Iterable[str], quality: int | None) -> str:
    """Return the note for a conversion's report which says that these fields become JPEG."""
    return f"lossy: JPEG at quality {quality} changes the pixels of {', '.join(map(repr, fields))}"


def fits_jpeg(spec: Spec) -> bool:
    """Return whether a field is colour frames, uint8 (H, W, 3), which JPEG can hold."""
    sides_fit = all(side is None or side <= LARGEST_SIDE for side in spec.shape)
    return fits_png(spec) and spec.dtype == np.uint8 and spec.shape[2] == 3 and sides_fit


def fits_png(spec: Spec) -> bool:
    """Return whether PNG can hold a field: uint8 (H, W, 1 to 4), or uint16 (H, W, 1)."""
    if spec.kind != "image" or spec.channels_first or len(spec.shape) != 3 or 0 in spec.shape:
        return False
    return spec.shape[2] in {"uint8": (1, 2, 3, 4), "uint16": (1,)}.get(spec.dtype.name, ())


def stored_formats(splits: Iterable[Dataset], field: str) -> set[str | None]:
    """Return how the source holds a field's frames: "jpeg", "png", and None for any other way.

    This goes by the first step of up to 32 episodes of each split, and passes over damaged ones.
    """
    formats: set[str | None] = set()
    for data in splits:
        count = len(data.episodes)
        for position in np.linspace(0, count - 1, min(count, _EPISODES_PROBED)).round():
            with suppress(DataError):
                if len(episode := data.episodes[int(position)]):
                    files = episode.encoded(field, 0, 1)
                    formats.add(None if files is None else image_format(files[0]))
    return formats


def runs_to_write(
    episode: Episode, specs: Mapping[str, Spec], images: Mapping[str, int | None]
) -> Iterator[tuple[str, Array | list[Bytes]]]:
    """Yield (field, its next steps) through an episode, in bounded memory.

    Args:
        episode: What to read.
        specs: The fields to read.
        images: Those of the fields whose steps come as a list of image files, not as an array.
            With None nothing is lost: the source's files are kept, and other frames become PNG.
            With a quality, the source's JPEGs are kept, and other frames become JPEG.
    """
    stored = [name for name in images if len(episode) and episode.encoded(name, 0, 1) is not None]
    for name in stored:
        run = min(_RUN_STEPS, max(1, _RUN_BYTES // max(specs[name].nbytes, 1)))
        for start in range(0, len(episode), run):
            yield name, _image_files(episode, name, start, start + run, images[name])
    decoded = [name for name in specs if name not in stored]
    for chunk in episode.chunks(decoded) if decoded else ():
        for name, steps in chunk.items():
            yield name, [_encode(f, images[name]) for f in steps] if name in images else steps


def _image_files(
    episode: Episode, field: str, start: int, stop: int, quality: int | None
) -> list[Bytes]:
    files = episode.encoded(field, start, stop)
    kept = [
        file if quality is None or image_format(file) == "jpeg" else None for file in files or ()
    ]
    if files is not None and all(file is not None for file in kept):
        return list(files)
    frames = episode.read([field], start, stop)[field]
    pairs = zip(kept or [None] * len(frames), frames, strict=True)
    return [_encode(frame, quality) if file is None else file for file, frame in pairs]


def _encode(frame: Array, quality: int | None) -> Bytes:
    return encode_png(frame) if quality is None else encode_jpeg(frame, quality)
