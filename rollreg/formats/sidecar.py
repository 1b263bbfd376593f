"""What a writer keeps beside its output because the format has no place for it.

That is each field's spec, each episode's id, length and position, and the metadata. `describe`
turns those into JSON data, and `Sidecar` checks that data and puts it back on a dataset. A new
format stores it with `write_manifest` and `read_manifest`. RLDS, LeRobot and single npz files
arrange the same entries in layouts of their own.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rollreg.codecs.json_values import from_json, interpreting, read_json, require_version, to_json
from rollreg.codecs.npy import MAX_EXTENT, MAX_RANK
from rollreg.columns.base import Column
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError
from rollreg.sources.source import Source
from rollreg.spec import Spec
from rollreg.support.values import whole_number

MAX_STEPS = 1 << 40


def describe(data: Dataset) -> dict[str, Any]:
    """Return a dataset's `meta`, `fields` and `episodes` as JSON data, for `Sidecar` to read.

    A format may add keys of its own to the entries, such as the file that holds a field.
    """
    fields = {
        name: {
            "shape": spec.shape,
            "dtype": "str" if spec.kind == "text" else spec.dtype.name,
            "kind": spec.kind,
            "channels_first": spec.channels_first,
        }
        for name, spec in data.specs.items()
    }
    return {"meta": to_json(data.meta), "fields": fields, "episodes": list(describe_episodes(data))}


def describe_episodes(data: Dataset, omit: Collection[str] = ()) -> Iterator[dict[str, Any]]:
    """Yield each episode's `id`, `length`, `stored_at` and `meta` as JSON data.

    Args:
        data: The episodes that were written.
        omit: Keys of their metadata to leave out, since the format holds them itself.
    """
    for episode, stored_at in zip(data.episodes, data.episodes.stored_at.tolist(), strict=True):
        meta = to_json({key: value for key, value in episode.meta.items() if key not in omit})
        yield {"id": episode.id, "length": len(episode), "stored_at": stored_at, "meta": meta}


def write_manifest(path: Path, format: str, version: int, description: Mapping[str, Any]) -> Path:
    """Save what `describe` returned, under the format's name and version, and return `path`."""
    path.write_text(
        json.dumps({"format": format, "version": version, **description}, allow_nan=False)
    )
    return path


def read_manifest(file: Source, format: str, versions: Collection[int] = (1,)) -> Sidecar:
    """Read a file that `write_manifest` saved.

    Raises:
        DataError: It is damaged, belongs to another format, or has none of these versions.
    """
    content = read_json(file)
    if not isinstance(content, dict) or content.get("format") != format:
        raise DataError(f"expected the manifest of rollreg's {format} format", file)
    if content.get("version") not in list(versions):
        require_version(content.get("version"), max(versions), file)
    return Sidecar(content, file)


class Sidecar:
    """A checked description of stored episodes.

    Args:
        description: JSON data as from `describe`. A field's entry may also be the list of its
            shape, dtype, kind and `channels_first`.
        file: Where it was read from, which errors name.

    Attributes:
        description: As given, for the keys that a format has added.
        specs: Each field's spec.
        meta: The metadata of the whole dataset.
        ids: Each episode's id.
        lengths: Each episode's number of steps.
        stored_at: Where each episode started among the source's stored steps.
        episode_meta: Each episode's metadata.

    Raises:
        DataError: An entry is missing or makes no sense, or a length or shape is past its limit.
    """

    def __init__(self, description: Mapping[str, Any], file: Source) -> None:
        self.description, self.file = description, file
        with interpreting(file):
            episodes = list(description["episodes"])
            self.specs = {name: _spec(entry) for name, entry in description["fields"].items()}
            self.meta = dict(from_json(description["meta"]))
            self.ids = [str(entry["id"]) for entry in episodes]
            self.lengths = [whole_number("a length", entry["length"]) for entry in episodes]
            self.stored_at = [whole_number("a position", e["stored_at"], None) for e in episodes]
            self.episode_meta = [dict(from_json(entry["meta"])) for entry in episodes]
            if max(sum(self.lengths), *map(abs, self.stored_at), 0) > MAX_STEPS:
                raise ValueError(f"it counts more than {MAX_STEPS:,} steps, which is the limit")

    def require_lengths(self, lengths: Sequence[int]) -> None:
        """Raise a `DataError` unless these are its episodes' lengths, as another tool may edit."""
        if list(lengths) != self.lengths:
            raise DataError(
                "describes other episodes than the dataset lists. If they were changed on purpose, "
                "delete this file, which holds their original ids and metadata",
                self.file,
            )

    def dataset(
        self, columns: Mapping[str, Column], lengths: Iterable[int | DataError] | None = None
    ) -> Dataset:
        """Return the dataset of these columns, with the ids, positions and metadata kept here.

        Args:
            columns: The steps of each field.
            lengths: As `Dataset` takes them, to mark damaged episodes. By default, those kept here.
        """
        return Dataset(
            columns,
            self.lengths if lengths is None else lengths,
            ids=self.ids,
            episode_meta=self.episode_meta,
            stored_at=self.stored_at,
            meta=self.meta,
        )


def checked_shape(sizes: Iterable[Any]) -> tuple[int, ...]:
    """Return a shape that a file states, or raise a ValueError if no array could have it."""
    shape = tuple(whole_number("a size", size) for size in sizes)
    if len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > MAX_EXTENT:
        raise ValueError(f"no array can have the shape {shape}")
    return shape


def _spec(entry: Any) -> Spec:
    if isinstance(entry, Mapping):
        entry = [entry[key] for key in ("shape", "dtype", "kind", "channels_first")]
    shape, dtype, kind, channels_first = entry
    checked_shape(size for size in shape if size is not None)
    return Spec(shape, str(dtype), kind, bool(channels_first))
