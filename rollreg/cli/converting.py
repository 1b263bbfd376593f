"""`rollreg convert`."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import click

from rollreg import api
from rollreg.cli.options import PAIR, parse_pairs
from rollreg.cli.selection import Selection, selection_options
from rollreg.cli.writing import run_conversion, writing_options
from rollreg.conversion.appending import Lookalikes
from rollreg.errors import UnknownNameError, UsageError
from rollreg.formats.format import Format
from rollreg.formats.options import option_defaults
from rollreg.formats.registry import resolve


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
@click.option(
    "-w",
    "--writer-option",
    "writer_options",
    multiple=True,
    metavar=PAIR,
    callback=parse_pairs,
    help="An option of the writer, such as fps=30. `rollreg formats NAME` lists them.",
)
@selection_options
@click.option(
    "--append", is_flag=True, help="Add the episodes that are new to the dataset at DEST."
)
@click.option(
    "--lookalikes",
    type=click.Choice(get_args(Lookalikes)),
    default="raise",
    help="What --append does with an episode that it cannot tell from a lossy stored one.",
)
@writing_options
def convert(
    source: Sequence[str],
    dest: str,
    target: str,
    writer_options: dict[str, Any],
    selection: Selection,
    **settings: Any,
) -> None:
    """Convert a dataset to another format, or merge several.

    Every split is converted unless one is chosen. With several sources, ids become FOLDER/ID and
    splits join by name. The options that choose and change act in the order of this list.

    DEST appears whole or not at all. After a crash or an error, the same command resumes.
    """
    if not source:
        raise click.MissingParameter(param_hint="'DEST'", param_type="argument")
    writer = api.formats()[target]  # Before the sources, which may take long to open.
    try:
        data = selection.open(source)
        run_conversion(data, dest, target, writer_options, episodes=[], **settings)
    except UnknownNameError:
        options = selection.options
        reader = resolve(api.default_registry, source[0], selection.format, options).format
        _require_right_flags(reader, options, writer, writer_options)
        raise


def _require_right_flags(
    reader: Format, options: Mapping[str, Any], target: Format, writer_options: Mapping[str, Any]
) -> None:
    """Raise `UsageError` for an option that came with `-o` but needs `-w`, or the reverse."""
    reads, writes = option_defaults(reader.open, skip=1), option_defaults(target.writer, skip=0)
    for key in sorted(options.keys() & writes.keys() - reads.keys() - {"split"}):
        raise UsageError(f"{key} is an option of the {target.name} writer: pass it with -w")
    for key in sorted(writer_options.keys() & reads.keys() - writes.keys()):
        raise UsageError(f"{key} is an option of the {reader.name} reader: pass it with -o")
