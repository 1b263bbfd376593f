"""The command `rollreg pool`."""

from typing import Any

import click

import rollreg as rr
from rollreg.cli import conversion_options, reader_options, run_conversion
from rollreg_pooling.pooling import pooled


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
@reader_options
@conversion_options
def pool(
    root: str, out: str, method: str, format: str | None, options: dict[str, Any], **settings: Any
) -> None:
    """Pool a policy's rollout features into one npz file.

    ROOT holds manifest.csv. OUT gets an array (steps, 3 x width) for each episode.
    """
    features = pooled(rr.open(root, format or "rollouts", **options), method)
    run_conversion(features, out, "npz", {"single_file": True}, **settings)
