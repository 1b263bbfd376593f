"""Names that more than one plugin may claim."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rollreg.errors import FormatError, UnknownNameError
from rollreg.formats.plugins import Plugin, PluginProblem
from rollreg.support.names import unknown_name

T = TypeVar("T")


@dataclass(frozen=True)
class Claim(Generic[T]):
    """A name, what it stands for, and the plugin that says so."""

    name: str
    value: T
    plugin: Plugin | None

    def full_names(self) -> list[str]:
        """Return the name as `plugin:name`, `package:name` and `package.plugin:name`."""
        if self.plugin is None:
            return []
        plugin, package = self.plugin.name, self.plugin.distribution or "local"
        return [f"{owner}:{self.name}" for owner in (plugin, package, f"{package}.{plugin}")]


class Claims(Mapping[str, T]):
    """Values by name. A contested name is listed as `plugin:name`, and fails if used bare.

    Attributes:
        listed: Each claim, under the first of its names that no other claim has.
    """

    def __init__(
        self, what: str, claims: Iterable[Claim[T]], problems: Sequence[PluginProblem] = ()
    ) -> None:
        self._what, self._problems = what, problems
        ordered = sorted(claims, key=lambda claim: claim.name)
        self._meanings: dict[str, list[Claim[T]]] = {}
        for claim in ordered:
            for key in dict.fromkeys([claim.name, *claim.full_names()]):
                self._meanings.setdefault(key, []).append(claim)
        self.listed = {key: claim for claim in ordered for key in self._own_names(claim)[:1]}

    def _own_names(self, claim: Claim[T]) -> list[str]:
        """Return the names of a claim that no other claim has, shortest form first."""
        return [key for key in (claim.name, *claim.full_names()) if len(self._meanings[key]) == 1]

    def __getitem__(self, key: str) -> T:
        if key not in self:
            broken = "".join(f"\nNot loaded: {problem}" for problem in self._problems)
            raise UnknownNameError(f"{unknown_name(self._what, key, self.listed)}{broken}")
        if len(rivals := self._meanings[key]) > 1:
            choices = " or ".join(
                f"{name!r} (from {(claim.plugin and claim.plugin.distribution) or 'this process'})"
                for claim in rivals
                for name in self._own_names(claim)[:1]
            )
            raise FormatError(f"several plugins claim the {self._what} {key!r}: choose {choices}")
        return rivals[0].value

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self._meanings

    def __iter__(self) -> Iterator[str]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)

    def __repr__(self) -> str:
        return f"<{self._what}s: {', '.join(self.listed) or 'none'}>"
