"""The `Registry`, which knows the formats, transforms and named datasets, and opens sources."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal

from rollreg.dataset.dataset import Dataset
from rollreg.errors import FormatError, MissingFileError, UsageError
from rollreg.formats import built_in_transforms, catalogue
from rollreg.formats.claims import Claim, Claims
from rollreg.formats.format import NAME, Format, NamedDataset, NamedTransform
from rollreg.formats.hooks import hookimpl
from rollreg.formats.options import require_options
from rollreg.formats.plugins import Plugin, PluginProblem, installed_plugins
from rollreg.formats.resolved import Resolved
from rollreg.formats.sniffing import sniff, unwrap
from rollreg.sources.credentials import has_credentials
from rollreg.sources.locating import Location, is_url, locate, parse_location
from rollreg.support.names import suggestion, unknown_name
from rollreg.transforms.base import Transform

_OWN_PACKAGE = "rollreg"
_NAME_PREFIX = "name:"
_NAMES_COMPARED = 1000  # For a suggestion. A folder may hold millions.


class Registry:
    """Look up formats, transforms and named datasets, and open sources with them.

    `rollreg.open`, `rollreg.register` and the like use one registry for the whole process. Make
    your own in a test, so that what you register reaches nothing else.

    Args:
        discover: Whether to load the installed plugins and read the catalogues, on first use.
            Without that, it knows only the built-in transforms and what is registered.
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

    def register(self, plugin: Format | NamedTransform | object) -> None:
        """Add a format, a transform or a whole plugin, for as long as this process lasts.

        It replaces what was registered under its name before, so a notebook's cell can run again.

        Args:
            plugin: A `Format`, a `NamedTransform`, or a module or object with hooks.

        Raises:
            UsageError: It has no hook, or a hook fails or returns something else than it should.
        """
        if isinstance(plugin, Format | NamedTransform):
            hook = "rollreg_formats" if isinstance(plugin, Format) else "rollreg_transforms"
            offered = [plugin]
            name, key = "registered", f"{hook} {plugin.name}"
            plugin = SimpleNamespace(**{hook: hookimpl(lambda: offered)})
        else:
            name = key = getattr(plugin, "__name__", type(plugin).__name__)
        added = Plugin(name, None, lambda: plugin)
        if problems := added.all_problems():
            raise UsageError(f"cannot register {problems[0]}")
        self._registered[key] = added

    def register_dataset(
        self, name: str, source: Location, format: str | None = None, **options: Any
    ) -> None:
        """Give a source a name that `open` takes, for as long as this process lasts.

        To keep the name, use the command `rollreg datasets add`.

        Args:
            name: Letters, digits and `_.+-`.
            source: A path or a URL. It is not read until the name is opened.
            format: The format's name. By default it is told from the files.
            **options: The format's options. Those given to `open` override them.
        """
        dataset = NamedDataset(name, source, format, options, "register_dataset")
        self._named[name] = dataset if is_url(source) else replace(dataset, source=locate(source))

    def problems(self) -> list[PluginProblem]:
        """Call every hook of every plugin, and return what went wrong.

        Each problem has the attributes `plugin`, `distribution` and `cause`, and prints as a line.
        """
        return [problem for plugin in self._plugins() for problem in plugin.all_problems()]

    def formats(self) -> Mapping[str, Format]:
        """Return the formats by name. One that two plugins claim is listed as `plugin:name`."""
        return self._format_claims()

    def transforms(self) -> Mapping[str, NamedTransform]:
        """Return the transforms that `transform` can make, by name: rollreg's and the plugins'.

        A name that two plugins claim is listed as `plugin:name`.
        """
        return transform_claims(self)

    def transform(self, name: str, /, **options: Any) -> Transform:
        """Make a transform by its name, for `Dataset.map`.

        Args:
            name: A built-in transform, such as "resize", or one from a plugin. The command
                `rollreg transforms` lists them.
            **options: The transform's options.

        Raises:
            UsageError: The name is unknown, or an option is unknown, missing or wrong.
            FormatError: Several plugins claim the name, or the plugin returns no `Transform`.
        """
        make = self.transforms()[name].make
        require_options(make, options, name, skip=0, flag=f"--map FIELD={name}:")
        made = make(**options)
        if not isinstance(made, Transform):
            raise FormatError(f"{name} made a {type(made).__name__}, not a Transform")
        return made

    def _format_claims(self) -> Claims[Format]:
        plugins = self._plugins()
        claims = [Claim(f.name, f, plugin) for plugin in plugins for f in plugin.formats]
        return Claims("format", claims, [p for plugin in plugins for p in plugin.problems])

    def datasets(self) -> Mapping[str, NamedDataset]:
        """Return the named datasets by name, without opening any.

        Where names clash, `register_dataset` wins, then the project's `rollreg.toml`, then the
        user's catalogue, then plugins.
        """
        own = self._catalogued() | self._named
        claims = [Claim(name, _hiding_credentials(dataset), None) for name, dataset in own.items()]
        for plugin in self._plugins():
            offered = (replace(d, origin=f"plugin {plugin.name}") for d in plugin.datasets)
            claims += (
                Claim(d.name, _hiding_credentials(d), plugin) for d in offered if d.name not in own
            )
        return Claims("dataset", claims)

    def _catalogued(self) -> dict[str, NamedDataset]:
        files = [catalogue.user_catalogue(), catalogue.project_catalogue()] * self._discover
        return {
            dataset.name: dataset for path in files for dataset in catalogue.read_catalogue(path)
        }

    def open(
        self,
        source: Location,
        format: str | None = None,
        *,
        on_error: Literal["raise", "skip"] = "raise",
        **options: Any,
    ) -> Dataset:
        """Open a path, a URL or a named dataset. Only indexes and headers are read.

        Args:
            source: A file, a folder, a zip, a URL, or the name of a dataset. Where a name is also
                that of a folder, write `name:NAME` for the dataset or `./NAME` for the folder.
            format: The format's name, as `rollreg formats` lists it. By default it is told from
                the files.
            on_error: "skip" leaves out the episodes that cannot be opened, such as a file that is
                still being written, and lists them in `Dataset.unread`. By default they stay, and
                reading one raises.
            **options: The format's options, and `split` if the source has several.

        Returns:
            A dataset whose samples are the steps of all the episodes.

        Raises:
            DataError: The source is missing, or its index is damaged.
            FormatError: No format fits the files, or several do.
            UsageError: The format or an option is unknown, or a split has to be chosen.

        Example:
            >>> episodes = rr.from_episodes([{"action": [0.5, 1.0]}, {"action": [2.0]}])
            >>> report = rr.convert(episodes, "store", "packed")
            >>> demos = rr.open("store")
            >>> len(demos.episodes), len(demos)
            (2, 3)
            >>> demos.episodes[0]["action"].tolist()
            [0.5, 1.0]
        """
        skipping = {} if on_error == "raise" else {"on_error": on_error}
        return self._resolve(source, format, options | skipping).open()

    def splits(self, source: Location, format: str | None = None, **options: Any) -> list[str]:
        """Return the names of a source's splits, such as "train". It may have none.

        The arguments and the errors are those of `open`.
        """
        return self._resolve(source, format, options).splits()

    def _resolve(
        self, location: Location, name: str | None, options: Mapping[str, Any]
    ) -> Resolved:
        formats, why = self.formats(), "chosen by name"
        if named := self._named_dataset(location):
            options = {**named.options, **options}
            if name is None:
                name, why = named.format, f"set by {named.origin}"
        format = None if name is None else formats[name]
        source = locate(named.source if named else location)
        if not source.exists():
            layout = f" Expected {format.layout}" if format and format.layout else ""
            raise MissingFileError(self._explain_absence(location, named) + layout, source)
        if format is not None:
            source = unwrap(source, format)
        else:
            source, name = sniff(source, formats)
            format = formats[name]
            why = f"found {format.layout or 'files that it recognises'}"
        own = [f for p in self._installed if p.distribution == _OWN_PACKAGE for f in p.formats]
        options = dict(options)
        if (on_error := options.pop("on_error", "raise")) not in ("raise", "skip"):
            raise unknown_name("on_error", on_error, ("raise", "skip"))
        is_built_in = any(format is each for each in own)
        return Resolved(source, format, options, why, is_built_in, skips_bad=on_error == "skip")

    def _named_dataset(self, location: Location) -> NamedDataset | None:
        if not _may_be_name(location):
            return None
        text, named = str(location), self.datasets()
        name = text if text in named else text.removeprefix(_NAME_PREFIX)
        if name not in named:
            return None
        dataset = named[name]
        if os.path.exists(text) and os.path.realpath(text) != os.path.realpath(str(dataset.source)):
            raise UsageError(
                f"{name!r} is both a path here and the dataset at {dataset.source}, by "
                f"{dataset.origin}. Write ./{name} for the path, or {_NAME_PREFIX}{name}"
            )
        if name not in self._named and (entry := self._catalogued().get(name)):
            catalogue.require_no_credentials(entry)
        return dataset

    def _explain_absence(self, location: Location, named: NamedDataset | None) -> str:
        if named:
            return f"no such file or folder, though {named.origin} gives it for {named.name!r}."
        if is_url(location):
            return "the server has no such file or folder, or hides it until you log in."
        if _may_be_name(location):
            known = [*self.datasets(), *_names_in(".")]
            return f"no such file, folder or named dataset.{suggestion(location, known)}"
        folder, name = os.path.split(str(location).rstrip("/"))
        return f"no such file or folder.{suggestion(name, _names_in(folder or '.'))}"


# The rest of rollreg needs more of a registry than users do. As methods, these would be public.


def resolve(
    registry: Registry, source: Location, format: str | None, options: Mapping[str, Any]
) -> Resolved:
    """Settle a source's place, format and options as `Registry.open` does, without opening it."""
    return registry._resolve(source, format, options)


def loaded_plugins(registry: Registry) -> list[Plugin]:
    """Return the installed plugins, and then those that were registered in this process."""
    return registry._plugins()


def format_claims(registry: Registry) -> Claims[Format]:
    """Return the formats by name, each with the plugin that offers it."""
    return registry._format_claims()


def transform_claims(registry: Registry) -> Claims[NamedTransform]:
    """Return the named transforms, each with the plugin that offers it."""
    plugins = [
        Plugin(_OWN_PACKAGE, _OWN_PACKAGE, lambda: built_in_transforms),
        *registry._plugins(),
    ]
    claims = [Claim(each.name, each, plugin) for plugin in plugins for each in plugin.transforms]
    return Claims("transform", claims, [p for plugin in plugins for p in plugin.problems])


def _hiding_credentials(dataset: NamedDataset) -> NamedDataset:
    """Return the dataset with a source that shows no credentials when it is printed."""
    if isinstance(dataset.source, str) and has_credentials(dataset.source):
        return replace(dataset, source=parse_location(dataset.source))
    return dataset


def _may_be_name(location: Location) -> bool:
    return isinstance(location, str) and all(map(NAME.fullmatch, location.split(":", 1)))


def _names_in(folder: str) -> list[str]:
    """Return the first names in a local folder, or none if it cannot be listed."""
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry, _ in zip(entries, range(_NAMES_COMPARED), strict=False)]
    except (OSError, ValueError):
        return []
