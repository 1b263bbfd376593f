"""Commands about formats: `formats` and `sample`."""

import inspect
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from rollreg import api
from rollreg.api import default_registry
from rollreg.cli.options import json_option
from rollreg.cli.output import say, say_json, say_table, tell
from rollreg.formats.claims import Claim
from rollreg.formats.format import Format
from rollreg.formats.options import REQUIRED, option_defaults
from rollreg.formats.registry import format_claims


@click.command()
@click.argument("name", required=False)
@json_option
def formats(name: str | None, as_json: bool) -> None:
    """List the formats, or one format's options.

    The list ends with any plugin that could not be loaded, and the cause.
    """
    claims, problems = format_claims(default_registry), default_registry.problems()
    chosen = name and claims[name]
    described = {
        key: _describe(claim)
        for key, claim in claims.listed.items()
        if not chosen or claim.value is chosen
    }
    if as_json:
        say_json({"formats": described, "problems": [asdict(problem) for problem in problems]})
    elif chosen:
        _say_details(chosen)
    else:
        rows = [
            (key, ", ".join(filter(f.get, ("read", "write"))), f["distribution"], f["summary"])
            for key, f in described.items()
        ]
        say_table([("FORMAT", "CAN", "FROM", "SUMMARY"), *rows])
        for problem in problems:
            say(f"Not loaded: {problem}")


def _describe(claim: Claim[Format]) -> dict[str, Any]:
    format = claim.value
    return {
        "summary": format.summary,
        "layout": format.layout,
        "read": format.open is not None,
        "write": format.writer is not None,
        "reader_options": list(option_defaults(format.open, skip=1)),
        "writer_options": list(option_defaults(format.writer, skip=0)),
        "distribution": (claim.plugin and claim.plugin.distribution) or "",
    }


def _say_details(format: Format) -> None:
    say(f"{format.name}: {format.summary}")
    if format.layout:
        say(f"Recognised by: {format.layout}")
    if format.open:
        say_options("Reading (-o)", format.open, skip=1)
    if format.writer:
        say_options("Writing (-w)", format.writer, skip=0)


def say_options(title: str, function: Callable[..., Any], *, skip: int) -> None:
    """Print a function's parameters after the first `skip`, with what its docstring says."""
    options = option_defaults(function, skip=skip)
    listed = (_option_text(key, default) for key, default in options.items())
    say()
    say(f"{title}: {', '.join(listed) or 'no options'}")
    for line in _argument_notes(function, options):
        say(line)


def _option_text(key: str, default: object) -> str:
    if key == "split":  # The registry fills it in where there is no choice.
        return key
    return f"{key} (required)" if default is REQUIRED else f"{key}={default!r}"


def _argument_notes(function: object, names: Container[str]) -> Iterator[str]:
    """Yield the lines of a docstring's `Args` section that describe these parameters."""
    for entry in re.finditer(
        r"^    (\w+): .*(\n        .*)*", inspect.getdoc(function) or "", re.M
    ):
        if entry[1] in names:
            yield from (line[2:] for line in entry[0].splitlines())


@click.command()
@click.argument("format")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def sample(format: str, folder: Path) -> None:
    """Write a small synthetic dataset in a format.

    DIR is new or empty. The path to open is printed: for some formats it is a file in DIR.
    """
    path = api.sample(format, folder)
    tell("Wrote synthetic data. Look at it with `rollreg info` or `rollreg show`:")
    say(path)
