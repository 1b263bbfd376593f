"""Names that more than one plugin may claim."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from rollreg.errors import FormatError, UnknownNameError
from rollreg.registry.plugins import Plugin, PluginProblem
from rollreg.support.names import unknown_name

T = TypeVar("T")


class Claim(NamedTuple, Generic[T]):
    """A name, what it stands for, and the plugin that says so."""

    name: str
    value: T
    plugin: Plugin | None


class Claims(Mapping[str, T]):
    """Values by name. A contested name is listed as `plugin:name`, and fails if used bare."""

    def __init__(
        self, what: str, claims: Iterable[Claim[T]], problems: Sequence[PluginProblem]
    ) -> None:
        self._what, self._problems = what, problems
        self._rivals: dict[str, list[Claim[T]]] = {}
        for claim in sorted(claims, key=lambda claim: claim.name):
            self._rivals.setdefault(claim.name, []).append(claim)
        self.listed = {
            f"{claim.plugin.name}:{name}" if len(rivals) > 1 and claim.plugin else name: claim
            for name, rivals in self._rivals.items()
            for claim in rivals
        }

    def _candidates(self, key: str) -> list[Claim[T]]:
        owner, _, name = str(key).rpartition(":")
        return [
            claim
            for claim in self._rivals.get(name, [])
            if not owner
            or (claim.plugin and owner in (claim.plugin.name, claim.plugin.distribution))
        ]

    def __getitem__(self, key: str) -> T:
        candidates = self._candidates(key)
        if not candidates:
            broken = "".join(f"\nNot loaded: {problem}" for problem in self._problems)
            raise UnknownNameError(f"{unknown_name(self._what, key, self.listed)}{broken}")
        if len(candidates) > 1:
            choices = " or ".join(
                f"'{plugin.name}:{name}' (from {plugin.distribution or 'this process'})"
                for name, _, plugin in candidates
                if plugin
            )
            raise FormatError(f"several plugins claim the {self._what} {key!r}: choose {choices}")
        return candidates[0].value

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self._candidates(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)

    def __repr__(self) -> str:
        return f"<{self._what}s: {', '.join(self.listed) or 'none'}>"
