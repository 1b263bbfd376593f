"""The note in an output that says which files rollreg wrote, and from what."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from rollreg.errors import DataError, Fault
from rollreg.sources.credentials import without_credentials
from rollreg.sources.files import LocalReader
from rollreg.sources.source import Source
from rollreg.sources.zip.directory import find_directory

NAME = ".rollreg.json"
VERSION = 1
_MAX_COMMENT = 0xFFFF
_FOLDERS_OF_A_PATH = re.compile(r"""(?<![^\s'"(\[=])(/[^/\s'"]+)(/[^/\s'"]+)*/""")


@dataclass(frozen=True)
class Receipt:
    """The record of a finished conversion, kept with its output.

    A folder has it as a hidden file, and a zip as its comment. Other single files have none.

    Attributes:
        fingerprint: A hash of the source's files, the view and the options.
        skipped: The numbers of the episodes that were left out, counted through all splits.
        faults: The cause for each skipped episode, as `shareable` gives it.
        sizes: The bytes of each file in a folder, by its relative path.
        notes: What the writer had to say once it had written.
        values: A digest of the values that a user's code gave.
        originals: For a format that can be appended to, a digest of each episode that was stored
            with loss, and empty text for each other.
        writer: The `writer_version` that wrote it.
    """

    fingerprint: str
    skipped: list[int]
    faults: list[Fault]
    sizes: dict[str, int]
    notes: list[str] = field(default_factory=list)
    values: str = ""
    originals: list[str] = field(default_factory=list)
    writer: str | None = ""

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
            originals = list(map(str, fields.get("originals", ())))
            digests = fields.get("values", ""), originals, fields.get("writer", "")
            return cls(fields["fingerprint"], fields["skipped"], faults, sizes, notes, *digests)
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
            comment = (
                replace(self, fingerprint="", skipped=[], faults=[], originals=[]).text().encode()
            )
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


def shareable(fault: Fault, sources: Collection[Source]) -> Fault:
    """Return a fault as it may be published: without credentials or the machine's folders.

    Its file is named relative to the source that it lies in, or else by its name.
    """
    roots = [f"{source}/" for source in sources]
    if fault.file:
        inside = [root for root in roots if fault.file.startswith(root)]
        roots = inside or [f"{fault.file.rpartition('/')[0]}/"]

    def cleaned(text: str) -> str:
        for root in sorted(filter(lambda root: root != "/", roots), key=len, reverse=True):
            text = text.replace(root, "")
        # A bag's topics look like paths too, but start with no folder of this machine.
        text = _FOLDERS_OF_A_PATH.sub(lambda m: "" if os.path.isdir(m[1]) else m[0], text)
        return without_credentials(text)

    return replace(fault, file=fault.file and cleaned(fault.file), message=cleaned(fault.message))


def located(fault: Fault, sources: Collection[Source]) -> Fault:
    """Return a stored fault with the whole path of its file, if there is only one source."""
    if len(sources) != 1 or not fault.file:
        return fault
    (source,) = sources
    return replace(
        fault, file=str(source) if fault.file == source.name else f"{source}/{fault.file}"
    )
