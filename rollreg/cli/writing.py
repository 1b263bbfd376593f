"""What the commands that write share: their options, and running a conversion."""

import inspect
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import click

from rollreg import api
from rollreg.cli.choosing import parse_positions
from rollreg.cli.cluster import executor_at, scheduler_option
from rollreg.cli.options import F, episodes_option, json_option, with_options
from rollreg.cli.output import say, say_json, tell
from rollreg.conversion.planning import as_splits
from rollreg.conversion.report import Report
from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError
from rollreg.support.values import size_text

writing_options = with_options(
    click.option(
        "--overwrite", is_flag=True, help="Replace earlier output, once the new is whole."
    ),
    click.option(
        "--leave-out",
        multiple=True,
        metavar="NAMES",
        help="Convert without these things that `rollreg info` lists as unread, or without all.",
    ),
    click.option(
        "--on-error",
        type=click.Choice(["raise", "skip"]),
        default="raise",
        show_default=True,
        help="With skip, leave out bad episodes, list them, and exit with 1.",
    ),
    click.option("--verify", is_flag=True, help="Read the output back and compare it."),
    click.option(
        "--no-recheck",
        "recheck",
        is_flag=True,
        callback=lambda context, parameter, given: not given,
        help="On a rerun, do not compute again the values that a plugin's code gave.",
    ),
    click.option("--dry-run", is_flag=True, help="Only print the size, and what cannot be held."),
    click.option(
        "--workers",
        type=click.IntRange(0),
        metavar="N",
        help="Threads. By default, one for each CPU.",
    ),
    scheduler_option,
    json_option,
)


def conversion_options(command: F) -> F:
    """Decorate a click command with `--overwrite`, `--verify` and the other options of `convert`.

    The command receives them as keyword arguments, and passes them on to `run_conversion`.
    """
    return episodes_option(writing_options(command))


def run_conversion(
    data: Dataset | Mapping[str, Dataset],
    dest: str,
    format: str,
    options: Mapping[str, Any],
    *,
    episodes: list[str],
    scheduler: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run a conversion for a command, print its report, and exit with 1 if it has faults.

    Args:
        data: A dataset, or several by the name of their split.
        dest: Where to write.
        format: The name of the format to write.
        options: The writer's options.
        episodes: The positions that `--episodes` chose in each split, like "0:10". Empty for all.
        scheduler: The address of a Dask scheduler, or None for threads.
        as_json: Whether to print the report as JSON.
        **settings: The other values that `conversion_options` gives the command.
    """
    for name in options.keys() & inspect.signature(api.convert).parameters.keys():
        raise UsageError(f"{name} is not an option of the writer: see --help")
    if episodes and isinstance(data, Dataset):
        data = _with_episodes(data, episodes)
    elif episodes and isinstance(data, Mapping):
        data = {split: _with_episodes(own, episodes) for split, own in data.items()}
    unread = {name for own in as_splits(data).values() for name in own.unread}
    settings["leave_out"] = [  # A known name may have a comma in it.
        name.strip()
        for text in settings.get("leave_out", ())
        for name in ([text] if text in unread else text.split(","))
    ]
    with executor_at(scheduler) as executor:
        report = api.convert(data, dest, format, executor=executor, **settings, **options)
    if as_json:
        say_json(asdict(report))
    else:
        _say_report(report, dest, settings["dry_run"])
    if report.faults or report.refusals:
        raise click.exceptions.Exit(1)


def _with_episodes(data: Dataset, positions: list[str]) -> Dataset:
    return data.subset(parse_positions(positions, len(data.episodes)))


def _say_report(report: Report, dest: str, dry_run: bool) -> None:
    for note in report.notes:
        tell(f"Note: {note}")
    for refusal in report.refusals:
        say(f"Cannot be held: {refusal}")
    for fault in report.faults:
        say(f"{'Unreadable' if dry_run else 'Skipped'}: {fault}")
    size = size_text(report.size)
    if dry_run:
        say(f"{report.written} episodes with {size} of values, before any compression, for {dest}")
        if report.resumed:
            say(f"{report.resumed} more are there already")
        return
    counts = {"written": report.written, "already done": report.resumed, "skipped": report.skipped}
    say(f"{dest}: {size}; episodes: {', '.join(f'{n} {what}' for what, n in counts.items() if n)}")
    if report.next_step:
        say(report.next_step)
