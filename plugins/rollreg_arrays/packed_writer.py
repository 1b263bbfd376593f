"""Writing the `packed` format, whose layout `packed_reader` describes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from zlib_ng.zlib_ng import crc32

import rollreg as rr
from rollreg.codecs import (
    Bytes,
    array_bytes,
    fits_jpeg,
    fits_png,
    image_shape,
    jpeg_quality,
    lossy_jpeg_note,
    npy_header,
    runs_to_write,
    stored_formats,
)
from rollreg_arrays.packed_arrays import CHECKSUM_BLOCK
from rollreg_arrays.packed_reader import MANIFEST
from rollreg_arrays.packed_rows import compress_row

_BLOCK = 1 << 22
_WORTH_COMPRESSING = 512  # The bytes of a step. Each compressed row costs 20 more.
_INT64 = np.dtype(np.int64)


class PackedWriter(rr.Writer):
    """Writes a store for shuffled training: by default an npy file of all steps for each field.

    With any option, the store has version 2, in which some fields are encoded a row at a time.

    Args:
        images: "keep" leaves frames that the source holds as JPEG or PNG as those files. "jpeg"
            also turns all colour frames that are not JPEG yet into JPEG, which is lossy.
        quality: For `images="jpeg"`, from 1 to 100. By default 95.
        compress: "lz4" compresses images and other large fields that are still raw, without loss.
    """

    def __init__(
        self,
        *,
        images: Literal["keep", "jpeg"] | None = None,
        quality: int | None = None,
        compress: Literal["lz4"] | None = None,
    ) -> None:
        if images not in (None, "keep", "jpeg"):
            raise rr.UsageError(f"images= is keep or jpeg, not {images!r}")
        if compress not in (None, "lz4"):
            raise rr.UsageError(f"compress= is lz4, not {compress!r}")
        self._images, self._compress = images, compress
        self._quality = jpeg_quality(images, quality)
        self._qualities: dict[str, int | None] = {}  # Of the fields that become image files.
        self._encodings: dict[str, str] = {}

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        self._qualities, self._encodings = {}, {}
        for name in next(iter(splits.values())).specs:
            self._choose_encoding(name, list(splits.values()))
        lossy = [name for name, quality in self._qualities.items() if quality]
        notes = [lossy_jpeg_note(lossy, self._quality)] if lossy else []
        if self._images == "keep" and not self._qualities:
            notes.append(
                "the source holds no frames as JPEG or PNG, so images=keep changes nothing: "
                "-w images=jpeg or -w compress=lz4 makes a smaller store"
            )
        return rr.Plan(refusals=self.unstorable_metadata(splits), notes=notes, lossy=lossy)

    def _choose_encoding(self, name: str, splits: Sequence[rr.Dataset]) -> None:
        specs = [data.specs[name] for data in splits]
        if self._images and all(map(fits_png, specs)):
            formats = stored_formats(splits, name)
            if self._quality and formats != {"jpeg"} and all(map(fits_jpeg, specs)):
                self._qualities[name] = self._quality
            elif formats - {None}:
                self._qualities[name] = None
        if name in self._qualities:
            self._encodings[name] = "image"
        elif self._compress and all(map(_is_worth_compressing, specs)):
            self._encodings[name] = self._compress

    def write_part(self, part: rr.Part) -> dict[str, list[Any]]:
        """Write each field's bare values, and return each episode's shape of those that vary."""
        specs = part.dataset.specs
        shapes: dict[str, list[Any]] = {name: [] for name, spec in specs.items() if spec.varies}
        with ExitStack() as stack:
            drafts = {
                name: _Draft(stack, part.folder, position, specs[name], self._encodings.get(name))
                for position, name in enumerate(specs)
            }
            for episode in part.dataset.episodes:
                found = {name: spec.fixed_shape for name, spec in specs.items()}
                for name in shapes.keys() & self._qualities if len(episode) else ():
                    found[name] = episode.read([name], 0, 1)[name].shape[1:]
                for name, steps in runs_to_write(episode, specs, self._qualities):
                    if isinstance(steps, list):
                        _require_size(steps, found[name], episode, name)
                    else:
                        found[name] = steps.shape[1:]
                    drafts[name].append(steps)
                for name, own in shapes.items():
                    own.append(found[name])
        return shapes

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        layout: dict[str, Path] = {}
        version = 2 if self._images or self._compress else 1
        for number, (split, own) in enumerate(self.by_split(parts).items()):
            folder = Path(split or "")
            (workplace := scratch / str(number)).mkdir()
            manifest = rr.Sidecar.describe(rr.concat(part.dataset for part in own))
            for position, (name, entry) in enumerate(manifest["fields"].items()):
                entry |= _join_field(own, position, name, self._encodings.get(name), workplace)
            layout |= {str(folder / file.name): file for file in sorted(workplace.iterdir())}
            path = rr.Sidecar.save(scratch / f"{number}.part", "packed", version, manifest)
            layout[str(folder / MANIFEST)] = path
        return layout


def _is_worth_compressing(spec: rr.Spec) -> bool:
    is_large = spec.kind == "image" or spec.varies or spec.nbytes >= _WORTH_COMPRESSING
    return is_large and spec.kind != "text"


def _require_size(
    images: list[Bytes], shape: tuple[int, ...], episode: rr.Episode, field: str
) -> None:
    """Refuse files that would not read back, since nothing decodes those that are kept."""
    try:
        for image in images:
            if (found := image_shape(image, None))[:2] != shape[:2]:
                raise rr.DataError(f"expected an image of {shape}, found {found}")
    except rr.DataError as error:
        error.locate(episode=episode.id, field=field)
        raise


class _Draft:
    """One field of one part: its bare values, and the size of each text or encoded row.

    The size of an encoded row is followed by its CRC-32.
    """

    def __init__(
        self, stack: ExitStack, folder: Path, position: int, spec: rr.Spec, encoding: str | None
    ) -> None:
        def create(suffix: str) -> IO[bytes]:
            return stack.enter_context((folder / f"{position}.{suffix}").open("wb"))

        self._encoding, self._values = encoding, create("values")
        self._sizes = create("sizes") if encoding or spec.kind == "text" else None

    def append(self, steps: Any) -> None:
        if self._sizes is None:
            self._values.write(array_bytes(steps))
            return
        sizes: list[Any]
        if self._encoding:
            rows = steps if self._encoding == "image" else list(map(compress_row, steps))
            sizes = [(len(row), crc32(row)) for row in rows]
        else:
            rows = [text.encode("utf-8", "surrogatepass") for text in steps.flat]
            sizes = list(map(len, rows))
        self._sizes.write(array_bytes(np.array(sizes, _INT64)))
        self._values.writelines(rows)


def _join_field(
    parts: Sequence[rr.Part], position: int, name: str, encoding: str | None, folder: Path
) -> dict[str, Any]:
    """Write a field's files, and return what the manifest says of them."""
    spec, steps = parts[0].dataset.specs[name], sum(len(part.dataset) for part in parts)
    stem = f"{position}-{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:100]}"
    values, sizes = (
        [p.folder / f"{position}.{kind}" for p in parts] for kind in ("values", "sizes")
    )
    is_bytes = bool(encoding) or spec.kind == "text"
    dtype = np.dtype(np.uint8) if is_bytes else spec.dtype
    flat = is_bytes or spec.varies
    shape = (_size(values) // dtype.itemsize,) if flat else (steps, *spec.fixed_shape)
    file = folder / (f"{stem}.{encoding}.npy" if encoding else f"{stem}.npy")
    entry: dict[str, Any] = {"values": _write_npy(file, shape, dtype, _blocks(values))}
    if encoding:
        index = _write_npy(folder / f"{stem}.index.npy", (steps + 1, 2), _INT64, _index(sizes))
        entry |= {"encoding": encoding, "index": index}
    elif spec.kind == "text":
        shape = (_size(sizes) // _INT64.itemsize + 1,)
        entry["bounds"] = _write_npy(folder / f"{stem}.bounds.npy", shape, _INT64, _bounds(sizes))
    if spec.varies:
        entry["shapes"] = [shape for part in parts for shape in part.summary[name]]
    return entry


def _size(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _blocks(files: Sequence[Path]) -> Iterator[bytes]:
    for path in files:
        with path.open("rb") as file:
            while block := file.read(_BLOCK):
                yield block


def _bounds(sizes: Sequence[Path]) -> Iterator[Bytes]:
    """Yield the offset at which each text starts, and that at which the last one ends."""
    bounds = np.zeros(1, _INT64)
    yield array_bytes(bounds)
    for block in _blocks(sizes):
        bounds = bounds[-1] + np.frombuffer(block, _INT64).cumsum()
        yield array_bytes(bounds)


def _index(sizes: Sequence[Path]) -> Iterator[Bytes]:
    """Yield each row's offset and checksum, and then the offset at which the last row ends."""
    end = 0
    for block in _blocks(sizes):
        lengths, checksums = np.frombuffer(block, _INT64).reshape(-1, 2).T
        stops = end + lengths.cumsum()
        yield array_bytes(np.stack([stops - lengths, checksums], axis=1))
        end = int(stops[-1])
    yield array_bytes(np.array([end, 0], _INT64))


def _write_npy(
    path: Path, shape: Sequence[int], dtype: np.dtype[Any], blocks: Iterable[Bytes]
) -> dict[str, Any]:
    """Write an npy file, and return its entry for the manifest."""
    checksum, running = 0, []
    with path.open("wb") as file:
        for block in chain([npy_header(shape, dtype)], blocks):
            rest = memoryview(block)
            while rest:
                if file.tell() and not file.tell() % CHECKSUM_BLOCK:
                    running.append(checksum)
                piece = rest[: CHECKSUM_BLOCK - file.tell() % CHECKSUM_BLOCK]
                checksum, rest = crc32(piece, checksum), rest[file.write(piece) :]
    return {"file": path.name, "crc32": checksum} | ({"running_crc32": running} if running else {})
