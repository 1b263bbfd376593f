"""Printing the rows of `rollreg stats --by-episode`."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import click

from rollreg.cli.episode_ids import Choice, EpisodeNames
from rollreg.cli.output import say, say_table, tell
from rollreg.dataset.dataset import Dataset
from rollreg.support.text import printable

Rows = Sequence[Mapping[str, Any]]

_LONGEST_TASK = 40
_FORMULA_STARTS = ("=", "+", "-", "@")


def say_episode_table(rows: Rows) -> None:
    """Print a line for each episode, and then the reasons for which some stand out."""
    names = _field_names(rows)
    heading = [
        "",
        "episode",
        "steps",
        "idle",
        "task",
        *(f"{name} (min max jump)" for name in names),
    ]
    say_table([heading, *(_cells(row, names) for row in rows)])
    marked = [row for row in rows if row["marks"]]
    say()
    say(f"{len(marked):,} of {len(rows):,} episodes stand out" + (":" if marked else "."))
    say_table(((row["id"], reason) for row in marked for reason in row["marks"]), indent="  ")
    if marked:
        tell(
            "These are hints: look with `rollreg show`. --marked lists the ids for --drop-episodes."
        )


def say_marked_ids(rows: Rows, dataset: Dataset, has_other_splits: bool) -> None:
    """Print a name for each marked episode on a line, as `convert --drop-episodes @file` reads."""
    names = EpisodeNames({None: {"": dataset}})
    split = f"{dataset.origin.options['split']}:" if dataset.origin and has_other_splits else ""
    for position, row in enumerate(rows):
        if row["marks"]:
            say(split + names.name_of(Choice(None, "", position)).removeprefix(split))


def say_episode_csv(rows: Rows) -> None:
    """Print the rows as CSV, with three columns for each field."""
    columns = [(name, part) for name in _field_names(rows) for part in ("min", "max", "jump")]
    table = [["id", "length", "task", "idle", "marks", *(f"{n} {part}" for n, part in columns)]]
    for row in rows:
        numbers = (row["fields"].get(name, {}).get(part) for name, part in columns)
        table.append(
            [row["id"], row["length"], row["task"], row["idle"], "; ".join(row["marks"]), *numbers]
        )
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in table)
    click.echo(text.getvalue(), nl=False)


def _field_names(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["fields"]))


def _cells(row: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    task = row["task"] or ""
    ranges = (row["fields"].get(name, {}).values() for name in names)
    return [
        "!" if row["marks"] else "",
        row["id"],
        "?" if row["length"] is None else f"{row['length']:,}",
        "" if row["idle"] is None else f"{row['idle']:.0%}",
        task if len(task) <= _LONGEST_TASK else f"{task[: _LONGEST_TASK - 3]}...",
        *(" ".join("nan" if n is None else f"{n:.3g}" for n in numbers) for numbers in ranges),
    ]


def _inert(value: object) -> object:
    """Return text in a form that neither a spreadsheet nor a terminal obeys, and numbers as is."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
