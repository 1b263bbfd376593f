"""Writing the `packed` format."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

import rollreg as rr
from rollreg.codecs import Bytes, array_bytes, npy_header
from rollreg.sidecar import describe, write_manifest
from rollreg_arrays.manifest import by_split
from rollreg_arrays.packed_reader import MANIFEST

_BLOCK = 1 << 22


class PackedWriter(rr.Writer):
    """An npy file for each field, with all its steps. `packed_reader` describes the layout."""

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        return rr.Plan(refusals=self.unstorable_metadata(splits))

    def write_part(self, part: rr.Part) -> dict[str, list[Any]]:
        """Write each field's bare values, and return each episode's shape of those that vary."""
        specs = part.dataset.specs
        shapes: dict[str, list[Any]] = {name: [] for name, spec in specs.items() if spec.varies}
        with ExitStack() as stack:

            def create(name: str) -> Any:
                return stack.enter_context((part.folder / name).open("wb"))

            values = {name: create(f"{i}.values") for i, name in enumerate(specs)}
            sizes = {
                n: create(f"{i}.sizes") for i, n in enumerate(specs) if specs[n].kind == "text"
            }
            for episode in part.dataset.episodes:
                found = {name: specs[name].fixed_shape for name in shapes}
                for chunk in episode.chunks():
                    for name, steps in chunk.items():
                        found[name] = steps.shape[1:]
                        if name in sizes:
                            texts = [text.encode("utf-8", "surrogatepass") for text in steps.flat]
                            sizes[name].write(np.array(list(map(len, texts)), np.int64).tobytes())
                            values[name].writelines(texts)
                        else:
                            values[name].write(array_bytes(steps))
                for name, own in shapes.items():
                    own.append(found[name])
        return shapes

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        layout: dict[str, Path] = {}
        for number, (folder, own) in enumerate(by_split(parts)):
            (workplace := scratch / str(number)).mkdir()
            manifest = describe(rr.concat(part.dataset for part in own))
            steps = sum(entry["length"] for entry in manifest["episodes"])
            for position, (name, entry) in enumerate(manifest["fields"].items()):
                entry |= _join_field(own, position, name, steps, workplace)
            layout |= {str(folder / file.name): file for file in sorted(workplace.iterdir())}
            path = write_manifest(scratch / f"{number}.part", "packed", 1, manifest)
            layout[str(folder / MANIFEST)] = path
        return layout


def _join_field(
    parts: Sequence[rr.Part], position: int, name: str, steps: int, folder: Path
) -> dict[str, Any]:
    """Write a field's files, and return what the manifest says of them."""
    spec = parts[0].dataset.specs[name]
    stem = f"{position}-{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:100]}"
    dtype = np.dtype(np.uint8) if spec.kind == "text" else spec.dtype
    values = [part.folder / f"{position}.values" for part in parts]
    flat = spec.varies or spec.kind == "text"
    shape = (_size(values) // dtype.itemsize,) if flat else (steps, *spec.fixed_shape)
    entry: dict[str, Any] = {
        "values": _write(folder / f"{stem}.npy", shape, dtype, _blocks(values))
    }
    if spec.kind == "text":
        sizes = [part.folder / f"{position}.sizes" for part in parts]
        count = _size(sizes) // 8 + 1
        entry["bounds"] = _write(
            folder / f"{stem}.bounds.npy", (count,), np.dtype("i8"), _bounds(sizes)
        )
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
    bounds = np.zeros(1, np.int64)
    yield array_bytes(bounds)
    for block in _blocks(sizes):
        bounds = bounds[-1] + np.frombuffer(block, np.int64).cumsum()
        yield array_bytes(bounds)


def _write(
    path: Path, shape: Sequence[int], dtype: np.dtype[Any], blocks: Iterable[Bytes]
) -> dict[str, Any]:
    with path.open("wb") as file:
        file.write(header := npy_header(shape, dtype))
        checksum = crc32(header)
        for block in blocks:
            file.write(block)
            checksum = crc32(block, checksum)
    return {"file": path.name, "crc32": checksum}
