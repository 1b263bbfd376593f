"""`rollreg check`."""

from dataclasses import asdict
from typing import Any

import click

from rollreg import api
from rollreg.cli.cluster import executor_at, scheduler_option
from rollreg.cli.options import json_option, reader_options
from rollreg.cli.output import counted, say, say_json
from rollreg.errors import DataError, FaultList
from rollreg.formats.registry import resolve
from rollreg.inspection.checking import Findings, check_source


@click.command()
@click.argument("source")
@click.option("--deep", is_flag=True, help="Also read all the data, for checksums and NaN.")
@reader_options
@scheduler_option
@json_option
def check(
    source: str,
    deep: bool,
    format: str | None,
    options: dict[str, Any],
    scheduler: str | None,
    as_json: bool,
) -> None:
    """List every fault of a source, and exit with 1 if there is one."""
    with executor_at(scheduler) as executor:
        try:
            found = check_source(
                resolve(api.default_registry, source, format, options), deep, executor
            )
        except DataError as error:
            found = Findings(FaultList(error.faults))
    faults = found.faults
    remarks = [f"Unread: {name}: {reason}" for name, reason in found.unread.items()]
    for remark in (*remarks, *(f"Note: {note}" for note in found.notes)):
        say(remark)
    if as_json:
        say_json([asdict(fault) for fault in faults])
    else:
        for fault in faults:
            say(fault)
        files = counted(len({fault.file for fault in faults}), "file")
        clean = "No faults." + ("" if deep else " --deep also verifies checksums and values.")
        say(f"{counted(len(faults), 'fault')} in {files}." if faults else clean)
    if faults:
        raise click.exceptions.Exit(1)
