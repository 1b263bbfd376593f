"""Adding episodes to a dataset that exists: what fits, what is new, and the conversion itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from rollreg.conversion.destination import is_occupied
from rollreg.conversion.duplicates import Likeness, compare_with_stored
from rollreg.conversion.growing import GrowingStaging, Listing, listing
from rollreg.conversion.originals import Originals
from rollreg.conversion.planning import Planned, Target, can_append, expected_copy
from rollreg.conversion.receipt import Receipt
from rollreg.conversion.report import Report
from rollreg.conversion.runner import Conversion
from rollreg.conversion.staging import Staging
from rollreg.conversion.verifying import reading_output
from rollreg.conversion.work import Settings
from rollreg.dataset.dataset import Dataset
from rollreg.errors import Fault, OutputError, UsageError
from rollreg.formats.resolved import Resolved
from rollreg.formats.writer import Splits
from rollreg.roles.dimensions import names_in
from rollreg.roles.vocabulary import NEXT
from rollreg.sources.locating import locate
from rollreg.support.digest import digest
from rollreg.support.names import abridged, unknown_name

Lookalikes: TypeAlias = Literal["raise", "add", "skip"]


def append_to(target: Target, splits: Splits, settings: Settings, lookalikes: Lookalikes) -> Report:
    """Add the episodes that are new to the dataset at the destination, or start one there."""
    if lookalikes not in (choices := get_args(Lookalikes)):
        raise unknown_name("lookalikes", lookalikes, choices)
    if not can_append(target.writer()):
        raise UsageError(
            f"the format {target.format.name!r} cannot be appended to: merge the old and the new "
            "episodes into another place, with `rollreg convert OLD NEW MERGED`"
        )
    if len(splits) > 1:
        raise UsageError(
            f"the splits {', '.join(map(str, splits))} cannot be appended at once: choose one with "
            "-o split=NAME"
        )
    (data,), staging = splits.values(), Staging(target.dest, "")
    was_stopped = staging.root.exists() and not settings.dry_run
    if was_stopped:
        with staging.claimed():  # This puts back a dataset that a kill left between two renames.
            pass
    if not is_occupied(target.dest):
        return Conversion(target, target.plan({None: data}), settings).run()
    existing = Existing.open(target)
    planned, known = existing.plan(target, data, lookalikes)
    if planned.splits:
        # Unfinished work of another kind may be discarded, since the dataset itself stays.
        report = Appending(target, planned, replace(settings, overwrite=True), existing).run()
        return replace(report, resumed=report.resumed + known)
    if was_stopped:
        with staging.claimed():
            staging.discard()
    return Report(resumed=known, size=0 if settings.dry_run else _size(existing.files))


def _size(files: Listing) -> int:
    return sum(size for size, _ in files.values())


@dataclass(frozen=True)
class Existing:
    """The dataset that episodes are added to, and its files as they were before it was opened."""

    dataset: Dataset
    files: Listing

    @classmethod
    def open(cls, target: Target) -> Existing:
        """Open the destination, or raise an `OutputError` unless it is one such dataset."""
        dest, format = target.dest, target.format
        files, found = listing(dest), Resolved(locate(dest), format, {})
        if not dest.is_dir() or (format.sniff and not format.sniff(found.source)):
            raise OutputError(f"cannot append to {dest}: it holds no {format.name} dataset")
        if len(splits := found.splits()) > 1:
            raise OutputError(
                f"cannot append to {dest}, which has the splits {', '.join(splits)}: name the "
                "folder of one"
            )
        return cls(found.open(), files)

    def plan(self, target: Target, data: Dataset, lookalikes: Lookalikes) -> tuple[Planned, int]:
        """Plan the appending of the episodes that are new, and count those that are not.

        If none is new, the result has no splits.
        """
        planned = target.plan({None: data}, self.dataset)
        if reordered := self._orders(data, planned):
            data = data.select_dims(reordered)
            planned = target.plan({None: data}, self.dataset)
        copy, names = expected_copy(data, plan := planned.plan)
        if refusals := [*plan.refusals, *self._misfits(copy, names, planned)]:
            return replace(planned, plan=replace(plan, refusals=refusals)), 0
        digests = receipt.originals if (receipt := Receipt.read(target.dest)) else []
        originals = Originals(digests, len(self.dataset.episodes), data, plan)
        found = compare_with_stored(copy, self.dataset, names, plan.lossy, originals)
        alike = [data.episodes[i].id for i, each in enumerate(found) if each is Likeness.ALIKE]
        if alike and lookalikes == "raise":
            refusal = (
                f"the episodes {abridged(alike)} differ from stored ones only where those may have "
                "lost detail, and there is no record to tell them apart. Pass --lookalikes add "
                '(lookalikes="add") if they are new, or --lookalikes skip if they are the same'
            )
            return replace(planned, plan=replace(plan, refusals=[refusal])), 0
        most = Likeness.ALIKE if lookalikes == "add" else Likeness.OTHER
        new = [position for position, likeness in enumerate(found) if likeness <= most]
        known = len(found) - len(new)
        if not new:
            return replace(planned, splits={}), known
        return target.plan({None: data.subset(new)}, self.dataset) if known else planned, known

    def _orders(self, data: Dataset, planned: Planned) -> dict[str, list[str]]:
        """Return the existing order of each field that has the same names in another."""
        written, theirs = planned.plan.fields or {}, names_in(self.dataset.meta)
        orders = {}
        for field, names in names_in(data.meta).items():
            order = list(theirs.get(written.get(field, field), names))
            if order != list(names) and sorted(order) == sorted(set(names)):
                orders[field] = order
        return orders

    def _misfits(self, new: Dataset, names: Mapping[str, str], planned: Planned) -> Iterator[str]:
        """Yield a refusal for each way in which the new episodes would mean something else."""
        old = self.dataset
        fps = old.meta.get("fps")
        # The episodes of merged sources have rates of their own, if those differ.
        rates = {
            meta.get("fps") for meta in ([new.meta] if "fps" in new.meta else new.view.table.metas)
        }
        for rate in sorted(rate for rate in rates if fps and rate and abs(rate - fps) > 1e-3 * fps):
            yield f"it has {fps} fps, and these episodes {rate}: use --resample {fps}"
        if new.alignment != old.alignment:
            yield f"it has the alignment {old.alignment!r}, and these episodes {new.alignment!r}"
        for field, written in names.items():
            if written not in old:
                if not planned.plan.refusals:  # Otherwise the writer has said so.
                    yield f"it has no field {written!r}: use --fields or --rename"
                continue
            ours, theirs = new.specs[field], old.specs[written]
            has_dtype = ours.dtype == theirs.dtype or field in planned.plan.lossy
            if not has_dtype or not (theirs.shape == ours.shape or theirs.admits(ours.fixed_shape)):
                yield f"its {written!r} is {theirs}, and these episodes have {ours}: use --map"
            labels = names_in(new.meta).get(field), names_in(old.meta).get(written)
            if labels[0] and labels[1] and list(labels[0]) != list(labels[1]):
                yield (
                    f"its {written!r} has the dimensions {labels[1]}, and these episodes "
                    f"{labels[0]}: use select_dims or with_meta(names=)"
                )
            roles = {new.roles.get(field, "action"), old.roles.get(written, "action")} - {"action"}
            if len(roles) > 1 and not any(role.startswith(NEXT) for role in roles):
                role = old.roles[written]
                yield (
                    f"its {written!r} has the role {role}, and these episodes {new.roles[field]}: "
                    f"pass --role {field}={role} if they do mean the same"
                )


class Appending(Conversion):
    """A conversion whose output joins the dataset at the destination."""

    def __init__(
        self, target: Target, planned: Planned, settings: Settings, existing: Existing
    ) -> None:
        super().__init__(target, planned, settings)
        self.existing = existing

    def _cannot_hold(self) -> str:
        return f"cannot append to {self.dest}:"

    def _staging(self) -> Staging:
        job = digest(self.work.fingerprint, self.existing.dataset.view.table.ids)
        return GrowingStaging(self.dest, job, self.existing.files)

    def _already_done(self, staging: Staging) -> None:
        return None  # Episodes that are there already are no part of this conversion.

    def _require_replaceable(self) -> None:
        pass

    def _verify(self, output: Path, receipt: Receipt, staging: Staging) -> None:
        data, skipped = self.splits[None], set(receipt.skipped)
        kept = data.subset([i for i in range(len(data.episodes)) if i not in skipped])
        with reading_output():
            grown = Resolved(locate(output), self.format, {}).open()
        known, count = set(self.existing.dataset.view.table.ids), len(kept.episodes)
        added = [i for i, id in enumerate(grown.view.table.ids) if id not in known]
        if len(added) != count:  # The ids repeat, so the new episodes are the last.
            added = list(range(len(self.existing.dataset.episodes), len(grown.episodes)))
        self._compare(kept, grown.subset(added), staging)

    def _report(self, receipt: Receipt, faults: list[Fault], written: int) -> Report:
        size = _size(listing(self.dest))
        report = super()._report(receipt, faults, written)
        return replace(report, size=size, notes=[*self.plan.notes, *receipt.notes])
