"""Opening a recording, with the episodes that have been committed so far."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from rollreg.columns.base import Column
from rollreg.columns.ranges import Ranges
from rollreg.columns.rearranged import Chained, Spans
from rollreg.dataset.dataset import Dataset
from rollreg.errors import DataError, FaultList
from rollreg.recording.columns import NextObservations
from rollreg.recording.layout import MANIFEST
from rollreg.recording.manifest import NoRows, read_manifest
from rollreg.recording.segments import Segment, read_log
from rollreg.roles.vocabulary import twin_of
from rollreg.sources.source import Source
from rollreg.spec import Rows, Spec

_NO_FINAL = "the episode was not ended, so the observation that followed its last step is unknown"


def _has_manifest(folder: Source) -> bool:
    return (folder / MANIFEST).exists()


def is_recording(source: Source) -> bool:
    """Return whether a folder is a recording, or holds nothing but recordings."""
    return _has_manifest(source) or source.has_only_folders(_has_manifest)


def list_splits(source: Source) -> list[str]:
    """Return the names of the folders that are recordings, or none if the source is one itself."""
    return [] if _has_manifest(source) else source.folders(_has_manifest)


def open_recording(source: Source, *, split: str | None = None) -> Dataset:
    """Open the episodes that have ended, in the order in which they did.

    Args:
        source: The recording, or a folder with a recording for each split.
        split: Which split, if there are several.
    """
    folder = source / (split or "")
    logs = {place: log for place in folder.glob("*/*") if (log := read_log(place))}
    manifest = read_manifest(folder)  # After the logs, so that it has all their episodes' fields.
    twins = {name: twin for name, role in manifest.roles.items() if (twin := twin_of(role))}
    segments: list[Segment] = []
    damaged: dict[str, DataError] = {}
    for place, log in logs.items():
        with (faults := FaultList()).catch():
            segments.append(Segment(place, log, manifest.specs, twins))
        lost = {entry.id: DataError.of(*faults) for entry in log if entry and faults}
        damaged |= lost if faults else segments[-1].damaged
    episodes = _Episodes([segment for segment in segments if segment.entries])
    columns = {
        name: episodes.column(name, spec, twins.get(name)) for name, spec in manifest.specs.items()
    }
    ids, metas = [e.id for e in episodes.entries], [e.meta for e in episodes.entries]
    data = manifest.dataset(
        columns,
        [*episodes.lengths.tolist(), *damaged.values()],
        ids=[*ids, *damaged],
        episode_meta=metas + [{}] * len(damaged),
        stored_at=np.pad(episodes.stored_at(), (0, len(damaged))),
        unread_episodes={f"{ids[at]}/last-step": _NO_FINAL for at in episodes.shortened.tolist()},
    )
    skipping = np.array([e.skips_steps for e in episodes.entries] + [False] * len(damaged), bool)
    data = data.with_view(replace(data.view, table=replace(data.view.table, skips_steps=skipping)))
    order = np.concatenate([episodes.order(), len(ids) + np.arange(len(damaged))])
    return data if np.array_equal(order, np.arange(len(data.episodes))) else data.subset(order)


class _Episodes:
    """The readable episodes of all segments, whose rows are laid end to end.

    Attributes:
        entries: What the logs say of each.
        lengths: The steps of each that the dataset has.
        shortened: The positions of those whose last step is left out, for lack of a final
            observation. That step's observation serves as the final one.
    """

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self.entries = [entry for segment in segments for entry in segment.entries]
        self._first_rows = Ranges([segment.rows for segment in segments]).bounds
        self._starts = _joined(
            s.starts + at for s, at in zip(segments, self._first_rows, strict=False)
        )
        lacks_final = _joined(
            (s.final_rows < 0) & (s.lengths > 0) & bool(s.finals) for s in segments
        )
        self.lengths = _joined(segment.lengths for segment in segments) - lacks_final
        self.shortened = np.flatnonzero(lacks_final)

    def order(self) -> Rows:
        """Return the positions in the order of ending, but for episodes that have no step left."""
        order = np.array([entry.ended for entry in self.entries], np.int64).argsort(kind="stable")
        return order[~np.isin(order, self.shortened[self.lengths[self.shortened] == 0])]

    def stored_at(self) -> Rows:
        """Return where each episode starts among the stored steps. Sessions do not overlap."""
        places = np.array([entry.stored_at for entry in self.entries], np.int64)
        sessions: dict[Source, int] = {}
        for segment in self._segments:
            session = segment.folder.parent
            sessions[session] = sessions.get(session, 0) + len(segment.entries)
        bounds = Ranges(list(sessions.values())).bounds.tolist()
        for first, stop in pairwise(bounds[1:]):
            places[first:stop] += (places + self.lengths)[:first].max() - places[first:stop].min()
        return places

    def column(self, name: str, spec: Spec, twin: str | None) -> Column:
        """Return a field. `twin` is the observation of which it is the next, if it is one."""
        if not self._segments:
            return NoRows(spec)
        if twin and not all(name in segment.specs for segment in self._segments):
            return self._next_observations(name, spec, twin)
        stored = _chained(spec, [segment.column(name) for segment in self._segments])
        has_gaps = self.lengths.sum() < len(stored)
        return Spans(stored, self._starts, self.lengths) if has_gaps else stored

    def _next_observations(self, name: str, spec: Spec, twin: str) -> Column:
        parts = [segment.column(twin) for segment in self._segments]
        firsts, finals, end = [], [], int(self._first_rows[-1])
        for segment, first_row in zip(self._segments, self._first_rows, strict=False):
            is_stored = name in segment.specs  # As in a converted segment.
            parts.append(segment.column(name) if is_stored else segment.column(twin, final=True))
            firsts.append(segment.starts + (end if is_stored else first_row + 1))
            finals.append(
                np.where(is_stored | (segment.final_rows < 0), -1, end + segment.final_rows)
            )
            end += len(parts[-1])
        spans, first_rows, final_rows = Ranges(self.lengths), _joined(firsts), _joined(finals)
        last_rows = np.where(final_rows < 0, first_rows + self.lengths - 1, final_rows)
        return NextObservations(
            Chained(spec, parts), spans, first_rows - spans.bounds[:-1], last_rows
        )


def _joined(arrays: Iterable[Any]) -> Rows:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def _chained(spec: Spec, columns: Sequence[Column]) -> Column:
    return columns[0] if len(columns) == 1 and columns[0].spec == spec else Chained(spec, columns)
