"""Deciding which tables are episodes, and which are further columns of the same episodes."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

import rollreg as rr
from rollreg_table import clock
from rollreg_table.listing import IMAGES
from rollreg_table.sheets import Sheet


class Chosen(NamedTuple):
    """The tables that are episodes, and the reason for each other table that is left out."""

    sheets: list[Sheet]
    unread: dict[str, str]
    unread_episodes: dict[str, str]


def choose_sheets(sheets: Sequence[Sheet], join: bool | None) -> Chosen:
    """Take the commonest kind of table for episodes, and join to each those that match its rows.

    Raises:
        UsageError: Tables could be episodes or parts of one, and `join` is None.
    """

    def kind(sheet: Sheet) -> Hashable:
        return frozenset(sheet.columns), _role(sheet), _label(sheet) if join else None

    weights: Counter[Hashable] = Counter()
    for sheet in [sheet for sheet in sheets if _names_images(sheet)] or sheets:
        weights[kind(sheet)] += 0 if sheet.error else sum(a.size for a in sheet.columns.values())
    main_kind = max(weights, key=weights.__getitem__)
    places = {_place(sheet) for sheet in sheets if kind(sheet) == main_kind}
    main = [sheet for sheet in sheets if _place(sheet) in places]
    if join is None:
        _require_unambiguous(main)
    others = defaultdict(list)
    for sheet in sheets:
        if _place(sheet) not in places:
            others[_place(sheet)].append(sheet)
    chosen = Chosen(main, {}, {})
    joined = []
    for own in others.values():
        if _can_join(main, own, join):
            joined.append(own)
            keys = set(map(_key, main))
            for orphan in (sheet for sheet in own if _key(sheet) not in keys):
                name = orphan.path + orphan.file.suffix
                chosen.unread_episodes[name] = f"its table of {_label(main[0])} is missing"
        else:
            _leave_out(own, chosen)
    if joined:
        _join(main, joined)
    return chosen


def _parts(sheet: Sheet) -> tuple[str, Hashable]:
    """Return what a table is called, and what it shares with the other tables of its episode.

    The first is "actions" for each of `3/actions.csv`, `actions_3.csv` and `actions/3.csv`.
    """
    *folders, stem = sheet.path.split("/")
    numbers = tuple(map(int, re.findall("[0-9]+", stem)))
    if not (label := re.sub("[0-9]+", "", stem).strip("_-. ")) and folders:
        label = folders.pop()
    return label.lower(), (*folders, numbers)


def _label(sheet: Sheet) -> str:
    return _parts(sheet)[0]


def _key(sheet: Sheet) -> Hashable:
    return _parts(sheet)[1]


def _place(sheet: Sheet) -> tuple[str, int]:
    return _label(sheet), sheet.path.count("/")


def _role(sheet: Sheet) -> str | None:
    role = rr.Roles.usual(_label(sheet))
    return role if role in ("action", "state", "reward") else None


def _names_images(sheet: Sheet) -> bool:
    firsts = (array[0] for array in sheet.columns.values() if not sheet.error)
    return any(isinstance(cell, str) and cell.lower().endswith(IMAGES) for cell in firsts)


def _require_unambiguous(main: Sequence[Sheet]) -> None:
    """Refuse sets such as `0/left.csv, 0/right.csv, 1/left.csv, ...` that agree in their rows."""
    groups = defaultdict(list)
    for sheet in main:
        groups[_key(sheet)].append(sheet)
    labels = {tuple(map(_label, own)) for own in groups.values()}
    agree = all(len({len(sheet.rows) for sheet in own}) == 1 for own in groups.values())
    first, *rest = next(iter(groups.values()))
    if len(groups) > 1 and len(labels) == 1 and agree and rest and _label(rest[0]) != _label(first):
        raise rr.UsageError(
            f"{first.file} and {rest[0].file.name} have the same columns and number of rows. Pass "
            "join=True if they are parts of one episode, or join=False if each is an episode"
        )


def _can_join(main: Sequence[Sheet], others: Sequence[Sheet], join: bool | None) -> bool:
    """Return whether most episodes have one of these tables, with a row for each of their steps."""
    by_key = {_key(sheet): sheet for sheet in others}
    if join is False or len(by_key) < len(others) or len(set(map(_key, main))) < len(main):
        return False
    pairs = [(sheet, by_key[_key(sheet)]) for sheet in main if _key(sheet) in by_key]
    matching = [pair for pair in pairs if _mismatch(*pair) is None]
    if 2 * len(matching) <= len(main):
        return False
    a, b = matching[0]
    shared = [name for name in a.columns if name in b.columns and not clock.is_clock(name)]
    return bool(join or not shared or _role(a) != _role(b))


def _mismatch(sheet: Sheet, other: Sheet) -> rr.DataError | None:
    """Return why the rows of two tables are not the same steps, or None if they are."""
    if sheet.error or other.error:
        return sheet.error or other.error
    if len(other.rows) != len(sheet.rows):
        problem = f"has {len(other.rows)} rows, but {sheet.file.name} has {len(sheet.rows)}"
        return rr.DataError(problem, other.file)
    for name in filter(clock.is_clock, sheet.columns.keys() & other.columns.keys()):
        a, b = sheet.columns[name], other.columns[name]
        are_numbers = a.ndim == b.ndim == 1 and object not in (a.dtype, b.dtype) and len(a) > 1
        if are_numbers and (abs(a - 1.0 * b) > abs(np.diff(1.0 * a).mean()) / 2).any():
            return rr.DataError(f"its {name} differs from that of {sheet.file.name}", other.file)
    return None


def _leave_out(sheets: Sequence[Sheet], chosen: Chosen) -> None:
    """Note some tables as unread. Those that resemble the episodes are lost episodes."""
    usual = chosen.sheets[0].columns.keys()
    for sheet in sheets:
        name = sheet.path + sheet.file.suffix
        reason = "it has other columns than the episodes, and is no row-by-row part of one"
        if sheet.error or 2 * len(usual & sheet.columns.keys()) > len(usual):
            chosen.unread_episodes[name] = sheet.error.faults[0].message if sheet.error else reason
        else:
            chosen.unread[re.sub("[0-9]+", "*", name) if len(sheets) > 1 else name] = reason


def _join(main: Sequence[Sheet], joined: Sequence[Sequence[Sheet]]) -> None:
    """Add the other tables' columns to each episode's. One that lacks its part gets an error."""
    lookups = [{_key(sheet): sheet for sheet in own} for own in joined]
    for sheet in main:
        parts = [sheet]
        for lookup, own in zip(lookups, joined, strict=True):
            if (other := lookup.pop(_key(sheet), None)) is None:
                problem = f"lacks its table of {_label(own[0])}, which the other episodes have"
                sheet.error = sheet.error or rr.DataError(problem, sheet.file)
            else:
                sheet.error = _mismatch(sheet, other)
                sheet.unread |= other.unread
                parts.append(other)
        uses = Counter(name for part in parts for name in part.columns)
        columns: dict[str, rr.Array] = {}
        empty_flags = {}
        for part in parts:
            for name, array in part.columns.items():
                # `actions.csv` with `dx` and `dy` gives `actions.dx`, so that they are one field.
                is_dimension = _role(part) and rr.Roles.usual(name.rstrip("0123456789_")) is None
                is_numbers = array.ndim == 1 and array.dtype.kind in "if"
                qualify = (uses[name] > 1 or (is_dimension and is_numbers)) and not clock.is_clock(
                    name
                )
                joined_name = f"{_label(part)}.{name}" if qualify else name
                columns.setdefault(joined_name, array)
                if name in part.empty_flags:
                    empty_flags[joined_name] = part.empty_flags[name]
        sheet.columns, sheet.empty_flags = columns, empty_flags
