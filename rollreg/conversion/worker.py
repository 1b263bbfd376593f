"""Writing and committing one part. This is all that runs on other machines."""

from __future__ import annotations

import copy
import json
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rollreg.columns.cache import MemoryCache
from rollreg.conversion.checksums import verify_checksums
from rollreg.conversion.destination import has_files_of
from rollreg.conversion.originals import original_digests
from rollreg.conversion.parts import Task
from rollreg.conversion.user_code import may_be_edited
from rollreg.conversion.user_values import UserValues
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, Fault, FaultList, MissingFileError
from rollreg.formats.writer import Part, Writer
from rollreg.sources.blame import is_data_fault
from rollreg.support.durable import sync, sync_all

FILES, _RECORD = "files", "part.json"
_PART_CACHE = 32 << 20


@dataclass(frozen=True)
class Record:
    """What is known of a committed part.

    Attributes:
        fingerprint: A hash of its episodes, their files and the view.
        values: A digest of the values that a user's code gave, or empty if none did.
        kept: Which of its task's episodes it holds.
        faults: Why it lacks the others.
        summary: What the writer returned.
        sizes: The bytes of each of its files, by relative path.
        originals: The `original_digests` of the episodes that it holds.
        writer: The `writer_version` that wrote it.
    """

    fingerprint: str
    values: str
    kept: list[int]
    faults: list[Fault]
    summary: Any
    sizes: dict[str, int]
    originals: list[str]
    writer: str | None

    @classmethod
    def read(cls, folder: Path) -> Record | None:
        """Return the record in a part's folder, or None if there is no sound one."""
        try:
            fields = json.loads((folder / _RECORD).read_bytes())
            return cls(**fields | {"faults": [Fault(**fault) for fault in fields["faults"]]})
        except (OSError, ValueError, TypeError, KeyError):
            return None


def part_of(task: Task, kept: list[int], folder: Path, summary: Any = None) -> Part:
    """Return what a writer sees of a task, with only the episodes that are kept."""
    positions = [task.positions[i] for i in kept]
    return Part(task.split, task.dataset.subset(kept), positions, folder / FILES, summary)


@dataclass(frozen=True)
class Job:
    """What a worker needs in order to write any of the parts.

    Attributes:
        writer: The format's writer, after its plan.
        writer_version: Its version on the machine that runs the conversion.
        tasks: The episodes of each part.
        folders: Where each part goes once it is whole.
        user_fields: For each split, the fields that go through a user's code.
        original_fields: For each split, the fields that `original_digests` cover.
        skip_bad: Whether to leave out bad episodes, rather than raise.
    """

    writer: Writer
    writer_version: str | None
    tasks: Sequence[Task]
    folders: Sequence[Path]
    user_fields: Mapping[str | None, Sequence[str]]
    original_fields: Mapping[str | None, Sequence[str]]
    skip_bad: bool


def write_part(job: Job, number: int) -> int:
    """Draft and commit a part, and return its number."""
    draft_part(job, number)()
    return number


def draft_part(job: Job, number: int) -> Callable[[], None]:
    """Write a part, and return the function that moves it to its folder, whole and on disk.

    Each attempt has a draft folder to itself, so a cluster may run the same task twice.
    """
    target = job.folders[number]
    (draft := target.with_name(f"draft-{os.urandom(8).hex()}")).mkdir()
    with ExitStack() as unless_written:
        unless_written.callback(shutil.rmtree, draft, ignore_errors=True)
        (draft / _RECORD).touch()
        record = _write_draft(job, job.tasks[number], draft)
        cleanup = unless_written.pop_all()

    def commit() -> None:
        with cleanup:
            _commit(draft, record, target)

    return commit


def _write_draft(job: Job, task: Task, draft: Path) -> Record:
    fingerprint = task.fingerprint()
    kept, faults = list(range(len(task.positions))), FaultList()
    try:
        summary, values, originals = _attempt(job, task, kept, draft)
    except DataError as error:
        if not job.skip_bad or not is_data_fault(error):
            raise
        kept = [i for i in kept if _is_sound(job, task, i, draft, faults)]
        _require_source(task.dataset)
        summary, values, originals = _attempt(job, task, kept, draft)
    files = sorted(path for path in (draft / FILES).rglob("*") if path.is_file())
    sizes = {str(path.relative_to(draft)): path.stat().st_size for path in files}
    return Record(
        fingerprint, values, kept, list(faults), summary, sizes, originals, job.writer_version
    )


def _commit(draft: Path, record: Record, target: Path) -> None:
    # "r+" fails if a later run has discarded this draft, even if the writer recreated the folder.
    with (draft / _RECORD).open("r+") as file:
        file.write(json.dumps(asdict(record)))
    files = [draft / name for name in (*record.sizes, _RECORD)]
    sync_all(files)
    sync(*(Path(folder) for folder, _, _ in os.walk(draft)))
    try:
        draft.rename(target)
    except OSError:
        first = Record.read(target)  # Another attempt may have done the same work.
        if first is None or (first.fingerprint, first.kept) != (record.fingerprint, record.kept):
            raise
    sync(target.parent)


def _attempt(job: Job, task: Task, kept: list[int], draft: Path) -> tuple[Any, str, list[str]]:
    """Write the kept episodes into an emptied draft. Return its summary, values and originals."""
    part = part_of(task, kept, draft)
    shutil.rmtree(part.folder, ignore_errors=True)
    part.folder.mkdir()
    if not kept:
        return None, "", []
    part.dataset.view.table.require_readable(range(len(kept)))
    verify_checksums(part.dataset.view)
    values = _user_values(job, task, kept)
    originals = UserValues(data := values.watched(), job.original_fields[task.split])
    summary = job.writer.write_part(replace(part, dataset=originals.watched()))
    return summary, values.digest(), original_digests(data, originals)


def recompute_values(job: Job, part: tuple[int, list[int]]) -> str:
    """Return what `Record.values` would be now, for a part's number and its kept episodes."""
    number, kept = part
    try:
        earlier = Record.read(job.folders[number])
        if earlier and may_be_edited(earlier.writer, job.writer_version):
            return _rewrite(job, number, earlier)
        return _user_values(job, job.tasks[number], kept).digest() if kept else ""
    except DataError as error:
        if not is_data_fault(error):
            raise
        return "unreadable"  # They could be read when the part was written, so they have changed.


def _rewrite(job: Job, number: int, earlier: Record) -> str:
    """Write a committed part again, and return its `Record.values` if it comes out the same."""
    folder, job = job.folders[number], replace(job, writer=copy.deepcopy(job.writer))
    with TemporaryDirectory(prefix="draft-", dir=folder.parent) as name:
        summary, values, _ = _attempt(job, job.tasks[number], earlier.kept, draft := Path(name))
        old, new = folder / FILES, draft / FILES
        has_summary = json.dumps(earlier.summary) == json.dumps(summary)
        is_same = has_summary and has_files_of(old, new) and has_files_of(new, old)
    return values if is_same else "other files"


def _user_values(job: Job, task: Task, kept: list[int]) -> UserValues:
    # Other parts use the other CPUs. A new cache holds nothing that earlier code computed.
    context = {"cpus": 1, "cache": MemoryCache(_PART_CACHE), "reads_overlap": True}
    return UserValues(
        task.dataset.subset(kept).with_context(**context), job.user_fields[task.split]
    )


def _is_sound(job: Job, task: Task, index: int, draft: Path, faults: FaultList) -> bool:
    """Return whether an episode can be written alone, and else add the cause to `faults`.

    Reading it would not tell, since the writer may be what objects to it.
    """
    try:
        _attempt(job, task, [index], draft)
    except DataError as error:
        if not is_data_fault(error):
            raise
        error.locate(episode=task.dataset.episodes[index].id)
        faults += error.faults
        return False
    return True


def _require_source(dataset: Dataset) -> None:
    """Stop if the source has gone as a whole, which makes every episode look like a bad one."""
    if dataset.origin and not dataset.origin.source.exists():
        raise MissingFileError(
            "has gone since it was opened, so its episodes are not skipped as bad. Bring it back, "
            "and run the same command again to resume",
            dataset.origin.source,
        )
