"""`rollreg stats`."""

from typing import Any

import click
import numpy as np

from rollreg import api
from rollreg.cli.cluster import executor_at, scheduler_option
from rollreg.cli.episode_table import say_episode_csv, say_episode_table, say_marked_ids
from rollreg.cli.options import fields_option, json_option, reader_options, role_options
from rollreg.cli.output import say, say_json, say_table
from rollreg.errors import UsageError
from rollreg.formats.registry import resolve
from rollreg.inspection.statistics import stats as statistics
from rollreg.inspection.statistics.episodes import episode_stats
from rollreg.roles.vocabulary import Alignment
from rollreg.spec import Array

_MOST_CELLS = 16


@click.command()
@click.argument("source")
@fields_option
@click.option(
    "-q",
    "--quantile",
    "levels",
    multiple=True,
    type=click.FloatRange(0, 1),
    help="Also this quantile, such as 0.99. It reads the data again.",
)
@click.option("--by-episode", is_flag=True, help="Describe each episode, and mark odd ones.")
@click.option("--deep", is_flag=True, help="With --by-episode: also look at the cameras.")
@click.option("--marked", is_flag=True, help="With --by-episode: print only the marked ids.")
@click.option("--csv", "as_csv", is_flag=True, help="With --by-episode: print CSV.")
@reader_options
@role_options
@scheduler_option
@json_option
def stats(
    source: str,
    fields: list[str],
    levels: list[float],
    by_episode: bool,
    deep: bool,
    marked: bool,
    as_csv: bool,
    format: str | None,
    options: dict[str, Any],
    roles: dict[str, str | None],
    alignment: Alignment | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Show each field's statistics, per dimension or per channel, or else each episode's."""
    if not by_episode and (deep or marked or as_csv):
        raise UsageError("--deep, --marked and --csv need --by-episode")
    if by_episode and (levels or scheduler):
        raise UsageError("--by-episode takes neither --quantile nor --scheduler")
    if marked + as_csv + as_json > 1:
        raise UsageError("choose one of --marked, --csv and --json")
    resolved = resolve(api.default_registry, source, format, options)
    dataset = resolved.open().with_roles(roles, alignment)
    if by_episode:
        rows = episode_stats(dataset.select(*(fields or dataset.specs)), deep=deep)
        if marked:
            say_marked_ids(rows, dataset, has_other_splits=len(resolved.splits()) > 1)
        else:
            (say_json if as_json else say_episode_csv if as_csv else say_episode_table)(rows)
        return
    with executor_at(scheduler) as executor:
        computed = statistics.stats(dataset, fields or None, executor=executor)
        results = {name: _as_dict(each, levels) for name, each in computed.items()}
    if as_json:
        say_json(results)
        return
    for name, result in results.items():
        say(name)
        shown = ((key, np.ravel(values)) for key, values in result.items())
        table = [(key, *_cells(v)) for key, v in shown if key != "nonfinite" or v.any()]
        if (names := computed[name].names) and len(names) == np.size(result["mean"]):
            table.insert(1, ("name", *_cells(np.array(names))))
        width = max(map(len, table))
        say_table((row + ("",) * (width - len(row)) for row in table), "  ")


def _as_dict(field: statistics.Stats, levels: list[float]) -> dict[str, Any]:
    result = {key: getattr(field, key) for key in ("count", "mean", "std", "min", "max")}
    if levels:
        result |= zip((f"q{q:g}" for q in levels), field.quantile(levels), strict=True)
    return result | {"nonfinite": field.nonfinite}


def _cells(values: Array) -> list[str]:
    style = {"i": "d", "U": ""}.get(values.dtype.kind, ".5g")
    cells = [f"{value:>10{style}}" for value in values[:_MOST_CELLS].tolist()]
    return cells + [f"... ({len(values)} in all)"] * (len(values) > _MOST_CELLS)
