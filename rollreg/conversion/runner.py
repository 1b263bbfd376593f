"""The course of a conversion, from its plan to its published output."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path

from rollreg.conversion import destination
from rollreg.conversion.parts import Task, divide
from rollreg.conversion.receipt import Receipt, sizes_match
from rollreg.conversion.report import Report
from rollreg.conversion.resuming import InputChangedError, reusable_parts
from rollreg.conversion.sampling import fields_to_sample, sample_digests
from rollreg.conversion.scheduling import write_on_threads
from rollreg.conversion.staging import Staging
from rollreg.conversion.user_code import code_digest, pieces_of
from rollreg.conversion.verifying import BadOutputError, reading_output, require_equal
from rollreg.conversion.worker import Job, Record, draft_part, part_of, write_part
from rollreg.errors import (
    DataError,
    FaultList,
    FetchError,
    MachineError,
    OutputError,
    RollregError,
    add_note,
)
from rollreg.formats.format import Format
from rollreg.formats.resolved import Resolved
from rollreg.formats.writer import Plan, Splits, Writer
from rollreg.sources.locating import locate
from rollreg.support.digest import digest
from rollreg.support.durable import syncing_meanwhile
from rollreg.support.progress import ProgressOption, progress_bar
from rollreg.support.tasks import Shared, map_tasks
from rollreg.support.threads import ordered_map

_JOB_VERSION = 2  # Raise this when parts of an older release could not be resumed.


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """One conversion whose plan has no refusals. The attributes are those of `rollreg.convert`."""

    splits: Splits
    dest: Path
    format: Format
    writer: Writer
    plan: Plan
    executor: Executor | None
    workers: int | None
    overwrite: bool
    skip_bad: bool
    verify: bool
    progress: ProgressOption

    @cached_property
    def _tasks(self) -> list[Task]:
        return divide(self.splits, self.plan)

    @cached_property
    def _job(self) -> str:
        """A hash of the format, options and code. Each part has its own for its episodes."""
        views = [
            (name, data.origin and sorted(data.origin.options.items()), data.meta)
            for name, data in self.splits.items()
        ]
        parts = [(task.split, task.positions) for task in self._tasks]
        specs = {task.split: task.dataset.specs for task in self._tasks}
        columns = [c for data in self.splits.values() for c in data.view.columns.values()]
        code = code_digest([self.writer, *pieces_of(columns)])
        # The writer holds its options, and what its plan made of the data as a whole.
        return digest(_JOB_VERSION, self.format.name, self.writer, views, specs, parts, code)

    @cached_property
    def _sampled(self) -> list[list[str]]:
        return fields_to_sample(self._tasks)

    @cached_property
    def _first_numbers(self) -> dict[str | None, int]:
        """The number of each split's first episode, counting through all the splits."""
        counts = (len(data.episodes) for data in self.splits.values())
        return dict(zip(self.splits, accumulate(counts, initial=0), strict=False))

    def run(self) -> Report:
        """Write the parts that are missing, and publish the output, unless that is done already."""
        staging = Staging(self.dest, self._job)
        try:
            with staging.claimed():
                return self._already_done(staging) or self._convert(staging)
        except (KeyboardInterrupt, FetchError, MachineError, MemoryError) as error:
            add_note(error, self._how_to_go_on(staging))
            raise
        except RollregError:
            raise
        except (OSError, BrokenExecutor, CancelledError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "the parts were cancelled"
            file = getattr(error, "filename", None)
            if isinstance(file, str | Path) and not Path(file).is_relative_to(staging.root):
                cause = f"{file}: {cause}"
            raise OutputError(
                f"cannot write {self.dest}: {cause}. {self._how_to_go_on(staging)}"
            ) from error

    def _how_to_go_on(self, staging: Staging) -> str:
        """Say how much of a stopped conversion is kept."""
        if staging.is_published:
            return f"{self.dest} is whole"
        kept = sum(len(t.positions) for t in self._tasks if staging.part(t.number).exists())
        total = sum(len(task.positions) for task in self._tasks)
        return (
            f"The work on {kept:,} of {total:,} episodes is kept. "
            "Run the same command again to resume"
        )

    def _already_done(self, staging: Staging) -> Report | None:
        """Return the report if the destination holds this conversion's output, and else None."""
        receipt = Receipt.read(self.dest)
        if self.overwrite or receipt is None or (receipt.faults and not self.skip_bad):
            return None
        if not sizes_match(self.dest, receipt.sizes):
            return None
        skipped = set(receipt.skipped)

        def current_state(task: Task) -> tuple[str, dict[str, str]]:
            first = self._first_numbers[task.split]
            kept = [i for i, at in enumerate(task.positions) if first + at not in skipped]
            return task.fingerprint(), sample_digests(task, kept, self._sampled[task.number])

        if receipt.fingerprint != digest(self._job, list(ordered_map(current_state, self._tasks))):
            return None
        staging.is_published = True
        if self.verify:
            self._verify(self.dest, receipt, staging)
        if not staging.has_other_job():
            staging.discard()
        return self._report(receipt, written=0)

    def _convert(self, staging: Staging) -> Report:
        destination.require_replaceable(self.dest, self.overwrite)
        records = self._reusable_parts(staging)
        resumed = set(records)
        self._write_missing_parts(staging, records)
        receipt = self._receipt(records)
        if not staging.is_assembled:
            parts = [
                part_of(task, record.kept, staging.part(task.number), record.summary)
                for task in self._tasks
                if (record := records[task.number]).kept
            ]
            if self.splits.keys() - {part.split for part in parts}:
                if not parts:
                    staging.discard()
                FaultList(receipt.faults).raise_if_any()
            with syncing_meanwhile(scratch := staging.fresh_scratch()):
                layout = self.writer.assemble(parts, scratch)
            staging.require_sound_layout(layout, self.plan.single_file)
            receipt = replace(receipt, notes=list(self.writer.final_notes(parts, layout)))
            staging.commit_layout(layout, receipt, self.plan.single_file)
        staging.gather_output()
        if self.verify:
            try:
                self._verify(staging.output, receipt, staging)
            except BadOutputError:
                staging.discard()
                raise
            except DataError as error:
                add_note(error, self._how_to_go_on(staging))
                raise
        destination.require_replaceable(self.dest, self.overwrite)  # Hours may have passed.
        staging.publish()
        written = sum(len(r.kept) for number, r in records.items() if number not in resumed)
        return self._report(receipt, written)

    def _reusable_parts(self, staging: Staging) -> dict[int, Record]:
        try:
            return reusable_parts(self._tasks, staging, skip_bad=self.skip_bad)
        except InputChangedError:
            if not self.overwrite:
                raise OutputError(
                    f"an unfinished conversion to {self.dest} was made from other input: the "
                    "source, the options, the view or its code have changed. Pass --overwrite "
                    "(overwrite=True) to start again"
                ) from None
        staging.discard()
        return {}

    def _write_missing_parts(self, staging: Staging, records: dict[int, Record]) -> None:
        staging.prepare()
        folders = [staging.part(task.number) for task in self._tasks]
        job = Job(self.writer, self._tasks, folders, self._sampled, self.skip_bad)
        missing = [task.number for task in self._tasks if task.number not in records]
        for number in missing:
            staging.drop(folders[number])
        if self.executor is None:
            finished = write_on_threads(partial(draft_part, job), missing, self.workers)
        else:
            finished = map_tasks(write_part, Shared(job, staging.job_file), missing, self.executor)
        total = sum(len(task.positions) for task in self._tasks)
        with (
            progress_bar(f"Writing {self.dest.name}", total, self.progress) as advance,
            # The workers have to be done before the lock is released, whatever is raised here.
            closing(finished),
        ):
            if records:
                advance(sum(len(self._tasks[number].positions) for number in records))
            for number in finished:
                record = Record.read(staging.part(number))
                if record is None:
                    raise OutputError(
                        f"a worker's files are not in {staging.root}: workers need to share it"
                    )
                records[number] = record
                advance(len(self._tasks[number].positions))

    def _receipt(self, records: Mapping[int, Record]) -> Receipt:
        ordered = [records[task.number] for task in self._tasks]
        skipped = [
            self._first_numbers[task.split] + task.positions[index]
            for task, record in zip(self._tasks, ordered, strict=True)
            for index in set(range(len(task.positions))) - set(record.kept)
        ]
        fingerprint = digest(self._job, [(r.fingerprint, r.samples) for r in ordered])
        return Receipt(fingerprint, sorted(skipped), [f for r in ordered for f in r.faults], {})

    def _verify(self, output: Path, receipt: Receipt, staging: Staging) -> None:
        written, skipped = Resolved(locate(output), self.format, {}), set(receipt.skipped)
        for split, data in self.splits.items():
            first = self._first_numbers[split]
            kept = data.subset([i for i in range(len(data.episodes)) if first + i not in skipped])
            name = split and (self.plan.splits or {}).get(split, split)
            with reading_output():
                copy = replace(written, options={"split": name}).open()
            require_equal(
                kept,
                copy,
                self.plan,
                executor=self.executor,
                shared_file=staging.job_file,
                progress=self.progress,
            )

    def _report(self, receipt: Receipt, written: int) -> Report:
        total = sum(len(data.episodes) for data in self.splits.values())
        published = Receipt.read(self.dest) or receipt
        sizes = published.sizes
        return Report(
            written=written,
            resumed=total - len(receipt.skipped) - written,
            skipped=len(receipt.skipped),
            faults=receipt.faults,
            size=sum(sizes.values()) if sizes else self.dest.stat().st_size,
            notes=[*self.plan.notes, *published.notes],
            next_step=self.plan.next_step,
        )
