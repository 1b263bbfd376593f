"""What a writer keeps beside its output because the format has no place for it."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rollreg.codecs.json_values import from_json, interpreting, read_json, require_version, to_json
from rollreg.codecs.npy import checked_shape
from rollreg.columns.base import Column
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError
from rollreg.roles.vocabulary import fits, is_exclusive, require_alignment, require_role, twin_of
from rollreg.sources.source import Source
from rollreg.spec import Spec
from rollreg.steps.view import StepView
from rollreg.support.values import whole_number

MAX_STEPS = 1 << 40
_VERSION = 2  # Version 1 has no key "sidecar", and no roles or alignment.


class Sidecar:
    """Keep a dataset's specs, roles, alignment, ids, overlaps and metadata beside an output.

    A writer stores `Sidecar.describe(data)`, with `Sidecar.save` or wherever its format has room
    for JSON. The reader makes a `Sidecar` of that, and calls its method `dataset`.

    Args:
        description: JSON data as from `describe`.
        file: Where it was read from, which errors name.

    Attributes:
        description: As given, for the keys that a format has added.
        specs: Each field's spec.
        roles: Each field's role or None. It is empty for output of before rollreg 0.3.
        alignment: How a row is to be read, or None for such output.
        meta: The metadata of the whole dataset.
        ids: Each episode's id.
        lengths: Each episode's number of steps.
        stored_at: Where each episode started among the source's stored steps.
        episode_meta: Each episode's metadata.

    Raises:
        DataError: An entry is missing or makes no sense, or a length or shape is past its limit.

    Example:
        >>> from pathlib import Path
        >>> data = rr.from_episodes([{"u": [0.5, 1.5]}], roles={"u": "action:delta"})
        >>> file = rr.Sidecar.save(Path("notes.json"), "mine", 1, rr.Sidecar.describe(data))
        >>> columns = {"u": rr.columns.ArrayColumn(np.array([0.5, 1.5]))}
        >>> rr.Sidecar.load(rr.locate(file), "mine").dataset(columns).roles
        {'u': 'action:delta'}
    """

    def __init__(self, description: Mapping[str, Any], file: Source) -> None:
        self.file = file
        with interpreting(file):
            self.description = description = _upgraded(description)
            require_version(description.get("sidecar", _VERSION), _VERSION, file)
            episodes = list(description["episodes"])
            self.specs = {name: _spec(entry) for name, entry in description["fields"].items()}
            self.roles: dict[str, str | None] = dict(description.get("roles", {}))
            self.alignment = description.get("alignment")
            self.meta = dict(from_json(description["meta"]))
            self.ids = [str(entry["id"]) for entry in episodes]
            self.lengths = [whole_number("a length", entry["length"]) for entry in episodes]
            self.stored_at = [whole_number("a position", e["stored_at"], None) for e in episodes]
            self.episode_meta = [dict(from_json(entry["meta"])) for entry in episodes]
            self._require_sense()

    def _require_sense(self) -> None:
        if max(sum(self.lengths), *map(abs, self.stored_at), 0) > MAX_STEPS:
            raise ValueError(f"it counts more than {MAX_STEPS:,} steps, which is the limit")
        if self.alignment is not None:
            require_alignment(self.alignment)
        for name, role in self.roles.items():
            if role is not None:
                require_role(name, role, self.specs[name])

    @staticmethod
    def describe(
        data: Dataset, names: Mapping[str, str] | None = None, omit: Collection[str] = ()
    ) -> dict[str, Any]:
        """Return a dataset's description as JSON data. A format may add keys of its own.

        Args:
            data: The episodes that were written.
            names: The name under which each written field reads back. By default, all keep theirs.
            omit: Keys of the episodes' metadata to leave out, since the format holds them itself.
        """
        view = data.view
        view = replace(view, labels=view.labels.with_roles(_lasting_roles(view), view.specs))
        if names is not None:
            view = view.project({new: old for old, new in names.items() if old in view.fields})
        stored_at, episodes = data.episodes.stored_at.tolist(), []
        for position, episode in enumerate(data.episodes):
            meta = to_json({key: value for key, value in episode.meta.items() if key not in omit})
            entry = {"id": episode.id, "length": len(episode), "stored_at": stored_at[position]}
            gaps = {"skips_steps": True} if view.table.skips_steps[position] else {}
            episodes.append(entry | gaps | {"meta": meta})
        return {
            "sidecar": _VERSION,
            "meta": to_json(view.meta),
            "fields": {name: _entry(spec) for name, spec in view.specs.items()},
            "roles": {name: view.roles.get(name) for name in view.fields},
            "alignment": view.alignment,
            "has_terminals": view.has_terminals,
            "episodes": episodes,
        }

    @staticmethod
    def save(path: Path, format: str, version: int, description: Mapping[str, Any]) -> Path:
        """Write a description under the format's name and version, and return `path`."""
        content = {"format": format, "version": version, **description}
        path.write_text(json.dumps(content, allow_nan=False))
        return path

    @classmethod
    def load(cls, file: Source, format: str, versions: Collection[int] = (1,)) -> Sidecar:
        """Read a file that `save` wrote.

        Raises:
            DataError: It is damaged, belongs to another format, or has none of these versions.
        """
        content = read_json(file)
        if not isinstance(content, dict) or content.get("format") != format:
            raise DataError(f"expected the manifest of rollreg's {format} format", file)
        if content.get("version") not in list(versions):
            require_version(content.get("version"), max(versions), file)
        return cls(content, file)

    def require_lengths(self, lengths: Sequence[int]) -> None:
        """Raise a `DataError` unless these are its episodes' lengths, as another tool may edit."""
        if list(lengths) != self.lengths:
            raise DataError(
                "describes other episodes than the dataset lists. If they were changed on purpose, "
                "delete this file, which holds their original ids and metadata",
                self.file,
            )

    def dataset(
        self,
        columns: Mapping[str, Column],
        lengths: Iterable[int | DataError] | None = None,
        **options: Any,
    ) -> Dataset:
        """Return the dataset of these columns, with everything that is kept here.

        Args:
            columns: The steps of each field.
            lengths: As `Dataset` takes them, to mark damaged episodes. By default, those kept here.
            **options: Other arguments of `Dataset`, which replace what is kept. `roles` and
                `alignment` are the format's own, and serve only where none are kept.
        """
        roles = {
            name: role if _applies(role, name, columns) else None
            for name, role in self.roles.items()
            if name in columns
        }
        own = options.pop("roles", None) or {}
        taken = {role for role in roles.values() if role and is_exclusive(role)}
        kept: dict[str, Any] = {
            "ids": self.ids,
            "episode_meta": self.episode_meta,
            "stored_at": self.stored_at,
            "meta": self.meta,
        }
        meaning = {
            "roles": {name: None if role in taken else role for name, role in own.items()} | roles,
            "alignment": self.alignment or options.get("alignment"),
            "has_terminals": self.description.get("has_terminals", options.get("has_terminals")),
        }
        lengths = self.lengths if lengths is None else lengths
        data = Dataset(columns, lengths, **(kept | options | meaning))
        skipping = [entry.get("skips_steps", False) for entry in self.description["episodes"]]
        if len(skipping) != len(data.episodes):
            return data
        table = replace(data.view.table, skips_steps=np.array(skipping, bool))
        return data.with_view(replace(data.view, table=table))


def _lasting_roles(view: StepView) -> dict[str, str | None]:
    """Return each field's role. A next observation that no longer matches its twin has none."""
    roles = {name: view.roles.get(name) for name in view.fields}
    twins = {name: twin for name, role in roles.items() if (twin := twin_of(role))}
    return roles | {name: None for name, twin in twins.items() if not view.twins_agree(twin, name)}


def _upgraded(description: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a description of version 1 with the meaning that its metadata stood for."""
    layout = description["meta"].get("flat_npz_layout")
    if "sidecar" in description or layout is None:
        return description
    meaning: dict[str, Any] = {"has_terminals": False}
    if layout == "ogbench":
        roles = {name: "last" for name in description["fields"] if name == "terminals"}
        meaning |= {"alignment": "final-state", "roles": roles}
    return {**description, **meaning}


def _applies(role: str | None, name: str, columns: Mapping[str, Column]) -> bool:
    """Return whether a kept role still fits, though another tool may have changed the fields."""
    return (
        role is not None and fits(role, columns[name].spec) and (twin_of(role) or name) in columns
    )


def _entry(spec: Spec) -> dict[str, Any]:
    return {
        "shape": spec.shape,
        "dtype": "str" if spec.kind == "text" else spec.dtype.name,
        "kind": spec.kind,
        "channels_first": spec.channels_first,
    }


def _spec(entry: Any) -> Spec:
    """Return a field's spec. Beside LeRobot output, version 1 has it as a list."""
    if isinstance(entry, Mapping):
        entry = [entry[key] for key in ("shape", "dtype", "kind", "channels_first")]
    shape, dtype, kind, channels_first = entry
    checked_shape(size for size in shape if size is not None)
    return Spec(shape, str(dtype), kind, bool(channels_first))
