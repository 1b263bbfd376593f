"""Commands that describe a source: `info`, `check` and `stats`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import click
import numpy as np

from rollreg import api
from rollreg.cli.cluster import executor_at, scheduler_option
from rollreg.cli.episode_table import say_episode_csv, say_episode_table, say_marked_ids
from rollreg.cli.options import fields_option, json_option, reader_options, role_options
from rollreg.cli.output import say, say_json, say_table, tell
from rollreg.conversion.planning import values_size
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, FaultList, UsageError
from rollreg.formats.registry import resolve
from rollreg.formats.writer import Plan
from rollreg.inspection.checking import Findings, check_source
from rollreg.inspection.statistics import stats as statistics
from rollreg.inspection.statistics.episodes import episode_stats
from rollreg.roles.dimensions import NAMES, names_in
from rollreg.roles.vocabulary import Alignment
from rollreg.spec import Array
from rollreg.support.values import size_text

_LONGEST_VALUE, _MOST_CELLS = 100, 16
_ALIGNMENTS = {
    "action": "a row has an observation and the action taken from it",
    "final-state": "an episode's last row is only a final observation",
    "arrival": "a row has an observation and the action that led to it",
}


@click.command()
@click.argument("source")
@reader_options
@role_options
@json_option
def info(
    source: str,
    format: str | None,
    options: dict[str, Any],
    roles: dict[str, str | None],
    alignment: Alignment | None,
    as_json: bool,
) -> None:
    """Show a source's format, episodes, fields with their roles, and metadata."""
    resolved = resolve(api.default_registry, source, format, options)
    found, why = resolved.format, resolved.why
    datasets = {
        name: split.open().with_roles(roles, alignment)
        for name, split in resolved.each_split().items()
    }
    described = {name: _describe(dataset) for name, dataset in datasets.items()}
    if as_json:
        body = described.get(None) or {"splits": described}
        say_json({"source": resolved.source, "format": found.name, "why": why, **body})
    else:
        say_table([("source", resolved.source), ("format", f"{found.name} ({why})")])
        for name, dataset in datasets.items():
            _say_description(name, dataset, described[name])
    if any(description["unreadable"] for description in described.values()):
        tell("Error: some episodes cannot be read. `rollreg check` lists the causes.")
        raise click.exceptions.Exit(1)


def _describe(dataset: Dataset) -> dict[str, Any]:
    lengths = [len(episode) for episode in dataset.episodes if episode.readable]
    return {
        "episodes": len(dataset.episodes),
        "unreadable": [episode.id for episode in dataset.episodes if not episode.readable],
        "steps": sum(lengths),
        "shortest": min(lengths, default=0),
        "longest": max(lengths, default=0),
        "bytes": values_size({None: dataset}, Plan()),
        "fields": {
            name: {"shape": spec.shape, "dtype": spec.dtype.name, "kind": spec.kind}
            for name, spec in dataset.specs.items()
        },
        "roles": dataset.roles,
        "alignment": dataset.alignment,
        "unread": dataset.unread,
        "meta": dataset.meta,
        "episode_meta": dataset.episodes[0].meta if dataset.episodes else {},
    }


def _say_description(split: str | None, dataset: Dataset, facts: dict[str, Any]) -> None:
    lengths = " to ".join(f"{n:,}" for n in sorted({facts["shortest"], facts["longest"]}))
    say()
    say(
        ("" if split is None else f"split {split}: ")
        + f"{_counted(facts['episodes'], 'episode')} of {lengths} steps; "
        + f"{facts['steps']:,} steps in all, {size_text(facts['bytes'])} decoded"
    )
    say(f"alignment: {dataset.alignment} ({_ALIGNMENTS[dataset.alignment]})")
    names = names_in(dataset.meta)
    fields = [(name, spec, dataset.roles.get(name, "")) for name, spec in dataset.specs.items()]
    meta = {key: value for key, value in dataset.meta.items() if not (names and key == NAMES)}
    listings = {key: value for key, value in meta.items() if _is_listing(value)}
    sections: dict[str, Sequence[Sequence[object]]] = {
        "fields": fields,
        "names of dimensions": [
            (name, _brief(", ".join(map(str, own)))) for name, own in names.items()
        ],
        "unread": list(dataset.unread.items()),
        "metadata": [(key, _brief(value)) for key, value in meta.items() if key not in listings],
        "metadata of the first episode": [(k, _brief(v)) for k, v in facts["episode_meta"].items()],
        **{f"metadata: {key}": list(entries.items()) for key, entries in listings.items()},
    }
    for title, rows in sections.items():
        if rows:
            say(title)
            say_table(rows, indent="  ")


def _is_listing(value: object) -> bool:
    """Return whether metadata maps names to lines of text, as a bag's topics do."""
    items = [*value, *value.values()] if isinstance(value, Mapping) else []
    return bool(items) and all(isinstance(item, str) and "\n" not in item for item in items)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _brief(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


@click.command()
@click.argument("source")
@click.option("--deep", is_flag=True, help="Also read all the data, for checksums and NaN.")
@reader_options
@scheduler_option
@json_option
def check(
    source: str,
    deep: bool,
    format: str | None,
    options: dict[str, Any],
    scheduler: str | None,
    as_json: bool,
) -> None:
    """List every fault of a source, and exit with 1 if there is one."""
    with executor_at(scheduler) as executor:
        try:
            found = check_source(
                resolve(api.default_registry, source, format, options), deep, executor
            )
        except DataError as error:
            found = Findings(FaultList(error.faults))
    faults = found.faults
    remarks = [f"Unread: {name}: {reason}" for name, reason in found.unread.items()]
    for remark in (*remarks, *(f"Note: {note}" for note in found.notes)):
        say(remark)
    if as_json:
        say_json([asdict(fault) for fault in faults])
    else:
        for fault in faults:
            say(fault)
        files = _counted(len({fault.file for fault in faults}), "file")
        clean = "No faults." + ("" if deep else " --deep also verifies checksums and values.")
        say(f"{_counted(len(faults), 'fault')} in {files}." if faults else clean)
    if faults:
        raise click.exceptions.Exit(1)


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
