"""Writing the `npz` format."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

import rollreg as rr
from rollreg.codecs import array_bytes, npy_header
from rollreg_arrays.npz_notes import MAX_NOTE_SIZE, SINGLE_FIELD, write_notes
from rollreg_arrays.npz_reader import MANIFEST, VERSION

_PART_ARCHIVE = "members.part"
_COPIED_AT_ONCE = 1 << 20
_FILE_NAME = re.compile(r"\w[\w .+-]{0,60}", re.ASCII)
_BAD_MEMBER_NAME = re.compile(r"^/|[\\\0\ud800-\udfff]|(^|/)(\._|(\.\.?|__MACOSX|\.DS_Store)/)")


class NpzWriter(rr.Writer):
    """Write a folder with a file for each episode, or one file with an array for each episode.

    Args:
        single_file: Whether to write one file, which holds one field of one split. By default it
            does so if the destination's name ends in `.npz`.
        compress: Whether to deflate the arrays.
    """

    def __init__(self, *, single_file: bool | None = None, compress: bool = False) -> None:
        self._single = single_file
        self._method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        self._single = dest.suffix == ".npz" if self._single is None else bool(self._single)
        refusals, data = self.unstorable_metadata(splits), next(iter(splits.values()))
        if not self._single:
            refusals += _bad_names("field", data.specs, "rename it")
            return rr.Plan(refusals=refusals)
        field, ids = next(iter(data.specs)), [episode.id for episode in data.episodes]
        if len(splits) > 1 or len(data.specs) > 1:
            refusals.append(
                "a single file holds one field of one split: choose it with --fields and "
                "-o split=, or name a folder"
            )
        elif len(set(ids)) < len(ids):
            refusals.append(
                "episodes share an id, which is their key in a single file: name a folder"
            )
        elif not refusals and _longest_note(data) > MAX_NOTE_SIZE:
            refusals.append("a single file holds 64 kB of metadata for each episode: name a folder")
        refusals += _bad_names("episode", ids, "name a folder")
        notes = [f"{field!r} reads back as {SINGLE_FIELD!r}"] * (field != SINGLE_FIELD)
        return rr.Plan(
            fields={field: SINGLE_FIELD}, refusals=refusals, notes=notes, single_file=True
        )

    def write_part(self, part: rr.Part) -> int | None:
        if self._single:
            return self._write_members(part)
        for position, episode in zip(part.positions, part.dataset.episodes, strict=True):
            with (part.folder / f"{position}.part").open("wb") as file:
                self._write_archive(file, episode)
        return None

    def _write_members(self, part: rr.Part) -> int:
        """Write an archive of the part's episodes, and return where its directory starts."""
        (field,) = part.dataset.specs
        with (
            (part.folder / _PART_ARCHIVE).open("wb") as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            for episode in part.dataset.episodes:
                with archive.open(self._member(episode.id), "w", force_zip64=True) as member:
                    _write_array(member, episode, field)
            return file.tell()

    def _write_archive(self, file: IO[bytes], episode: rr.Episode) -> None:
        """Write an episode's file. One that fits in a chunk is read once for all its fields."""
        whole = next(episode.chunks(), {})
        if any(len(rows) < len(episode) for rows in whole.values()):
            whole = {}
        with zipfile.ZipFile(file, "w") as archive:
            for field in episode:
                with archive.open(self._member(field), "w", force_zip64=True) as member:
                    _write_array(member, episode, field, whole.get(field))

    def _member(self, name: str) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(f"{name}.npy")  # Its date is fixed, so the bytes are repeatable.
        info.compress_type = self._method
        return info

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        if self._single:
            return {"": _join(parts, scratch / "joined.part")}
        layout = {}
        for number, (split, own) in enumerate(self.by_split(parts).items()):
            folder = Path(split or "")
            manifest = rr.Sidecar.describe(rr.concat(part.dataset for part in own))
            files = [
                part.folder / f"{position}.part" for part in own for position in part.positions
            ]
            names = _file_names([entry["id"] for entry in manifest["episodes"]])
            for entry, name, file in zip(manifest["episodes"], names, files, strict=True):
                entry["file"], layout[str(folder / name)] = name, file
            path = rr.Sidecar.save(scratch / f"{number}.part", "npz", VERSION, manifest)
            layout[str(folder / MANIFEST)] = path
        return layout


def _join(parts: Sequence[rr.Part], path: Path) -> Path:
    """Lay the parts' members end to end, as they are, and write one directory for them all."""
    members: list[zipfile.ZipInfo] = []
    notes = write_notes(rr.concat(part.dataset for part in parts))
    with path.open("wb") as joined:
        for part in parts:
            with (part.folder / _PART_ARCHIVE).open("rb") as file, zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    member.header_offset += joined.tell()
                    member.comment = next(notes)
                    members.append(member)
                file.seek(0)
                for done in range(0, part.summary, _COPIED_AT_ONCE):
                    joined.write(file.read(min(_COPIED_AT_ONCE, part.summary - done)))
        with zipfile.ZipFile(joined, "w") as archive:
            archive.filelist += members
    return path


def _longest_note(data: rr.Dataset) -> int:
    """Return the most bytes that a note can take, whichever episode comes to be the first."""
    readable = data.subset([n for n, episode in enumerate(data.episodes) if episode.readable])
    return max(map(len, write_notes(readable, all_as_first=True)), default=0)


def _bad_names(what: str, names: Iterable[str], advice: str) -> list[str]:
    """Return a refusal for each name that a member of a zip cannot have."""
    bad = (name for name in names if _BAD_MEMBER_NAME.search(name))
    return [f"the {what} {name!r} cannot name a member of a zip: {advice}" for name in bad]


def _file_names(ids: list[str]) -> list[str]:
    """Name the files by the episodes' ids if those suit any file system, and else by number."""
    usable = all(map(_FILE_NAME.fullmatch, ids)) and len(set(map(str.lower, ids))) == len(ids)
    return [f"{name if usable else f'{number:07d}'}.npz" for number, name in enumerate(ids)]


def _write_array(
    file: IO[bytes], episode: rr.Episode, field: str, whole: rr.Array | None = None
) -> None:
    """Write a field as an npy file, a chunk at a time unless it has been read `whole` already."""

    def chunks() -> Iterator[rr.Array]:
        if whole is None and len(episode):
            return (chunk[field] for chunk in episode.chunks([field]))
        return iter([episode[field] if whole is None else whole])

    for number, chunk in enumerate(chunks()):
        if not number:
            dtype = chunk.dtype
            if dtype.hasobject:  # numpy's texts have one width, which takes a pass to find.
                dtype = np.dtype((str, max(_text_width(c, episode, field) for c in chunks())))
            file.write(npy_header((len(episode), *chunk.shape[1:]), dtype))
        values = chunk.reshape(-1)
        count = max(1, _COPIED_AT_ONCE // dtype.itemsize if chunk.dtype.hasobject else len(values))
        for start in range(0, len(values), count):
            file.write(array_bytes(values[start : start + count].astype(dtype, copy=False)))


def _text_width(texts: rr.Array, episode: rr.Episode, field: str) -> int:
    """Return the length of the longest text, or raise a `DataError` if numpy would change one."""
    if any(text.endswith("\0") for text in texts.flat):
        problem = "numpy would cut the NUL from the end of a text: use the packed format"
        raise rr.DataError(problem, episode=episode.id, field=field)
    return max(1, max(map(len, texts.flat), default=0))
