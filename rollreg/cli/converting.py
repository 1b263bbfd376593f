"""`rollreg convert`."""

from collections.abc import Mapping
from typing import Any

import click

from rollreg import api
from rollreg.cli.options import PAIR, fields_option, parse_names, parse_pairs, reader_options
from rollreg.cli.writing import Data, conversion_options, each_split, run_conversion
from rollreg.conversion.planning import as_splits
from rollreg.dataset.dataset import Dataset
from rollreg.errors import UnknownNameError, UsageError
from rollreg.format import Format
from rollreg.registry.options import option_defaults
from rollreg.registry.registry import resolve
from rollreg.support.names import unknown_name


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


def _parse_renames(
    context: click.Context, parameter: click.Parameter, lists: list[str]
) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in parse_names(context, parameter, lists)]
    if not all(old and new for old, _, new in pairs):
        raise click.BadParameter("it takes OLD=NEW")
    return {old: new for old, _, new in pairs}


def _require_right_flags(
    reader: Format, options: Mapping[str, Any], target: Format, writer_options: Mapping[str, Any]
) -> None:
    """Raise `UsageError` for an option that was passed with `-o` but needs `-w`, or the reverse."""
    reads, writes = option_defaults(reader.open, skip=1), option_defaults(target.writer, skip=0)
    for key in sorted(options.keys() & writes.keys() - reads.keys() - {"split"}):
        raise UsageError(f"{key} is an option of the {target.name} writer: pass it with -w")
    for key in sorted(writer_options.keys() & reads.keys() - writes.keys()):
        raise UsageError(f"{key} is an option of the {reader.name} reader: pass it with -o")


@click.command()
@click.argument("source")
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
@fields_option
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
    source: str,
    dest: str,
    target: str,
    format: str | None,
    options: dict[str, Any],
    writer_options: dict[str, Any],
    fields: list[str],
    rename: dict[str, str],
    drop_meta: list[str],
    **settings: Any,
) -> None:
    """Convert a dataset to another format.

    Every split is converted unless one is chosen. DEST appears whole or not at all. After a
    crash or an error, the same command resumes.
    """
    writer = api.formats()[target]  # Before the source, which may take long to open.
    try:
        opened = api.open_splits(source, format, **options)
        data = each_split(
            opened, lambda split: split.select(*(fields or split.specs)).rename(rename)
        )
        run_conversion(_without_meta(data, drop_meta), dest, target, writer_options, **settings)
    except UnknownNameError:
        reader = resolve(api.default_registry, source, format, options).format
        _require_right_flags(reader, options, writer, writer_options)
        raise
