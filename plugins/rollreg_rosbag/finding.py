"""Finding the bags in a source."""

import re
from collections.abc import Iterator
from itertools import islice

import rollreg as rr
from rollreg.support import SPLIT_NAMES

METADATA = "metadata.yaml"
METADATA_ROOT = "rosbag2_bagfile_information"

_SUFFIX = re.compile(r"\.bag$|\.(mcap|db3)(\.zstd)?$")
_FOLDERS_SNIFFED = 10
_DEEPEST_FOLDER = 8


def has_bags(source: rr.Source) -> bool:
    """Return whether the source is a bag, has some, or has folders of which most do."""
    if source.is_file():
        return _is_bag_file(source)
    if _holds_bag_files(source):
        return True
    folders = _some_folders(source)
    if folders and all(map(_is_split, folders)):
        # Another format's split can have millions of files, which a server lists all at once.
        return not source.is_remote and has_bags(folders[0])
    return 2 * sum(map(_holds_bag_files, folders)) > len(folders)


def list_splits(source: rr.Source) -> list[str]:
    """List the folders if all are named like `train` and `val`, with no bag beside them."""
    if source.has_only_folders(_is_split) and not _holds_bag_files(source):
        return source.folders(_is_split)
    return []


def _is_split(folder: rr.Source) -> bool:
    return folder.name.lower() in SPLIT_NAMES


def _some_folders(source: rr.Source) -> list[rr.Source]:
    entries = islice(source.iterdir(), 10 * _FOLDERS_SNIFFED)
    folders = (entry for entry in entries if entry.name[0] != "." and entry.is_dir())
    return list(islice(folders, _FOLDERS_SNIFFED))


def find_bags(source: rr.Source) -> dict[str, rr.Source]:
    """Return each bag's file or ROS 2 folder in natural order, by the id of its episode."""
    if source.is_file():
        return {_SUFFIX.sub("", source.name): source}
    if _is_ros2_folder(source):
        return {source.name: source}
    paths = {bag.relative_to(source): bag for bag in _bags_below(source, _DEEPEST_FOLDER)}
    ids = {_SUFFIX.sub("", path): bag for path, bag in paths.items()}
    return ids if len(ids) == len(paths) else paths


def _bags_below(folder: rr.Source, depth: int) -> Iterator[rr.Source]:
    for entry in folder.glob("*"):
        if not entry.is_dir():
            if _is_bag_file(entry):
                yield entry
        elif _is_ros2_folder(entry):
            yield entry
        elif depth:
            yield from _bags_below(entry, depth - 1)


def _holds_bag_files(folder: rr.Source) -> bool:
    return _is_ros2_folder(folder) or folder.has_entry(_is_bag_file)


def _is_bag_file(file: rr.Source) -> bool:
    return bool(_SUFFIX.search(file.name))


def _is_ros2_folder(folder: rr.Source) -> bool:
    """Return whether a folder is one bag. A lab's own `metadata.yaml` does not make it one."""
    file = folder / METADATA
    return file.is_file() and (not file.size or METADATA_ROOT.encode() in file.read_bytes())
