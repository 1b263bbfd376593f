"""Opening the `rosbag` format."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from numbers import Real
from typing import TypeVar, get_args

import rollreg as rr
from rollreg.codecs import is_data_fault
from rollreg.support import abridged, require, unknown_name
from rollreg_rosbag import meaning
from rollreg_rosbag.bag import index_bag
from rollreg_rosbag.choosing import Missing, Selection, choose
from rollreg_rosbag.columns import BagSteps
from rollreg_rosbag.contents import Contents
from rollreg_rosbag.conventions import field_name
from rollreg_rosbag.episodes import BagEpisode, Track
from rollreg_rosbag.fields import DatasetFields, without_odd_ones
from rollreg_rosbag.finding import find_bags
from rollreg_rosbag.messages import read_definitions
from rollreg_rosbag.parts import with_parts_joined

_BAGS_THAT_DECIDE = 7

A = TypeVar("A")
B = TypeVar("B")


def open_rosbag(
    source: rr.Source,
    *,
    split: str | None = None,
    topics: str | Sequence[str] | None = None,
    fps: float | None = None,
    missing: Missing = "nan",
    join_files: bool | None = None,
    definitions: rr.Location | None = None,
) -> rr.Dataset:
    """Open a bag, or a folder of bags, with an episode for each.

    Each message of the slowest camera is a step, or else each of the joint states. Every other
    topic gives its latest message at or before that, by the messages' own stamps. A topic that
    publishes at only one instant is metadata of the episode.

    Args:
        source: A `.bag`, `.mcap` or `.db3` file, a ROS 2 bag's folder, or a folder of such bags.
        split: Which folder to open, if they have names such as `train` and `val`.
        topics: The topics to take, as a list or separated by commas. By default, all that can be
            read.
        fps: Put the steps on an even grid of this rate.
        missing: What steps hold before a topic's first message: "nan", "zeros", or that "first"
            message. "trim" drops the steps before the first message of each command, and of each
            topic in `topics`.
        join_files: Whether files such as `run_0.mcap` and `run_1.mcap` are one recording. By
            default they are if each goes on where the one before it ends.
        definitions: A folder with `<package>/msg/<Type>.msg` files, for types of your own that a
            bag does not define. ROS 2 up to Humble stores none in SQLite.

    Raises:
        DataError: No bag can be read. A bad bag among good ones raises only when its episode is
            read.
        UsageError: An option is wrong, or names a topic that the first bags lack.
    """
    require("rosbags", "rosbag")
    if fps is not None and not (isinstance(fps, Real) and 0 < fps < math.inf and fps is not True):
        raise rr.UsageError(f"fps must be a positive number, not {fps!r}")
    if missing not in get_args(Missing):
        raise unknown_name("choice for missing", missing, get_args(Missing))
    wanted = _topic_names(topics)
    if not (files := find_bags(source := source / (split or ""))):
        raise rr.DataError("expected .bag, .mcap or .db3 files, or ROS 2 bags' folders", source)

    # Each stage is lazy, since an index has every message, and a source may have thousands of bags.
    indexed = _each(index_bag, iter(files.items()))
    if join_files is not False:
        indexed = with_parts_joined(indexed, always=bool(join_files))
    names = None if wanted is None else {field_name(name) for name in wanted}
    scanned = _each(
        partial(Contents, definitions=read_definitions(definitions), wanted=names), indexed
    )
    first = dict(_until_enough_are_readable(scanned))
    selection = choose(list(_readable(first).values()), wanted, fps, missing)
    episodes = dict(_each(partial(BagEpisode, selection=selection), chain(first.items(), scanned)))
    return _dataset(without_odd_ones(episodes, selection), selection)


def _dataset(episodes: Mapping[str, BagEpisode | rr.DataError], selection: Selection) -> rr.Dataset:
    readable = _readable(episodes)
    found = DatasetFields(list(readable.values()), selection)
    if not found.fields:
        causes = "".join(f"\n  {name}: {reason}" for name, reason in found.unread.items())
        source = next(iter(readable.values())).bag.source
        raise rr.DataError(f"no topic has numbers or text that steps can hold{causes}", source)
    in_fields = {field.topic for field in found.fields.values()}
    tracks, listing = dict[str, Track](), dict[str, str]()
    for episode in reversed(readable.values()):
        tracks |= episode.tracks
        listing |= episode.listing
    metas = {
        id: {"start_time_ns": episode.start_time}
        | {field_name(n): value for n, value in episode.constants.items() if n not in in_fields}
        for id, episode in readable.items()
    }
    names = {n: list(f.names) for n, f in found.fields.items() if f.names}
    steps = BagSteps(list(episodes.values()), found.fields, selection)
    return rr.Dataset(
        steps.columns(),
        steps.lengths,
        ids=episodes,
        episode_meta=[metas.get(id, {}) for id in episodes],
        meta={"fps": selection.fps, "topics": dict(sorted(listing.items()))}
        | ({"names": names} if names else {}),
        roles=meaning.declared_roles(found.fields, tracks, selection),
        unread=_unread_topics(readable) | found.unread,
        unread_episodes={id: e.cut_short for id, e in readable.items() if e.cut_short},
        refusals=meaning.refusals(found, selection),
    )


def _unread_topics(episodes: Mapping[str, BagEpisode]) -> dict[str, str]:
    """Return the reason for each topic that some bag cannot give, and name those bags."""
    by_topic: dict[str, dict[str, str]] = {}
    for id, episode in episodes.items():
        for topic, reason in episode.unread.items():
            by_topic.setdefault(topic, {})[id] = reason
    return {
        topic: next(iter(reasons.values()))
        + (f" (in {abridged(list(reasons))})" if len(reasons) < len(episodes) else "")
        for topic, reasons in sorted(by_topic.items())
    }


def _topic_names(topics: str | Sequence[str] | None) -> list[str] | None:
    if topics is None:
        return None
    names = topics.split(",") if isinstance(topics, str) else topics
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise rr.UsageError(f"topics must be the names of one or more topics, not {topics!r}")
    return [name.strip() for name in names]


def _each(
    function: Callable[[A], B], bags: Iterator[tuple[str, A | rr.DataError]]
) -> Iterator[tuple[str, B | rr.DataError]]:
    """Apply a function to each bag. A fault of the data takes the place of its result."""
    for id, bag in bags:
        try:
            result = bag if isinstance(bag, rr.DataError) else function(bag)
        except rr.DataError as error:
            if not is_data_fault(error):
                raise
            result = rr.DataError.of(*error.faults)  # Without the traceback, which holds the index.
        yield id, result


def _until_enough_are_readable(
    bags: Iterator[tuple[str, Contents | rr.DataError]],
) -> Iterator[tuple[str, Contents | rr.DataError]]:
    readable = 0
    for id, bag in bags:
        yield id, bag
        if (readable := readable + isinstance(bag, Contents)) == _BAGS_THAT_DECIDE:
            return


def _readable(bags: Mapping[str, A | rr.DataError]) -> dict[str, A]:
    """Return the bags that have no error, or raise all their errors if there are none."""
    readable = {id: bag for id, bag in bags.items() if not isinstance(bag, rr.DataError)}
    if not readable:
        errors = (error for error in bags.values() if isinstance(error, rr.DataError))
        raise rr.DataError.of(*(fault for error in errors for fault in error.faults))
    return readable
