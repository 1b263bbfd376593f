"""Transforms on the command line: `rollreg transforms`, and the values of `--map`."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click

from rollreg.api import default_registry
from rollreg.cli.formats import say_options
from rollreg.cli.options import json_option, parse_value
from rollreg.cli.output import say, say_json, say_table
from rollreg.errors import UsageError
from rollreg.formats.options import option_defaults
from rollreg.formats.registry import transform_claims
from rollreg.transforms.base import Transform

MAP_FORM = "FIELD=NAME[:KEY=VALUE,...]"

# A name has a colon of its own if it is given with its plugin's, as in `lab:blur`.
_MAP = re.compile(r"(?P<field>[^=]+)=(?P<name>[^=]+?)(:(?P<options>[^:=]+=.*))?", re.S)
_BEFORE_A_KEY = re.compile(r",\s*(?=[\w-]+=)")


@click.command()
@click.argument("name", required=False)
@json_option
def transforms(name: str | None, as_json: bool) -> None:
    """List the transforms, or one transform's options.

    `rollreg convert` applies them with --map, as in --map image=resize:size=224.
    """
    claims, problems = transform_claims(default_registry), default_registry.problems()
    chosen = name and claims[name]
    described = {
        key: {
            "summary": claim.value.summary,
            "options": list(option_defaults(claim.value.make, skip=0)),
            "distribution": (claim.plugin and claim.plugin.distribution) or "",
        }
        for key, claim in claims.listed.items()
        if not chosen or claim.value is chosen
    }
    if as_json:
        say_json({"transforms": described, "problems": [asdict(problem) for problem in problems]})
    elif chosen:
        say(f"{chosen.name}: {chosen.summary}")
        say_options("Options", chosen.make, skip=0)
    else:
        rows = [(key, each["distribution"], each["summary"]) for key, each in described.items()]
        say_table([("TRANSFORM", "FROM", "SUMMARY"), *rows])
        for problem in problems:
            say(f"Not loaded: {problem}")


def parse_maps(texts: Sequence[str]) -> list[tuple[str, Transform]]:
    """Turn each `FIELD=NAME:KEY=VALUE,...` into its field and its transform."""
    maps = []
    for text in texts:
        match = _MAP.fullmatch(text)
        if match is None or match["name"].rpartition(":")[0] in default_registry.transforms():
            raise UsageError(f"--map takes {MAP_FORM}, like image=resize:size=224: {text!r}")
        pairs = (
            pair.partition("=") for pair in _BEFORE_A_KEY.split(match["options"] or "") if pair
        )
        options = {key.replace("-", "_"): _as_list(parse_value(value)) for key, _, value in pairs}
        try:
            maps.append((match["field"], default_registry.transform(match["name"], **options)))
        except (TypeError, ValueError) as error:  # An option's value is of the wrong kind.
            raise UsageError(f"--map {text}: {error}") from error
    return maps


def _as_list(value: Any) -> Any:
    """Turn text like `96,128` or `(0.8,1)` into a list. Any other value stays as it is."""
    if isinstance(value, str) and "," in value:
        with suppress(ValueError):
            return json.loads(f"[{value.strip('()')}]")
    return value
