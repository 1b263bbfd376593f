"""Making fields of a table's columns, and making the tables agree on them."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

import rollreg as rr
from rollreg_table.sheets import Sheet

_NUMBERED = re.compile(r"(.*?)([_./ \[-]?)([0-9]{1,6})\]?([_./]\D+)?")
_SEPARATOR = re.compile(r"[_.]")


def make_fields(sheets: Sequence[Sheet]) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Replace each sound sheet's columns by the fields that all have. An odd one gets an error.

    Returns:
        The names of some fields' dimensions, and the reason for each field that is left out.
    """
    order = list(dict.fromkeys(name for sheet in sheets for name in sheet.columns))
    labels = []
    for sheet in sheets:  # In one order, so that named dimensions agree between files.
        sheet.columns, own = _vectors({n: sheet.columns[n] for n in order if n in sheet.columns})
        labels.append(own)
    names, unread = {}, {name: why for sheet in sheets for name, why in sheet.unread.items()}
    for field in dict.fromkeys(name for sheet in sheets for name in sheet.columns):
        lacking = [sheet for sheet in sheets if field not in sheet.columns]
        is_needed = rr.Roles.usual(field) in ("action", "state") and 2 * len(lacking) < len(sheets)
        if lacking and not is_needed:
            unread.setdefault(field, f"{len(lacking)} of {len(sheets)} tables lack it")
        elif dimensions := _agree(sheets, labels, field):
            names[field] = list(dimensions)
    for sheet in sheets:
        sheet.columns = {n: a for n, a in sheet.columns.items() if n not in unread}
    return names, unread


def _vectors(columns: Mapping[str, rr.Array]) -> tuple[dict[str, rr.Array], dict[str, list[str]]]:
    """Join columns like `state_0, state_1`, and like `action_x, action_y`, into one field each.

    Returns:
        The fields, and the names of the dimensions of the second kind.
    """
    numbers = [name for name, a in columns.items() if a.ndim == 1 and a.dtype != object]
    groups = {f: own for f, own in _numbered(numbers).items() if f not in columns}
    for field, own in groups.items():  # Scripts number the joints, and name the gripper.
        own += (name for name in (f"{field}_gripper", f"{field}.gripper") if name in numbers)
    taken = {name for own in groups.values() for name in own}
    named = _named([name for name in numbers if name not in taken and columns[name].dtype != bool])
    named = {f: own for f, own in named.items() if f not in columns and f not in groups}
    owners = {name: field for field, own in (groups | named).items() for name in own}
    fields = {}
    for name, array in columns.items():
        if name not in owners:
            fields[name] = array
        elif (field := owners[name]) not in fields:
            fields[field] = np.stack([columns[own] for own in (groups | named)[field]], axis=1)
    return fields, {field: [name[len(field) + 1 :] for name in own] for field, own in named.items()}


def _numbered(names: Sequence[str]) -> dict[str, list[str]]:
    """Return the columns of each field, by their numbers. `action_0` alone is a field too."""
    groups = defaultdict(list)
    for name in names:
        if (match := _NUMBERED.fullmatch(name)) and match[1]:
            groups[match[1] + (match[4] or "")].append((int(match[3]), bool(match[2]), name))
    return {
        field: [name for *_, name in sorted(own)]
        for field, own in groups.items()
        if len({number for number, *_ in own}) == len(own) > 1
        or [o[:2] for o in own] == [(0, True)]
    }


def _named(names: Sequence[str]) -> dict[str, list[str]]:
    """Return the columns under each longest prefix that is a usual name of an action or a state."""
    prefixes = {
        name: [name[: match.start()] for match in _SEPARATOR.finditer(name)]
        for name in names
        if rr.Roles.usual(_SEPARATOR.sub("_", name)) not in ("time", "counter")
        and "/" not in name  # Nested JSON says itself what is a vector.
    }
    uses = Counter(prefix for own in prefixes.values() for prefix in own)
    groups = defaultdict(list)
    for name, own in prefixes.items():
        roles = {prefix: rr.Roles.usual(_SEPARATOR.split(prefix)[-1]) for prefix in own}
        if shared := [p for p in own if uses[p] > 1 and roles[p] in ("action", "state")]:
            groups[shared[-1]].append(name)
    return {field: own for field, own in groups.items() if len(own) > 1}


def _agree(
    sheets: Sequence[Sheet], labels: Sequence[Mapping[str, list[str]]], field: str
) -> Sequence[str]:
    """Give an error to each sheet whose field is unlike most. Return its dimensions' names."""
    forms: list[tuple[Hashable, ...] | None] = []
    arrays = [sheet.columns.get(field) for sheet in sheets]
    example = next((a for a in arrays if a is not None and not _is_empty(a)), None)
    for sheet, array, own in zip(sheets, arrays, labels, strict=True):
        if array is not None and example is not None and _is_empty(array):
            blank = {"O": "", "b": False}.get(example.dtype.kind, np.nan)
            dtype = example.dtype if example.dtype.kind in "Ob" else float
            array = sheet.columns[field] = np.full((len(array), *example.shape[1:]), blank, dtype)
        forms.append(None if array is None else _form(array, own.get(field, ())))
    usual = Counter(filter(None, forms)).most_common(1)[0][0]
    for sheet, form in zip(sheets, forms, strict=True):
        if form != usual and not sheet.error:
            found = _describe(form) if form else "no such column"
            problem = f"expected {_describe(usual)} like the other tables, found {found}"
            sheet.error = rr.DataError(problem, sheet.file, field=field)
    return [str(name) for name in usual[2:]]


def _is_empty(array: rr.Array) -> bool:
    return array.ndim == 1 and array.dtype.kind == "f" and bool(np.isnan(array).all())


def _form(array: rr.Array, names: Sequence[str]) -> tuple[Hashable, ...]:
    return "text" if array.dtype == object else "numbers", array.shape[1:], *names


def _describe(form: tuple[Hashable, ...]) -> str:
    return " ".join(map(str, form))
