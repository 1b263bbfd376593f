"""Opening the `rosbag` format."""

import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Real

import rollreg as rr
from rollreg.codecs import is_data_fault
from rollreg.support import require
from rollreg_rosbag.choosing import IndexedBag, Selection, choose
from rollreg_rosbag.episodes import BagEpisode, BagEpisodes
from rollreg_rosbag.finding import find_bags
from rollreg_rosbag.messages import Definitions, read_definitions

_BAGS_THAT_DECIDE = 7


def open_rosbag(
    source: rr.Source,
    *,
    split: str | None = None,
    topics: str | Sequence[str] | None = None,
    fps: float | None = None,
    definitions: rr.Location | None = None,
) -> rr.Dataset:
    """Open a bag, or a folder of bags, with an episode for each.

    Steps lie on a grid, from when every chosen topic has spoken to when the first falls silent.
    Each step has a topic's latest message at or before it, by the bag's record time. A topic that
    speaks at only one instant is metadata of the episode.

    Args:
        source: A `.bag`, `.mcap` or `.db3` file, a ROS 2 bag's folder, or a folder of such bags.
        split: Which folder to open, if they have names such as `train` and `val`.
        topics: The topics to take, as a list or separated by commas. By default, all that can be
            read.
        fps: The rate of the steps. By default, that of the slowest camera, or else of the slowest
            topic.
        definitions: A folder with `<package>/msg/<Type>.msg` files, for types of your own that a
            bag does not define. ROS 2 up to Humble stores none in SQLite.

    Raises:
        DataError: No bag can be read, or the topics overlap in none. A bad bag among good ones
            raises only when its episode is read.
        UsageError: An option is wrong, or names a topic that the first bags lack.
    """
    require("rosbags", "rosbag")
    if fps is not None and not (isinstance(fps, Real) and 0 < fps < math.inf and fps is not True):
        raise rr.UsageError(f"fps must be a positive number, not {fps!r}")
    wanted = _topic_names(topics)
    bags = find_bags(source := source / (split or ""))
    if not bags:
        raise rr.DataError("expected .bag, .mcap or .db3 files, or ROS 2 bags' folders", source)

    # An index has every message of every topic, so only those of the first few bags are kept.
    given = read_definitions(definitions)
    indexed = (_indexed(bag, given) for bag in bags.values())
    first = list(_until_enough_are_readable(indexed))
    readable = [bag for bag in first if isinstance(bag, IndexedBag)]
    if not readable:
        raise rr.DataError.of(*(f for e in first if isinstance(e, rr.DataError) for f in e.faults))
    selection = choose(readable, wanted, fps)
    episodes = [_episode(bag, selection) for bag in chain(first, indexed)]

    group = BagEpisodes(episodes, selection)
    cut = next((e for e in episodes if isinstance(e, BagEpisode) and e.cut_by), None)
    if cut and wanted is None:
        warnings.warn(
            f"{cut.bag.source}: the steps cover only the short time in which {cut.cut_by} speaks. "
            "To do without it, name the others in topics=",
            rr.RollregWarning,
            stacklevel=2,
        )
    metas = [episode.meta if isinstance(episode, BagEpisode) else {} for episode in episodes]
    return rr.Dataset(
        group.columns(), group.lengths, ids=bags, episode_meta=metas, meta=selection.meta()
    )


def _topic_names(topics: str | Sequence[str] | None) -> list[str] | None:
    if topics is None:
        return None
    names = topics.split(",") if isinstance(topics, str) else topics
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise rr.UsageError(f"topics must be the names of one or more topics, not {topics!r}")
    return [name.strip() for name in names]


def _until_enough_are_readable(
    bags: Iterator[IndexedBag | rr.DataError],
) -> Iterator[IndexedBag | rr.DataError]:
    readable = 0
    for bag in bags:
        yield bag
        if (readable := readable + isinstance(bag, IndexedBag)) == _BAGS_THAT_DECIDE:
            return


def _indexed(source: rr.Source, definitions: Definitions) -> IndexedBag | rr.DataError:
    try:
        return IndexedBag(source, definitions)
    except rr.DataError as error:
        return _kept(error)


def _episode(bag: IndexedBag | rr.DataError, selection: Selection) -> BagEpisode | rr.DataError:
    try:
        return BagEpisode(bag, selection) if isinstance(bag, IndexedBag) else bag
    except rr.DataError as error:
        return _kept(error)


def _kept(error: rr.DataError) -> rr.DataError:
    """Return an error to stand for its episode, or raise it if the data is not to blame."""
    if not is_data_fault(error):
        raise error
    return rr.DataError.of(*error.faults)  # Without the traceback, which holds the bag's index.
