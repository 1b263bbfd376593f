"""What a format provides in order to be written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from rollreg.codecs.json_values import to_json
from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError

Splits: TypeAlias = Mapping[str | None, Dataset]
"""The datasets that are converted, by the name of their split. A lone one has the key None."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a writer will make of the data, as `Writer.plan` returns it.

    Attributes:
        fields: The name under which each written field reads back. By default, all keep theirs.
        splits: The name under which each split reads back. By default, all keep theirs.
        refusals: What the target cannot hold, each with the way out. Any stops the conversion.
        notes: What the user should know, such as a name that changes.
        lossy: Fields whose values or dtype will not read back equal, as the user asked.
        copied: Fields that are copied as they are stored, undecoded, as video can be. They count
            for far less when the work is divided into parts.
        carried: Names in the dataset's `unread` that the writer copies to the output as they are.
            Any other stops the conversion, unless the user leaves it out.
        reads_back_as: For a format that stores other steps than it is given, such as only whole
            transitions. It takes the written episodes, and returns the view that `verify` compares
            the output with. `fields` renames that view's fields; any that it adds keep their names.
        single_file: Whether the output is one file rather than a folder.
        any_order: Whether a part may hold any episodes, rather than consecutive ones. Then
            episodes that overlap go into one part, and their shared steps are decoded once.
        next_step: One line on what to do with the finished output, such as how to upload it.
            `rollreg convert` prints it last.
    """

    fields: Mapping[str, str] | None = None
    splits: Mapping[str, str] | None = None
    refusals: Sequence[str] = ()
    notes: Sequence[str] = ()
    lossy: Collection[str] = ()
    copied: Collection[str] = ()
    carried: Collection[str] = ()
    reads_back_as: Callable[[Dataset], Dataset] | None = None
    single_file: bool = False
    any_order: bool = False
    next_step: str = ""


@dataclass(frozen=True)
class Part:
    """The episodes that one call of `Writer.write_part` writes. They belong to one split.

    Attributes:
        split: The split's name, or None for a lone dataset.
        dataset: The episodes, with the fields that the plan chose. There is at least one episode.
        positions: Where each episode stands in the split, counting any that are skipped as bad.
        folder: The folder that holds this part's files, and nothing else.
        summary: What `write_part` returned. It is None until then.
    """

    split: str | None
    dataset: Dataset
    positions: Sequence[int]
    folder: Path
    summary: Any = None


class Writer(ABC):
    """Writes independent parts, and then says how they make up the output.

    The core owns threads, bad episodes, syncing, resuming and publishing. A writer just has to
    give the same bytes for the same data. After `plan`, it is pickled for worker processes, and
    its attributes, which have to include its options, are hashed to tell whether a run may resume.
    If its package or script has changed since, a rerun writes the finished parts again and
    compares them.
    """

    def plan(self, splits: Splits, dest: Path) -> Plan:
        """Decide how the data will be written, from its specs and metadata.

        This runs once, before anything is written, and also for a dry run. It may set attributes
        for `write_part` and `assemble`, but must keep no dataset on `self`.

        Args:
            splits: The datasets, by the name of their split. They have the same fields.
            dest: Where the output will be published. Write nothing there.

        Returns:
            The plan. The default writes every field under its own name, into a folder.
        """
        return Plan()

    def plan_append(self, splits: Splits, dest: Path, existing: Dataset) -> Plan:
        """Decide how episodes will be added to a dataset. Override this to support `append=True`.

        It runs in place of `plan` when `dest` holds a dataset. `assemble` then returns only the
        files that are new or replace one. They appear all at once, and the other files stay.

        The core leaves out episodes that are there already, puts named dimensions in the existing
        order, and refuses other shapes, names, rates and alignments. It needs `Plan.fields` for
        that, so it plans once more afterwards, with a new writer.

        Args:
            splits: The new episodes, under the key None.
            dest: The dataset's folder. Read what you need from it, and write nothing there.
            existing: That folder, as the format opens it.

        Returns:
            The plan, which refuses fields that the dataset lacks, or has and the episodes lack.
        """
        raise NotImplementedError

    @abstractmethod
    def write_part(self, part: Part) -> Any:
        """Write files into `part.folder`, and return any JSON data that `assemble` needs.

        This runs for several parts at once. Use names that no reader would take for output.
        Read with `episode.chunks()`, so that a long episode does not have to fit in memory.

        Raises:
            DataError: One of the episodes cannot be written. With `on_error="skip"`, the part is
                written again without it.
        """

    @abstractmethod
    def assemble(self, parts: Sequence[Part], scratch: Path) -> Mapping[str, Path]:
        """Say which file goes where in the output.

        Args:
            parts: In order. Leave their files as they are: this runs again after a crash.
            scratch: An empty folder for new files, such as an index.

        Returns:
            For each path in the output, a file of a part or of `scratch`, which is moved there.
            A single file's path is "". A folder cannot be moved: list each file in it.
        """

    def final_notes(self, parts: Sequence[Part], files: Mapping[str, Path]) -> Iterable[str]:
        """Return notes for the report that are known only after writing, such as on sizes.

        They are stored with the output, so they must not name local paths.

        Args:
            parts: As `assemble` got them.
            files: What `assemble` returned.
        """
        return ()

    @staticmethod
    def by_split(parts: Iterable[Part]) -> dict[str | None, list[Part]]:
        """Return the parts of each split, in order. A lone dataset's are under None."""
        groups: dict[str | None, list[Part]] = {}
        for part in parts:
            groups.setdefault(part.split, []).append(part)
        return groups

    @staticmethod
    def unstorable_metadata(splits: Splits) -> list[str]:
        """Return a refusal for each key of metadata that `rollreg.codecs.to_json` cannot keep.

        A writer that stores metadata as JSON puts the result into `Plan.refusals`.
        """
        refusals = {}
        for data in splits.values():
            for meta in (data.meta, *(episode.meta for episode in data.episodes)):
                for key, value in meta.items():
                    try:
                        to_json([key, value])
                    except UsageError as error:
                        advice = f"leave it out with drop_meta({key!r}), or --drop-meta"
                        refusals[key] = f"metadata {key!r}: {error}: {advice}"
        return list(refusals.values())
