"""Writing the `rollouts` format."""

import csv
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.codecs import array_bytes, npy_header
from rollreg_pooling import manifest, tokens
from rollreg_pooling.reader import FORMAT, SIDECAR

_PLAIN_PATH = re.compile(r"\w[\w+-]{0,99}(/\w[\w+-]{0,99}){0,7}", re.ASCII)
_COLUMN = re.compile(r"[a-z][a-z0-9_]*")
_MEMBER = re.compile(r"[^\0/.\\][^\0/\\]*(/[^\0/.\\][^\0/\\]*)*")


class RolloutsWriter(rr.Writer):
    """Writes `manifest.csv`, and a `rollout.npz` with all the fields of each episode.

    An episode's `dir` is its id, if the ids are distinct plain paths, and else its position.

    Args:
        compress: Deflate the arrays. Uncompressed ones are larger, but much faster to pool.
    """

    def __init__(self, *, compress: bool = True) -> None:
        self._method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED

    def plan(self, splits: rr.Splits, dest: Path) -> rr.Plan:
        data, *others = splits.values()
        refusals = self.unstorable_metadata(splits)
        if others or None not in splits:
            refusals.append("it has no splits: convert one split at a time, with -o split=NAME")
        if not tokens.candidates(data):
            refusals.append(
                "it needs token features, which are floats (tokens, width) for each step: "
                "choose a general format such as packed"
            )
        refusals += (
            f"an npz cannot name an array {name!r}: give it another name with --rename"
            for name in data.specs
            if not (_MEMBER.fullmatch(name) and name.isprintable())
        )
        ids = [episode.id for episode in data.episodes]
        are_distinct = len({id.lower() for id in ids}) == len(ids)
        self._by_id = are_distinct and all(map(_PLAIN_PATH.fullmatch, ids))
        return rr.Plan(refusals=refusals)

    def write_part(self, part: rr.Part) -> None:
        for position, episode in zip(part.positions, part.dataset.episodes, strict=True):
            with zipfile.ZipFile(part.folder / f"{position}.part", "w") as archive:
                for name, spec in part.dataset.specs.items():
                    self._add_array(archive, episode, name, spec)

    def _add_array(
        self, archive: zipfile.ZipFile, episode: rr.Episode, name: str, spec: rr.Spec
    ) -> None:
        chunks: Iterator[rr.Array] = (chunk[name] for chunk in episode.chunks([name]))
        if spec.kind == "text":
            chunks = iter([_as_unicode(episode, name)])
        first = next(chunks, np.empty((0, *spec.fixed_shape), spec.dtype))
        entry = zipfile.ZipInfo(f"{name}.npy")  # Its date is fixed, so the bytes are too.
        entry.compress_type = self._method
        with archive.open(entry, "w", force_zip64=True) as member:
            member.write(npy_header((len(episode), *first.shape[1:]), first.dtype))
            member.write(array_bytes(first))
            member.writelines(map(array_bytes, chunks))

    def assemble(self, parts: Sequence[rr.Part], scratch: Path) -> Mapping[str, Path]:
        data = rr.concat(part.dataset for part in parts)
        description = rr.Sidecar.describe(data)
        files = [(at, part.folder / f"{at}.part") for part in parts for at in part.positions]
        layout, rows = {}, []
        for (position, file), episode, entry in zip(
            files, data.episodes, description["episodes"], strict=True
        ):
            entry["dir"] = folder = episode.id if self._by_id else f"ep{position:06d}"
            layout[f"{folder}/{manifest.ARCHIVE}"] = file
            rows.append({"dir": folder, "n_policy": str(len(episode)), **_cells(episode)})
        layout[SIDECAR] = rr.Sidecar.save(scratch / "sidecar.part", FORMAT, 1, description)
        layout[manifest.NAME] = scratch / "manifest.part"
        with layout[manifest.NAME].open("w", newline="", encoding="utf-8") as out:
            table = csv.DictWriter(out, list(dict.fromkeys(key for row in rows for key in row)))
            table.writeheader()
            table.writerows(rows)
        return layout


def _cells(episode: rr.Episode) -> dict[str, str]:
    """Return the metadata that the manifest can show. The sidecar keeps all of it, exactly."""
    return {
        key: cell
        for key, value in episode.meta.items()
        if isinstance(key, str) and _COLUMN.fullmatch(key) and key not in manifest.REQUIRED
        if (cell := manifest.as_cell(value))
    }


def _as_unicode(episode: rr.Episode, field: str) -> rr.Array:
    """Return a field of text as numpy's fixed-width strings, which need no pickle."""
    texts = episode[field]
    if any(text.endswith("\0") for text in texts.flat):
        raise rr.DataError(
            "an npz cannot hold text that ends in NUL", episode=episode.id, field=field
        )
    return texts.astype(str)
