"""Listing every fault of a source."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace

from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, Fault, FaultList
from rollreg.formats.options import accepted_options
from rollreg.formats.resolved import Resolved
from rollreg.inspection.nonfinite import NonFinite, presence_flag, unmeasured
from rollreg.spec import is_float
from rollreg.steps.episodes import Episode
from rollreg.support.progress import progress_bar
from rollreg.support.tasks import Shared, map_tasks, task_spans

_Checked = tuple[list[Fault], dict[str, NonFinite]]


@dataclass
class Findings:
    """What checking a source found.

    Attributes:
        faults: What is wrong with the stored data.
        unread: The reason for each array, topic, file or episode that the reader cannot take.
        notes: What is no fault, but worth knowing before training.
    """

    faults: FaultList = field(default_factory=FaultList)
    unread: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def check_source(resolved: Resolved, deep: bool, executor: Executor | None) -> Findings:
    """Check the chosen split, or else every split."""
    found = Findings()
    with (faults := found.faults).catch():
        for split in resolved.each_split().values():
            with faults.catch():
                _check_dataset(split, deep, executor, found)
            if check := split.format.check:
                with faults.catch(), split.blaming_the_source():
                    options = accepted_options(check, {**split.options, "deep": deep})
                    faults.extend(check(split.source, **options))
    return Findings(FaultList(dict.fromkeys(faults)), found.unread, [*dict.fromkeys(found.notes)])


def _check_dataset(
    resolved: Resolved, deep: bool, executor: Executor | None, found: Findings
) -> None:
    dataset = resolved.open().with_context(cpus=1)
    found.unread |= dataset.unread
    spans, checked = task_spans(len(dataset.episodes)), list[_Checked]()
    with (
        progress_bar(f"Checking {resolved.source.name}", len(dataset.episodes)) as advance,
        closing(map_tasks(_check_span, Shared((dataset, deep)), spans, executor)) as results,
    ):
        for result in results:
            checked += result
            advance(len(result))
    excused = {}
    for name in dataset.specs:
        each = [values[name] for _, values in checked if name in values]
        excused[name], note = unmeasured(dataset, name, each)
        found.notes += filter(None, [note])
    for episode, (faults, values) in zip(dataset.episodes, checked, strict=True):
        found.faults += faults
        for name, own in values.items():
            if (tally := own.beyond(excused[name])).steps:
                files = episode.column(name).files(episode.rows(tally.first, tally.first + 1))
                message = f"NaN or infinity in {tally.steps} steps, first in step {tally.first}"
                found.faults.append(Fault(next(map(str, files), None), episode.id, name, message))


def _check_span(request: tuple[Dataset, bool], positions: range) -> list[_Checked]:
    dataset, deep = request
    return [_check_episode(dataset.episodes[i], deep) for i in positions]


def _check_episode(episode: Episode, deep: bool) -> _Checked:
    """Return an episode's damage and, with `deep`, where its sound fields are not finite."""
    try:
        rows = episode.rows()
    except DataError as error:
        return error.faults, {}
    by_field = {name: FaultList() for name in episode}
    for name, own in by_field.items():
        with own.catch(episode=episode.id):
            episode.column(name).check(rows, deep=deep)
    values = _read_all_values(episode, by_field) if deep else {}
    return list(_with_field_names(by_field)), values


def _read_all_values(episode: Episode, by_field: dict[str, FaultList]) -> dict[str, NonFinite]:
    """Read the fields that have no fault yet, and add the faults that this shows."""
    sound = [name for name, own in by_field.items() if not own]
    with FaultList().catch():
        return _find_nonfinite(episode, sound, by_field)
    # Reading the fields one by one shows which are damaged. Masks go before their tokens, so that
    # a damaged mask is not blamed on the tokens.
    found: dict[str, NonFinite] = {}
    for name in sorted(sound, key=lambda name: presence_flag(episode, name) is not None):
        with by_field[name].catch(episode=episode.id):
            found |= _find_nonfinite(episode, [name], by_field)
    return found


def _find_nonfinite(
    episode: Episode, names: list[str], by_field: Mapping[str, FaultList]
) -> dict[str, NonFinite]:
    """Read these fields, and return where each field of floats has NaN or infinity."""
    found = {name: NonFinite() for name in names if is_float(episode.column(name).spec.dtype)}
    flags = {n: flag for n in found if (flag := presence_flag(episode, n)) and not by_field[flag]}
    for chunk in episode.chunks(dict.fromkeys([*names, *flags.values()])) if names else ():
        for name, own in found.items():
            own.add(chunk[name], chunk[flags[name]] if name in flags else None)
    return found


def _with_field_names(by_field: Mapping[str, FaultList]) -> Iterator[Fault]:
    """Name each fault's field, unless several fields met it, as they all do a missing file."""
    met_by: dict[Fault, list[str]] = {}
    for name, own in by_field.items():
        for fault in own:
            met_by.setdefault(fault, []).append(name)
    for fault, names in met_by.items():
        yield replace(fault, field=names[0]) if len(set(names)) == 1 else fault
