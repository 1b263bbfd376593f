"""Writing the `calvin-tfrecord` format."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg_calvin.records import LAST, TENSORS, TEXT

_Shapes = tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]


class RecordWriter(rr.Writer):
    """An uncompressed file for each episode, with an Example for each step."""

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        specs = next(iter(splits.values())).specs
        action = "actions" if "actions" in specs else "action"
        self._names = dict(zip((action, *TENSORS[1:], TEXT), (*TENSORS, TEXT), strict=True))
        # CALVIN's episodes are named by their place in the annotations, which a subset keeps.
        self._by_id = {split: _numbered(data) for split, data in splits.items()}
        refusals = [
            f"it needs the field {name!r} as {'text' if name == TEXT else 'numbers of one shape'}: "
            "rename a field to that, or choose a general format such as packed"
            for name in self._names
            if not all(_fits(name, data.specs.get(name)) for data in splits.values())
        ]
        refusals += (
            f"episode {episode.id!r} has no steps: leave it out with --episodes"
            for data in splits.values()
            for episode in data.episodes
            if episode.readable and not len(episode)
        )
        left_out = [name for name in specs if name not in (*self._names, LAST)]
        notes = [f"this format has no place for {', '.join(left_out)}"] if left_out else []
        notes += ["'actions' is written as 'action'"] if action == "actions" else []
        fields = {name: written for name, written in self._names.items() if name in specs}
        return rr.Plan(fields=fields, refusals=refusals, notes=notes, any_order=True)

    def write_part(self, part: rr.Part) -> None:
        for position, episode in zip(part.positions, part.dataset.episodes, strict=True):
            with (part.folder / f"{position}.part").open("wb") as file:
                remaining = len(episode)
                for chunk in episode.chunks(self._names):
                    *tensors, texts = chunk.values()
                    remaining -= len(texts)
                    codecs.write_pieces(file, _records(tensors, texts, ends=not remaining))

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        layout = {}
        for part in parts:
            for position, episode in zip(part.positions, part.dataset.episodes, strict=True):
                name = episode.id if self._by_id[part.split] else f"{position:07d}"
                layout[str(Path(part.split or "", f"{name}.tfrecord"))] = (
                    part.folder / f"{position}.part"
                )
        return layout


def _numbered(data: rr.Dataset) -> bool:
    ids = [episode.id for episode in data.episodes]
    return len(set(ids)) == len(ids) and all(re.fullmatch("[0-9]{7}", name) for name in ids)


def _fits(name: str, spec: rr.Spec | None) -> bool:
    if spec is None or spec.varies:
        return False
    return spec == rr.Spec((), object) if name == TEXT else spec.dtype.kind in "biufV"


def _records(tensors: Sequence[rr.Array], texts: rr.Array, ends: bool) -> list[codecs.Bytes]:
    """The pieces of the steps' records. The tensors' bytes are not copied."""
    shapes = tuple((tensor.shape[1:], tensor.dtype) for tensor in tensors)
    pieces: list[codecs.Bytes] = []
    for step, (text, *values) in enumerate(zip(texts, *map(_step_bytes, tensors), strict=True), 1):
        example = _template(shapes, text, ends and step == len(texts)).copy()
        example[1::2] = values
        pieces += codecs.frame_record(example)
    return pieces


def _step_bytes(tensor: rr.Array) -> list[memoryview]:
    data, size = codecs.array_bytes(tensor), tensor[0].nbytes
    return [data[step * size : (step + 1) * size] for step in range(len(tensor))]


@lru_cache(maxsize=64)
def _template(shapes: _Shapes, text: str, last: bool) -> list[codecs.Bytes]:
    """An Example whose every other piece is left empty, for a tensor's bytes."""
    features: dict[str, Any] = {
        name: [[codecs.tensor_prefix(shape, dtype), codecs.array_bytes(np.empty(shape, dtype))]]
        for name, (shape, dtype) in zip(TENSORS, shapes, strict=True)
    }
    features |= {TEXT: [text.encode("utf-8", "surrogateescape")], LAST: np.array([int(last)])}
    runs = groupby(codecs.encode_example(features), lambda piece: isinstance(piece, memoryview))
    return [b"" if is_tensor else b"".join(pieces) for is_tensor, pieces in runs]
