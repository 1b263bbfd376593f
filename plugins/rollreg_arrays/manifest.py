"""The JSON file that keeps what arrays cannot: specs, episode ids and metadata."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import from_json, interpreting, read_json, require_version, to_json

VERSION = 1


def splits_with(source: rr.Source, name: str) -> list[str]:
    """The folders that have the manifest `name`, unless the source has it itself."""
    return [] if (source / name).exists() else source.folders(lambda f: (f / name).exists())


def has_only_splits(source: rr.Source, name: str) -> bool:
    """Whether every folder in it has the manifest `name`, and it has none itself."""
    return not (source / name).exists() and source.has_only_folders(lambda f: (f / name).exists())


def by_split(parts: Sequence[rr.Part]) -> Iterator[tuple[Path, list[rr.Part]]]:
    """Each split's folder within the output, and its parts."""
    for split, own in groupby(parts, lambda part: part.split):
        yield Path(split or ""), list(own)


def describe(format: str, parts: Sequence[rr.Part]) -> dict[str, Any]:
    """The manifest of one split, to which a format adds where the values are."""
    data = rr.concat(part.dataset for part in parts)
    return {
        "format": format,
        "version": VERSION,
        "meta": to_json(data.meta),
        "fields": {
            name: {
                "shape": spec.shape,
                "dtype": "str" if spec.kind == "text" else spec.dtype.name,
                "kind": spec.kind,
                "channels_first": spec.channels_first,
            }
            for name, spec in data.specs.items()
        },
        "episodes": [
            {
                "id": episode.id,
                "length": len(episode),
                "stored_at": at,
                "meta": to_json(episode.meta),
            }
            for episode, at in zip(data.episodes, data.episodes.stored_at.tolist(), strict=True)
        ],
    }


def write_manifest(manifest: dict[str, Any], path: Path) -> Path:
    """Save it, and return the path."""
    path.write_text(json.dumps(manifest, allow_nan=False))
    return path


class Manifest:
    """A manifest that has been read.

    Attributes:
        fields: The entry of each field.
        episodes: The entry of each episode.
        specs: Of each field.
        lengths: Of each episode.
    """

    def __init__(self, file: rr.Source, format: str) -> None:
        content = read_json(file)
        if not isinstance(content, dict) or content.get("format") != format:
            raise rr.DataError(f"expected the manifest of rollreg's {format} format", file)
        require_version(content.get("version"), VERSION, file)
        with interpreting(file):
            self.fields: dict[str, Any] = content["fields"]
            self.episodes: list[Any] = content["episodes"]
            self.specs = {
                name: rr.Spec(
                    entry["shape"], entry["dtype"], entry["kind"], entry["channels_first"]
                )
                for name, entry in self.fields.items()
            }
            self.lengths = [rr.support.whole_number("a length", e["length"]) for e in self.episodes]
            self._labels = {
                "ids": [entry["id"] for entry in self.episodes],
                "episode_meta": [dict(from_json(entry["meta"])) for entry in self.episodes],
                "stored_at": np.array([entry["stored_at"] for entry in self.episodes], np.int64),
                "meta": dict(from_json(content["meta"])),
            }

    def dataset(self, columns: dict[str, rr.Column]) -> rr.Dataset:
        """The dataset of these columns."""
        labels: dict[str, Any] = self._labels
        return rr.Dataset(columns, self.lengths, **labels)
