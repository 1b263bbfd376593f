"""The course of a conversion, from its plan to its published output."""

from __future__ import annotations

from concurrent.futures import BrokenExecutor, CancelledError
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from rollreg.conversion import destination
from rollreg.conversion.parts import Task
from rollreg.conversion.planning import Planned, Target, can_append, forecast
from rollreg.conversion.receipt import Receipt, located, shareable, sizes_match
from rollreg.conversion.report import Report
from rollreg.conversion.resuming import reusable_parts
from rollreg.conversion.staging import Staging
from rollreg.conversion.verifying import (
    BadOutputError,
    reading_output,
    require_equal,
    require_same_meaning,
)
from rollreg.conversion.work import Settings, Work
from rollreg.conversion.worker import Record, part_of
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
from rollreg.support.threads import ordered_map

_OTHER_INPUT = (
    "was made from other input: the source, the options or the view have changed. Pass --overwrite "
    "(overwrite=True) to start again"
)
_OTHER_VALUES = (
    "was made from other values than your code gives now. Pass --overwrite (overwrite=True) to "
    "start again, or --no-recheck (recheck=False) if the code's results vary from run to run"
)


class Conversion:
    """One conversion that has been planned."""

    def __init__(self, target: Target, planned: Planned, settings: Settings) -> None:
        self.dest, self.format, self.settings = target.dest, target.format, settings
        self.splits, self.writer, self.plan = planned.splits, planned.writer, planned.plan
        self._target, self._planned = target, planned
        self._sources = {data.origin.source for data in self.splits.values() if data.origin}

    @cached_property
    def work(self) -> Work:
        """The parts, into which only a plan without refusals can be divided."""
        return Work(self.format.name, self._planned, self.settings)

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
        return Staging(self.dest, self.work.fingerprint)

    def _require_replaceable(self) -> None:
        destination.require_replaceable(self.dest, self.settings.overwrite)

    def _how_to_go_on(self, staging: Staging) -> str:
        if staging.is_published:
            return f"{self.dest} is whole"
        return f"{self.work.progress_made(staging)}. Run the same command again to resume"

    def _already_done(self, staging: Staging) -> Report | None:
        """Return the report if the destination holds this conversion's output, and else None."""
        receipt, settings, work = Receipt.read(self.dest), self.settings, self.work
        if settings.overwrite or receipt is None or (receipt.faults and not settings.skip_bad):
            return None
        if not sizes_match(self.dest, receipt.sizes):
            return None
        parts = list(ordered_map(Task.fingerprint, work.tasks))
        if receipt.fingerprint != digest(work.fingerprint, parts):
            return None
        if not self._would_give_again(receipt, staging):
            raise OutputError(f"{self.dest} {_OTHER_VALUES}")
        staging.is_published = True
        if settings.verify:
            self._verify(self.dest, receipt, staging)
        if not staging.has_other_job():
            staging.discard()
        faults = [located(fault, self._sources) for fault in receipt.faults]
        return self._report(receipt, faults, written=0)

    def _would_give_again(self, receipt: Receipt, staging: Staging) -> bool:
        """Return whether a user's code still gives the finished output."""
        work, progress = self.work, self.settings.progress
        if not work.doubts_writer([receipt.writer]):
            return work.still_gives(receipt.values, work.kept(receipt.skipped), staging, False)
        settings = replace(
            self.settings, verify=False, progress=None if callable(progress) else progress
        )
        with TemporaryDirectory(dir=staging.root) as folder:
            target = replace(self._target, dest=Path(folder, self.dest.name))
            again = Conversion(target, self._planned, settings)
            again.work.writer_version = receipt.writer  # So that the receipts compare equal too.
            again.run()
            return destination.has_files_of(self.dest, target.dest)

    def _convert(self, staging: Staging) -> Report:
        self._require_replaceable()
        resumed = self._reusable_parts(staging)
        records = self.work.write_missing(staging, resumed, f"Writing {self.dest.name}")
        faults = [fault for record in records for fault in record.faults]
        originals = [each for record in records for each in record.originals]
        receipt = Receipt(
            fingerprint=digest(self.work.fingerprint, [record.fingerprint for record in records]),
            skipped=self.work.skipped({number: r.kept for number, r in enumerate(records)}),
            faults=[shareable(fault, self._sources) for fault in faults],
            sizes={},
            values=digest([record.values for record in records]),
            originals=originals if can_append(self.writer) else [],
            writer=self.work.writer_version,
        )
        if not staging.is_assembled:
            receipt = self._assemble(records, receipt, faults, staging)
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
        written = sum(len(r.kept) for number, r in enumerate(records) if number not in resumed)
        return self._report(receipt, faults, written)

    def _reusable_parts(self, staging: Staging) -> dict[int, Record]:
        records = reusable_parts(self.work.tasks, staging, skip_bad=self.settings.skip_bad)
        if records is not None:
            doubts_writer = self.work.doubts_writer(record.writer for record in records.values())
            if doubts_writer and staging.is_assembled:
                staging.discard()  # The parts have been taken apart, so they cannot be compared.
                return {}
            kept = {number: record.kept for number, record in records.items()}
            values = digest([record.values for record in records.values()])
            if self.work.still_gives(values, kept, staging, doubts_writer):
                return records
        if not self.settings.overwrite:
            problem = _OTHER_INPUT if records is None else _OTHER_VALUES
            raise OutputError(f"an unfinished conversion to {self.dest} {problem}")
        staging.discard()
        return {}

    def _assemble(
        self, records: list[Record], receipt: Receipt, faults: list[Fault], staging: Staging
    ) -> Receipt:
        """Have the writer lay out the output, and return the receipt with the writer's notes."""
        parts = [
            part_of(task, record.kept, staging.part(task.number), record.summary)
            for task, record in zip(self.work.tasks, records, strict=True)
            if record.kept
        ]
        if self.splits.keys() - {part.split for part in parts}:  # All of a split was skipped.
            if not parts:
                staging.discard()
            FaultList(faults).raise_if_any()
        with syncing_meanwhile(scratch := staging.fresh_scratch()):
            layout = self.writer.assemble(parts, scratch)
        staging.require_sound_layout(layout, self.plan.single_file)
        receipt = replace(receipt, notes=list(self.writer.final_notes(parts, layout)))
        staging.commit_layout(layout, receipt, self.plan.single_file)
        return receipt

    def _verify(self, output: Path, receipt: Receipt, staging: Staging) -> None:
        written, skipped = Resolved(locate(output), self.format, {}), set(receipt.skipped)
        for split, data in self.splits.items():
            first = self.work.first_numbers[split]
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
