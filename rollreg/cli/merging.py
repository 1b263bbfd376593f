"""Opening the sources of `rollreg convert`, and matching their splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from rollreg.api import default_registry
from rollreg.cli.output import tell
from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError
from rollreg.formats.options import accepted_options
from rollreg.formats.registry import resolve
from rollreg.formats.resolved import Resolved
from rollreg.sources.locating import Location, locate

_DEFAULT_SPLIT = "train"


def open_sources(
    sources: Sequence[Location], format: str | None, options: Mapping[str, Any]
) -> dict[str | None, dict[str, Dataset]]:
    """Open every split of every source, as `{split: {source's name: dataset}}`.

    The split is None if there are no splits, or if the options choose one. A lone source's name
    is empty.
    """
    resolved = [resolve(default_registry, source, format, options) for source in sources]
    named = {"": resolved[0]}
    if len(sources) > 1:
        named = dict(zip(_distinct_names(sources), _share_out(options, resolved), strict=True))
    splits: dict[str | None, dict[str, Dataset]] = {}
    by_source = {name: source.each_split() for name, source in named.items()}
    known = {split for own in by_source.values() for split in own if split is not None}
    for name, own in by_source.items():
        for split, source in own.items():
            joined = _split_to_join(name, known) if split is None and known else split
            splits.setdefault(joined, {})[name] = source.open()
    return splits


def _distinct_names(sources: Sequence[Location]) -> list[str]:
    """Name each source after its folder or file, and the folders above it where names clash."""
    places = [locate(source) for source in sources]
    if len(set(map(str, places))) < len(places):
        raise UsageError("a source is given twice, which would repeat its episodes")
    paths = [PurePosixPath(str(place)).parts for place in places]
    stems = [place.stem if place.is_file() else place.name for place in places]
    if len({(path[:-1], stem) for path, stem in zip(paths, stems, strict=True)}) == len(paths):
        paths = [(*path[:-1], stem) for path, stem in zip(paths, stems, strict=True)]

    def shortest_unique(own: tuple[str, ...]) -> str:
        for depth in range(1, len(own)):
            if sum(path[-depth:] == own[-depth:] for path in paths) == 1:
                return "/".join(own[-depth:])
        return "/".join(own).lstrip("/")

    return list(map(shortest_unique, paths))


def _share_out(options: Mapping[str, Any], sources: Sequence[Resolved]) -> list[Resolved]:
    """Give each source the options that it takes. All keep one that none takes, and refuse it."""

    def taken_by(source: Resolved) -> set[str]:
        own = set(accepted_options(source.format.open, options) if source.format.open else ())
        return own | {"split"} if "split" in options and source.splits() else own - {"split"}

    taken = list(map(taken_by, sources))
    for_others = [set().union(*taken) - own for own in taken]
    return [
        replace(source, options={k: v for k, v in source.options.items() if k not in others})
        for source, others in zip(sources, for_others, strict=True)
    ]


def _split_to_join(name: str, splits: set[str]) -> str:
    """Return the split for the episodes of a source that has no splits, when others have."""
    if len(splits) > 1 and _DEFAULT_SPLIT not in splits:
        raise UsageError(
            f"{name} has no splits, and the other sources have {', '.join(sorted(splits))}: "
            "choose the one to join with -o split=NAME"
        )
    split = _DEFAULT_SPLIT if _DEFAULT_SPLIT in splits else min(splits)
    tell(f"Note: {name} has no splits, so its episodes join the split {split!r}")
    return split
