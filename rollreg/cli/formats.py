"""Commands about formats: `formats` and `sample`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import click

from rollreg.api import default_registry
from rollreg.cli.options import json_option
from rollreg.cli.output import say, say_json, say_table, tell
from rollreg.errors import OutputError, UsageError
from rollreg.registry.options import option_names


@click.command()
@json_option
def formats(as_json: bool) -> None:
    """List the formats, and any plugin that could not be loaded."""
    listed, problems = default_registry._format_claims().listed, default_registry.problems()
    if as_json:
        described = {
            name: {
                "summary": format.summary,
                "read": format.open is not None,
                "write": format.writer is not None,
                "reader_options": option_names(format.open, skip=1),
                "writer_options": option_names(format.writer, skip=0),
                "distribution": plugin and plugin.distribution,
            }
            for name, (_, format, plugin) in listed.items()
        }
        say_json({"formats": described, "problems": [asdict(problem) for problem in problems]})
        return
    rows = [("FORMAT", "CAN", "FROM", "SUMMARY")]
    for name, (_, format, plugin) in listed.items():
        can = ["read"] * bool(format.open) + ["write"] * bool(format.writer)
        rows.append((name, ", ".join(can), (plugin and plugin.distribution) or "", format.summary))
    say_table(rows)
    for problem in problems:
        say(f"Not loaded: {problem}")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill, whose content then moves to `folder`, which must be new or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(f"{folder} exists and is not an empty folder: choose a new one")
    with tempfile.TemporaryDirectory() as scratch:
        (draft := Path(scratch, folder.resolve().name)).mkdir()
        yield draft
        folder.mkdir(parents=True, exist_ok=True)
        for path in draft.iterdir():
            shutil.move(path, folder)


@click.command()
@click.argument("format")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def sample(format: str, folder: Path) -> None:
    """Write a small synthetic dataset in a format, and print its path."""
    write = default_registry.formats()[format].sample
    if write is None:
        raise UsageError(f"the format {format!r} has no sample")
    with new_folder(folder) as draft:
        inner = (write(draft) or draft).relative_to(draft)
    tell("Wrote synthetic data. Look at it with `rollreg info` or `rollreg show`:")
    say(folder / inner)
