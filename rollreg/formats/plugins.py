"""Loading and calling each plugin on its own, so that a broken one harms no other."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, TypeVar

import pluggy

from rollreg.formats import hooks
from rollreg.formats.format import API_VERSION, Format, NamedDataset, NamedTransform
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
    """One plugin, with a pluggy manager to itself. Each hook is called when first needed.

    Attributes:
        problems: What has gone wrong so far. A hook's faults show only once it has been called.
    """

    def __init__(self, name: str, distribution: str | None, load: Callable[[], object]) -> None:
        self.name, self.distribution = name, distribution
        self.problems: list[PluginProblem] = []
        self._results: dict[str, list[Any]] = {}
        self._under_way: set[tuple[int, str]] = set()
        self._manager = pluggy.PluginManager(hooks.GROUP)
        self._manager.add_hookspecs(hooks)
        try:
            with _printing_to_stderr():
                module = load()
            self._manager.register(module, name)
            self._report_misspelt_hooks(module)
        except (Exception, SystemExit) as error:
            self._report(f"failed to load: {type(error).__name__}: {error}")

    @property
    def formats(self) -> list[Format]:
        """Return the plugin's formats that were written for this version of the interface."""
        return self._offered("rollreg_formats", Format)

    @property
    def datasets(self) -> list[NamedDataset]:
        """Return the datasets that the plugin names."""
        return self._offered("rollreg_datasets", NamedDataset)

    @property
    def transforms(self) -> list[NamedTransform]:
        """Return the transforms that the plugin names."""
        return self._offered("rollreg_transforms", NamedTransform)

    @property
    def commands(self) -> list[click.Command]:
        """Return the commands that the plugin adds."""
        import click

        return self._offered("rollreg_commands", click.Command)

    def all_problems(self) -> list[PluginProblem]:
        """Call every hook, and return all that is wrong."""
        _ = self.formats, self.datasets, self.transforms, self.commands
        return self.problems

    def _report(self, cause: str) -> None:
        if (problem := PluginProblem(self.name, self.distribution, cause)) not in self.problems:
            self.problems.append(problem)

    def _report_misspelt_hooks(self, module: object) -> None:
        implemented = [caller.name for caller in self._manager.get_hookcallers(module) or ()]
        alike = [
            n for n in dir(module) if n.startswith("rollreg_") and callable(getattr(module, n))
        ]
        for name in dict.fromkeys(implemented + alike):
            if name not in _HOOKS:
                self._report(str(unknown_name("hook", name, _HOOKS)))
            elif name not in implemented:
                self._report(f"{name} lacks the decorator @rollreg.hookimpl")
        if not implemented and not self.problems:
            self._report(f"implements none of the hooks {', '.join(_HOOKS)}")

    def _offered(self, hook: str, kind: type[T]) -> list[T]:
        """Return the usable items that a hook lists. The hook is called the first time only."""
        if hook not in self._results:
            # A hook may build on other plugins' formats. Meanwhile its own are not listed.
            if (call := (threading.get_ident(), hook)) in self._under_way:
                return []
            self._under_way.add(call)
            try:
                with _printing_to_stderr():
                    self._results[hook] = self._usable(hook, self._call(hook, kind), kind)
            finally:
                self._under_way.remove(call)
        return self._results[hook]

    def _call(self, hook: str, kind: type) -> list[object]:
        caller, items = getattr(self._manager.hook, hook), list[object]()
        try:
            for result in (caller() or [None]) if caller.get_hookimpls() else ():
                if isinstance(result, str | Mapping) or not isinstance(result, Iterable):
                    found = type(result).__name__
                    raise TypeError(f"expected a list of {kind.__name__}, not {found}")
                items += result
        except (Exception, SystemExit) as error:
            self._report(f"{hook} failed: {type(error).__name__}: {error}")
            return []
        return items

    def _usable(self, hook: str, items: list[Any], kind: type[T]) -> list[T]:
        usable: dict[str, T] = {}
        for item in items:
            name = getattr(item, "name", "")
            if not isinstance(item, kind):
                self._report(f"{hook} lists a {type(item).__name__}; expected a {kind.__name__}")
            elif isinstance(item, Format) and item.api != API_VERSION:
                self._report(
                    f"the format {name!r} wants plugin API {item.api!r}, "
                    f"but this rollreg has API {API_VERSION}"
                )
            elif usable.setdefault(name, item) is not item:
                self._report(f"{hook} lists {name!r} twice; the first is used")
        return list(usable.values())


def _printing_to_stderr() -> AbstractContextManager[object]:
    """Return a context that keeps what a plugin prints out of the program's standard output."""
    # A thread that began while another had redirected it would restore the wrong stream.
    return nullcontext() if sys.stdout is sys.stderr else redirect_stdout(sys.stderr)


def installed_plugins() -> list[Plugin]:
    """Load every entry point, the built-in ones like any other."""
    plugins = (
        Plugin(point.name, point.dist.name if point.dist else None, point.load)
        for point in entry_points(group=hooks.GROUP)
    )
    return sorted(plugins, key=lambda plugin: (plugin.name, plugin.distribution or ""))
