"""`rollreg info`."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from rollreg import api
from rollreg.cli.options import json_option, reader_options, role_options
from rollreg.cli.output import counted, say, say_json, say_table, tell
from rollreg.conversion.planning import values_size
from rollreg.dataset.dataset import Dataset
from rollreg.formats.registry import resolve
from rollreg.formats.writer import Plan
from rollreg.roles.dimensions import NAMES, names_in
from rollreg.roles.vocabulary import Alignment
from rollreg.support.values import size_text

_LONGEST_VALUE = 100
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
        + f"{counted(facts['episodes'], 'episode')} of {lengths} steps; "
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


def _brief(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
