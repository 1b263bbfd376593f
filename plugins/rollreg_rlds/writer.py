"""Writing the `rlds` format."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import write_pieces
from rollreg_rlds import info, planning, schema, sidecar
from rollreg_rlds.encoding import LARGEST_RECORD, ExampleBuilder
from rollreg_rlds.reader import DESCRIPTIONS
from rollreg_rlds.schema import Leaf

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_SPLIT = re.compile(r"(?!all$)[\w-]+")  # To TFDS, "all" means every split.
_SHARD = "shard.part"
_FRAMING = 16  # The bytes around each record, which TFDS does not count.


class RldsWriter(rr.Writer):
    """A TFDS folder, with a shard for each part.

    The destination is the dataset's folder, and gets a folder for the version; or, if it is named
    like a version, it is that folder.

    Args:
        name: What TFDS calls the dataset. By default, its folder's name.
        version: By default "1.0.0".
        split: The name for a dataset that is converted alone. By default "train".
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        version: str | None = None,
        split: str | None = None,
    ) -> None:
        if name is not None and not _NAME.fullmatch(str(name)):
            raise rr.UsageError(f"a TFDS name is like my_robot_2, in lower case, not {name!r}")
        if version is not None and not info.VERSION.fullmatch(str(version)):
            raise rr.UsageError(f"a TFDS version is like 1.0.0, not {version!r}")
        self._name, self._version = name or "", version or ""
        self._split = None if split is None else str(split)

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        notes, data = list(self._place(splits, dest)), next(iter(splits.values()))
        self._names = planning.field_names(data.specs)
        self._meta = planning.metadata_leaves(splits)
        self._fields: dict[str, Leaf] = {}
        refusals = self.unstorable_metadata(splits)
        for name, written in self._names.items():
            leaf = planning.field_leaf(written, [split.specs[name] for split in splits.values()])
            if isinstance(leaf, str):
                refusals.append(f"the field {name!r} {leaf}: leave it out with --fields")
            else:
                self._fields[name] = leaf
            if written != name:
                notes.append(
                    f"{name!r} is written as {written!r}: choose another name with --rename"
                )
        if added := [flag for flag in planning.FLAGS if flag not in self._names.values()]:
            notes.append(f"added {' and '.join(added)}, which RLDS requires")
        refusals += (
            f"TFDS cannot name a split {name!r}: convert it alone, with -w split=NAME"
            for name in map(self._split_name, splits)
            if not _SPLIT.fullmatch(name)
        )
        refusals += self._oversized(splits)
        return rr.Plan(fields=self._names, refusals=refusals, notes=notes)

    def _place(self, splits: rr.Splits, dest: Path) -> Iterator[str]:
        """Settle the name, version and folder, and yield what the user should know of them."""
        is_version = bool(info.VERSION.fullmatch(dest.name))
        if is_version and self._version not in ("", dest.name):
            raise rr.UsageError(f"the folder {dest.name} cannot hold version {self._version}")
        self._version = dest.name if is_version else self._version or "1.0.0"
        self._folder = Path("" if is_version else self._version)
        folder = (dest.parent if is_version else dest).name
        if not self._name:
            name = re.sub(r"[^a-z0-9]+", "_", folder.lower()).strip("_")
            self._name = name if _NAME.fullmatch(name) else f"dataset_{name}".strip("_")
        if self._name != folder:
            yield f"the dataset is named {self._name!r}: tfds.load needs a folder of that name"
        if None not in splits and self._split is not None:
            raise rr.UsageError("the writer's split= names a lone dataset, but these have names")
        origin = splits[None].origin if None in splits and self._split is None else None
        if origin and (old := origin.options.get("split", "train")) != "train":
            yield f"the split {old!r} is written as 'train': choose another name with -w split=NAME"

    def _split_name(self, split: str | None) -> str:
        return split or self._split or "train"

    def _oversized(self, splits: rr.Splits) -> Iterator[str]:
        """The episodes whose uncompressed fields alone are too much for a record."""
        step = sum(
            rr.Spec(leaf.shape, leaf.dtype).nbytes
            for leaf in self._fields.values()
            if leaf.encoding == "bytes" or (leaf.encoding == "none" and leaf.dtype.kind == "f")
        )
        for data in splits.values():
            large = [e.id for e in data.episodes if e.readable and len(e) * step > LARGEST_RECORD]
            if large:
                yield (
                    f"a record holds 2 GB, less than the episodes {rr.support.abridged(large)}: "
                    "leave fields out with --fields, or those with --episodes"
                )

    def write_part(self, part: rr.Part) -> dict[str, Any]:
        """Write a shard. Return the keys of metadata, and the kinds of image, that it holds."""
        formats: dict[str, set[str]] = {}
        present = {leaf.name: leaf for leaf in self._fields.values()}
        with (part.folder / _SHARD).open("wb") as file:
            for episode in part.dataset.episodes:
                example = ExampleBuilder()
                try:
                    example.add_episode(episode, self._fields)
                    example.add_flags(len(episode), present)
                    for key, leaf in self._meta.items():
                        example.add_value(leaf, episode.meta[key])
                    write_pieces(file, example.record())
                except rr.DataError as error:
                    error.locate(episode=episode.id)
                    raise
                for key, found in example.image_formats.items():
                    formats.setdefault(key, set()).update(found)
        return {"meta": list(self._meta), "images": {k: sorted(v) for k, v in formats.items()}}

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        # Mending a bad episode can add a key that parts from before the repair do not hold.
        keys = [key for key in self._meta if all(key in part.summary["meta"] for part in parts)]
        layout, splits, labels = {}, [], {}
        for split, group in groupby(parts, lambda part: self._split_name(part.split)):
            own = list(group)
            for number, part in enumerate(own):
                layout[info.shard_name(self._name, split, number, len(own))] = part.folder / _SHARD
            splits.append(_split_info(split, own))
            data = rr.concat(part.dataset for part in own)
            labels[split] = sidecar.describe(data, self._names, keys)
        meta = parts[0].dataset.meta
        about = {key: meta[key] for key in info.ABOUT if _is_text(meta.get(key))}
        about |= {"name": self._name, "version": self._version, "fileFormat": "tfrecord"}
        leaves = [*self._step_leaves(parts, meta.get(DESCRIPTIONS)), *(self._meta[k] for k in keys)]
        documents = {
            info.FILE: json.dumps(about | {"splits": splits}, indent=2),
            schema.FILE: json.dumps(schema.schema_json(leaves), indent=2),
            sidecar.FILE: json.dumps({"version": sidecar.VERSION, "splits": labels}),
        }
        for name, text in documents.items():
            layout[name] = scratch / f"{name}.part"
            layout[name].write_text(text)
        return {str(self._folder / name): path for name, path in layout.items()}

    def _step_leaves(self, parts: Sequence[rr.Part], descriptions: Any) -> Iterator[Leaf]:
        for name, leaf in self._fields.items():
            formats = {kind for part in parts for kind in part.summary["images"].get(leaf.key, ())}
            text = descriptions.get(name) if isinstance(descriptions, Mapping) else None
            yield replace(
                leaf,
                image_format=formats.pop() if len(formats) == 1 else "",
                description=str(text) if _is_text(text) else "",
            )
        for flag in planning.FLAGS:
            if flag not in self._names.values():
                yield Leaf(schema.STEPS + flag, np.dtype(bool), depth=1)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value == planning.as_utf8(value)


def _split_info(name: str, parts: Sequence[rr.Part]) -> dict[str, Any]:
    lengths = [len(part.positions) for part in parts]
    size = sum((part.folder / _SHARD).stat().st_size for part in parts) - _FRAMING * sum(lengths)
    return {
        "name": name,
        "shardLengths": list(map(str, lengths)),
        "numBytes": str(size),
        "filepathTemplate": info.TEMPLATE,
    }
