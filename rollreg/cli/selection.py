"""The options that say which data a command is for: sources, episodes, fields and their changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, cast

import click
import numpy as np

from rollreg.cli import options as shared
from rollreg.cli.choosing import choose_episodes
from rollreg.cli.episode_ids import Choice
from rollreg.cli.merging import open_sources
from rollreg.cli.options import F, parse_assignments, parse_names
from rollreg.cli.output import tell
from rollreg.cli.transforms import MAP_FORM, parse_maps
from rollreg.dataset.combining import concat
from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError
from rollreg.inspection.statistics.idleness import trim_idle
from rollreg.roles.vocabulary import Alignment
from rollreg.sources.locating import Location
from rollreg.support.names import unknown_name
from rollreg.transforms.base import Transform


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The values of `rollreg convert`'s options for opening, choosing and renaming.

    Each attribute is the option of the same name, and is plain data. So a command can store
    `dataclasses.asdict(selection)` as JSON, and make the same selection later.
    """

    format: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    roles: Mapping[str, str | None] = field(default_factory=dict)
    alignment: Alignment | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    episodes: Sequence[str] = ()
    drop_episodes: Sequence[str] = ()
    task: Sequence[str] = ()
    trim_idle: bool = False
    fields: Sequence[str] = ()
    resample: float | None = None
    hold: Sequence[str] = ()
    maps: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    drop_meta: Sequence[str] = ()

    def open(self, sources: Sequence[Location]) -> Dataset | dict[str, Dataset]:
        """Open and merge the sources, and return the selected data, by split if it has splits.

        Raises:
            UsageError: An option does not fit the sources, or they do not fit each other.
        """
        if self.hold and self.resample is None:
            raise UsageError("--hold needs --resample")
        maps = parse_maps(self.maps)  # Before the sources, which may take long to open.
        opened = {
            split: {name: self._described(data) for name, data in own.items()}
            for split, own in open_sources(sources, self.format, self.options).items()
        }
        chosen = choose_episodes(opened, self.episodes, self.drop_episodes, self.task)
        splits = {split: self._merged(opened[split], own, maps) for split, own in chosen.items()}
        splits = _without_meta(splits, self.drop_meta) if self.drop_meta else splits
        return splits[None] if None in splits else {str(k): v for k, v in splits.items()}

    def _described(self, data: Dataset) -> Dataset:
        """Set metadata and roles. A field may be named as it is before or after `--rename`."""
        old_names = {new: old for old, new in self.rename.items() if new not in data}
        roles = {old_names.get(name, name): role for name, role in self.roles.items()}
        return data.with_meta(**self.meta).with_roles(roles, self.alignment)

    def _merged(
        self,
        sources: Mapping[str, Dataset],
        chosen: Sequence[Choice],
        maps: Sequence[tuple[str, Transform]],
    ) -> Dataset:
        """Return the chosen episodes of one split, in their order, as one dataset.

        Each source is changed before they are joined, so that the options can make their fields,
        rates and frame sizes agree.
        """
        by_source: dict[str, list[int]] = {}
        for index, choice in enumerate(chosen):
            by_source.setdefault(choice.source, []).append(index)
        parts = {}
        for name, indices in by_source.items():
            try:
                own = sources[name].subset([chosen[i].position for i in indices])
                parts[name] = self._changed(own, maps)
            except UsageError as error:
                error.args = (f"{name}: {error}" if name else str(error),)
                raise
        if "" in parts:
            return parts[""]
        return concat(parts).subset(np.concatenate(list(by_source.values())).argsort())

    def _changed(self, data: Dataset, maps: Sequence[tuple[str, Transform]]) -> Dataset:
        if self.trim_idle:
            before, data = data.view.table.lengths.sum(), trim_idle(data)
            cut = before - data.view.table.lengths.sum()
            tell(f"Note: {cut:,} of {before:,} steps are cut as idle")
        if self.fields:
            data = data.select(*self.fields)
        if self.resample is not None:
            hold = [int(dim) if dim.lstrip("-").isdigit() else dim for dim in self.hold]
            data = data.resample(self.resample, **({"hold": hold} if hold else {}))
        for name, transform in maps:
            data = data.map({name: transform})
        return data.rename(self.rename)


def _without_meta(
    splits: Mapping[str | None, Dataset], keys: Sequence[str]
) -> dict[str | None, Dataset]:
    """Drop keys of metadata. A key need not be in every split, but has to be in one."""
    known = {
        split: set(data.meta).union(*(episode.meta for episode in data.episodes))
        for split, data in splits.items()
    }
    anywhere = set().union(*known.values())
    for key in keys:
        if key not in anywhere:
            raise unknown_name("key of metadata", key, sorted(map(str, anywhere)))
    return {
        split: data.drop_meta(*known[split].intersection(keys)) for split, data in splits.items()
    }


_add_options = shared.with_options(
    shared.reader_options,
    shared.role_options,
    click.option(
        "--meta",
        multiple=True,
        metavar="NAME=VALUE",
        callback=shared.parse_pairs,
        help="Set the source's metadata, as in fps=30 where its rate is missing or wrong.",
    ),
    shared.episodes_option,
    click.option(
        "--drop-episodes",
        multiple=True,
        metavar="IDS",
        help="Leave out the episodes with these ids: A,B, or @FILE with one on each line.",
    ),
    click.option(
        "--task",
        multiple=True,
        metavar="TEXT",
        help="Only the episodes with this instruction. Repeat it for several.",
    ),
    click.option("--trim-idle", is_flag=True, help="Cut the idle steps off each episode's ends."),
    shared.fields_option,
    click.option(
        "--resample",
        type=click.FloatRange(0, min_open=True),
        metavar="FPS",
        help="Change the rate. Rewards and delta actions are summed, and targets are held.",
    ),
    click.option(
        "--hold",
        multiple=True,
        metavar="DIMS",
        callback=parse_names,
        help="With --resample: the dimensions of a mixed action to hold. The others are summed.",
    ),
    click.option(
        "--map",
        "maps",
        multiple=True,
        metavar=MAP_FORM,
        help="Transform a field, as in image=resize:size=224. `rollreg transforms` lists them.",
    ),
    click.option(
        "--rename",
        multiple=True,
        metavar="OLD=NEW",
        callback=parse_assignments,
        help="Write fields under other names. Repeat it, or use commas.",
    ),
    click.option(
        "--drop-meta",
        multiple=True,
        metavar="A,B",
        callback=parse_names,
        help="Leave out these keys of metadata.",
    ),
)


def selection_options(command: F) -> F:
    """Decorate a click command with `rollreg convert`'s options from `--format` to `--drop-meta`.

    The command receives them as `selection`, a `Selection`, and calls `selection.open(sources)`.
    """

    @wraps(command)
    def run(*arguments: Any, **options: Any) -> Any:
        values = {each.name: options.pop(each.name) for each in dataclasses.fields(Selection)}
        return command(*arguments, selection=Selection(**values), **options)

    return _add_options(cast(F, run))
