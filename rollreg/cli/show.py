"""`rollreg show`."""

import re
from pathlib import Path
from typing import Any

import click

from rollreg import api
from rollreg.cli.episode_ids import BY_ID
from rollreg.cli.options import fields_option, reader_options, role_options
from rollreg.cli.output import say, tell
from rollreg.dataset.dataset import Dataset
from rollreg.errors import OutputError, UsageError
from rollreg.roles.vocabulary import Alignment
from rollreg.support.names import suggestion

_MOST_EPISODES = 32


@click.command()
@click.argument("source")
@click.option(
    "-e",
    "--episode",
    "episodes",
    multiple=True,
    default=["0"],
    metavar="N",
    help="Its position, from 0, or its id, or id:ID. Repeat it for more episodes on one sheet.",
)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .png for a contact sheet, or a .gif that plays the episode.",
)
@click.option("--overwrite", is_flag=True, help="Replace --out even if it is not a preview.")
@fields_option
@reader_options
@role_options
def show(
    source: str,
    episodes: list[str],
    out: Path,
    overwrite: bool,
    fields: list[str],
    format: str | None,
    options: dict[str, Any],
    roles: dict[str, str | None],
    alignment: Alignment | None,
) -> None:
    """Draw an episode's cameras, vectors and instruction.

    It needs no display. Of a very long episode, it shows the first 2,000 steps.
    """
    from rollreg.inspection.preview.saving import is_preview, save_preview

    if out.suffix.lower() not in (".png", ".gif"):
        raise UsageError(f"--out must end in .png or .gif, not {out.name!r}")
    if len(episodes) > (limit := 1 if out.suffix.lower() == ".gif" else _MOST_EPISODES):
        raise UsageError(f"{out.name} can show at most {limit} of these {len(episodes)} episodes")
    if out.exists() and not (overwrite or is_preview(out)):
        raise OutputError(f"{out} exists, and is not an earlier preview: pass --overwrite")
    dataset = api.open(source, format, **options).with_roles(roles, alignment)
    positions = [_position(dataset, choice) for choice in episodes]
    save_preview(dataset.select(*(fields or dataset.specs)).subset(positions), out)
    say(out)


def _position(dataset: Dataset, choice: str) -> int:
    ids = [episode.id for episode in dataset.episodes]
    if re.fullmatch(r"0|-?[1-9][0-9]*", choice) and -len(ids) <= int(choice) < len(ids):
        if choice in ids and ids[int(choice)] != choice:
            tell(f"Note: position {choice} is {ids[int(choice)]!r}. For an id, write id:{choice}")
        return int(choice)
    choice = choice if choice in ids else choice.removeprefix(BY_ID)
    if choice not in ids:
        raise UsageError(
            f"there is no episode {choice!r}.{suggestion(choice, ids)} "
            f"Give -e an id, or a position below {len(ids)}"
        )
    return ids.index(choice)
