"""Walking the groups of a Zarr store."""

from collections.abc import Iterator
from typing import Any

import rollreg as rr
from rollreg.codecs import interpreting, read_json
from rollreg_zarr.array import ZarrArray, metadata_file

MAX_METADATA_BYTES = 64 << 20
_DEEPEST_GROUP = 8


def fills_missing(missing_chunks: str) -> bool:
    """Return whether the option says that a chunk without a file holds the fill value."""
    if missing_chunks not in ("error", "fill"):
        raise rr.UsageError(f"missing_chunks is 'error' or 'fill', not {missing_chunks!r}")
    return missing_chunks == "fill"


def is_group(folder: rr.Source) -> bool:
    """Return whether a folder is a group of either version of Zarr."""
    if (folder / ".zgroup").is_file():
        return True
    return (folder / "zarr.json").is_file() and metadata_file(folder) is None


def members(group: rr.Source, depth: int = 0) -> Iterator[tuple[str, rr.Source]]:
    """Yield the path and the folder of everything below a group. Only groups are entered."""
    for child in filter(rr.Source.is_dir, group.glob("*")):
        yield child.name, child
        with rr.FaultList().catch():  # `open_array` reports the damage.
            if depth < _DEEPEST_GROUP and is_group(child):
                yield from ((f"{child.name}/{n}", m) for n, m in members(child, depth + 1))


def open_array(folder: rr.Source, fill_missing: bool) -> ZarrArray | None:
    """Return the array in a folder, or None if it is a group."""
    if file := metadata_file(folder):
        return ZarrArray(file, fill_missing)
    if is_group(folder):
        return None
    # Copying with a shell's `*` loses the hidden files, and must not lose a field.
    raise rr.DataError("missing: the folder is no array without it", folder / ".zarray")


def arrays(group: rr.Source, fill_missing: bool) -> Iterator[tuple[str, ZarrArray]]:
    """Yield every array below a group, with its path from there."""
    for path, folder in members(group):
        if array := open_array(folder, fill_missing):
            yield path, array


def attributes_file(folder: rr.Source) -> rr.Source:
    """Return the file that has the attributes of a group or an array, if it has any."""
    return folder / ("zarr.json" if (folder / "zarr.json").exists() else ".zattrs")


def read_attributes(folder: rr.Source) -> dict[str, Any]:
    """Return the attributes of a group."""
    if not (file := attributes_file(folder)).exists():
        return {}
    with interpreting(file):
        content = read_json(file)
        return dict(content if file.name == ".zattrs" else content.get("attributes", {}))


def fits_metadata(array: ZarrArray) -> bool:
    """Return whether an array has numbers or text, and is small enough to be read on opening."""
    rows = array.shape[0] if array.shape else 1
    return array.is_readable and rows * max(array.row_bytes, 1) <= MAX_METADATA_BYTES
