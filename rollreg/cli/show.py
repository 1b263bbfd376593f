"""`rollreg show`."""

from pathlib import Path
from typing import Any

import click

from rollreg import api
from rollreg.cli.options import fields_option, reader_options
from rollreg.cli.output import say
from rollreg.errors import OutputError, UsageError


@click.command()
@click.argument("source")
@click.option("-e", "--episode", "position", default=0, show_default=True, help="Its position.")
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .png for a contact sheet, or a .gif that plays the episode.",
)
@click.option("--overwrite", is_flag=True, help="Replace --out even if it is not a preview.")
@fields_option
@reader_options
def show(
    source: str,
    position: int,
    out: Path,
    overwrite: bool,
    fields: list[str],
    format: str | None,
    options: dict[str, Any],
) -> None:
    """Draw an episode's cameras, vectors and instruction. It needs no display."""
    from rollreg.preview.saving import is_preview, save_preview

    if out.suffix.lower() not in (".png", ".gif"):
        raise UsageError(f"--out must end in .png or .gif, not {out.name!r}")
    if out.exists() and not (overwrite or is_preview(out)):
        raise OutputError(f"{out} exists, and is not an earlier preview: pass --overwrite")
    dataset = api.open(source, format, **options)
    if not -len(dataset.episodes) <= position < len(dataset.episodes):
        raise UsageError(
            f"there is no episode {position}: there are {len(dataset.episodes)}, from 0"
        )
    save_preview(dataset.select(*(fields or dataset.specs)).subset([position]), out)
    say(out)
