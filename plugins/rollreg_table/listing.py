"""Finding the tables, videos and images below a folder."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import rollreg as rr
from rollreg.support import SPLIT_NAMES, natural_key

CSV, JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
IMAGES = (".png", ".jpg", ".jpeg")
VIDEOS = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")
LAYOUT = "a .csv, .tsv or .jsonl file with a row for each step, or a folder of them"
_MAX_DEPTH = 4  # Folders below the source.
_FOLDERS_SNIFFED, _ENTRIES_SNIFFED, _TABLES_SNIFFED, _BYTES_SNIFFED = 24, 1000, 8, 4096


class Listing(NamedTuple):
    """The files of a source, each kind in natural order. Paths count from `root`."""

    root: rr.Source
    tables: list[rr.Source]
    videos: list[rr.Source]
    images: list[rr.Source]


def has_suffix(file: rr.Source, *kinds: tuple[str, ...]) -> bool:
    """Return whether a file's name ends like one of these kinds, in any case."""
    return any(file.name.lower().endswith(suffixes) for suffixes in kinds)


def list_files(source: rr.Source, split: str | None) -> Listing:
    """List a folder, or a split of it. A lone table comes with the videos that are its own."""
    if source.is_file():
        beside = sorted(source.parent.iterdir(), key=natural_key)
        is_alone = sum(has_suffix(file, CSV, JSON_LINES) for file in beside) <= 1
        own = re.compile("" if is_alone else rf"(?<![^\W_]){re.escape(source.stem)}(?![^\W_])")
        videos = [file for file in beside if has_suffix(file, VIDEOS) and own.search(file.stem)]
        return Listing(source.parent, [source], videos, [])
    files = sorted(_walk(source, _MAX_DEPTH), key=natural_key)
    if split is not None:
        others = set(list_splits(source)) - {split}
        files = [file for file in files if not others & set(_names_on_the_way(file, source))]
    kinds = [CSV + JSON_LINES, VIDEOS, IMAGES]
    return Listing(source, *([file for file in files if has_suffix(file, k)] for k in kinds))


def _walk(folder: rr.Source, depth: int) -> Iterator[rr.Source]:
    for entry in folder.iterdir():
        if entry.name.startswith((".", "~$")):  # Excel marks an open file with `~$`.
            continue
        if has_suffix(entry, CSV, JSON_LINES, IMAGES, VIDEOS):
            yield entry
        elif depth and entry.is_dir():
            yield from _walk(entry, depth - 1)


def _names_on_the_way(file: rr.Source, root: rr.Source) -> list[str]:
    return [*file.relative_to(root).split("/")[:-1], file.stem]


def list_splits(source: rr.Source) -> list[str]:
    """List the tables, or folders with tables, that are named like `train` or `val`."""
    named = (entry for entry in source.iterdir() if entry.stem.lower() in SPLIT_NAMES)
    return sorted({entry.stem for entry in named if any(_first_tables(entry))})


def is_table(source: rr.Source) -> bool:
    """Return whether one of the first few tables at or below the source looks like steps."""
    return any(map(_looks_like_steps, islice(_first_tables(source), _TABLES_SNIFFED)))


def _first_tables(source: rr.Source) -> Iterator[rr.Source]:
    """Yield the tables in the first few folders of each level, from the top down."""
    entries = [source]
    for _ in range(_MAX_DEPTH + 1):
        entries = [entry for entry in entries if entry.name[:1] != "." or entry is source]
        yield from (e for e in entries if has_suffix(e, CSV, JSON_LINES) and e.is_file())
        # Tables in a folder `meta` describe a dataset of another format.
        others = (e for e in entries if e.name != "meta" and not has_suffix(e, IMAGES, VIDEOS))
        folders = list(islice(filter(rr.Source.is_dir, others), _FOLDERS_SNIFFED))
        entries = [e for folder in folders for e in islice(folder.iterdir(), _ENTRIES_SNIFFED)]


def _looks_like_steps(file: rr.Source) -> bool:
    """Return whether a table starts with a usual name of a field, an image, or mostly numbers."""
    with file.reader() as reader:
        head = bytes(reader.read(0, min(reader.size, _BYTES_SNIFFED)))
    words = re.findall(r"[\w.]+", head.decode(json.detect_encoding(head), "replace").lower())
    stems = {word.rstrip("0123456789_.") for word in words}
    return (
        any(rr.Roles.usual(stem) in ("action", "state") for stem in stems)
        or any(word.endswith(IMAGES) for word in words)
        or 2 * sum(word[0].isdigit() for word in words) > len(words)
    )
