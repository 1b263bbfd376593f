"""Cameras that no column names: videos, and numbered images, with a frame for each row."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import is_data_fault
from rollreg.columns import ImageFiles, Spans, VideoFiles
from rollreg_table.episodes import Episode
from rollreg_table.matching import Owner, match_paths

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_FIRST_NUMBER, _LAST_NUMBER = (re.compile(p) for p in (f"({_NUMBER})", rf"({_NUMBER})(?=\D*$)"))
_VIDEOS_TRIED = 3


class Footage(NamedTuple):
    """A video, or a series of images in their order. `path` is from the root, without a suffix."""

    path: str
    files: Sequence[rr.Source]
    is_video: bool

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.path + self.files[0].suffix * self.is_video


class Cameras(NamedTuple):
    """Each camera's column, the reason for footage that is in none, and that of lost episodes."""

    columns: dict[str, rr.Column]
    unread: dict[str, str]
    orphans: list[Footage]


def find_footage(
    videos: Sequence[rr.Source], images: Sequence[rr.Source], root: rr.Source
) -> Iterator[Footage]:
    """Yield each video, and each series of images in one folder that differ only in a number."""
    for video in videos:
        yield Footage(video.relative_to(root).removesuffix(video.suffix), [video], True)
    folders = defaultdict(list)
    for image in images:
        folders[image.parent].append(image)
    for folder, files in folders.items():
        series = min((_series(files, number) for number in (_LAST_NUMBER, _FIRST_NUMBER)), key=len)
        for name, own in series.items():
            parts = [folder.relative_to(root).removeprefix("."), name if len(series) > 1 else ""]
            if len(own) > 1:
                yield Footage("/".join(filter(None, parts)), [f for _, f in sorted(own)], False)


def _series(
    files: Sequence[rr.Source], number: re.Pattern[str]
) -> dict[str, list[tuple[float, rr.Source]]]:
    series = defaultdict(list)
    for file in files:
        if match := number.search(file.stem):
            name = file.stem[: match.start()] + file.stem[match.end() :]
            series[name.strip("_-. ")].append((float(match[1]), file))
    return series


def find_cameras(footage: Sequence[Footage], episodes: Sequence[Episode]) -> Cameras:
    """Return a camera for the footage that most of the episodes have, under one name."""
    cameras = Cameras({}, {}, [])
    by_name: dict[tuple[str, bool], dict[Owner, Footage]] = defaultdict(dict)
    readings = match_paths([own.path for own in footage], episodes)
    for own, reading in zip(footage, readings, strict=True):
        if reading is None and re.search("[0-9]", own.path):
            cameras.orphans.append(own)
        elif reading is None:
            cameras.unread[own.name] = "it belongs to none of the tables"
        elif by_name[reading.camera, own.is_video].setdefault(reading.owner, own) is not own:
            cameras.unread[own.name] = "another file is the same camera of the same episode"
    sound = [episode for episode in episodes if len(episode.rows)]
    for (name, is_video), owned in by_name.items():
        name = name or ("video" if is_video else "image")
        try:
            if name in cameras.columns:
                name += "_video" if is_video else "_images"
            cameras.columns[name] = _column(name, owned, sound, is_video)
        except rr.DataError as error:
            if not is_data_fault(error):
                raise
            cameras.unread[name] = str(error)
    return cameras


def _column(
    name: str, owned: dict[Owner, Footage], episodes: Sequence[Episode], is_video: bool
) -> rr.Column:
    """Return a camera's frames for all episodes. One that lacks them raises when it is read.

    Raises:
        DataError: Most episodes lack it, or it has not a frame for each row in any.
    """
    lengths: dict[Owner, int] = defaultdict(int)
    tables, places = {}, []
    for episode in episodes:
        owner = Owner(episode.sheet.path, None)
        if owner in owned:
            frames, lengths[owner] = episode.rows, len(episode.sheet.rows)
        else:
            owner = Owner(episode.sheet.path, episode.value)
            frames = lengths[owner] + np.arange(len(episode.rows))
            lengths[owner] += len(frames)
        tables[owner] = episode.sheet.file
        places.append((owner, frames))
    present = [owner for owner in lengths if owner in owned]
    if 2 * len(present) < len(lengths):
        raise rr.DataError(f"only {len(present)} of {len(lengths)} episodes have this camera")
    _require_a_frame_for_each_row([(owned[owner], lengths[owner]) for owner in present])
    column: rr.Column
    if is_video:
        # A path below the table's own cannot exist, so it fails as missing and names the table.
        files = [owned[o].files[0] if o in owned else tables[o] / f"{name}.mp4" for o in lengths]
        column = VideoFiles(files, lengths.values())
    else:
        series = [owned[owner].files if owner in owned else [] for owner in lengths]
        column = ImageFiles(series, list(lengths.values()))
    starts = dict(zip(lengths, np.cumsum([0, *lengths.values()]), strict=False))
    return _in_order(column, np.concatenate([starts[owner] + frames for owner, frames in places]))


def _require_a_frame_for_each_row(pairs: Sequence[tuple[Footage, int]]) -> None:
    """Raise a `DataError` unless the frames of at least one episode equal its rows in number."""
    own, rows = pairs[0]
    if own.is_video:
        tried = pairs[:: max(1, len(pairs) // _VIDEOS_TRIED)]
        counts = VideoFiles([footage.files[0] for footage, _ in tried]).lengths
    else:
        tried, counts = pairs, [len(footage.files) for footage, _ in pairs]
    if not any(count == wanted for count, (_, wanted) in zip(counts, tried, strict=True)):
        if isinstance(counts[0], rr.DataError):
            raise counts[0]
        raise rr.DataError(f"{own.name} has {counts[0]} frames for {rows} rows")


def _in_order(column: rr.Column, rows: rr.Rows) -> rr.Column:
    """Return a column of these rows of another, which is that one if they are all, in order."""
    if np.array_equal(rows, np.arange(len(column))):
        return column
    firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
    return Spans(column, rows[firsts], np.diff(firsts, append=len(rows)))
