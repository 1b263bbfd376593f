"""Reading the `rlds` format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import rollreg as rr
from rollreg.support import ordered_map, progress_bar, whole_number
from rollreg_rlds import info, schema
from rollreg_rlds.columns import Fields
from rollreg_rlds.index import Record
from rollreg_rlds.index_file import IndexFile, index_name
from rollreg_rlds.records import Entry
from rollreg_rlds.shards import ShardFile, ShardIndex, index_beside, index_shard, stored_file
from rollreg_rlds.sidecar import read_sidecar

DESCRIPTIONS, PATHS = "field_descriptions", "feature_paths"  # Keys of a dataset's metadata.
_STANDARD_ROLES = {
    "is_first": "first",
    "is_last": "last",
    "is_terminal": "terminal",
    "reward": "reward",
    "discount": "discount",
    "language_instruction": "instruction",
}
_REMOTE_THREADS = 16
_MAX_MISSING = 10**6  # Each missing episode takes memory, and their number is only a claim.


def list_splits(
    source: rr.Source, *, config: str | None = None, version: str | None = None
) -> list[str]:
    """Return the splits that `dataset_info.json` lists."""
    return list(info.read_info(info.find_folder(source, config, version)).splits)


def open_rlds(
    source: rr.Source,
    *,
    split: str,
    config: str | None = None,
    version: str | None = None,
    shards: int | Sequence[int] | None = None,
    ignore: str | Sequence[str] | None = None,
    pad: bool = False,
) -> rr.Dataset:
    """Open one split. Unless rollreg wrote it, the first time reads it through, to index it.

    Args:
        source: The folder with `dataset_info.json`, or one up to two levels above it.
        split: Which split, if there are several.
        config: The folder above the version's, if there are several.
        version: Such as "1.0.0"; by default the highest.
        shards: Only so many shards from the front, or only those with these numbers.
        ignore: Features to leave out, such as those of a kind that rollreg cannot read.
        pad: Pad every field that has an unknown dimension to its largest, and add its mask. By
            default that is done only to fields whose shape varies within an episode.
    """
    folder = info.find_folder(source, config, version)
    about, splits = info.read_info(folder)
    ignored = [ignore] if isinstance(ignore, str) else list(ignore or ())
    leaves = schema.read_schema(folder / schema.FILE, ignored)
    fields, files = [leaf for leaf in leaves if leaf.in_steps], splits[split]
    firsts = list(accumulate((shard.episodes for shard in files), initial=0))
    own = read_sidecar(folder, split, firsts[-1])
    chosen = _chosen(shards, len(files))
    entries = _entries(files, chosen, leaves, index_beside(folder, split, len(files), leaves))
    positions = [i for number in chosen for i in range(firsts[number], firsts[number + 1])]
    metas = [record.meta if isinstance(record, Record) else {} for _, record in entries]
    group = Fields(fields, entries, own.specs if own else {}, bool(pad))
    columns = group.columns()
    roles = _standard_roles(group.specs)
    has_terminals = any(
        rr.Roles.usual(name) in ("terminal", "done") for name in (*columns, *ignored)
    )
    if own is None:
        return rr.Dataset(
            columns, group.lengths, ids=positions, episode_meta=metas,
            meta=about | _feature_meta(leaves), roles=roles, alignment="final-state",
            has_terminals=has_terminals,
        )  # fmt: skip
    if positions != list(range(len(own.ids))):
        episodes = [own.description["episodes"][i] for i in positions]
        own = rr.Sidecar({**own.description, "episodes": episodes}, own.file)
    return own.dataset(
        columns,
        group.lengths,
        episode_meta=[meta | kept for meta, kept in zip(metas, own.episode_meta, strict=True)],
        roles=roles,
        # Version 1 kept no alignment. The writer never adds `is_terminal`, so RLDS was its source.
        alignment="final-state" if "is_terminal" in columns else "action",
        has_terminals=has_terminals,
    )


def _standard_roles(specs: Mapping[str, rr.Spec]) -> dict[str, str]:
    """Return the roles of the fields that RLDS defines, where they have their usual form."""
    return {
        name: role
        for name, role in _STANDARD_ROLES.items()
        if name in specs
        and not specs[name].shape
        and (specs[name].kind == "text") == (role == "instruction")
    }


def _feature_meta(leaves: Sequence[schema.Leaf]) -> dict[str, Any]:
    """Return the metadata from which the writer restores descriptions and unusual paths."""
    descriptions = {
        leaf.name: leaf.description for leaf in leaves if leaf.in_steps and leaf.description
    }
    paths = {
        leaf.key: list(leaf.path or leaf.key.split("/"))
        for leaf in leaves
        if leaf.path or not leaf.key.startswith((schema.STEPS, schema.METADATA))
    }
    return {key: value for key, value in ((DESCRIPTIONS, descriptions), (PATHS, paths)) if value}


def _chosen(shards: int | Sequence[int] | None, count: int) -> Sequence[int]:
    if not isinstance(shards, Iterable):
        return range(count if shards is None else min(count, whole_number("shards", shards, 1)))
    numbers = [whole_number("a shard's number", number) for number in shards]
    if any(number >= count for number in numbers):
        raise rr.UsageError(f"there is no shard {max(numbers)}: the split has {count}, from 0")
    return numbers


def _entries(
    split: Sequence[info.Shard],
    chosen: Sequence[int],
    leaves: Sequence[schema.Leaf],
    beside: IndexFile | None,
) -> list[Entry]:
    """Return every episode that the chosen shards should hold. A bad one raises when it is read."""
    shards, faults = [split[number] for number in chosen], rr.FaultList()

    def index(number: int) -> ShardIndex:
        with faults.catch():
            return index_shard(split[number], number, leaves, beside)
        return ShardIndex(ShardFile(split[number].file))

    # With an index beside it, a remote shard costs only the round trip that asks for its size.
    threads = _REMOTE_THREADS if beside and beside.file.is_remote else None
    indexes = []
    with progress_bar(
        "Indexing shards", len(shards), None if len(shards) > 4 else False
    ) as advance:
        for found in ordered_map(index, chosen, threads):
            indexes.append(found)
            advance(1)
    records = [record for found in indexes for record in found.records]
    missing = sum(shard.episodes for shard in shards) - len(records)
    if faults or missing > _MAX_MISSING or not any(isinstance(r, Record) for r in records):
        errors = [*records, *(found.cut_short for found in indexes)]
        faults += (fault for e in errors if isinstance(e, rr.DataError) for fault in e.faults)
        rr.FaultList(sorted(set(faults), key=str)).raise_if_any()
    entries: list[Entry] = []
    for (_, count), (file, own, cause) in zip(shards, indexes, strict=True):
        entries += ((file, r) for r in [*own, *([cause] * (count - len(own)) if cause else [])])
    return entries


def check_rlds(
    source: rr.Source, *, config: str | None = None, version: str | None = None
) -> Iterator[rr.Fault]:
    """Yield the TFRecord files that no split lists, and the faults of the indexes beside them."""
    folder = info.find_folder(source, config, version)
    splits, faults = info.read_info(folder).splits, rr.FaultList()
    for file in (folder / index_name(split) for split in splits):
        with faults.catch():
            if file.exists():
                IndexFile(file)
    yield from faults
    files = folder.glob("*.tfrecord*")
    listed = {stored_file(shard) for shards in splits.values() for shard in shards}
    for file in files:
        if file not in listed:
            yield rr.Fault(str(file), None, None, f"stray: {info.FILE} does not list it")
