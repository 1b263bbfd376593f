"""Bags as episodes, and reading their steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, blamed, decode_images
from rollreg.columns import Access, Block, EpisodeGroup, Layout, group_by, survey
from rollreg_rosbag import cameras, timing
from rollreg_rosbag.choosing import IndexedBag, Selection
from rollreg_rosbag.fields import TopicFields, as_metadata, field_name
from rollreg_rosbag.messages import COMPRESSED_IMAGE

T = TypeVar("T")


class BagEpisode:
    """Knows which message of each topic each step of one bag shows.

    Attributes:
        bag: The bag.
        length: The number of steps.
        fields: The fields of each topic, as this bag has them.
        places: For each topic, the place of each step's message.
        gaps: For each topic that falls silent for a while, what to tell the user.
        meta: The topics that speak at one instant, and the first step's `start_time_ns`.
        cut_by: The topic that makes the steps cover under a quarter of another's time, if one does.

    Raises:
        DataError: The bag lacks a topic, or its topics do not overlap.
    """

    def __init__(self, indexed: IndexedBag, selection: Selection) -> None:
        self.bag, source = indexed.bag, indexed.bag.source
        self.fields: dict[str, TopicFields] = {}
        for name in selection.topics:
            if isinstance(fields := indexed.fields(name), str):
                problem = (
                    f"cannot give {name}: {fields}. To do without it, name the others in topics="
                )
                raise rr.DataError(problem, source)
            self.fields[name] = fields
        times = {name: indexed.topics[name].times for name in selection.topics}
        steps = timing.grid(times, selection.fps, source)
        self.length = len(steps)
        self.places = {
            n: indexed.topics[n].places[timing.latest(t, steps)] for n, t in times.items()
        }
        self.gaps = {n: timing.describe_gaps(n, t, steps, selection.fps) for n, t in times.items()}

        spans = {name: int(own[-1] - own[0]) for name, own in times.items()}
        briefest = min(spans, key=spans.__getitem__)
        self.cut_by = briefest if 4 * spans[briefest] < max(spans.values()) else None
        self.meta: dict[str, Any] = {"start_time_ns": int(steps[0])}
        for name, topic in indexed.topics.items():
            is_constant = name in selection.constants or not (topic.is_timed or name in times)
            if is_constant and len(topic.places):
                value = as_metadata(self.bag, topic, indexed.definitions)
                if value is not None:
                    self.meta[field_name(name)] = value

    def layout(self, names: Iterable[str]) -> Layout:
        """Return the length and spec of those of the named fields that this bag has."""
        specs = {name: spec for f in self.fields.values() for name, spec in f.specs.items()}
        return Layout(self.bag.source, {n: (self.length, specs[n]) for n in names if n in specs})

    def read(
        self, steps: Mapping[str, rr.Rows], extract: Callable[[str, Any, rr.Source], T]
    ) -> Iterator[tuple[str, int, T]]:
        """Go through the files once for some steps of some topics.

        Args:
            steps: The steps that are wanted of each topic.
            extract: `extract(topic, message, file)` returns what is wanted of a message. What it
                raises is taken for a fault of that message.

        Yields:
            The topic, the position in its steps, and what `extract` returned.
        """
        wanted = [(topic, position) for topic, own in steps.items() for position in range(len(own))]
        places = np.concatenate([self.places[topic][own] for topic, own in steps.items()])
        files = [self.bag.files[number].version.file for number in places["file"].tolist()]
        for index, stored in self.bag.read(places):
            (topic, position), file = wanted[index], files[index]
            try:
                values = extract(topic, self.fields[topic].type.decode(stored), file)
            except Exception as error:
                step = steps[topic][position]
                problem = f"the message on {topic} for step {step} cannot be used"
                if (verdict := blamed(error, file, problem)) is error:
                    raise
                raise verdict from error
            yield topic, position, values


class BagEpisodes(EpisodeGroup):
    """The fields of all bags. Fields of one topic share the decoding of its messages."""

    def __init__(self, episodes: Sequence[BagEpisode | rr.DataError], selection: Selection) -> None:
        self._topics = {f: name for name, fields in selection.topics.items() for f in fields.specs}
        self._joints = {name: fields.joints for name, fields in selection.topics.items()}
        self._fps = selection.fps
        self._bags = {n: e for n, e in enumerate(episodes) if isinstance(e, BagEpisode)}
        layouts = [e.layout(self._topics) if isinstance(e, BagEpisode) else e for e in episodes]
        super().__init__(survey(layouts, uniform=True))

    def access(self, field: str) -> Access:
        return "step"

    def episode_files(self, episode: int, field: str) -> Iterable[rr.Source]:
        return [file.version.file for file in self._bags[episode].bag.files]

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        bag = self._bags[episode]
        by_topic = defaultdict(list)
        for field in wanted:
            by_topic[self._topics[field]].append(field)
        steps = {
            topic: np.unique(np.concatenate([wanted[field] for field in fields]))
            for topic, fields in by_topic.items()
        }
        takes = {
            field: steps[self._topics[field]].searchsorted(own) for field, own in wanted.items()
        }
        puts = {f: dict(group_by(takes[f])) for f in wanted if self.specs[f].kind == "image"}
        rows = {
            f: np.empty(
                (len(steps[self._topics[f]]), *self.specs[f].fixed_shape), self.specs[f].dtype
            )
            for f in wanted
            if f not in puts
        }

        def extract(topic: str, message: Any, file: rr.Source) -> list[rr.Array]:
            fields = bag.fields[topic]
            if fields.is_camera:
                return [self._frame(by_topic[topic][0], fields, message, file)]
            return [fields.row(field, message, self._joints[topic]) for field in by_topic[topic]]

        for topic, position, values in bag.read(steps, extract):
            for field, value in zip(by_topic[topic], values, strict=True):
                if field in rows:
                    rows[field][position, ...] = value
                else:  # Frames go on one by one, so that only the batch holds them all.
                    put = puts[field][position]
                    yield field, Block(value, np.zeros(len(put), np.int64), put)
        for field, values_by_step in rows.items():
            yield field, Block(values_by_step, takes[field], np.arange(len(takes[field])))

    def _frame(self, field: str, fields: TopicFields, message: Any, file: rr.Source) -> rr.Array:
        """Return a camera's message as an array of one frame."""
        spec = self.specs[field]
        if fields.type.name == COMPRESSED_IMAGE:
            return decode_images([cameras.image_file(message)], spec.fixed_shape, spec.dtype, file)
        frame = cameras.raw_frame(message)
        if (frame.shape, frame.dtype) != (spec.shape, spec.dtype):
            raise ValueError(f"expected {spec}, found {frame.dtype} {frame.shape}")
        return frame[None]

    def episode_encoded(self, episode: int, field: str, steps: rr.Rows) -> Sequence[Bytes] | None:
        bag, topic = self._bags[episode], self._topics[field]
        if bag.fields[topic].type.name != COMPRESSED_IMAGE:
            return None
        images: list[Bytes] = [b""] * len(steps)
        files = bag.read({topic: steps}, lambda _, message, __: bytes(cameras.image_file(message)))
        for _, position, file in files:
            images[position] = file
        return images

    def check_episode(self, episode: int, field: str, *, deep: bool) -> None:
        super().check_episode(episode, field, deep=deep)
        bag = self._bags[episode]
        if gap := bag.gaps[self._topics[field]]:
            raise rr.DataError(gap, bag.bag.source)

    def fingerprint(self, field: str, rows: rr.Rows) -> object:
        # The topics decide when the steps start, and the first bags decide the order of joints.
        joints = self._joints[self._topics[field]]
        return super().fingerprint(field, rows), self._fps, list(self._joints), joints
