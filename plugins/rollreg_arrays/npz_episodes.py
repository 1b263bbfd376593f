"""Episodes that people saved with numpy, one to a file.

Besides arrays with a row for each step, such a file often has observations with one row more,
and single values such as `success`. The first give `<name>` and `next_<name>`, and the second
are metadata.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import rollreg as rr
from rollreg.codecs import NpzMember, scan_npz
from rollreg.columns import NpzEpisodes, Spans
from rollreg.support import ordered_map

Members: TypeAlias = Mapping[str, NpzMember] | rr.DataError
"""A file's arrays that have rows, or the error that keeps them from being listed."""

_ACTIONS = ("act", "acts", "action", "actions")


class IrregularArrays(NamedTuple):
    """Names the arrays that do not have exactly a row for each step."""

    longer: frozenset[str] = frozenset()
    single: frozenset[str] = frozenset()


def scan_files(files: Sequence[rr.Source]) -> tuple[list[Members], list[dict[str, Any]]]:
    """Return each file's arrays that have rows, and the values of its scalars."""

    def scan(file: rr.Source) -> tuple[Members, dict[str, Any]]:
        try:
            return scan_npz(file)
        except rr.DataError as error:
            return error, {}

    scanned = list(ordered_map(scan, files, None if files and files[0].is_remote else 0))
    return [members for members, _ in scanned], [scalars for _, scalars in scanned]


def irregular_arrays(members: Mapping[str, NpzMember]) -> IrregularArrays | None:
    """Tell which arrays have one row more than the steps and which have only one row.

    Returns:
        Their names, or None if the arrays' lengths cannot be those of one episode.
    """
    lengths = {name: member.header.shape[0] for name, member in members.items()}
    steps = min((length for length in lengths.values() if length != 1), default=1)
    single = frozenset(name for name, length in lengths.items() if length == 1 < steps)
    longer = frozenset(name for name, length in lengths.items() if length == steps + 1)
    fitting = single | longer | {name for name, length in lengths.items() if length == steps}
    # There is an action for each step, so beside longer actions the other arrays were cut short.
    cut_short = any(name in _ACTIONS or f"next_{name}" in lengths for name in longer)
    return None if cut_short or len(fitting) < len(lengths) else IrregularArrays(longer, single)


def open_episode_files(
    files: Sequence[rr.Source], ids: Sequence[str], void_dtype: str | None
) -> rr.Dataset:
    """Open files that are an episode each. A bad one raises when it is read, and not now."""
    scanned, metas = scan_files(files)
    # Going by most files keeps an array that is short in one of them a fault of that episode.
    votes = Counter(irregular_arrays(m) for m in scanned if not isinstance(m, rr.DataError))
    most = max(votes, key=lambda kind: (votes[kind], kind == IrregularArrays()), default=None)
    longer, single = most or IrregularArrays()
    for episode, file in enumerate(files):
        if single and not isinstance(members := scanned[episode], rr.DataError):
            try:
                metas[episode] |= _single_values(file, members, single)
            except rr.DataError as error:
                scanned[episode] = error

    regular = [_without(members, longer | single) for members in scanned]
    steps = NpzEpisodes(files, regular, void_dtype=void_dtype)
    columns = steps.columns()
    if longer:
        lengths = np.array([0 if isinstance(n, rr.DataError) else n for n in steps.lengths])
        stored = NpzEpisodes(
            files,
            [_only(members, longer) for members in scanned],
            lengths=(lengths + 1).tolist(),
            void_dtype=void_dtype,
        )
        starts = np.cumsum(lengths + 1) - (lengths + 1)
        for name, column in stored.columns().items():
            columns[name] = Spans(column, starts, lengths)
            columns[f"next_{name}"] = Spans(column, starts + 1, lengths)
    return rr.Dataset(columns, steps.lengths, ids=ids, episode_meta=metas)


def _single_values(
    file: rr.Source, members: Mapping[str, NpzMember], names: frozenset[str]
) -> dict[str, Any]:
    """Read the one row of each of these arrays, as a Python value if it is a scalar."""
    values = {}
    with file.reader() as archive:
        for name, member in members.items():
            if name in names:
                if (rows := member.header.shape[0]) != 1:
                    problem = f"expected one value like the other episodes, found {rows}"
                    raise rr.DataError(problem, file, field=name)
                array = member.read(archive)
                values[name] = array.item() if array.ndim == 1 else array[0].copy()
    return values


def _without(members: Members, names: frozenset[str]) -> Members:
    if isinstance(members, rr.DataError):
        return members
    return {name: member for name, member in members.items() if name not in names}


def _only(members: Members, names: frozenset[str]) -> Members:
    if isinstance(members, rr.DataError):
        return members
    return {name: member for name, member in members.items() if name in names}
