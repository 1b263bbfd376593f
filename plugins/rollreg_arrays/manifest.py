"""Output that has a folder for each split, with a manifest in each folder."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import rollreg as rr


def splits_with(source: rr.Source, name: str) -> list[str]:
    """List the folders that have the manifest `name`, or none if the source has it itself."""
    return [] if (source / name).exists() else source.folders(lambda f: (f / name).exists())


def has_only_splits(source: rr.Source, name: str) -> bool:
    """Say whether every folder in the source has the manifest `name`, and the source has none."""
    return not (source / name).exists() and source.has_only_folders(lambda f: (f / name).exists())


def by_split(parts: Sequence[rr.Part]) -> Iterator[tuple[Path, list[rr.Part]]]:
    """Yield each split's folder within the output, and the parts that belong to that split."""
    for split, own in groupby(parts, lambda part: part.split):
        yield Path(split or ""), list(own)
