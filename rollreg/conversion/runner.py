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
from rollreg.conversion.planning import Planned, Target, forecast
from rollreg.conversion.receipt import Receipt, located, shareable, sizes_match
from rollreg.conversion.report import Report
from rollreg.conversion.resuming import reusable_parts
from rollreg.conversion.scheduling import write_on_threads
from rollreg.conversion.staging import Staging
from rollreg.conversion.user_code import user_fields
from rollreg.conversion.verifying import (
    BadOutputError,
    reading_output,
    require_equal,
    require_same_meaning,
)
from rollreg.conversion.worker import Job, Record, draft_part, part_of, recompute_values, write_part
from rollreg.dataset.dataset import Dataset
from rollreg.errors import (
    DataError,
    Fault,
    FaultList,
    FetchError,
    MachineError,
    OutputError,
    RollregError,
    add_note,
)
from rollreg.formats.resolved import Resolved
from rollreg.sources.locating import locate
from rollreg.support.digest import digest
from rollreg.support.durable import syncing_meanwhile
from rollreg.support.progress import ProgressOption, progress_bar
from rollreg.support.tasks import Shared, map_tasks
from rollreg.support.threads import ordered_map

_JOB_VERSION = 3  # Raise this when parts of an older release could not be resumed.
_OTHER_VALUES = (
    "was made from other values than your code gives now. Pass --overwrite (overwrite=True) to "
    "start again, or --no-recheck (recheck=False) if the code's results vary from run to run"
)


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


class Conversion:
    """One conversion that has been planned."""

    def __init__(self, target: Target, planned: Planned, settings: Settings) -> None:
        self.dest, self.format, self.settings = target.dest, target.format, settings
        self.splits, self.writer, self.plan = planned.splits, planned.writer, planned.plan
        self._sources = {data.origin.source for data in self.splits.values() if data.origin}

    @cached_property
    def _tasks(self) -> list[Task]:
        return divide(self.splits, self.plan)

    @cached_property
    def _fingerprint(self) -> str:
        """A hash of the format, the options and the views. Each part has one for its episodes."""
        views = [
            (name, data.origin and sorted(data.origin.options.items()), data.meta)
            for name, data in self.splits.items()
        ]
        meanings = [(d.roles, d.alignment, d.view.has_terminals) for d in self.splits.values()]
        parts = [(task.split, task.positions) for task in self._tasks]
        specs = {task.split: task.dataset.specs for task in self._tasks}
        # The writer holds its options, and what its plan made of the data as a whole.
        return digest(_JOB_VERSION, self.format.name, self.writer, views, meanings, specs, parts)

    @cached_property
    def _user_fields(self) -> dict[str | None, list[str]]:
        views = {task.split: task.dataset.view for task in self._tasks}
        return {split: user_fields(view) for split, view in views.items()}

    @cached_property
    def _first_numbers(self) -> dict[str | None, int]:
        """The number of each split's first episode, counting through all the splits."""
        counts = (len(data.episodes) for data in self.splits.values())
        return dict(zip(self.splits, accumulate(counts, initial=0), strict=False))

    def run(self) -> Report:
        """Write the parts that are missing, and publish the output, unless that is done already."""
        destination.require_usable(self.dest, self.splits, self.plan.single_file)
        if self.settings.dry_run:
            return forecast(
                self.splits, self.plan, self.format.name, skip_bad=self.settings.skip_bad
            )
        for data in self.splits.values():
            data.view.require_allowed("convert", self.format.name)
        if self.plan.refusals:
            raise OutputError("\n  ".join([self._cannot_hold(), *self.plan.refusals]))
        staging = self._staging()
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

    def _cannot_hold(self) -> str:
        return f"{self.format.name} cannot hold this data:"

    def _staging(self) -> Staging:
        return Staging(self.dest, self._fingerprint)

    def _require_replaceable(self) -> None:
        destination.require_replaceable(self.dest, self.settings.overwrite)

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
        if (
            self.settings.overwrite
            or receipt is None
            or (receipt.faults and not self.settings.skip_bad)
        ):
            return None
        if not sizes_match(self.dest, receipt.sizes):
            return None
        parts = list(ordered_map(Task.fingerprint, self._tasks))
        if receipt.fingerprint != digest(self._fingerprint, parts):
            return None
        skipped, kept = set(receipt.skipped), {}
        for task in self._tasks:
            first = self._first_numbers[task.split]
            kept[task.number] = [
                i for i, at in enumerate(task.positions) if first + at not in skipped
            ]
        if not self._gives_the_same(receipt.values, kept, staging):
            raise OutputError(f"{self.dest} {_OTHER_VALUES}")
        staging.is_published = True
        if self.settings.verify:
            self._verify(self.dest, receipt, staging)
        if not staging.has_other_job():
            staging.discard()
        faults = [located(fault, self._sources) for fault in receipt.faults]
        return self._report(receipt, faults, written=0)

    def _convert(self, staging: Staging) -> Report:
        self._require_replaceable()
        records = self._reusable_parts(staging)
        resumed = set(records)
        self._write_missing_parts(staging, records)
        faults = [fault for task in self._tasks for fault in records[task.number].faults]
        receipt = self._receipt(records, faults)
        if not staging.is_assembled:
            parts = [
                part_of(task, record.kept, staging.part(task.number), record.summary)
                for task in self._tasks
                if (record := records[task.number]).kept
            ]
            if self.splits.keys() - {part.split for part in parts}:
                if not parts:
                    staging.discard()
                FaultList(faults).raise_if_any()
            with syncing_meanwhile(scratch := staging.fresh_scratch()):
                layout = self.writer.assemble(parts, scratch)
            staging.require_sound_layout(layout, self.plan.single_file)
            receipt = replace(receipt, notes=list(self.writer.final_notes(parts, layout)))
            staging.commit_layout(layout, receipt, self.plan.single_file)
        staging.gather_output()
        if self.settings.verify:
            try:
                self._verify(staging.whole_output(), receipt, staging)
            except BadOutputError:
                staging.discard()
                raise
            except DataError as error:
                add_note(error, self._how_to_go_on(staging))
                raise
        self._require_replaceable()  # Hours may have passed.
        staging.publish()
        written = sum(len(r.kept) for number, r in records.items() if number not in resumed)
        return self._report(receipt, faults, written)

    def _reusable_parts(self, staging: Staging) -> dict[int, Record]:
        records = reusable_parts(self._tasks, staging, skip_bad=self.settings.skip_bad)
        problem = (
            "was made from other input: the source, the options or the view have changed. "
            "Pass --overwrite (overwrite=True) to start again"
        )
        if records is not None:
            kept = {number: record.kept for number, record in records.items()}
            if self._gives_the_same(digest([r.values for r in records.values()]), kept, staging):
                return records
            problem = _OTHER_VALUES
        if not self.settings.overwrite:
            raise OutputError(f"an unfinished conversion to {self.dest} {problem}")
        staging.discard()
        return {}

    def _gives_the_same(self, values: str, kept: Mapping[int, list[int]], staging: Staging) -> bool:
        """Return whether a user's code still gives this digest for some parts' kept episodes."""
        if not (self.settings.recheck and kept and any(self._user_fields.values())):
            return True
        shared, parts = Shared(self._job(staging), staging.job_file), list(kept.items())
        executor, now = self.settings.executor, []
        draws = None if callable(self.settings.progress) else self.settings.progress
        # `workers=0` promises that the user's code runs on the caller's thread.
        if executor is None and self.settings.workers is not None:
            results = ordered_map(
                partial(recompute_values, self._job(staging)), parts, self.settings.workers
            )
        else:
            results = map_tasks(recompute_values, shared, parts, executor)
        with progress_bar("Rechecking", len(parts), draws) as advance, closing(results):
            for result in results:
                now.append(result)
                advance(1)
        return digest(now) == values

    def _job(self, staging: Staging) -> Job:
        folders = [staging.part(task.number) for task in self._tasks]
        return Job(self.writer, self._tasks, folders, self._user_fields, self.settings.skip_bad)

    def _write_missing_parts(self, staging: Staging, records: dict[int, Record]) -> None:
        staging.prepare()
        job = self._job(staging)
        missing = [task.number for task in self._tasks if task.number not in records]
        for number in missing:
            staging.drop(staging.part(number))
        if self.settings.executor is None:
            finished = write_on_threads(partial(draft_part, job), missing, self.settings.workers)
        else:
            finished = map_tasks(
                write_part, Shared(job, staging.job_file), missing, self.settings.executor
            )
        total = sum(len(task.positions) for task in self._tasks)
        with (
            progress_bar(f"Writing {self.dest.name}", total, self.settings.progress) as advance,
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

    def _receipt(self, records: Mapping[int, Record], faults: list[Fault]) -> Receipt:
        ordered = [records[task.number] for task in self._tasks]
        skipped = [
            self._first_numbers[task.split] + task.positions[index]
            for task, record in zip(self._tasks, ordered, strict=True)
            for index in set(range(len(task.positions))) - set(record.kept)
        ]
        return Receipt(
            fingerprint=digest(self._fingerprint, [record.fingerprint for record in ordered]),
            skipped=sorted(skipped),
            faults=[shareable(fault, self._sources) for fault in faults],
            sizes={},
            values=digest([record.values for record in ordered]),
        )

    def _verify(self, output: Path, receipt: Receipt, staging: Staging) -> None:
        written, skipped = Resolved(locate(output), self.format, {}), set(receipt.skipped)
        for split, data in self.splits.items():
            first = self._first_numbers[split]
            kept = data.subset([i for i in range(len(data.episodes)) if first + i not in skipped])
            name = split and (self.plan.splits or {}).get(split, split)
            with reading_output():
                copy = replace(written, options={"split": name}).open()
            self._compare(kept, copy, staging)
            require_same_meaning(kept, copy, self.plan)

    def _compare(self, source: Dataset, copy: Dataset, staging: Staging) -> None:
        require_equal(
            source,
            copy,
            self.plan,
            executor=self.settings.executor,
            shared_file=staging.job_file,
            progress=self.settings.progress,
        )

    def _report(self, receipt: Receipt, faults: list[Fault], written: int) -> Report:
        total = sum(len(data.episodes) for data in self.splits.values())
        published = Receipt.read(self.dest) or receipt
        sizes = published.sizes
        return Report(
            written=written,
            resumed=total - len(receipt.skipped) - written,
            skipped=len(receipt.skipped),
            faults=faults,
            size=sum(sizes.values()) if sizes else self.dest.stat().st_size,
            notes=[*self.plan.notes, *published.notes],
            next_step=self.plan.next_step,
        )
