"""Reading the `packed` format.

`packed.json` names each field's `values`, an npy file (steps, ...). For a field whose shape
varies the values are flat, and `shapes` has each episode's. For text they are UTF-8 bytes, and
`bounds` says where each text lies. In version 2 a field may have an `encoding`, and then its
values are bytes too, and `index` says where each row lies. Each file's CRC-32 is in the manifest.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

import rollreg as rr
from rollreg.codecs import checked_shape, interpreting
from rollreg.support import ordered_map, whole_number
from rollreg_arrays.manifest import has_only_splits, splits_with
from rollreg_arrays.packed_arrays import ArrayFile, EpisodeShapes, NumberColumn, TextColumn
from rollreg_arrays.packed_rows import ImageColumn, Lz4Column

MANIFEST = "packed.json"
_VERSIONS = (1, 2)
_ENCODINGS = {"image": ImageColumn, "lz4": Lz4Column}
_FILE_NAME = re.compile(r"[\w.-]+\.npy", re.ASCII)
_REMOTE_THREADS = 16


def list_splits(source: rr.Source) -> list[str]:
    """Return the names of the folders that are stores, or none if the source is one itself."""
    return splits_with(source, MANIFEST)


def is_packed(source: rr.Source) -> bool:
    """Return whether a folder is a store, or holds nothing but stores."""
    return (source / MANIFEST).exists() or has_only_splits(source, MANIFEST)


def open_packed(source: rr.Source, *, split: str | None = None) -> rr.Dataset:
    """Open a store. Local files are mapped, and of remote ones only the rows read are fetched.

    Args:
        source: The store, or a folder with a store for each split.
        split: Which split, if there are several.
    """
    folder = source / (split or "")
    manifest = _read_manifest(folder)
    columns: dict[str, rr.Column] = {}

    def open_field(name: str) -> rr.FaultList:
        with (faults := rr.FaultList()).catch(field=name):
            columns[name] = _column(folder, manifest, name)
        return faults

    found = ordered_map(open_field, manifest.specs, _REMOTE_THREADS if folder.is_remote else 0)
    rr.FaultList(fault for faults in found for fault in faults).raise_if_any()
    return manifest.dataset({name: columns[name] for name in manifest.specs})


def _read_manifest(folder: rr.Source) -> rr.Sidecar:
    """Read the manifest, and check each field's entry against its spec."""
    manifest = rr.Sidecar.load(folder / MANIFEST, "packed", _VERSIONS)
    with interpreting(manifest.file):
        for name, spec in manifest.specs.items():
            entry = manifest.description["fields"][name]
            if "encoding" in entry and (entry["encoding"] not in _ENCODINGS or spec.kind == "text"):
                raise ValueError(f"{name!r} cannot have the encoding {entry['encoding']!r}")
            for file in _files_of(entry, spec):
                for checksum in _checksums(file):
                    whole_number("crc32", checksum)
                if not _FILE_NAME.fullmatch(file["file"]):
                    raise ValueError(f"{name!r} is not in an npy file beside it")
            if spec.varies:
                shapes = list(map(checked_shape, entry["shapes"]))
                if len(shapes) != len(manifest.lengths) or not all(map(spec.admits, shapes)):
                    raise ValueError(f"{name!r} needs a shape like {spec} for each episode")
                entry["shapes"] = shapes
    return manifest


def _files_of(entry: Any, spec: rr.Spec) -> list[Any]:
    """Return the manifest's entries for a field's files, with that of its values first."""
    if "encoding" in entry:
        return [entry["values"], entry["index"]]
    return [entry["values"], entry["bounds"]] if spec.kind == "text" else [entry["values"]]


def _checksums(file: Any) -> list[int]:
    """Return the running checksums in a file's entry, which end with that of the whole."""
    return [*file.get("running_crc32", ()), file["crc32"]]


def _column(folder: rr.Source, manifest: rr.Sidecar, name: str) -> rr.Column:
    entry, spec = manifest.description["fields"][name], manifest.specs[name]
    files = _files_of(entry, spec)

    def array(position: int, dtype: Any) -> ArrayFile:
        return ArrayFile(folder / files[position]["file"], dtype, _checksums(files[position]))

    if spec.varies:
        shapes = EpisodeShapes(entry["shapes"], manifest.lengths)
    else:
        shapes = EpisodeShapes([spec.fixed_shape], [sum(manifest.lengths)])
    if len(files) > 1:
        kind = _ENCODINGS[entry["encoding"]] if "encoding" in entry else TextColumn
        return kind(spec, shapes, array(0, np.uint8), array(1, np.int64))
    values = array(0, spec.dtype)
    values.require((shapes.items,) if spec.varies else (shapes.steps, *spec.fixed_shape))
    if spec.varies or not values.is_mapped:
        return NumberColumn(spec, shapes, values)
    values.column.spec = spec
    return values.column


def check_packed(
    source: rr.Source, *, split: str | None = None, deep: bool = False
) -> Iterator[rr.Fault]:
    """Yield the arrays that the manifest lacks and, with `deep`, those that fail their CRC."""
    folder = source / (split or "")
    manifest = _read_manifest(folder)
    listed = {
        file["file"]: (name, file["crc32"])
        for name, spec in manifest.specs.items()
        for file in _files_of(manifest.description["fields"][name], spec)
    }
    for file in folder.glob("*.npy"):
        if file.name not in listed:
            yield rr.Fault(str(file), None, None, f"stray: {MANIFEST} does not list it")
        elif deep and crc32(file.map()) != listed[file.name][1]:
            yield rr.Fault(str(file), None, listed[file.name][0], "corrupt: it fails its CRC")
