"""Loading and calling each plugin on its own, so that a broken one harms no other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, TypeVar

import pluggy

from rollreg.format import API_VERSION, Format, NamedDataset
from rollreg.registry import hooks
from rollreg.support.names import unknown_name

if TYPE_CHECKING:
    import click

T = TypeVar("T")

_HOOKS = [name for name in vars(hooks) if name.startswith("rollreg_")]


@dataclass(frozen=True)
class PluginProblem:
    """Why a plugin, or a part of one, is not available."""

    plugin: str
    distribution: str | None
    cause: str

    def __str__(self) -> str:
        package = f" (from {self.distribution})" if self.distribution else ""
        return f"plugin {self.plugin!r}{package}: {self.cause}"


class Plugin:
    """One plugin, with a pluggy manager to itself. Each hook is called once, when first needed."""

    def __init__(self, name: str, distribution: str | None, load: Callable[[], object]) -> None:
        self.name, self.distribution = name, distribution
        self.problems: list[PluginProblem] = []
        self._manager = pluggy.PluginManager(hooks.GROUP)
        self._manager.add_hookspecs(hooks)
        try:
            module = load()
            self._manager.register(module, name)
        except (Exception, SystemExit) as error:
            self._report(f"failed to load: {type(error).__name__}: {error}")
        else:
            self._report_misspelt_hooks(module)

    def _report(self, cause: str) -> None:
        self.problems.append(PluginProblem(self.name, self.distribution, cause))

    def _report_misspelt_hooks(self, module: object) -> None:
        implemented = [caller.name for caller in self._manager.get_hookcallers(module) or ()]
        for name in implemented:
            if name not in _HOOKS:
                self._report(str(unknown_name("hook", name, _HOOKS)))
        for name in _HOOKS:
            if hasattr(module, name) and name not in implemented:
                self._report(f"{name} lacks the decorator @rollreg.hookimpl")
        if not implemented and not self.problems:
            self._report(f"implements none of the hooks {', '.join(_HOOKS)}")

    def _call(self, hook: str, kind: type[T]) -> list[T]:
        items: list[object] = []
        try:
            for result in getattr(self._manager.hook, hook)():
                if isinstance(result, str) or not isinstance(result, Iterable):
                    raise TypeError(
                        f"expected a list of {kind.__name__}, not {type(result).__name__}"
                    )
                items += result
        except (Exception, SystemExit) as error:
            self._report(f"{hook} failed: {type(error).__name__}: {error}")
            return []
        if wrong := [type(item).__name__ for item in items if not isinstance(item, kind)]:
            self._report(f"{hook} returned a {wrong[0]}; expected a list of {kind.__name__}")
        return [item for item in items if isinstance(item, kind)]

    @cached_property
    def formats(self) -> list[Format]:
        """Its formats that were written for this version of the interface."""
        formats = self._call("rollreg_formats", Format)
        for format in formats:
            if format.api != API_VERSION:
                self._report(
                    f"the format {format.name!r} wants plugin API {format.api!r}, "
                    f"but this rollreg has API {API_VERSION}"
                )
        return [format for format in formats if format.api == API_VERSION]

    @cached_property
    def datasets(self) -> list[NamedDataset]:
        """Its named datasets."""
        return self._call("rollreg_datasets", NamedDataset)

    @cached_property
    def commands(self) -> list[click.Command]:
        """Its commands."""
        import click

        return self._call("rollreg_commands", click.Command)


def installed_plugins() -> list[Plugin]:
    """Load every entry point, the built-in ones like any other."""
    return [
        Plugin(point.name, point.dist.name if point.dist else None, point.load)
        for point in sorted(entry_points(group=hooks.GROUP), key=lambda point: point.name)
    ]
