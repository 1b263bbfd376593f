"""The hidden folder beside the destination in which output is made.

    lock            held by the run that is at work; `lock.held` where there are no locks
    parts-<job>/    a folder for each committed part, and drafts
    job.pickle      the writer and the datasets' indexes, if other processes write or verify
    scratch/        what the writer adds in assembling them
    moves.json      which file goes where; once this exists, only renames are left
    output          the files, moved into place
    old             what the destination held, for the moment between two renames
    grown, before   for appending: the old and new files together; the dataset between renames

Every step can be repeated, so a run that is killed anywhere is finished by the next.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from rollreg.conversion import receipt
from rollreg.conversion.destination import files_in
from rollreg.conversion.receipt import Receipt
from rollreg.errors import FormatError, OutputError
from rollreg.support.digest import digest
from rollreg.support.durable import sync, sync_all, write_atomically
from rollreg.support.locks import BusyError, locked, marker_of

_LONGEST_NAME = 200


class Staging:
    """The unfinished work on one destination.

    Args:
        dest: Where the output is to be published.
        job: The conversion's fingerprint. Parts that were made under another are not its own.

    Attributes:
        is_published: Whether the destination is known to hold this conversion's output.
    """

    def __init__(self, dest: Path, job: str) -> None:
        short = len(os.fsencode(dest.name)) < _LONGEST_NAME
        self.root = dest.with_name(f".{dest.name if short else digest(dest.name)}.rollreg")
        # A file is opened as an archive only under such a name, and verifying has to open it.
        self.output = self.root / ("output.zip" if dest.suffix.lower() == ".zip" else "output")
        self.job_file = self.root / "job.pickle"
        self._scratch = self.root / "scratch"
        self._dest, self._parts = dest, self.root / f"parts-{job}"
        self._moves, self._old = self.root / "moves.json", self.root / "old"
        self._before, self._lock = self.root / "before", self.root / "lock"
        self.is_published = False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and clear up after a killed one.

        The staging folder is deleted on exit, unless it holds committed parts.
        """
        with ExitStack() as stack:
            stack.callback(self._remove_if_empty)
            try:
                stack.enter_context(locked(self._lock, wait=False))
            except BusyError as advice:
                raise OutputError(f"another run is writing {self._dest}: {advice}") from None
            try:
                self._settle_old_output()
                self._drop_leftovers()
                yield
            finally:
                if self.has_parts():
                    if not self.is_assembled:  # Free the space, since the disk may be full.
                        remove(self._scratch)
                elif not self._old.exists():
                    self.discard()
                    self._lock.unlink()

    def _remove_if_empty(self) -> None:
        with suppress(OSError):  # It holds work, or another run is using it already.
            self.root.rmdir()

    def part(self, number: int) -> Path:
        """Return the folder that holds a part once it is committed."""
        return self._parts / f"{number:06d}"

    def prepare(self) -> None:
        """Make the folder that parts are written in."""
        self._parts.mkdir(exist_ok=True)
        sync(self.root, self.root.parent)

    def has_parts(self) -> bool:
        """Return whether any job has committed a part."""
        return any(self.root.glob("parts-*/[0-9]*"))

    def has_other_job(self) -> bool:
        """Return whether the parts here were made with other options or of another view."""
        return any(part.parent != self._parts for part in self.root.glob("parts-*/[0-9]*"))

    @property
    def is_assembled(self) -> bool:
        """Whether the parts' files may have left their folders for the output."""
        return self._moves.exists()

    def discard(self) -> None:
        """Forget all unfinished work. The parts go first: without them, the rest is ignored."""
        for folder in list(self.root.glob("parts-*")):
            self._set_aside(folder)
        self._moves.unlink(missing_ok=True)
        for path in self.root.iterdir():
            if path not in (self._lock, marker_of(self._lock), self._old):
                remove(path)

    def drop(self, folder: Path) -> None:
        """Delete a part or a draft, if it exists."""
        with suppress(FileNotFoundError):
            remove(self._set_aside(folder))

    def _set_aside(self, folder: Path) -> Path:
        """Take a folder away in one step: a dead run's worker may still be writing in it."""
        return folder.rename(self.root / f"discarded-{os.urandom(4).hex()}")

    def _drop_leftovers(self) -> None:
        for draft in list(self.root.glob("parts-*/draft-*")):
            self.drop(draft)
        if not self.has_parts() or (self.is_assembled and not self._moves_can_finish()):
            self.discard()

    def fresh_scratch(self) -> Path:
        """Make and return an empty folder for the writer to assemble in."""
        remove(self._scratch)
        self._scratch.mkdir()
        return self._scratch

    def commit_layout(self, layout: Mapping[str, Path], note: Receipt, single_file: bool) -> None:
        """Put the writer's new files and the receipt on disk, and record where all files go."""
        scratch, files = self._scratch, dict(layout)
        if single_file:
            if not files[""].is_relative_to(scratch):  # A part's file has to stay as it is.
                files[""] = Path(shutil.copyfile(files[""], scratch / receipt.NAME))
            note.embed(files[""])
        else:
            sizes = {name: path.stat().st_size for name, path in sorted(layout.items())}
            if kept := self._receipt_to_store(replace(note, sizes=sizes)):
                files[receipt.NAME] = scratch / receipt.NAME
                files[receipt.NAME].write_text(kept.text())
        fresh = [path for path in files.values() if path.is_relative_to(scratch)]
        sync_all(fresh)
        sync(*{path.parent for path in fresh})
        moves = {name: str(path.relative_to(self.root)) for name, path in files.items()}
        write_atomically(self._moves, json.dumps(moves))

    def _receipt_to_store(self, note: Receipt) -> Receipt | None:
        return note

    def require_sound_layout(self, layout: Mapping[str, Path], single_file: bool) -> None:
        """Raise `FormatError` unless the writer named files of its own, each with a place."""
        expected = "assemble() has to return {path in the output: Path of a file}"
        if not isinstance(layout, Mapping):
            raise FormatError(f"the writer returned {layout!r}: {expected}")
        for name, path in layout.items():
            if not isinstance(name, str) or not isinstance(path, Path):
                raise FormatError(f"the writer returned {name!r}: {path!r}: {expected}")
            if not path.is_file():
                problem = "is a folder" if path.is_dir() else "does not exist"
                raise FormatError(
                    f"the writer returned {path} for {name!r}, which {problem}: {expected}, "
                    "with an entry for each file"
                )
        if single_file != ("" in layout) or len(set(layout.values())) < len(layout):
            raise FormatError("the writer's files do not fit its plan, or one is listed twice")
        for name, path in layout.items():
            inside = not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts
            if not inside or not path.resolve().is_relative_to(self.root):
                raise FormatError(
                    f"the writer wants to move {path} to {name!r}, outside its folders"
                )

    def _pending_moves(self) -> list[tuple[Path, Path]]:
        moves = json.loads(self._moves.read_bytes())
        pairs = [(self.root / origin, self.output / name) for name, origin in moves.items()]
        return [(origin, target) for origin, target in pairs if not target.is_file()]

    def _moves_can_finish(self) -> bool:
        return all(origin.exists() for origin, _ in self._pending_moves())

    def gather_output(self) -> None:
        """Move each file to its place in `output`."""
        for origin, target in self._pending_moves():
            target.parent.mkdir(parents=True, exist_ok=True)
            origin.rename(target)
        sync(self.root, *(Path(folder) for folder, _, _ in os.walk(self.output)))

    def whole_output(self) -> Path:
        """Return a file or folder that is what the destination will be, for verifying."""
        return self.output

    def publish(self) -> None:
        """Swap the output in, and only then delete what it replaces."""
        if self._dest.exists():
            with suppress(OSError):  # Not every file system has modes.
                shutil.copymode(self._dest, self.output)
        if self._dest.is_dir():
            self._dest.rename(self._old)
        try:
            self.output.rename(self._dest)
            self.is_published = True
            sync(self._dest.parent)
        finally:
            self._settle_old_output()
        self.discard()

    def _settle_old_output(self) -> None:
        """Finish or undo the swap of the earlier output.

        It is put back if nothing replaced it. Otherwise the files that rollreg wrote are deleted,
        and any that were added meanwhile move into the new output.
        """
        if self._before.exists() and not self._dest.exists():
            self._before.rename(self._dest)
        if not self._old.exists():
            return
        if self.output.exists():
            if self._dest.exists() and any(self._dest.iterdir()):
                raise OutputError(
                    f"{self._dest} was being replaced, and now holds something else. Move that "
                    f"away, and the earlier output comes back from {self._old}"
                )
            self._old.rename(self._dest)
            return
        earlier = Receipt.read(self._old)
        for name in set(files_in(self._old)) - {receipt.NAME}:
            if earlier and name in earlier.sizes:
                (self._old / name).unlink()
                continue
            target = self._dest / name
            while os.path.lexists(target):
                target = target.with_name(f"{target.name}.old")
            target.parent.mkdir(parents=True, exist_ok=True)
            (self._old / name).rename(target)
        shutil.rmtree(self._old)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
