"""A conversion's parts as a whole: what identifies them, and running them on the workers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from rollreg.conversion.originals import identifying_fields
from rollreg.conversion.parts import Task, divide
from rollreg.conversion.planning import Planned, can_append
from rollreg.conversion.scheduling import write_on_threads
from rollreg.conversion.staging import Staging
from rollreg.conversion.user_code import may_be_edited, user_fields, writer_version
from rollreg.conversion.worker import Job, Record, draft_part, recompute_values, write_part
from rollreg.errors import OutputError
from rollreg.support.digest import digest
from rollreg.support.progress import ProgressOption, progress_bar
from rollreg.support.tasks import Shared, map_tasks
from rollreg.support.threads import ordered_map

_JOB_VERSION = 4  # Raise this when parts of an older release could not be resumed.
Kept = Mapping[int, list[int]]
"""For some parts, by number: which of the part's episodes it holds."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to run a conversion, as `rollreg.convert` was asked to. None of it changes the output."""

    executor: Executor | None
    workers: int | None
    overwrite: bool
    skip_bad: bool
    verify: bool
    recheck: bool
    dry_run: bool
    progress: ProgressOption


class Work:
    """The parts of one conversion.

    Attributes:
        tasks: The episodes of each part.
        fingerprint: A hash of the format, the options and the views. Each task has another for its
            episodes and their files.
        first_numbers: The number of each split's first episode, counting through all the splits.
        writer_version: Changes with the code of a user's writer.
    """

    def __init__(self, format: str, planned: Planned, settings: Settings) -> None:
        splits, self._writer, self._settings = planned.splits, planned.writer, settings
        self.tasks = divide(splits, planned.plan)
        written = {task.split: task.dataset.view for task in self.tasks}
        self._user_fields = {split: user_fields(view) for split, view in written.items()}
        lossy = set(planned.plan.lossy if can_append(self._writer) else ())
        self._original_fields = {
            split: []
            if lossy.isdisjoint(fields := identifying_fields(data, planned.plan))
            else fields
            for split, data in splits.items()
        }
        self.writer_version = writer_version(self._writer)
        counts = (len(data.episodes) for data in splits.values())
        self.first_numbers = dict(zip(splits, accumulate(counts, initial=0), strict=False))
        self.fingerprint = digest(
            _JOB_VERSION,
            format,
            self._writer,  # It holds its options, and what its plan made of the data as a whole.
            [data.origin and sorted(data.origin.options.items()) for data in splits.values()],
            [(d.meta, d.roles, d.alignment, d.view.has_terminals) for d in splits.values()],
            {split: view.specs for split, view in written.items()},
            [(task.split, task.positions) for task in self.tasks],
        )

    def skipped(self, kept: Kept) -> list[int]:
        """Return the numbers of the episodes that the parts do not hold."""
        return sorted(
            self.first_numbers[task.split] + task.positions[index]
            for task in self.tasks
            for index in set(range(len(task.positions))) - set(kept[task.number])
        )

    def kept(self, skipped: Sequence[int]) -> Kept:
        """Return what each part holds, if the episodes with these numbers were skipped."""
        lost, firsts = set(skipped), self.first_numbers
        return {
            t.number: [i for i, at in enumerate(t.positions) if firsts[t.split] + at not in lost]
            for t in self.tasks
        }

    def write_missing(
        self, staging: Staging, done: Mapping[int, Record], label: str
    ) -> list[Record]:
        """Write the parts that are not done, and return the records of all the parts."""
        settings, job, records = self._settings, self._job(staging), dict(done)
        staging.prepare()
        missing = [task.number for task in self.tasks if task.number not in done]
        for number in missing:
            staging.drop(staging.part(number))
        if settings.executor is None:
            finished = write_on_threads(partial(draft_part, job), missing, settings.workers)
        else:
            shared = Shared(job, staging.job_file)
            finished = map_tasks(write_part, shared, missing, settings.executor)
        with (
            progress_bar(label, _episodes_in(self.tasks), settings.progress) as advance,
            # The workers have to be done before the lock is released, whatever is raised here.
            closing(finished),
        ):
            if done:
                advance(_episodes_in([self.tasks[number] for number in done]))
            for number in finished:
                if (record := Record.read(staging.part(number))) is None:
                    raise OutputError(
                        f"a worker's files are not in {staging.root}: workers need to share it"
                    )
                records[number] = record
                advance(len(self.tasks[number].positions))
        return [records[task.number] for task in self.tasks]

    def doubts_writer(self, versions: Iterable[str | None]) -> bool:
        """Return whether these versions' output counts only if the writer gives it again."""
        is_edited = (may_be_edited(version, self.writer_version) for version in versions)
        return self._settings.recheck and any(is_edited)

    def still_gives(self, values: str, kept: Kept, staging: Staging, doubts_writer: bool) -> bool:
        """Return whether a user's code still gives the digest of these parts' `Record.values`."""
        settings, job, parts = self._settings, self._job(staging), list(kept.items())
        has_users_code = doubts_writer or any(self._user_fields.values())
        if not (settings.recheck and parts and has_users_code):
            return True
        if settings.executor is None:
            results = ordered_map(partial(recompute_values, job), parts, settings.workers)
        else:
            shared = Shared(job, staging.job_file)
            results = map_tasks(recompute_values, shared, parts, settings.executor)
        # A function for the progress follows only the writing.
        bar, now = None if callable(settings.progress) else settings.progress, []
        with progress_bar("Rechecking", len(parts), bar) as advance, closing(results):
            for result in results:
                now.append(result)
                advance(1)
        return digest(now) == values

    def progress_made(self, staging: Staging) -> str:
        """Say how much of a stopped conversion is kept."""
        kept = _episodes_in([task for task in self.tasks if staging.part(task.number).exists()])
        return f"The work on {kept:,} of {_episodes_in(self.tasks):,} episodes is kept"

    def _job(self, staging: Staging) -> Job:
        folders = [staging.part(task.number) for task in self.tasks]
        fields = self._user_fields, self._original_fields
        writer = self._writer, self.writer_version
        return Job(*writer, self.tasks, folders, *fields, self._settings.skip_bad)


def _episodes_in(tasks: Sequence[Task]) -> int:
    return sum(len(task.positions) for task in tasks)
