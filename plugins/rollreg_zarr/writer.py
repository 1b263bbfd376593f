"""Writing the `replay-buffer` format, in version 2 of Zarr, which Diffusion Policy pins.

A chunk holds rows of several episodes, and where a part's rows fall is known only once bad
episodes have been skipped. So a part is a draft of each field, and `assemble` cuts the chunks.
"""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

import rollreg as rr
from rollreg.codecs import array_bytes
from rollreg.support import ordered_map, require, usable_cpus
from rollreg_zarr import checksums
from rollreg_zarr.reader import EPISODE_ENDS, SIDECAR_KEY, SIDECAR_VERSION

_CHUNK_BYTES = 2_000_000  # As Diffusion Policy chooses them.
_TEXTS_IN_A_CHUNK = 10_000
_ARRAY_NAME = re.compile(r"(?!__MACOSX$)[^.\\\x00-\x1f\ud800-\udfff][^\\\x00-\x1f\ud800-\udfff]*")
_LEAVE_OUT = "leave it out with --fields"

_Files = Iterator[tuple[str, bytes]]


class ReplayBufferWriter(rr.Writer):
    """Write a Zarr store: a zip if the destination's name ends in `.zip`, and else a folder.

    Args:
        compress: Blosc's codec. "lz4" is the faster, and "zstd" gives the smaller store.
    """

    def __init__(self, *, compress: str = "lz4") -> None:
        if compress not in ("lz4", "zstd"):
            raise rr.UsageError(f"compress is 'lz4' or 'zstd', not {compress!r}")
        self._compress, self._as_zip = compress, False

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        require("numcodecs", "zarr")
        self._as_zip = dest.suffix.lower() == ".zip"
        names = {field: _array_name(field) for field in next(iter(splits.values())).specs}
        refusals = [r for data in splits.values() for r in _refusals(data.specs)]
        notes = [
            f"{field!r} is written as {name!r}: choose another name with --rename"
            for field, name in names.items()
            if name != field
        ]
        if "action" not in names.values():
            notes.append("Diffusion Policy looks for a field 'action': name one so with --rename")
        return rr.Plan(
            fields=names,
            refusals=[*self.unstorable_metadata(splits), *dict.fromkeys(refusals)],
            notes=notes,
            single_file=self._as_zip,
        )

    def write_part(self, part: rr.Part) -> None:
        with ExitStack() as stack:
            drafts = {
                field: stack.enter_context(_open_draft(part, number, "wb"))
                for number, field in enumerate(part.dataset.specs)
            }
            for episode in part.dataset.episodes:
                for chunk in episode.chunks():
                    for field, rows in chunk.items():
                        _write_rows(drafts[field], rows)

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        files = self._files(parts)
        if self._as_zip:
            with zipfile.ZipFile(path := scratch / "store.part", "w") as archive:
                for name, content in files:
                    archive.writestr(zipfile.ZipInfo(name), content)  # Its date is fixed.
            return {"": path}
        layout = {}
        for number, (name, content) in enumerate(files):
            layout[name] = scratch / f"{number}.part"
            layout[name].write_bytes(content)
        return layout

    def _files(self, parts: Sequence[rr.Part]) -> _Files:
        """Yield the path and content of every file, with a folder for each split."""
        for split, own in self.by_split(parts).items():
            for name, content in self._store_files(own):
                yield f"{split}/{name}" if split else name, content

    def _store_files(self, parts: Sequence[rr.Part]) -> _Files:
        data = rr.concat(part.dataset for part in parts)
        yield from map(group_file, ("", "data/", "meta/"))
        names = {field: _array_name(field) for field in data.specs}
        sidecar = {"version": SIDECAR_VERSION, **rr.Sidecar.describe(data, names)}
        yield ".zattrs", _json({SIDECAR_KEY: sidecar})
        ends = np.cumsum([len(episode) for episode in data.episodes], dtype=np.int64)
        yield from array_files(
            EPISODE_ENDS, rr.Spec((), np.int64), len(ends), [ends], self._compress
        )
        for number, (field, spec) in enumerate(data.specs.items()):
            pieces = (rows for part in parts for rows in _read_rows(part, number, spec))
            yield from array_files(f"data/{names[field]}", spec, len(data), pieces, self._compress)


def group_file(folder: str) -> tuple[str, bytes]:
    """Return the path and the content of the file that makes a folder a group."""
    return f"{folder}.zgroup", _json({"zarr_format": 2})


def array_files(
    path: str, spec: rr.Spec, count: int, pieces: Iterable[rr.Array], codec: str
) -> _Files:
    """Yield the path and content of each file of an array of `count` rows, which come in pieces."""
    from numcodecs import Blosc, VLenUTF8

    is_text, rows = spec.kind == "text", max(1, min(count, _chunk_rows(spec)))
    compressor = Blosc(codec, clevel=5, shuffle=Blosc.SHUFFLE)
    metadata = {
        "zarr_format": 2,
        "shape": [count, *spec.shape],
        "chunks": [rows, *spec.shape],
        "dtype": spec.dtype.str,
        "order": "C",
        "fill_value": None,
        "compressor": compressor.get_config(),
        "filters": [VLenUTF8().get_config()] if is_text else None,
    }
    yield f"{path}/.zarray", _json(metadata)

    def encode(chunk: rr.Array) -> tuple[bytes, tuple[int, int]]:
        data = bytes(compressor.encode(VLenUTF8().encode(chunk) if is_text else chunk))
        return data, checksums.checksum(data)

    # On the main thread, Blosc would start threads of its own, whose output is not repeatable.
    encoded = ordered_map(encode, _chunks(pieces, rows, spec), workers=usable_cpus())
    sums = {}
    for number, (chunk, checksum) in enumerate(encoded):
        sums[name := f"{number}{'.0' * len(spec.shape)}"] = checksum
        yield f"{path}/{name}", chunk
    yield f"{path}/.zattrs", _json(checksums.describe(sums))


def _array_name(field: str) -> str:
    """Return a name without slashes, since Diffusion Policy takes no group within `data`."""
    return field.replace("/", ".")


def _refusals(specs: Mapping[str, rr.Spec]) -> Iterator[str]:
    taken: dict[str, str] = {}
    for field, spec in specs.items():
        name = _array_name(field)
        if not _ARRAY_NAME.fullmatch(name):
            yield f"{field!r} cannot name an array: choose another name with --rename"
        if (rival := taken.setdefault(name, field)) != field:
            yield f"{rival!r} and {field!r} would both be {name!r}: choose a name with --rename"
        if spec.varies:
            yield f"the shape of {field!r} differs between episodes: {_LEAVE_OUT}"
        elif not spec.nbytes:
            yield f"{field!r} has no values, so it can have no chunks: {_LEAVE_OUT}"
        if spec.dtype.kind not in "biufcO" or spec.dtype in (np.longdouble, np.clongdouble):
            advice = f"convert it with --map {field}=cast:dtype=float32"
            yield f"{field!r} is {spec.dtype}, which Zarr lacks: {advice}"


def _chunk_rows(spec: rr.Spec) -> int:
    return _TEXTS_IN_A_CHUNK if spec.kind == "text" else max(1, _CHUNK_BYTES // spec.nbytes)


def _chunks(pieces: Iterable[rr.Array], rows: int, spec: rr.Spec) -> Iterator[rr.Array]:
    """Regroup pieces into arrays of `rows` rows. Zarr pads the last chunk to that size too."""

    def blank() -> rr.Array:
        return np.full((rows, *spec.fixed_shape), "" if spec.kind == "text" else 0, spec.dtype)

    chunk, filled = blank(), 0
    for piece in pieces:
        while len(piece):
            count = min(len(piece), rows - filled)
            chunk[filled : filled + count], piece = piece[:count], piece[count:]
            if (filled := filled + count) == rows:
                yield chunk
                chunk, filled = blank(), 0
    if filled:
        yield chunk


def _open_draft(part: rr.Part, field_number: int, mode: str) -> IO[bytes]:
    """Open a field's rows end to end: the bytes of numbers, or lines of texts in JSON."""
    import lz4.frame

    draft: IO[bytes] = lz4.frame.open(part.folder / f"{field_number}.part", mode)
    return draft


def _write_rows(draft: IO[bytes], rows: rr.Array) -> None:
    if rows.dtype.hasobject:
        for start in range(0, len(rows), _TEXTS_IN_A_CHUNK):
            draft.write(_json(rows[start : start + _TEXTS_IN_A_CHUNK].tolist()) + b"\n")
        return
    values = array_bytes(rows)
    for start in range(0, len(values), _CHUNK_BYTES):
        draft.write(values[start : start + _CHUNK_BYTES])


def _read_rows(part: rr.Part, field_number: int, spec: rr.Spec) -> Iterator[rr.Array]:
    with _open_draft(part, field_number, "rb") as draft:
        if spec.kind == "text":
            yield from (np.array(json.loads(line), object) for line in draft)
        else:
            while values := draft.read(_chunk_rows(spec) * spec.nbytes):
                yield np.frombuffer(values, spec.dtype).reshape(-1, *spec.fixed_shape)


def _json(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False).encode()
