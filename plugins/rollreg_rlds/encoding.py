"""Turning an episode into the Example that holds it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

import rollreg as rr
from rollreg import codecs
from rollreg_rlds.schema import STEPS, TEXT, Leaf

LARGEST_RECORD = (1 << 31) - 1  # Protocol Buffers' limit.
_ZLIB_LEVEL = 2


class ExampleBuilder:
    """Collects an Example's features, a run of items at a time.

    Attributes:
        image_formats: The kinds of file that each image feature holds.
    """

    def __init__(self) -> None:
        self.image_formats: dict[str, set[str]] = {}
        self._strings: dict[str, list[codecs.Bytes]] = {}
        self._numbers: dict[str, list[rr.Array]] = {}
        self._size = 0

    def add_episode(self, episode: rr.Episode, leaves: Mapping[str, Leaf]) -> None:
        """Add these fields. Images that are stored as files are passed through."""
        decoded = []
        for name, leaf in leaves.items():
            self.add(leaf, np.empty((0,) * (len(leaf.shape) + 1), leaf.dtype))  # It may be empty.
            if leaf.encoding == "image" and (files := episode.encoded(name)) is not None:
                self._add_images(leaf, list(files))
            else:
                decoded.append(name)
        for chunk in episode.chunks(decoded) if decoded else ():
            for name, steps in chunk.items():
                try:
                    self.add(leaves[name], steps)
                except (UnicodeError, rr.UsageError) as error:
                    raise rr.DataError(f"RLDS cannot hold this: {error}", field=name) from error

    def add_flags(self, length: int, present: Mapping[str, Leaf]) -> None:
        """Add whichever of `is_first` and `is_last` the fields lack."""
        for name, step in (("is_first", 0), ("is_last", length - 1)):
            if name not in present:
                self._numbers[STEPS + name] = [np.arange(length) == step]

    def add_value(self, leaf: Leaf, value: Any) -> None:
        """Add a feature of the whole episode."""
        self.add(leaf, np.asarray(value, leaf.dtype)[None])

    def add(self, leaf: Leaf, items: rr.Array) -> None:
        """Add a feature's next items (items, ...)."""
        key = leaf.key
        if leaf.stores_shapes:
            shapes = np.tile(items.shape[1:], len(items))
            self._numbers.setdefault(f"{key}/shape", []).append(shapes)
            key = f"{key}/value"
        if leaf.encoding == "image":
            self._add_images(leaf, [codecs.encode_png(pixels) for pixels in items])
        elif leaf.dtype == TEXT:
            self._add_strings(key, [text.encode("utf-8", "surrogateescape") for text in items.flat])
        elif leaf.encoding == "none":
            self._numbers.setdefault(key, []).append(items.reshape(-1))
            self._grow(items.size * (4 if items.dtype.kind == "f" else 1))
        else:
            raw: list[codecs.Bytes] = list(map(codecs.array_bytes, items))
            if leaf.encoding == "zlib":
                raw = [zlib_ng.compress(data, _ZLIB_LEVEL) for data in raw]
            self._add_strings(key, raw)

    def record(self) -> list[codecs.Bytes]:
        """The pieces of the TFRecord."""
        features = self._strings | {k: np.concatenate(runs) for k, runs in self._numbers.items()}
        payload = codecs.encode_example(dict(sorted(features.items())))
        self._size = 0
        self._grow(sum(map(len, payload)))
        return codecs.frame_record(payload)

    def _add_images(self, leaf: Leaf, files: list[codecs.Bytes]) -> None:
        formats = self.image_formats.setdefault(leaf.key, set())
        formats.update(str(codecs.image_format(data)) for data in files)
        self._add_strings(leaf.key, files)

    def _add_strings(self, key: str, strings: list[codecs.Bytes]) -> None:
        self._strings.setdefault(key, []).extend(strings)
        self._grow(sum(map(len, strings)))

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > LARGEST_RECORD:
            raise rr.DataError(
                "RLDS holds an episode in one record of at most 2 GB, and this one is larger: "
                "leave fields out with --fields, or the episode with --episodes"
            )
