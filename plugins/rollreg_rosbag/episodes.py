"""Bags as episodes, and reading their steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, decode_images
from rollreg.columns import Access, Block, EpisodeGroup, Layout, survey
from rollreg.sources.blame import blaming
from rollreg_rosbag import cameras, timing
from rollreg_rosbag.choosing import IndexedBag, Selection
from rollreg_rosbag.fields import TopicFields, as_metadata, field_name
from rollreg_rosbag.messages import COMPRESSED_IMAGE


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

    def messages(self, steps: Mapping[str, rr.Rows]) -> Iterator[tuple[str, int, Any]]:
        """Yield (topic, position in its steps, message), going through the files once."""
        topics = [(topic, position) for topic, own in steps.items() for position in range(len(own))]
        places = np.concatenate([self.places[topic][own] for topic, own in steps.items()])
        for index, stored in self.bag.read(places):
            topic, position = topics[index]
            with self.blaming(topic, steps[topic][position]):
                message = self.fields[topic].type.decode(stored)
            yield topic, position, message

    def blaming(self, topic: str, step: int) -> AbstractContextManager[None]:
        """Return a context in which a failure is a fault of the message that a step shows."""
        problem = f"the message on {topic} for step {step} cannot be used"
        return blaming(self.file(topic, step), problem)

    def file(self, topic: str, step: int) -> rr.Source:
        """Return the file that holds the message which a step shows."""
        return self.bag.files[int(self.places[topic]["file"][step])].version.file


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
        rows: dict[str, list[Any]] = {f: [None] * len(steps[self._topics[f]]) for f in wanted}
        for topic, position, message in bag.messages(steps):
            fields, step = bag.fields[topic], steps[topic][position]
            for field in by_topic[topic]:
                with bag.blaming(topic, step):
                    if not fields.is_camera:
                        rows[field][position] = fields.row(field, message, self._joints[topic])
                        continue
                    frame = self._frame(field, fields, message, bag.file(topic, step))
                # Frames go on one by one, so that only the batch holds them all.
                put = np.flatnonzero(wanted[field] == step)
                yield field, Block(frame, np.zeros_like(put), put)
        for field, own in wanted.items():
            if not bag.fields[topic := self._topics[field]].is_camera:
                take = steps[topic].searchsorted(own)
                yield field, Block(np.stack(rows[field]), take, np.arange(len(own)))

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
        for _, position, message in bag.messages({topic: steps}):
            with bag.blaming(topic, steps[position]):
                images[position] = bytes(cameras.image_file(message))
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
