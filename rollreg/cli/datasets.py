"""`rollreg datasets`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from rollreg.api import default_registry
from rollreg.cli.options import json_option, reader_options
from rollreg.cli.output import say, say_json, say_table, tell
from rollreg.errors import UsageError
from rollreg.formats import catalogue
from rollreg.formats.format import NamedDataset
from rollreg.formats.registry import resolve
from rollreg.sources.credentials import without_credentials
from rollreg.sources.locating import is_url, locate

_project_option = click.option(
    "--project",
    is_flag=True,
    help="Edit the nearest rollreg.toml, or make one here, instead of your own catalogue.",
)


def _file(project: bool) -> Path:
    if project:
        return catalogue.project_catalogue() or Path.cwd() / catalogue.PROJECT_FILE
    return catalogue.user_catalogue()


def _as_pairs(options: Mapping[str, Any]) -> str:
    return without_credentials(" ".join(f"{key}={value}" for key, value in options.items()))


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def datasets(context: click.Context, as_json: bool) -> None:
    """List, add or remove named datasets.

    Without a command, it lists each name and where it comes from.
    """
    if context.invoked_subcommand:
        return
    named = default_registry.datasets()
    if as_json:
        say_json({name: vars(d) | {"source": str(d.source)} for name, d in named.items()})
    elif named:
        rows = [
            (name, d.source, d.format or "", _as_pairs(d.options), d.origin)
            for name, d in named.items()
        ]
        say_table([("NAME", "SOURCE", "FORMAT", "OPTIONS", "ORIGIN"), *rows])
    else:
        tell("No dataset has a name yet. Add one with `rollreg datasets add NAME SOURCE`.")


@datasets.command()
@click.argument("name")
@click.argument("source")
@reader_options
@_project_option
@click.option("--overwrite", is_flag=True, help="Change the name's entry if it has one.")
def add(
    name: str,
    source: str,
    format: str | None,
    options: dict[str, Any],
    project: bool,
    overwrite: bool,
) -> None:
    """Give a source a name, by which it opens from any folder."""
    file = _file(project)
    if format is not None:
        _ = default_registry.formats()[format]
    if not is_url(source):  # Checking a URL would need the network.
        for split in (
            resolve(default_registry, locate(source), format, options).each_split().values()
        ):
            split.reader()
        path = str(locate(source))
        source = os.path.relpath(path, file.parent) if project else path
    catalogue.add_entry(file, NamedDataset(name, source, format, options), overwrite=overwrite)
    say(f"Added {name} to {file}")
    if (winner := default_registry.datasets()[name].origin) != str(file):
        tell(f"Warning: here, {winner} has that name too, and wins.")


@datasets.command()
@click.argument("name")
@_project_option
def remove(name: str, project: bool) -> None:
    """Forget a name. The data is not touched."""
    file = _file(project)
    if not any(entry.name == name for entry in catalogue.read_catalogue(file)):
        origin = default_registry.datasets()[name].origin
        raise UsageError(
            f"{name!r} is defined by {origin}, not by {file}. --project edits a project's "
            "rollreg.toml; a plugin's names go when it is uninstalled"
        )
    catalogue.remove_entry(file, name)
    say(f"Removed {name} from {file}")
