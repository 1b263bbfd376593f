"""`python -m rollreg_pooling ROOT OUT`, which stands in for the pooling script."""

import click

import rollreg as rr
from rollreg_pooling import main


@click.command()
@click.argument("root")
@click.argument("out")
def pool(root: str, out: str) -> None:
    """Pool the rollouts that ROOT/manifest.csv lists into the npz file OUT.

    `rollreg pool` does the same, and has options.
    """
    try:
        main(root, out)
    except rr.RollregError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    pool()
