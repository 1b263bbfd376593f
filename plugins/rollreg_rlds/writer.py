"""Writing the `rlds` format."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import rollreg as rr
from rollreg.codecs import jpeg_quality, write_pieces
from rollreg_rlds import index_file, info, openvla, planning, schema, sidecar
from rollreg_rlds.encoding import RecordBuilder
from rollreg_rlds.features import Features
from rollreg_rlds.index import index_record
from rollreg_rlds.reader import DESCRIPTIONS
from rollreg_rlds.schema import Leaf
from rollreg_rlds.shards import FRAMING

_NAME = re.compile(r"[a-z][a-z0-9_]*")
# TFDS wants a letter or digit in a split's name, and takes "all" for every split.
_SPLIT = re.compile(r"(?!all$)(?=.*[^\W_])[\w-]+", re.IGNORECASE)
_SHARD, _INDEX = "shard.part", "index.part"


class RldsWriter(rr.Writer):
    """Writes a TFDS folder, with a shard for each part and an index for each split.

    The destination is the dataset's folder, and gets a folder for the version; or, if it is named
    like a version, it is that folder.

    Args:
        name: What TFDS calls the dataset. By default, its folder's name.
        version: By default "1.0.0".
        split: The name for a dataset that is converted alone. By default "train".
        images: "jpeg" turns colour frames that are not JPEG yet into JPEG, which is lossy. By
            default, or with "keep", the source's JPEG and PNG files stay, and the rest become PNG.
        quality: For JPEG, from 1 to 100. By default 95.
        task: A text field, or a key of the episodes' metadata, to copy into the feature
            `language_instruction`. By default, the field that has the role `instruction`.
        profile: "openvla" writes what the input pipeline of OpenVLA and Octo loads: float32, JPEG,
            `action`, a nested `observation`, a `language_instruction` and a split `train`.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        version: str | None = None,
        split: str | None = None,
        images: Literal["keep", "jpeg"] | None = None,
        quality: int | None = None,
        task: str | None = None,
        profile: Literal["openvla"] | None = None,
    ) -> None:
        if name is not None and not _NAME.fullmatch(str(name)):
            raise rr.UsageError(f"a TFDS name is like my_robot_2, in lower case, not {name!r}")
        if version is not None and not info.VERSION.fullmatch(str(version)):
            raise rr.UsageError(f"a TFDS version is like 1.0.0, not {version!r}")
        if images not in (None, "keep", "jpeg"):
            raise rr.UsageError(f"images= is keep or jpeg, not {images!r}")
        if profile not in (None, "openvla"):
            raise rr.UsageError(f"profile= is openvla, not {profile!r}")
        self._name, self._version = name or "", version or ""
        self._split = None if split is None else str(split)
        self._task = None if task is None else str(task)
        self._for_openvla = profile is not None
        self._quality = jpeg_quality(images or ("jpeg" if profile else None), quality)

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        notes = [*self._choose_folder(dest), *self._name_splits(splits)]
        self._features = features = Features(splits, self._quality, self._task, self._for_openvla)
        refusals = [*self.unstorable_metadata(splits), *features.refusals]
        refusals += (
            f"TFDS cannot name a split {name!r}: convert it alone, with -w split=NAME"
            for name in self._splits.values()
            if not _SPLIT.fullmatch(name)
        )
        if self._for_openvla:
            refusals += openvla.refusals(features.names.values(), self._splits.values())
            refusals += {openvla.ARRIVAL for data in splits.values() if data.alignment == "arrival"}
        return rr.Plan(
            fields=features.names,
            splits={old: new for old, new in self._splits.items() if old is not None},
            refusals=refusals,
            notes=[*notes, *features.notes],
            lossy=features.lossy,
        )

    def _choose_folder(self, dest: Path) -> Iterator[str]:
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
        if self._name == folder:
            return
        if not self._for_openvla:
            yield f"the dataset is named {self._name!r}: tfds.load needs a folder of that name"
        elif is_version:
            place = f"{self._name}/{self._version}"
            raise rr.UsageError(
                f"OpenVLA finds a dataset by its name: write it to a folder {place}"
            )
        else:
            self._folder = self._name / self._folder
            yield f"OpenVLA finds a dataset by its name, so it goes into the folder {self._folder}"

    def _name_splits(self, splits: rr.Splits) -> Iterator[str]:
        """Settle the name of each split, and yield a note for each that changes."""
        self._splits: dict[str | None, str] = {}
        if None in splits:
            self._splits[None] = "train" if self._split is None else self._split
            origin = splits[None].origin if self._split is None else None
            if origin and (old := origin.options.get("split", "train")) != "train":
                advice = "choose another name with -w split=NAME"
                yield f"the split {old!r} is written as 'train': {advice}"
            return
        if self._split is not None:
            raise rr.UsageError("the writer's split= names a lone dataset, but these have names")
        names = [str(split) for split in splits]
        renamed = openvla.split_names(names) if self._for_openvla else {}
        for old in names:
            self._splits[old] = new = renamed.get(old, old)
            if new != old:
                yield f"the split {old!r} is written as {new!r}, which OpenVLA looks for"

    def write_part(self, part: rr.Part) -> dict[str, Any]:
        """Write a shard and its index. Return the keys of metadata and kinds of image it holds."""
        formats: dict[str, set[str]] = {}
        offsets = [0]
        with (part.folder / _SHARD).open("wb") as file:
            for episode in part.dataset.episodes:
                with _naming(episode), closing(RecordBuilder(part.folder)) as record:
                    self._features.fill(record, episode, part.dataset)
                    write_pieces(file, pieces := record.finish())
                offsets.append(offsets[-1] + sum(map(len, pieces)))
                for key, found in record.image_formats.items():
                    formats.setdefault(key, set()).update(found)
        self._write_index(part, offsets)
        images = {key: sorted(found) for key, found in formats.items()}
        return {"meta": list(self._features.meta), "images": images}

    def _write_index(self, part: rr.Part, offsets: list[int]) -> None:
        records = []
        leaves = sorted(self._features.leaves(), key=lambda leaf: leaf.key)
        with (
            rr.locate(part.folder / _SHARD).reader() as shard,
            (part.folder / _INDEX).open("wb") as out,
        ):
            for episode, (start, stop) in zip(
                part.dataset.episodes, pairwise(offsets), strict=True
            ):
                with _naming(episode):
                    record = shard.map(start, stop - start)  # One at a time, to bound the memory.
                    records.append(index_record(record, start, "RLDS", leaves, out))
            index_file.finish_index(out, leaves, shard.size, records)

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        features = self._features
        # Repairing a bad episode can add a key that the parts written before that lack.
        keys = [key for key in features.meta if all(key in part.summary["meta"] for part in parts)]
        layout, labels = {}, {}
        splits: list[dict[str, Any]] = []
        for source_split, own in self.by_split(parts).items():
            split = self._splits[source_split]
            for number, part in enumerate(own):
                layout[info.shard_name(self._name, split, number, len(own))] = part.folder / _SHARD
            layout[index_file.index_name(split)] = index_file.join_indexes(
                (part.folder / _INDEX for part in own), scratch / f"{len(splits)}.{_INDEX}"
            )
            splits.append(_split_info(split, own))
            data = rr.concat(part.dataset for part in own)
            labels[split] = rr.Sidecar.describe(data, features.names, omit=keys)
        meta = parts[0].dataset.meta
        about = {key: meta[key] for key in info.ABOUT if _is_text(meta.get(key))}
        about |= {"name": self._name, "version": self._version, "fileFormat": "tfrecord"}
        leaves = [*self._described_fields(parts), *features.added.values()]
        leaves += (features.meta[key] for key in keys)
        documents = {
            info.FILE: json.dumps(about | {"splits": splits}, indent=2),
            schema.FILE: json.dumps(schema.schema_json(leaves), indent=2),
            sidecar.FILE: json.dumps({"version": sidecar.VERSION, "splits": labels}),
        }
        for name, text in documents.items():
            layout[name] = scratch / f"{name}.part"
            layout[name].write_text(text)
        return {str(self._folder / name): path for name, path in layout.items()}

    def _described_fields(self, parts: Sequence[rr.Part]) -> Iterator[Leaf]:
        """Yield each field's feature, with its kind of image and the source's description of it."""
        descriptions = parts[0].dataset.meta.get(DESCRIPTIONS)
        for name, leaf in self._features.fields.items():
            formats = {kind for part in parts for kind in part.summary["images"].get(leaf.key, ())}
            text = descriptions.get(name) if isinstance(descriptions, Mapping) else None
            yield replace(
                leaf,
                image_format=formats.pop() if len(formats) == 1 else "",
                description=str(text) if _is_text(text) else "",
            )


@contextmanager
def _naming(episode: rr.Episode) -> Iterator[None]:
    """Add the episode's id to any `DataError` from the block."""
    try:
        yield
    except rr.DataError as error:
        error.locate(episode=episode.id)
        raise


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value == planning.as_utf8(value)


def _split_info(name: str, parts: Sequence[rr.Part]) -> dict[str, Any]:
    lengths = [len(part.positions) for part in parts]
    size = sum((part.folder / _SHARD).stat().st_size for part in parts) - FRAMING * sum(lengths)
    return {
        "name": name,
        "shardLengths": list(map(str, lengths)),
        "numBytes": str(size),
        "filepathTemplate": info.TEMPLATE,
    }
