"""A recording's fields and their meaning, on which all who record into it have to agree."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollreg.codecs.json_values import to_json
from rollreg.columns.base import Column
from rollreg.columns.sinks import Block
from rollreg.dataset.dataset import Dataset
from rollreg.errors import OutputError, UsageError
from rollreg.formats.sidecar import Sidecar
from rollreg.recording.layout import FORMAT, MANIFEST, VERSION
from rollreg.roles.vocabulary import NEXT, Alignment, twin_of
from rollreg.sources.locating import locate
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec
from rollreg.support.durable import sync, write_atomically
from rollreg.support.locks import locked

SETTLED = "settled"
"""The manifest's key that says whether an episode has ended, which fixes the next observations."""


class NoRows(Column):
    """The column of a field that has no steps yet."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def __len__(self) -> int:
        return 0

    def blocks(self, rows: Rows) -> Iterator[Block]:
        return iter(())


def read_manifest(folder: Source) -> Sidecar:
    """Return a recording's sidecar. It lists no episodes, since the logs do."""
    return Sidecar.load(folder / MANIFEST, FORMAT, [VERSION])


@dataclass(frozen=True)
class Settings:
    """What a recorder was told of its recording. The arguments are those of `Recorder`."""

    folder: Path
    meta: Mapping[str, Any]
    roles: Mapping[str, str | None]
    alignment: Alignment | None

    def register(
        self, specs: Mapping[str, Spec] | None = None, finals: Collection[str] | None = None
    ) -> Sidecar:
        """Add to the manifest what nobody has settled yet, and return what it then says.

        Args:
            specs: The fields of a first step.
            finals: The fields of the final observation of a first ended episode.

        Raises:
            UsageError: The settings contradict those of the recording.
            OutputError: The folder holds something else than a recording.
        """
        path = self.folder / MANIFEST
        if not path.exists() and any(self.folder.glob("[!.]*")) and not path.exists():
            raise OutputError(f"{self.folder} holds files but no recording: choose a new folder")
        with locked(self.folder / ".lock", wait=True):
            stored = read_manifest(locate(self.folder)) if path.exists() else None
            description = self._merged(stored, specs or {}, finals)
            text = json.dumps({"format": FORMAT, "version": VERSION, **description})
            if stored is None or json.loads(text) != stored.description:
                write_atomically(path, text)
            if stored is None:
                sync(self.folder.parent)
        return Sidecar(json.loads(text), locate(path))

    def _merged(
        self, stored: Sidecar | None, specs: Mapping[str, Spec], finals: Collection[str] | None
    ) -> dict[str, Any]:
        if stored and stored.specs:
            self._require_agreement(stored)
            data = stored.dataset(_no_rows(stored.specs), meta={**stored.meta, **self.meta})
            is_settled = bool(stored.description.get(SETTLED))
        else:
            roles = self._roles_among(specs) if specs else {}
            data = Dataset(
                _no_rows(specs), [], meta=self.meta, roles=roles, alignment=self.alignment
            )
            is_settled = False
        if finals and not is_settled:
            data = _with_next_observations(data, finals)
        return Sidecar.describe(data) | {SETTLED: is_settled or finals is not None}

    def _roles_among(self, fields: Collection[str]) -> dict[str, str | None]:
        """Return the roles, but for those of next observations that `final` has yet to add."""
        return {
            name: role for name, role in self.roles.items() if name in fields or not twin_of(role)
        }

    def _require_agreement(self, stored: Sidecar) -> None:
        pairs: dict[str, tuple[Any, Any]] = {
            "the alignment": (stored.alignment, self.alignment or stored.alignment)
        }
        for name, role in self._roles_among(stored.specs).items():
            pairs[f"the role of {name!r}"] = stored.roles.get(name), role
        for key, value in self.meta.items():
            pairs[key] = stored.meta.get(key, value), value
        for what, (old, new) in pairs.items():
            if to_json(old) != to_json(new) and not (what == "fps" and old == new):
                raise UsageError(
                    f"{self.folder} was recorded with {old!r} as {what}, not {new!r}. Record into "
                    "another folder, or give what differs between runs to end_episode"
                )


def _no_rows(specs: Mapping[str, Spec]) -> dict[str, Column]:
    return {name: NoRows(spec) for name, spec in specs.items()}


def _with_next_observations(data: Dataset, finals: Collection[str]) -> Dataset:
    twins = {f"next_{name}": name for name in finals if not data.roles.next_of(name)}
    if taken := twins.keys() & data.specs.keys():
        raise UsageError(f"final would give the field {min(taken)!r}, which the steps have")
    specs = {**data.specs, **{new: data.specs[name] for new, name in twins.items()}}
    roles = {name: data.roles.get(name) for name in data.specs}
    # What is given as a final observation is one, whatever its name suggests.
    roles |= {name: roles[name] or "state" for name in finals}
    roles |= {new: NEXT + name for new, name in twins.items()}
    return Dataset(_no_rows(specs), [], meta=data.meta, roles=roles, alignment=data.alignment)
