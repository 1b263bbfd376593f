"""Opening a source whose format is settled."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rollreg.columns.decoded.enrolling import note_opening
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, FormatError, UsageError
from rollreg.formats.format import Format
from rollreg.formats.options import accepted_options, option_defaults, require_options
from rollreg.formats.sniffing import misplaced
from rollreg.sources.blame import blaming
from rollreg.sources.source import Source, thorough
from rollreg.steps.view import Origin
from rollreg.support.digest import digest
from rollreg.support.names import unknown_name


@dataclass(frozen=True)
class Resolved:
    """A source whose place, format and options are settled.

    Attributes:
        source: Where the format's files start.
        format: The format to read them in.
        options: The reader's options, as the user gave them.
        why: How the format was chosen, in words for `rollreg info`.
        is_built_in: Whether the format is one of rollreg's own.
        skips_bad: Whether to leave out the episodes that cannot be opened.
    """

    source: Source
    format: Format
    options: Mapping[str, Any]
    why: str = "chosen by name"
    is_built_in: bool = False
    skips_bad: bool = False

    def splits(self) -> list[str]:
        """Return the names of the source's splits. It may have none."""
        if self.format.splits is None:
            return []
        with self.blaming_the_source():
            options = accepted_options(self.format.splits, self.options)
            return list(self.format.splits(thorough(self.source), **options))

    def each_split(self) -> dict[str | None, Resolved]:
        """Return the chosen split under the key None, or else every split under its name."""
        names = [] if self.options.get("split") is not None else self.splits()
        each = {name: replace(self, options={**self.options, "split": name}) for name in names}
        return dict(each.items()) if each else {None: self}

    def reader(self) -> partial[Dataset]:
        """Check the options, and return the format's `open` with its arguments bound."""
        format = self.format
        if format.open is None:
            raise UsageError(f"the format {format.name!r} can be written, but not read")
        given = {key: value for key, value in self.options.items() if key != "split"}
        # A misspelt `split` has to be pointed out before the lack of one is.
        require_options(format.open, given, format.name, skip=1, complete=False)
        options = given | self._split_option()
        require_options(format.open, options, format.name, skip=1)
        return partial(format.open, thorough(self.source), **options)

    def open(self) -> Dataset:
        """Open the source, or the split of it that the options choose."""
        try:
            read = self.reader()
            with self.blaming_the_source():
                dataset = read()
            format, options = self.format.name, read.keywords
            if not isinstance(dataset, Dataset):
                raise FormatError(f"{format} opened a {type(dataset).__name__}, not a Dataset")
            if not dataset.episodes and not dataset.specs:
                raise DataError(f"has no episodes in the format {format}", self.source)
        except DataError as error:
            first = error.faults[0]
            hint = misplaced(self.source, self.format)
            error.faults[0] = replace(first, message=f"{first.message}.{hint}") if hint else first
            raise
        note_opening(dataset.view.columns, self.source, read.func, (format, options))
        dataset = dataset.opened_from(Origin(self.source, format, self._without_defaults(options)))
        return _without_bad_episodes(dataset) if self.skips_bad else dataset

    def _without_defaults(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the options that only spell out a default, so that a conversion still resumes."""
        defaults = option_defaults(self.format.open, skip=1)
        return {
            key: value
            for key, value in options.items()
            if key == "split" or key not in defaults or digest(value) != digest(defaults[key])
        }

    def _split_option(self) -> dict[str, str]:
        chosen, names = self.options.get("split"), self.splits()
        if chosen is None and len(names) > 1:
            raise UsageError(
                f"{self.source} has several splits: {', '.join(names)}. Choose one with "
                f"split={names[0]!r}, or -o split={names[0]} on the command line"
            )
        if chosen is None:
            return {"split": names[0]} if names else {}
        if self.format.splits and not names:
            raise UsageError(f"{self.source} has no splits: leave out split={chosen!r}")
        if self.format.splits and str(chosen) not in names:
            raise unknown_name("split", chosen, names)
        return {"split": str(chosen)}

    def blaming_the_source(self) -> AbstractContextManager[None]:
        """Return a context in which a reader's error is classified: data, machine or bug."""
        name = self.format.name
        plugin = None if self.is_built_in else f"the format {name!r}"
        return blaming(self.source, f"cannot be read as {name}", plugin=plugin)


def _without_bad_episodes(dataset: Dataset) -> Dataset:
    """Move the episodes that could not be opened from the dataset into its `unread`."""
    table = dataset.view.table
    pairs = zip(table.ids, table.faults, strict=True)
    if not (reasons := {id: str(faults[0]) for id, faults in pairs if faults}):
        return dataset
    kept = dataset.subset([at for at, faults in enumerate(table.faults) if not faults])
    gaps = kept.view.gaps
    gaps = replace(gaps, unread_episodes={**gaps.unread_episodes, **reasons})
    return kept.with_view(replace(kept.view, gaps=gaps))
