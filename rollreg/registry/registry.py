"""The `Registry`: all formats and named datasets, and opening a source with them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from rollreg.dataset.dataset import Dataset, Origin
from rollreg.errors import (
    DataError,
    FormatError,
    MissingFileError,
    RollregError,
    RollregWarning,
    UsageError,
)
from rollreg.format import NAME, Format, NamedDataset
from rollreg.registry import catalogue
from rollreg.registry.claims import Claim, Claims
from rollreg.registry.hooks import hookimpl
from rollreg.registry.options import accepted_options, require_options
from rollreg.registry.plugins import Plugin, PluginProblem, installed_plugins
from rollreg.registry.sniffing import sniff, unwrap
from rollreg.sources.locating import Location, locate
from rollreg.sources.source import Source
from rollreg.support.digest import digest
from rollreg.support.names import suggestion, unknown_name


@dataclass(frozen=True)
class Resolved:
    """A source whose place, format and options are settled."""

    source: Source
    format: Format
    options: Mapping[str, Any]

    def splits(self) -> list[str]:
        """Its splits, if it has any."""
        if self.format.splits is None:
            return []
        with self.blaming_the_source():
            options = accepted_options(self.format.splits, self.options)
            return list(self.format.splits(self.source, **options))

    def each_split(self) -> dict[str | None, Resolved]:
        """The chosen split under the key None, or else every split under its name."""
        names = [] if self.options.get("split") is not None else self.splits()
        each = {name: replace(self, options={**self.options, "split": name}) for name in names}
        return dict(each.items()) if each else {None: self}

    def reader(self) -> partial[Dataset]:
        """The format's `open` with its arguments, which have been checked."""
        format, options = self.format, self._with_split()
        if format.open is None:
            raise UsageError(f"the format {format.name!r} can be written, but not read")
        require_options(format.open, options, format.name, skip=1)
        return partial(format.open, self.source, **options)

    def open(self) -> Dataset:
        """Open it, or the split of it that the options choose."""
        read = self.reader()
        format, options = self.format, read.keywords
        with self.blaming_the_source():
            dataset = read()
        if not isinstance(dataset, Dataset):
            raise FormatError(f"{format.name} opened a {type(dataset).__name__}, not a Dataset")
        # The same source is the same recording each time that it is opened, which `split` uses.
        stream = int(digest(str(self.source), format.name, sorted(options.items()))[:15], 16)
        table = dataset._table
        table = replace(table, streams=np.full(len(table), stream), stored_at=table.on_one_line())
        return dataset._view(table=table, origin=Origin(self.source, format.name, options))

    def _with_split(self) -> dict[str, Any]:
        options = dict(self.options)
        chosen, names = options.pop("split", None), self.splits()
        if chosen is None and len(names) > 1:
            raise UsageError(
                f"{self.source} has several splits: {', '.join(names)}. Choose one with "
                f"split={names[0]!r}, or -o split={names[0]} on the command line"
            )
        if chosen is not None and self.format.splits and str(chosen) not in names:
            raise unknown_name("split", chosen, names)
        if chosen is not None or names:
            options["split"] = names[0] if chosen is None else str(chosen)
        return options

    @contextmanager
    def blaming_the_source(self) -> Iterator[None]:
        """A reader that trips over unexpected content still gives an error that names the data."""
        try:
            yield
        except RollregError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise DataError(
                f"cannot be read as {self.format.name}: {cause}", self.source
            ) from error


class Registry:
    """Formats and named datasets. The module's functions use one; make your own in tests.

    Args:
        discover: Whether to load the installed plugins and read the catalogues, on first use.
    """

    def __init__(self, *, discover: bool = True) -> None:
        self._discover = discover
        self._registered: dict[str, Plugin] = {}
        self._named: dict[str, NamedDataset] = {}

    @cached_property
    def _installed(self) -> list[Plugin]:
        return installed_plugins() if self._discover else []

    def _plugins(self) -> list[Plugin]:
        return [*self._installed, *self._registered.values()]

    def register(self, plugin: Format | object) -> None:
        """Add a `Format`, or a module or object with hooks. One of the same name is replaced."""
        if isinstance(plugin, Format):
            formats = [plugin]
            name, key = "registered", f"format {plugin.name}"
            plugin = SimpleNamespace(rollreg_formats=hookimpl(lambda: formats))
        else:
            name = key = getattr(plugin, "__name__", type(plugin).__name__)
        added = Plugin(name, None, lambda: plugin)
        if _problems_of(added):
            raise UsageError(f"cannot register {added.problems[0]}")
        self._registered[key] = added

    def register_dataset(
        self, name: str, source: Location, format: str | None = None, **options: Any
    ) -> None:
        """Give a source a name, for as long as this process lasts."""
        self._named[name] = NamedDataset(name, locate(source), format, options, "register_dataset")

    def problems(self) -> list[PluginProblem]:
        """What is wrong with the plugins that could not be loaded in full."""
        return [problem for plugin in self._plugins() for problem in _problems_of(plugin)]

    def formats(self) -> Mapping[str, Format]:
        """The formats by name. One that two plugins claim is listed as `plugin:name`."""
        return self._format_claims()

    def _format_claims(self) -> Claims[Format]:
        plugins = self._plugins()
        claims = [Claim(f.name, f, plugin) for plugin in plugins for f in plugin.formats]
        return Claims("format", claims, [p for plugin in plugins for p in plugin.problems])

    def datasets(self) -> Mapping[str, NamedDataset]:
        """The named datasets.

        Where names clash, `register_dataset` wins, then the project's `rollreg.toml`, then the
        user's catalogue, then plugins.
        """
        files = (
            [catalogue.user_catalogue(), catalogue.project_catalogue()] if self._discover else []
        )
        own = {d.name: d for path in files for d in catalogue.read_catalogue(path)} | self._named
        claims = [Claim(name, dataset, None) for name, dataset in own.items()]
        for plugin in self._plugins():
            offered = (replace(d, origin=f"plugin {plugin.name}") for d in plugin.datasets)
            claims += (Claim(d.name, d, plugin) for d in offered if d.name not in own)
        return Claims("dataset", claims, [])

    def open(self, source: Location, format: str | None = None, **options: Any) -> Dataset:
        """Open a path, a URL or a named dataset. Only indexes and headers are read.

        Args:
            source: A plain name that is registered means that dataset, even beside a folder of
                the same name. Write `./name` for the folder.
            format: By default it is told from the files.
            **options: The format's options, and `split` if the source has several.
        """
        return self._resolve(source, format, options).open()

    def splits(self, source: Location, format: str | None = None, **options: Any) -> list[str]:
        """The names of a source's splits. It may have none."""
        return self._resolve(source, format, options).splits()

    def _resolve(
        self, location: Location, name: str | None, options: Mapping[str, Any]
    ) -> Resolved:
        if named := self._lookup(location):
            location, name, options = (
                named.source,
                name or named.format,
                {**named.options, **options},
            )
        formats = self.formats()
        format = None if name is None else formats[name]
        source = locate(location)
        if not source.exists():
            near = suggestion(location, self.datasets()) if _may_be_name(location) else ""
            layout = f" Expected {format.layout}" if format and format.layout else ""
            raise MissingFileError(f"no such file, folder or named dataset.{near}{layout}", source)
        if format is not None:
            return Resolved(unwrap(source, format), format, options)
        source, name = sniff(source, formats)
        return Resolved(source, formats[name], options)

    def _lookup(self, location: Location) -> NamedDataset | None:
        if not _may_be_name(location) or (name := str(location)) not in (named := self.datasets()):
            return None
        dataset = named[name]
        if os.path.exists(name) and os.path.realpath(name) != os.path.realpath(str(dataset.source)):
            message = f"{name!r} means the named dataset at {dataset.source}; ./{name} is the path"
            warnings.warn(message, RollregWarning, stacklevel=5)
        return dataset


def _may_be_name(location: Location) -> bool:
    return isinstance(location, str) and bool(NAME.fullmatch(location.rpartition(":")[2]))


def _problems_of(plugin: Plugin) -> list[PluginProblem]:
    """A hook's faults show only once it has been called."""
    _ = plugin.formats, plugin.datasets, plugin.commands
    return plugin.problems
