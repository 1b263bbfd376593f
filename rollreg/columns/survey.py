"""Agreeing on the specs of episodes that are stored one by one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rollreg.errors import DataError, Fault, FaultList
from rollreg.spec import Spec


class Layout(NamedTuple):
    """What one episode holds, as `survey` takes it.

    Attributes:
        file: The file that errors about this episode should name.
        fields: For each field, its number of steps and the spec of one step.
    """

    file: object
    fields: Mapping[str, tuple[int, Spec]]


@dataclass(frozen=True)
class Survey:
    """What a set of episodes holds, as `survey` returns it.

    Attributes:
        specs: The spec of one step of each field.
        lengths: Each episode's number of steps, or the error that keeps it from being known.
            `Dataset` takes this as it is.
        faults: What reading a field of an episode will raise, by (episode, field).
    """

    specs: Mapping[str, Spec]
    lengths: Sequence[int | DataError]
    faults: Mapping[tuple[int, str], Fault] = field(default_factory=dict)


def survey(
    layouts: Sequence[Layout | DataError],
    *,
    lengths: Sequence[int] | None = None,
    required: Collection[str] = (),
    uniform: bool = False,
) -> Survey:
    """Find the specs that fit most episodes, and note the faults of the others.

    A bad episode raises when it is read, not now, so that the good ones stay usable.

    Args:
        layouts: For each episode, what it holds or why that is unknown.
        lengths: The number of steps that an index gives for each.
        required: Fields that every episode should have, even if none does.
        uniform: Whether shapes and dtypes have to be equal, rather than merely compatible.

    Raises:
        DataError: No episode can be read, or none has a required field.
    """
    readable = [layout for layout in layouts if isinstance(layout, Layout)]
    names = dict.fromkeys([*required, *(name for layout in readable for name in layout.fields)])
    agreed = {name: _agree(readable, name, uniform) for name in names}
    faults: dict[tuple[int, str], Fault] = {}
    found: list[int | DataError] = []
    for episode, layout in enumerate(layouts):
        if isinstance(layout, DataError):
            found.append(layout if lengths is None else lengths[episode])
            own = {fault.field: fault for fault in reversed(layout.faults)}
            faults.update({(episode, name): own.get(name, layout.faults[0]) for name in names})
            continue
        steps = _common_length(layout) if lengths is None else lengths[episode]
        found.append(steps)
        for name, (spec, accepted) in agreed.items():
            if problem := _problem(layout.fields.get(name), steps, spec, accepted):
                faults[episode, name] = DataError(problem, layout.file, field=name).faults[0]
    specs = {name: spec for name, (spec, _) in agreed.items() if spec is not None}
    if layouts and (not readable or len(specs) < len(names)):
        errors = [
            fault for error in layouts if isinstance(error, DataError) for fault in error.faults
        ]
        FaultList(dict.fromkeys([*errors, *faults.values()])).raise_if_any()
    return Survey(specs, found, faults)


def _agree(layouts: Sequence[Layout], name: str, uniform: bool) -> tuple[Spec | None, set[Spec]]:
    """Return the widest spec that includes a field's commonest, and the specs that it covers."""
    counts = Counter(layout.fields[name][1] for layout in layouts if name in layout.fields)
    agreed, accepted = None, set()
    for spec, _ in counts.most_common(1 if uniform else None):
        if wider := agreed.widen(spec) if agreed else spec:
            agreed = wider
            accepted.add(spec)
    return agreed, accepted


def _common_length(layout: Layout) -> int | DataError:
    counts = {name: steps for name, (steps, _) in layout.fields.items()}
    if len(set(counts.values())) == 1:
        return next(iter(counts.values()))
    listing = ", ".join(f"{name} has {steps}" for name, steps in counts.items()) or "it has none"
    return DataError(f"expected arrays with the same number of steps, but {listing}", layout.file)


def _problem(
    found: tuple[int, Spec] | None, steps: int | DataError, spec: Spec | None, accepted: set[Spec]
) -> str | None:
    if found is None:
        return "expected this array, but the episode lacks it"
    if found[1] not in accepted:
        return f"expected steps of {spec} like the other episodes, found {found[1]}"
    if isinstance(steps, int) and found[0] != steps:
        return f"expected {steps} steps, found {found[0]}"
    return None
