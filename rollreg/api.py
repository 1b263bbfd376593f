"""The functions at the top of the package, which use one default registry."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Literal

from rollreg.conversion import destination
from rollreg.conversion.appending import Lookalikes, append_to
from rollreg.conversion.planning import Target, as_splits
from rollreg.conversion.report import Report
from rollreg.conversion.runner import Conversion
from rollreg.conversion.unread import LeaveOut, names_to_leave_out
from rollreg.conversion.work import Settings
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, Fault, RollregWarning, UsageError, WrongTypeError
from rollreg.formats.format import Format
from rollreg.formats.registry import Registry, resolve
from rollreg.inspection.checking import check_source
from rollreg.sources.locating import Location
from rollreg.support.folders import new_folder
from rollreg.support.names import unknown_name
from rollreg.support.progress import ProgressOption
from rollreg.support.tasks import require_executor
from rollreg.support.values import whole_number

default_registry = Registry()

open = default_registry.open
splits = default_registry.splits
formats = default_registry.formats
datasets = default_registry.datasets
transform = default_registry.transform
register = default_registry.register
register_dataset = default_registry.register_dataset


def open_splits(
    source: Location, format: str | None = None, **options: Any
) -> Dataset | dict[str, Dataset]:
    """Open every split, by name; or one dataset, if there are no splits or `split=` chooses one.

    Args:
        source: A path, a URL or a dataset's name.
        format: The format's name. By default it is told from the files.
        **options: The reader's options.

    Returns:
        A dict of datasets by split, or one dataset. `convert` takes either.
    """
    each = resolve(default_registry, source, format, options).each_split()
    return each[None].open() if None in each else {str(k): v.open() for k, v in each.items()}


def sample(format: str, folder: str | os.PathLike[str]) -> Path:
    """Write a small synthetic dataset in a format, into a folder that is new or empty.

    Args:
        format: The format's name. `formats()` lists them.
        folder: Where to write. It is made if it does not exist.

    Returns:
        The path to open: the folder, or for some formats a file in it.

    Raises:
        UsageError: The format is unknown, or has no sample.
        OutputError: The folder has files in it.

    Example:
        >>> path = rr.sample("packed", "toy")
        >>> "action" in rr.open(path).specs
        True
    """
    if not isinstance(folder, str | os.PathLike):
        raise WrongTypeError(f"sample takes the path of a folder, not {type(folder).__name__}")
    write, folder = formats()[format].sample, Path(folder).expanduser()
    if write is None:
        raise UsageError(f"the format {format!r} has no sample")
    with new_folder(folder) as draft:
        return folder / (write(draft) or draft).relative_to(draft)


def check(
    source: Location,
    format: str | None = None,
    *,
    deep: bool = False,
    executor: Executor | None = None,
    **options: Any,
) -> list[Fault]:
    """List every fault of a source, in all its splits unless one is chosen.

    Args:
        source: A path, a URL or a dataset's name.
        format: The format's name. By default it is told from the files.
        deep: Also read all the data, to find wrong checksums, NaN and infinity. Values for
            which a field `<name>_mask` or `<name>_present` is false may be anything. A sensor that
            is NaN in every step is no fault, and gives one warning.
        executor: Checks the episodes, such as Dask's `client.get_executor()`. Its workers need the
            source at the same path. By default, a thread for each CPU does.
        **options: The reader's options, and `split` to check only one.

    Returns:
        The faults, each with its file, episode, field and message. Sound data gives an empty list.

    Raises:
        FormatError: No single format fits the source.
        FetchError: A server cannot be reached, which says nothing about the data.

    Example:
        >>> data = rr.from_episodes([{"reward": np.array([0.0, np.nan, 1.0])}])
        >>> report = rr.convert(data, "store", "packed")
        >>> rr.check("store")
        []
        >>> [(fault.field, fault.message) for fault in rr.check("store", deep=True)]
        [('reward', 'NaN or infinity in 1 steps, first in step 1')]
    """
    require_executor(executor)
    try:
        resolved = resolve(default_registry, source, format, options)
    except DataError as error:
        return error.faults
    found = check_source(resolved, deep, executor)
    for note in found.notes:
        warnings.warn(note, RollregWarning, stacklevel=2)
    return list(found.faults)


def convert(
    data: Dataset | Mapping[str, Dataset],
    dest: str | os.PathLike[str],
    format: str | Format,
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    append: bool = False,
    lookalikes: Lookalikes = "raise",
    leave_out: LeaveOut = (),
    on_error: Literal["raise", "skip"] = "raise",
    verify: bool = False,
    recheck: bool = True,
    dry_run: bool = False,
    progress: ProgressOption = None,
    **options: Any,
) -> Report:
    """Write a dataset in a format. The output appears whole or not at all.

    After a crash or an error, the same call resumes. After success, it does nothing.

    Args:
        data: A dataset, or several by the name of their split.
        dest: A folder that is new or empty; for some formats, a file.
        format: A format that has a writer, or its name.
        executor: Writes and verifies the parts. Its workers have to share the file system.
        workers: Without an executor, the number of threads. By default, one for each CPU.
        overwrite: Replace earlier output, once the new is whole.
        append: Add the episodes to the dataset at `dest`, if there is one, whole or not at all.
            Those whose values it has already are not added again, and count as `resumed`.
        lookalikes: With `append`, whether to "add" or "skip" an episode that cannot be told from
            one that another program stored with loss.
        leave_out: The names in `data.unread` that the output may lack, or "all". Any other stops
            the conversion, unless the format carries it over.
        on_error: "skip" leaves out bad episodes, and lists them in the report.
        verify: Read the output back and compare it with the source, before publishing it.
        recheck: Before trusting earlier work, compute again what your own functions or writer gave
            for it, and refuse if that differs. False saves the time, for a costly model.
        dry_run: Only report the size, and what the format cannot hold.
        progress: Whether to draw a bar, or a function to call with (done, total) episodes.
        **options: The writer's options.

    Returns:
        A report of the episodes that were written, resumed and skipped, and of the output's size.

    Raises:
        DataError: An episode is bad, or the output does not read back equal.
        OutputError: The output would lack something, the destination cannot be used, or it holds
            the work of another source, view or options.

    Example:
        >>> data = rr.from_episodes([{"action": np.zeros((5, 7))}, {"action": np.ones((3, 7))}])
        >>> rr.convert(data, "store", "packed", verify=True).written
        2
        >>> rr.convert(data, "store", "packed").resumed
        2
        >>> len(rr.open("store"))
        8
    """
    format = format if isinstance(format, Format) else formats()[format]
    if format.writer is None:
        writable = ", ".join(name for name, other in formats().items() if other.writer)
        raise UsageError(f"the format {format.name!r} cannot be written. These can: {writable}")
    if verify and format.open is None:
        raise UsageError(f"the format {format.name!r} cannot be read, so it cannot be verified")
    if on_error not in ("raise", "skip"):
        raise unknown_name("on_error", on_error, ("raise", "skip"))
    if append and overwrite:
        raise UsageError("choose one of --append (append=True) and --overwrite (overwrite=True)")
    require_executor(executor)
    each, path = as_splits(data), destination.resolve_destination(dest)
    settings = Settings(
        executor=executor,
        workers=None if workers is None else whole_number("workers", workers),
        overwrite=overwrite,
        skip_bad=on_error == "skip",
        verify=verify,
        recheck=recheck,
        dry_run=dry_run,
        progress=progress,
    )
    target = Target(path, format, options, names_to_leave_out(leave_out, each))
    if append:
        return append_to(target, each, settings, lookalikes)
    return Conversion(target, target.plan(each), settings).run()
