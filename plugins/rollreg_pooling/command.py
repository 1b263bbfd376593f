"""The command `rollreg pool`."""

from typing import Any

import click

from rollreg.cli import conversion_options, reader_options, run_conversion
from rollreg_pooling.pooling import open_for_pooling, pooled
from rollreg_pooling.tokens import token_fields


@click.command()
@click.argument("root")
@click.argument("out")
@click.option(
    "--method",
    type=click.Choice(["mean", "first", "last", "max"]),
    default="mean",
    show_default=True,
    help="How to reduce a step's real tokens.",
)
@click.option(
    "--tokens",
    metavar="A,B",
    help="The fields to pool, in order. By default, each camera and then the language.",
)
@reader_options
@conversion_options
def pool(
    root: str,
    out: str,
    method: str,
    tokens: str | None,
    format: str | None,
    options: dict[str, Any],
    **settings: Any,
) -> None:
    """Pool a policy's rollout features into one npz file.

    ROOT holds manifest.csv, or is a recording or any other dataset of token features. OUT gets an
    array (steps, fields x width) for each episode.
    """
    rollouts = open_for_pooling(root, format, **options)
    names = [name.strip() for name in tokens.split(",")] if tokens else token_fields(rollouts)
    features = pooled(rollouts, method, tokens=names)
    click.echo(f"Pooling {', '.join(names)}", err=True)
    run_conversion(features, out, "npz", {"single_file": True}, **settings)
