"""What a format provides in order to be written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from rollreg.codecs.json_values import to_json
from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError

Splits: TypeAlias = Mapping[str | None, Dataset]
"""What is converted. A lone dataset has the key None."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a writer will make of the data.

    Attributes:
        fields: The name under which each written field reads back. By default, all keep theirs.
        refusals: What the target cannot hold, each with the way out. Any stops the conversion.
        notes: What the user should know, such as a name that changes.
        lossy: Fields whose values will not read back equal, because the user asked for that.
        single_file: Whether the output is one file rather than a folder.
        any_order: Whether a part may hold any episodes, rather than consecutive ones. Then
            episodes that overlap go into one part, and their shared steps are decoded once.
    """

    fields: Mapping[str, str] | None = None
    refusals: Sequence[str] = ()
    notes: Sequence[str] = ()
    lossy: Collection[str] = ()
    single_file: bool = False
    any_order: bool = False


@dataclass(frozen=True)
class Part:
    """Some episodes of one split.

    Attributes:
        split: Its name, or None.
        dataset: Those episodes. There is at least one.
        positions: Where each stands in the split, counting any that are skipped as bad.
        folder: Holds this part's files, and nothing else.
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
    """

    def plan(self, splits: Splits, dest: Path) -> Plan:
        """Look at the specs and metadata before anything is written. Keep no dataset on `self`."""
        return Plan()

    @abstractmethod
    def write_part(self, part: Part) -> Any:
        """Write files into `part.folder`, and return any JSON data that `assemble` needs.

        This runs for several parts at once. Use names that no reader would take for output.
        """

    @abstractmethod
    def assemble(self, parts: Sequence[Part], scratch: Path) -> Mapping[str, Path]:
        """Say which file goes where in the output.

        Args:
            parts: In order. Leave their files as they are: this runs again after a crash.
            scratch: An empty folder for new files, such as an index.

        Returns:
            For each path in the output, a file of a part or of `scratch`, which is moved there.
            A single file's path is "".
        """

    @staticmethod
    def unstorable_metadata(splits: Splits) -> list[str]:
        """For `Plan.refusals`: each key of metadata that `rollreg.codecs.to_json` cannot keep."""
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
