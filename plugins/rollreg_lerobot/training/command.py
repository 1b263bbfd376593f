"""`rollreg lerobot-link`."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import rollreg as rr
from rollreg.cli import Selection, selection_options
from rollreg.support import abridged
from rollreg_lerobot.training.description import Described
from rollreg_lerobot.training.link import Link, current_state, require_free, write_link
from rollreg_lerobot.training.view import ACTION, STATE, policy_view


@click.command("lerobot-link")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("dest", type=click.Path(path_type=Path))
@selection_options
@click.option(
    "--task-from",
    metavar="NAME",
    help="The text field or key of metadata that has the task. By default, the instruction.",
)
@click.option("--keep-names", is_flag=True, help="Do not rename or join fields by their roles.")
@click.option(
    "--camera-stats/--no-camera-stats",
    default=True,
    help="Whether to decode every frame for its statistics. By default, lerobot-train does not "
    "use them, but ImageNet's.",
)
def lerobot_link(
    sources: Sequence[str],
    dest: Path,
    selection: Selection,
    task_from: str | None,
    keep_names: bool,
    camera_stats: bool,
) -> None:
    """Let LeRobot's trainer read any sources where they lie.

    DEST gets only a meta/ folder, with exact statistics and the way to the sources. Cameras, the
    state and the action get the names that LeRobot's policies look for. With several splits, each
    is a link in a folder of its own. Run it again after the sources have changed.
    """
    lasting, selection = [_lasting(source) for source in sources], _with_absolute_paths(selection)
    opened = selection.open(lasting)
    splits: dict[Any, rr.Dataset] = {None: opened} if isinstance(opened, rr.Dataset) else opened
    roots = {split: dest / split if len(splits) > 1 else dest for split in splits}
    for root in roots.values():
        require_free(root)
    for split, data in splits.items():
        view = policy_view(data, keep_names=keep_names)
        state, described = current_state(view), Described(view, task=task_from)
        link = Link(lasting, selection, split, keep_names, described.description, *state)
        write_link(roots[split], link, described, described.statistics(cameras=camera_stats))
        _report(roots[split], data, described)
    root = roots.get("train") or next(iter(roots.values()))
    name = re.sub(r"[^\w.-]", "_", root.absolute().name)
    flags = [f"--dataset.repo_id=local/{name}", f"--dataset.root={root}"]
    flags += ["--dataset.discover_packages_path=rollreg_lerobot", "--policy.type=act"]
    click.echo(f"To train on it: lerobot-train {shlex.join(flags)} --policy.push_to_hub=false")


def _lasting(source: str) -> str:
    """Return a source's name in a form that opens it from any folder, and has no secret."""
    if "://" not in source:
        return str(path.absolute()) if (path := Path(source).expanduser()).exists() else source
    if re.search(r"://[^/]*@|\?", source):
        raise rr.UsageError(
            "a link would have to store the password or the query in the URL of "
            f"{rr.locate(source)}: give credentials through the environment, or link a local copy"
        )
    return source


def _with_absolute_paths(selection: Selection) -> Selection:
    """Return the selection with the files that its options name as absolute paths."""

    def absolute(value: Any) -> Any:
        names_a_path = isinstance(value, str) and (
            os.path.isfile(value) or ("/" in value and os.path.isdir(value))
        )
        return os.path.abspath(value) if names_a_path else value

    options = {key: absolute(value) for key, value in selection.options.items()}
    dropped = [
        f"@{absolute(ids[1:])}" if ids.startswith("@") else ids for ids in selection.drop_episodes
    ]
    return replace(selection, options=options, drop_episodes=dropped)


def _report(root: Path, data: rr.Dataset, described: Described) -> None:
    description = described.description
    sizes = f"{len(description.lengths):,} episodes, {sum(description.lengths):,} steps"
    click.echo(f"Linked {sizes} at {description.fps:g} fps in {root}")
    for name, feature in description.features.items():
        if name in (STATE, ACTION) or feature["dtype"] in ("image", "video"):
            click.echo(f"  {name} {tuple(feature['shape'])}")
    if moved := [name for name in data.specs if name not in described.data]:
        click.echo(f"Note: renamed, joined or left out by their roles: {abridged(moved)}", err=True)
    if ACTION not in description.features:
        click.echo("Note: no field is the action: name it with --rename FIELD=action", err=True)
    if data.unread:
        click.echo(f"Note: not read, as `rollreg info` explains: {abridged(data.unread)}", err=True)
