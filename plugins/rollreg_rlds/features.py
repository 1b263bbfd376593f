"""The features that a conversion writes, and how an episode's values get into them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import rollreg as rr
from rollreg.codecs import ExampleWriter, fits_jpeg, lossy_jpeg_note, stored_formats
from rollreg.support import abridged
from rollreg_rlds import encoding, openvla, planning
from rollreg_rlds.planning import FLAGS, INSTRUCTION
from rollreg_rlds.reader import PATHS
from rollreg_rlds.schema import STEPS, TEXT, Leaf

_INSTRUCTION_LEAF = Leaf(STEPS + INSTRUCTION, TEXT, depth=1)


class Features:
    """The feature for each field and key of metadata, and those that are added.

    Args:
        splits: What is converted.
        quality: The quality at which colour frames become JPEG, or None to lose nothing.
        task: The text that becomes `language_instruction`, if the user named one.
        for_openvla: Whether to follow the rules of `profile="openvla"`.

    Attributes:
        names: The name under which each field is written.
        fields: The feature of each field.
        added: The features of a step that are no field's, by name.
        meta: The feature of each key of metadata that the records hold.
        lossy: The fields that will not read back equal.
        notes: What the user should know.
        refusals: What cannot be written, each with the way out.
    """

    def __init__(
        self, splits: rr.Splits, quality: int | None, task: str | None, for_openvla: bool
    ) -> None:
        first = next(iter(splits.values()))
        paths = planning.source_paths(first.meta.get(PATHS))
        wanted = openvla.field_names(first) if for_openvla else None
        self.names = planning.field_names(first.specs, wanted)
        self.meta = planning.metadata_leaves(splits, paths)
        self.fields: dict[str, Leaf] = {}
        self.notes: list[str] = []
        self.refusals: list[str] = []
        for name, written in self.names.items():
            leaf = planning.field_leaf(written, [data.specs[name] for data in splits.values()])
            if for_openvla and isinstance(leaf, Leaf):
                leaf = openvla.loadable_leaf(leaf)
            if isinstance(leaf, str):
                self.refusals.append(f"the field {name!r} {leaf}: leave it out with --fields")
            else:
                self.fields[name] = replace(leaf, path=paths.get(leaf.key, ()))
            if written != name:
                advice = "choose another name with --rename"
                self.notes.append(f"{name!r} is written as {written!r}: {advice}")
        flags = [flag for flag in FLAGS if flag not in self.names.values()]
        self.added = {flag: Leaf(STEPS + flag, np.dtype(bool), depth=1) for flag in flags}
        if flags:
            self.notes.append(f"added {' and '.join(flags)}, which RLDS requires")
        self._task = planning.Task()
        if task is None and _should_copy_instruction(first):
            task = first.roles.one("instruction")
        if for_openvla or task is not None:
            self._add_instruction(planning.find_task(splits, task))
        self._qualities = {
            name: quality if quality and _needs_encoding(splits, name) else None
            for name, leaf in self.fields.items()
            if leaf.encoding == "image"
        }
        self.lossy = [name for name, own in self._qualities.items() if own]
        if self.lossy:
            self.notes.append(lossy_jpeg_note(self.lossy, quality))
        if cast := [n for n, leaf in self.fields.items() if leaf.dtype != first.specs[n].dtype]:
            self.lossy += cast
            self.notes.append(f"lossy: float32 replaces the dtype of {', '.join(map(repr, cast))}")
        self.refusals += self._oversized(splits)

    def _add_instruction(self, task: planning.Task) -> None:
        if task.field == INSTRUCTION:
            return
        if any(name.partition("/")[0] == INSTRUCTION for name in self.names.values()):
            self.refusals.append(
                f"{INSTRUCTION} would be {task}, but another field has that name: "
                "give it a new one with --rename"
            )
        self._task, self.added[INSTRUCTION] = task, _INSTRUCTION_LEAF
        self.notes.append(f"{INSTRUCTION} is {task}: choose another with -w task=NAME")

    def _oversized(self, splits: rr.Splits) -> Iterator[str]:
        """Yield a refusal for the episodes whose uncompressed fields alone overfill a record."""
        step = sum(map(_least_bytes, self.fields.values()))
        for data in splits.values():
            limit = ExampleWriter.LIMIT
            if large := [e.id for e in data.episodes if e.readable and len(e) * step > limit]:
                yield (
                    f"a record holds 2 GB, less than the episodes {abridged(large)}: "
                    "leave fields out with --fields, or those with --episodes"
                )

    def leaves(self) -> list[Leaf]:
        """Return all the features."""
        return [*self.fields.values(), *self.added.values(), *self.meta.values()]

    def fill(self, record: encoding.RecordBuilder, episode: rr.Episode, data: rr.Dataset) -> None:
        """Add all the features of one of a dataset's episodes to its record."""
        targets = {name: [leaf] for name, leaf in self.fields.items()}
        if self._task.field is not None:
            targets[self._task.field].append(_INSTRUCTION_LEAF)
        elif INSTRUCTION in self.added:
            record.add_value(_INSTRUCTION_LEAF, self._task.text_of(episode), len(episode))
        record.add_fields(episode, data.specs, targets, self._qualities)
        for flag, step in zip(FLAGS, (slice(1), slice(-1, None)), strict=True):
            if flag in self.added:
                (values := np.zeros(len(episode), bool))[step] = True
                record.add(self.added[flag], values)
        for key, leaf in self.meta.items():
            record.add_value(leaf, episode.meta[key])


def _should_copy_instruction(data: rr.Dataset) -> bool:
    """Return whether to copy the instruction to its usual name. An RLDS source keeps its tree."""
    is_rlds = data.origin is not None and data.origin.format == "rlds"
    is_text = data.specs.get(data.roles.one("instruction") or "") == rr.Spec((), TEXT)
    return is_text and not is_rlds and INSTRUCTION not in data.specs


def _needs_encoding(splits: rr.Splits, field: str) -> bool:
    """Return whether a field is colour frames that are not JPEG yet."""
    is_colour = all(fits_jpeg(data.specs[field]) for data in splits.values())
    return is_colour and stored_formats(splits.values(), field) != {"jpeg"}


def _least_bytes(leaf: Leaf) -> int:
    """Return the fewest bytes that a record spends on one step of a feature."""
    if leaf.encoding in ("image", "zlib") or leaf.dtype == TEXT:
        return 0
    is_varints = leaf.encoding == "none" and leaf.dtype.kind in "biu"
    return rr.Spec(leaf.shape, np.uint8 if is_varints else leaf.dtype).nbytes
