"""The note in an output that says which files rollreg wrote, and from what."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from rollreg.errors import DataError, Fault
from rollreg.sources.files import LocalReader
from rollreg.sources.zip.directory import find_directory

NAME = ".rollreg.json"
VERSION = 1
_MAX_COMMENT = 0xFFFF


@dataclass(frozen=True)
class Receipt:
    """The record of a finished conversion, kept with its output.

    A folder has it as a hidden file, and a zip as its comment. Other single files have none.

    Attributes:
        fingerprint: A hash of the source's files, the view and the options.
        skipped: The numbers of the episodes that were left out, counted through all splits.
        faults: The cause for each skipped episode.
        sizes: The bytes of each file in a folder, by its relative path.
        notes: What the writer had to say once it had written.
    """

    fingerprint: str
    skipped: list[int]
    faults: list[Fault]
    sizes: dict[str, int]
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        """Return the receipt as JSON."""
        return json.dumps({"version": VERSION, **asdict(self)})

    @classmethod
    def read(cls, output: Path) -> Receipt | None:
        """Return an output's receipt, or None if it has no sound one."""
        try:
            if output.is_dir():
                fields = json.loads((output / NAME).read_bytes())
            else:
                with LocalReader(output) as file:
                    fields = json.loads(find_directory(file).comment)
            if fields["version"] != VERSION:
                return None
            faults = [Fault(**fault) for fault in fields["faults"]]
            sizes, notes = dict(fields["sizes"]), list(fields.get("notes", ()))
            return cls(fields["fingerprint"], fields["skipped"], faults, sizes, notes)
        except (OSError, DataError, ValueError, TypeError, KeyError):
            return None

    def embed(self, path: Path) -> None:
        """Make the receipt the comment of a zip file. Any other file is left alone."""
        try:
            with LocalReader(path) as file:
                old = find_directory(file).comment
        except DataError:
            return
        comment = self.text().encode()
        if len(comment) > _MAX_COMMENT:
            comment = replace(self, fingerprint="", skipped=[], faults=[]).text().encode()
        with path.open("r+b") as archive:
            archive.seek(-len(old) - 2, os.SEEK_END)
            archive.write(len(comment).to_bytes(2, "little") + comment)
            archive.truncate()


def sizes_match(folder: Path, sizes: dict[str, int]) -> bool:
    """Return whether a folder has all these files, each with its size."""
    try:
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except OSError:
        return False
