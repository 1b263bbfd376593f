"""Writing the `calvin-tfrecord` format."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import rollreg as rr
from rollreg import codecs
from rollreg_calvin.records import FORMAT, LAST, SIDECAR, TENSORS, TEXT

_Shapes = tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]


class RecordWriter(rr.Writer):
    """Writes an uncompressed file for each episode, with a `tf.train.Example` for each step.

    A hidden sidecar beside them keeps the metadata, and which episodes share frames.
    """

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        first = next(iter(splits.values()))
        specs, actions = first.specs, first.roles.actions
        action = actions[0] if len(actions) == 1 else "action"
        text = first.roles.one("instruction") or TEXT
        self._names = dict(zip((action, *TENSORS[1:], text), (*TENSORS, TEXT), strict=True))
        # CALVIN's episodes are named by their place in the annotations, which a subset keeps.
        self._by_id = {split: _has_calvin_ids(data) for split, data in splits.items()}
        refusals = [
            f"it needs the field {name!r} as {'text' if key == TEXT else 'numbers of one shape'}: "
            "rename a field to that, or choose a general format such as packed"
            for name, key in self._names.items()
            if not all(_fits(key, data.specs.get(name)) for data in splits.values())
        ]
        refusals += (
            f"episode {episode.id!r} has no steps: leave it out with --episodes"
            for data in splits.values()
            for episode in data.episodes
            if episode.readable and not len(episode)
        )
        refusals += self.unstorable_metadata(splits)
        left_out = [name for name in specs if name not in (*self._names, LAST)]
        notes = [f"this format has no place for {', '.join(left_out)}"] if left_out else []
        notes += (
            f"{name!r} is written as {key!r}" for name, key in self._names.items() if name != key
        )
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
        for split, own in self.by_split(parts).items():
            entries = [(position, part) for part in own for position in part.positions]
            order = sorted(range(len(entries)), key=lambda i: entries[i][0])
            data = rr.concat(part.dataset for part in own).subset(order)
            description = rr.Sidecar.describe(data, self._names)
            for i, episode in zip(order, description["episodes"], strict=True):
                position, part = entries[i]
                episode["id"] = name = episode["id"] if self._by_id[split] else f"{position:07d}"
                layout[str(Path(split or "", f"{name}.tfrecord"))] = (
                    part.folder / f"{position}.part"
                )
            sidecar = rr.Sidecar.save(scratch / f"{len(layout)}.part", FORMAT, 1, description)
            layout[str(Path(split or "", SIDECAR))] = sidecar
        return layout


def _has_calvin_ids(data: rr.Dataset) -> bool:
    ids = [episode.id for episode in data.episodes]
    return len(set(ids)) == len(ids) and all(re.fullmatch("[0-9]{7}", name) for name in ids)


def _fits(name: str, spec: rr.Spec | None) -> bool:
    """Return whether a field with this spec can be written under the key `name`."""
    if spec is None or spec.varies:
        return False
    return spec == rr.Spec((), object) if name == TEXT else spec.dtype.kind in "biufV"


def serialize_example(
    action: ArrayLike,
    robot_obs: ArrayLike,
    rgb_static: ArrayLike,
    rgb_gripper: ArrayLike,
    instruction: str | bytes,
    terminate_episode: int,
) -> bytes:
    """Serialise one step as the `tf.train.Example` that `write_tfrecords` writes for it.

    It needs no TensorFlow. Each array keeps its shape and dtype, as in `tf.io.serialize_tensor`.

    Args:
        action: The frame's `actions`, which CALVIN stores as float64 (7,).
        robot_obs: The robot's state, float64 (15,).
        rgb_static: The fixed camera's picture, uint8 (200, 200, 3).
        rgb_gripper: The gripper's picture, uint8 (84, 84, 3).
        instruction: Text, which is stored as UTF-8, or bytes, which are stored as they are.
        terminate_episode: 1 or True on an episode's last step, else 0 or False.

    Returns:
        The Example, without TFRecord's framing, as `tf.io.TFRecordWriter.write` takes it.

    Raises:
        UsageError: If an array does not hold numbers, or `instruction` is neither text nor bytes.
    """
    if isinstance(instruction, bytes):
        instruction = instruction.decode("utf-8", "surrogateescape")
    if not isinstance(instruction, str):
        raise rr.UsageError(f"instruction must be text or bytes, not {type(instruction).__name__}")
    arrays = map(np.asarray, (action, robot_obs, rgb_static, rgb_gripper))
    tensors = [array.astype(array.dtype.newbyteorder("="), copy=False) for array in arrays]
    shapes = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
    example = _template(shapes, instruction, int(terminate_episode)).copy()
    example[1::2] = map(codecs.array_bytes, tensors)
    return b"".join(example)


def _records(tensors: Sequence[rr.Array], texts: rr.Array, ends: bool) -> list[codecs.Bytes]:
    """Return the steps' records in pieces, without copying the tensors' bytes.

    `ends` says whether the last of these steps is the last of its episode.
    """
    shapes = tuple((tensor.shape[1:], tensor.dtype) for tensor in tensors)
    pieces: list[codecs.Bytes] = []
    for step, (text, *values) in enumerate(zip(texts, *map(_step_bytes, tensors), strict=True), 1):
        example = _template(shapes, text, ends and step == len(texts)).copy()
        example[1::2] = values
        example[:5] = [b"".join(example[:5])]  # Joining the two vectors beats handling each piece.
        pieces += codecs.frame_record(example)
    return pieces


def _step_bytes(tensor: rr.Array) -> list[memoryview]:
    data, size = codecs.array_bytes(tensor), tensor[0].nbytes
    return [data[step * size : (step + 1) * size] for step in range(len(tensor))]


@lru_cache(maxsize=64)
def _template(shapes: _Shapes, text: str, last: int) -> list[codecs.Bytes]:
    """Return an Example in pieces, of which every other is left empty for a tensor's bytes."""
    features: dict[str, Any] = {
        name: [[codecs.tensor_prefix(shape, dtype), codecs.array_bytes(np.empty(shape, dtype))]]
        for name, (shape, dtype) in zip(TENSORS, shapes, strict=True)
    }
    features |= {TEXT: [text.encode("utf-8", "surrogateescape")], LAST: np.array([last], np.int64)}
    runs = groupby(codecs.encode_example(features), lambda piece: isinstance(piece, memoryview))
    return [b"" if is_tensor else b"".join(pieces) for is_tensor, pieces in runs]
