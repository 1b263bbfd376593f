"""Reading the `calvin-tfrecord` format."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rollreg as rr
from rollreg import codecs
from rollreg.columns import Access, Block, EpisodeGroup, Layout, survey

TENSORS = ("action", "robot_obs", "rgb_static", "rgb_gripper")
TEXT, LAST = "instruction", "terminate_episode"
FORMAT = "calvin-tfrecord"
SIDECAR = ".episodes.json"  # It is hidden, so that a listing of the folder has only the records.
_ROLES = {
    "action": "action:target",
    "robot_obs": "state",
    "rgb_static": "camera",
    "rgb_gripper": "camera",
    TEXT: "instruction",
    LAST: "last",
}
_FILE_NAME = re.compile(r"[0-9]+\.tfrecord(\.gz)?")


def _has_records(folder: rr.Source) -> bool:
    return folder.has_entry(lambda file: _FILE_NAME.fullmatch(file.name))


def list_splits(source: rr.Source) -> list[str]:
    """List the folders with records, unless the source has records itself."""
    return [] if _has_records(source) else source.folders(_has_records)


def is_records(source: rr.Source) -> bool:
    """Return whether it is a record file, a folder of them, or a folder of such folders."""
    if _FILE_NAME.fullmatch(source.name) or _has_records(source):
        return True
    return source.has_only_folders(_has_records)


def _files(source: rr.Source) -> list[rr.Source]:
    if source.is_file():
        return [source]
    return [file for file in source.glob("*") if file.name.endswith((".tfrecord", ".tfrecord.gz"))]


def open_records(source: rr.Source, *, split: str | None = None) -> rr.Dataset:
    """Open record files, each as an episode.

    Args:
        source: One file, a folder of them, or the folder above the splits.
        split: The name of a split's folder.
    """
    files = _files(source / (split or ""))
    if not files:
        raise rr.DataError("expected files named like 0000000.tfrecord", source)
    group = _RecordFiles(files)
    ids = [file.name.partition(".tfrecord")[0] for file in files]
    columns, file = group.columns(), files[0].parent / SIDECAR
    if not file.exists():
        return rr.Dataset(columns, group.lengths, ids=ids, roles=_ROLES, has_terminals=False)
    sidecar = _for_files(rr.Sidecar.load(file, FORMAT), ids, group.lengths)
    return sidecar.dataset(columns, group.lengths, roles=_ROLES)


def _for_files(
    sidecar: rr.Sidecar, ids: list[str], lengths: Sequence[int | rr.DataError]
) -> rr.Sidecar:
    """Return the sidecar of the files that are there now. One that was added overlaps no other."""
    known = dict(zip(sidecar.ids, sidecar.description["episodes"], strict=True))
    free, episodes = max(sidecar.stored_at, default=0) + max(sidecar.lengths, default=0), []
    for id, length in zip(ids, lengths, strict=True):
        entry, steps = known.get(id), 0 if isinstance(length, rr.DataError) else length
        if entry is None or steps not in (0, entry["length"]):
            entry, free = {"id": id, "length": steps, "stored_at": free, "meta": {}}, free + steps
        episodes.append(entry)
    return rr.Sidecar({**sidecar.description, "episodes": episodes}, sidecar.file)


def check_records(source: rr.Source, *, split: str | None = None) -> Iterator[rr.Fault]:
    """Yield a fault for each file that a trainer would read, though it is not numbered."""
    for file in _files(source / (split or "")):
        if file != source and not _FILE_NAME.fullmatch(file.name):
            yield rr.Fault(str(file), None, None, "stray: it is not numbered like an episode")


def _open(source: rr.Source) -> codecs.RangeReader:
    """Open a record file for reading, or its inflated copy if it is gzipped."""
    with source.reader() as file:
        gzipped = codecs.is_gzipped(file)
    reader = (codecs.gunzipped(source) if gzipped else source).reader()
    reader.name = str(source)
    return reader


def _read_step(file: codecs.RangeReader, offset: int, fields: Iterable[str]) -> dict[str, rr.Array]:
    """Read some fields of the record at `offset`."""
    features = codecs.parse_example(codecs.read_record(file, offset), file.name)
    step = {}
    for name in fields:
        items: Any = []
        if name in features:
            items = features[name].ints() if name == LAST else features[name].strings()
        if len(items) != 1:
            problem = f"expected one value in the record at offset {offset}, found {len(items)}"
            raise rr.DataError(problem, file.name, field=name)
        if name in TENSORS:
            step[name] = codecs.parse_tensor(items[0], file.name)
        else:
            value = str(items[0], "utf-8", "surrogateescape") if name == TEXT else items[0]
            step[name] = np.array(value, object if name == TEXT else np.int64)
    return step


class _RecordFiles(EpisodeGroup):
    """The fields of episodes that are a file each, with a record for each step."""

    def __init__(self, files: list[rr.Source]) -> None:
        self._files = files
        self._offsets: dict[int, rr.Rows] = {}
        super().__init__(survey([self._layout(i) for i in range(len(files))], uniform=True))

    def _layout(self, episode: int) -> Layout | rr.DataError:
        """Find an episode's records, and take its specs from the last."""
        source = self._files[episode]
        try:
            with _open(source) as file:
                offsets = self._offsets[episode] = codecs.record_offsets(file)
                # A file that was cut between two records is valid, but lacks this mark.
                last = _read_step(file, offsets[-1], (*TENSORS, TEXT, LAST)) if len(offsets) else {}
        except rr.DataError as error:
            return rr.DataError.of(*error.faults)
        if not last or last[LAST] != 1:
            return rr.DataError(f"truncated: expected a last record with {LAST} set", source)
        return Layout(
            source, {n: (len(offsets), rr.Spec.infer(v.shape, v.dtype)) for n, v in last.items()}
        )

    def access(self, field: str) -> Access:
        return "step"

    def episode_decoded_with(self, episode: int, field: str, step: int) -> range | None:
        """Cache no image, which is stored raw. A vector costs its whole record, so it gains."""
        return None if self.specs[field].kind == "image" else range(step, step + 1)

    def episode_files(self, episode: int, field: str) -> Iterable[rr.Source]:
        return [self._files[episode]]

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        with _open(self._files[episode]) as file:
            for step in np.unique(np.concatenate(list(wanted.values()))).tolist():
                places = {name: np.flatnonzero(steps == step) for name, steps in wanted.items()}
                needed = [name for name, put in places.items() if len(put)]
                for name, value in _read_step(
                    file, int(self._offsets[episode][step]), needed
                ).items():
                    spec, put = self.specs[name], places[name]
                    if (value.shape, value.dtype) != (spec.shape, spec.dtype):
                        problem = (
                            f"expected {spec} in record {step}, found {value.dtype} {value.shape}"
                        )
                        raise rr.DataError(problem, file.name, field=name)
                    yield name, Block(value[None], np.zeros_like(put), put)
