"""Turning an episode into the record that holds it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import ExampleWriter, runs_to_write
from rollreg_rlds.schema import TEXT, Leaf

LARGEST_RECORD = ExampleWriter.LIMIT
_ZLIB_LEVEL = 2
_ITEMS_AT_ONCE, _NUMBERS_AT_ONCE = 1 << 14, 1 << 18  # Encoding takes many times their memory.


class RecordBuilder:
    """Collects an episode's features, a run of items at a time. Close it afterwards.

    Args:
        folder: Where a long episode spills to temporary files.

    Attributes:
        image_formats: The kinds of file that each image feature holds.
    """

    def __init__(self, folder: Path) -> None:
        self.image_formats: dict[str, set[str]] = {}
        self._example = ExampleWriter(folder)

    def add_fields(
        self,
        episode: rr.Episode,
        specs: Mapping[str, rr.Spec],
        leaves: Mapping[str, Sequence[Leaf]],
        qualities: Mapping[str, int | None],
    ) -> None:
        """Add an episode's fields.

        Args:
            episode: What to read.
            specs: Its fields.
            leaves: The features that get each field's values.
            qualities: The JPEG quality of each field of images, or None to lose nothing.
        """
        for leaf in (leaf for own in leaves.values() for leaf in own):
            self._add_run(leaf, np.empty((0,) * (len(leaf.shape) + 1), leaf.dtype))  # For no steps.
        for name, steps in runs_to_write(episode, specs, qualities):
            try:
                for leaf in leaves[name]:
                    if isinstance(steps, list):
                        self._add_images(leaf, steps)
                    else:
                        self.add(leaf, steps)
            except (UnicodeError, FloatingPointError) as error:
                raise rr.DataError(f"RLDS cannot hold this: {error}", field=name) from error

    def add_value(self, leaf: Leaf, value: Any, times: int = 1) -> None:
        """Add a feature of the whole episode, or one value for each of so many steps."""
        item = np.asarray(value, leaf.dtype)
        self.add(leaf, np.broadcast_to(item, (times, *item.shape)))

    def add(self, leaf: Leaf, items: rr.Array) -> None:
        """Add a feature's next items (items, ...), as the feature's dtype."""
        count = max(1, min(_ITEMS_AT_ONCE, _NUMBERS_AT_ONCE // max(items[:1].size, 1)))
        for first in range(0, max(len(items), 1), count):
            run = items[first : first + count]
            with np.errstate(over="raise", invalid="ignore"):
                self._add_run(leaf, run.astype(leaf.dtype, copy=False))

    def finish(self) -> list[codecs.Bytes]:
        """Return the pieces of the TFRecord."""
        payload = self._example.finish()
        _require_fit(sum(map(len, payload)))
        return codecs.frame_record(payload)

    def close(self) -> None:
        """Release the temporary files."""
        self._example.close()

    def _add_run(self, leaf: Leaf, items: rr.Array) -> None:
        key = leaf.key
        if leaf.stores_shapes:
            self._extend(f"{key}/shape", np.tile(items.shape[1:], len(items)))
            key = f"{key}/value"
        if leaf.dtype == TEXT:
            self._extend(key, [text.encode("utf-8", "surrogateescape") for text in items.flat])
        elif leaf.encoding == "none":
            self._extend(key, items.reshape(-1))
        elif leaf.encoding == "zlib":
            self._extend(key, [zlib_ng.compress(codecs.array_bytes(i), _ZLIB_LEVEL) for i in items])
        else:
            self._extend(key, list(map(codecs.array_bytes, items)))

    def _add_images(self, leaf: Leaf, files: list[codecs.Bytes]) -> None:
        formats = self.image_formats.setdefault(leaf.key, set())
        formats.update(str(codecs.image_format(data)) for data in files)
        self._extend(leaf.key, files)

    def _extend(self, key: str, values: rr.Array | Sequence[codecs.Bytes]) -> None:
        self._example.extend(key, values)
        _require_fit(self._example.size)


def _require_fit(size: int) -> None:
    if size > LARGEST_RECORD:
        raise rr.DataError(
            "RLDS holds an episode in one record of at most 2 GB, and this one is larger: "
            "leave fields out with --fields, or the episode with --episodes"
        )
