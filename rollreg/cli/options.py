"""Options that several commands share."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any, TypeVar, cast, get_args

import click

from rollreg.cli.output import diverted_stdout
from rollreg.roles.vocabulary import Alignment

F = TypeVar("F", bound=Callable[..., Any])

PAIR = "KEY=VALUE"

_WORDS = {"true": True, "false": False, "none": None}


def parse_pairs(
    context: click.Context, parameter: click.Parameter, pairs: list[str]
) -> dict[str, Any]:
    """Turn `key=value` options into a dict. A value is JSON if it can be, and else text."""
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key:
            raise click.BadParameter(f"expected key=value, not {pair!r}")
        options[key.replace("-", "_")] = parse_value(text)
    return options


def parse_value(text: str) -> Any:
    """Return an option's value: as JSON if it can be, and else as text."""
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else json.loads(text)
    except ValueError:
        return text


def _parse_reader_pairs(
    context: click.Context, parameter: click.Parameter, pairs: list[str]
) -> dict[str, Any]:
    options = parse_pairs(context, parameter, pairs)
    if taken := sorted(options.keys() & {"self", "source", "format", "deep", "executor"}):
        raise click.BadParameter(f"{taken[0]} is not an option of the reader")
    return options


def parse_names(context: click.Context, parameter: click.Parameter, lists: list[str]) -> list[str]:
    """Turn one or more comma-separated lists into one."""
    names = [name.strip() for text in lists for name in text.split(",") if name.strip()]
    if lists and not names:  # Often an unset shell variable, which must not mean everything.
        raise click.BadParameter("the list is empty")
    return names


def reader_options(command: F) -> F:
    """Decorate a click command with `--format` and `-o KEY=VALUE`.

    The command receives them as `format` and the dict `options`, to pass on as
    `rollreg.open(source, format, **options)`.
    """
    command = click.option(
        "-o",
        "--option",
        "options",
        multiple=True,
        metavar=PAIR,
        callback=_parse_reader_pairs,
        help="An option of the reader, such as split=training. `rollreg formats NAME` lists them.",
    )(command)
    return click.option(
        "--format", metavar="FORMAT", help="The source's format, if its files do not tell."
    )(command)


def parse_assignments(
    context: click.Context, parameter: click.Parameter, lists: list[str]
) -> dict[str, str]:
    """Turn one or more lists like `a=x,b=y` into a dict of text."""
    pairs = [pair.partition("=") for pair in parse_names(context, parameter, lists)]
    if not all(key and value for key, _, value in pairs):
        raise click.BadParameter(f"it takes {parameter.metavar}")
    return {key: value for key, _, value in pairs}


def _parse_roles(
    context: click.Context, parameter: click.Parameter, lists: list[str]
) -> dict[str, str | None]:
    pairs = parse_assignments(context, parameter, lists).items()
    return {field: None if role.lower() == "none" else role for field, role in pairs}


def with_options(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that adds all these click options, in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


role_options = with_options(
    click.option(
        "--role",
        "roles",
        multiple=True,
        metavar="FIELD=ROLE",
        callback=_parse_roles,
        help="Say what a field is, as in u=action:delta, or =none. `rollreg info` shows the roles.",
    ),
    click.option(
        "--alignment",
        type=click.Choice(get_args(Alignment)),
        help="Say how a row is to be read, if `rollreg info` has it wrong.",
    ),
)


def json_option(command: F) -> F:
    """Add `--json`, which the command receives as `as_json`. Only `say_json` then has stdout."""

    @wraps(command)
    def run(*arguments: Any, **options: Any) -> Any:
        with diverted_stdout() if options["as_json"] else nullcontext():
            return command(*arguments, **options)

    flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    return cast(F, flag(run))


fields_option = click.option(
    "--fields", multiple=True, metavar="A,B", callback=parse_names, help="Only these fields."
)
episodes_option = click.option(
    "--episodes",
    multiple=True,
    metavar="0:10,15",
    callback=parse_names,
    help="Only the episodes at these positions. 0:10 and 0-9 both mean the first ten.",
)
