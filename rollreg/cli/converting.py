"""`rollreg convert`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
import numpy as np

import rollreg as rr
from rollreg import api
from rollreg.cli.choosing import Choice, choose_episodes
from rollreg.cli.merging import open_sources
from rollreg.cli.options import PAIR, fields_option, parse_names, parse_pairs, reader_options
from rollreg.cli.transforms import MAP_FORM, parse_maps
from rollreg.cli.writing import Data, conversion_options, each_split, run_conversion
from rollreg.conversion.planning import as_splits
from rollreg.dataset.dataset import Dataset
from rollreg.errors import UnknownNameError, UsageError
from rollreg.formats.format import Format
from rollreg.formats.options import option_defaults
from rollreg.formats.registry import resolve
from rollreg.support.names import unknown_name
from rollreg.transforms.base import Transform


def _parse_renames(
    context: click.Context, parameter: click.Parameter, lists: list[str]
) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in parse_names(context, parameter, lists)]
    if not all(old and new for old, _, new in pairs):
        raise click.BadParameter("it takes OLD=NEW")
    return {old: new for old, _, new in pairs}


@click.command()
@click.argument("source", nargs=-1, metavar="SOURCE...")
@click.argument("dest")
@click.option(
    "--to",
    "target",
    required=True,
    metavar="FORMAT",
    help="The format to write. `rollreg formats` lists them.",
)
@reader_options
@click.option(
    "-w",
    "--writer-option",
    "writer_options",
    multiple=True,
    metavar=PAIR,
    callback=parse_pairs,
    help="An option of the writer, such as fps=30. `rollreg formats NAME` lists them.",
)
@click.option(
    "--drop-episodes",
    multiple=True,
    metavar="IDS",
    help="Leave out the episodes with these ids: A,B, or @FILE with one on each line.",
)
@click.option(
    "--task",
    multiple=True,
    metavar="TEXT",
    help="Only the episodes with this instruction. Repeat it for several.",
)
@fields_option
@click.option(
    "--resample",
    type=click.FloatRange(0, min_open=True),
    metavar="FPS",
    help="Take the nearest stored step at this rate.",
)
@click.option(
    "--map",
    "maps",
    multiple=True,
    metavar=MAP_FORM,
    callback=parse_maps,
    help="Transform a field, as in image=resize:size=224. `rollreg transforms` lists them.",
)
@click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    callback=_parse_renames,
    help="Write fields under other names. Repeat it, or use commas.",
)
@click.option(
    "--drop-meta",
    multiple=True,
    metavar="A,B",
    callback=parse_names,
    help="Leave out these keys of metadata.",
)
@conversion_options
def convert(
    source: Sequence[str],
    dest: str,
    target: str,
    format: str | None,
    options: dict[str, Any],
    writer_options: dict[str, Any],
    episodes: list[str],
    drop_episodes: Sequence[str],
    task: Sequence[str],
    fields: list[str],
    resample: float | None,
    maps: list[tuple[str, Transform]],
    rename: dict[str, str],
    drop_meta: list[str],
    **settings: Any,
) -> None:
    """Convert a dataset to another format, or merge several.

    Every split is converted unless one is chosen. With several sources, ids become
    FOLDER/ID and splits join by name. The options act in this order: --episodes,
    --drop-episodes, --task, --fields, --resample, --map, --rename.

    DEST appears whole or not at all. After a crash or an error, the same command resumes.
    """
    if not source:
        raise click.MissingParameter(param_hint="'DEST'", param_type="argument")
    writer = api.formats()[target]  # Before the sources, which may take long to open.

    def view(data: Dataset) -> Dataset:
        data = data.select(*(fields or data.specs))
        if resample is not None:
            data = data.resample(resample)
        for field, transform in maps:
            data = data.map({field: transform})
        return data.rename(rename)

    try:
        opened = open_sources(source, format, options)
        chosen = choose_episodes(opened, episodes, drop_episodes, task)
        splits = {split: _merged(opened[split], own, view) for split, own in chosen.items()}
        data: Data = splits[None] if None in splits else {str(k): v for k, v in splits.items()}
        data = _without_meta(data, drop_meta)
        run_conversion(data, dest, target, writer_options, episodes=[], **settings)
    except UnknownNameError:
        reader = resolve(api.default_registry, source[0], format, options).format
        _require_right_flags(reader, options, writer, writer_options)
        raise


def _merged(
    sources: Mapping[str, Dataset], chosen: Sequence[Choice], view: Callable[[Dataset], Dataset]
) -> Dataset:
    """Return the chosen episodes of one split, in their order, as one dataset.

    Each source gets the view before they are joined, so that it can make their fields, rates and
    frame sizes agree.
    """
    by_source: dict[str, list[int]] = {}
    for index, choice in enumerate(chosen):
        by_source.setdefault(choice.source, []).append(index)
    parts = {}
    for name, indices in by_source.items():
        try:
            parts[name] = view(sources[name].subset([chosen[i].position for i in indices]))
        except UsageError as error:
            error.args = (f"{name}: {error}" if name else str(error),)
            raise
    if "" in parts:
        return parts[""]
    return rr.concat(parts).subset(np.concatenate(list(by_source.values())).argsort())


def _without_meta(data: Data, keys: list[str]) -> Data:
    """Drop keys of metadata. A key need not be in every split, but has to be in one."""

    def known(split: Dataset) -> set[Any]:
        return set(split.meta).union(*(episode.meta for episode in split.episodes))

    if not keys:
        return data
    anywhere = set().union(*map(known, as_splits(data).values()))
    for key in keys:
        if key not in anywhere:
            raise unknown_name("key of metadata", key, sorted(map(str, anywhere)))
    return each_split(data, lambda split: split.drop_meta(*known(split).intersection(keys)))


def _require_right_flags(
    reader: Format, options: Mapping[str, Any], target: Format, writer_options: Mapping[str, Any]
) -> None:
    """Raise `UsageError` for an option that came with `-o` but needs `-w`, or the reverse."""
    reads, writes = option_defaults(reader.open, skip=1), option_defaults(target.writer, skip=0)
    for key in sorted(options.keys() & writes.keys() - reads.keys() - {"split"}):
        raise UsageError(f"{key} is an option of the {target.name} writer: pass it with -w")
    for key in sorted(writer_options.keys() & reads.keys() - writes.keys()):
        raise UsageError(f"{key} is an option of the {reader.name} reader: pass it with -o")
