"""Reading the steps of bags."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import Bytes, PacketIndex, blaming
from rollreg.columns import Access, Block, EpisodeGroup, Survey, VideoColumn, group_by
from rollreg_rosbag.choosing import Selection
from rollreg_rosbag.episodes import BagEpisode
from rollreg_rosbag.fields import Field
from rollreg_rosbag.members import joint_names, members
from rollreg_rosbag.messages import COMPRESSED_IMAGE, MessageType
from rollreg_rosbag.video import as_mp4

_SMALL_STEPS_DECODED_TOGETHER = 64


class _Use(NamedTuple):
    """A message that a read needs, and the positions among its topic's steps that show it."""

    time: int
    topic: str
    positions: slice


class BagSteps(EpisodeGroup):
    """The fields of all bags. Fields of one topic share the decoding of its messages."""

    def __init__(
        self,
        episodes: Sequence[BagEpisode | rr.DataError],
        fields: Mapping[str, Field],
        selection: Selection,
    ) -> None:
        self.bags = {n: e for n, e in enumerate(episodes) if isinstance(e, BagEpisode)}
        self._fields, self._selection = fields, selection
        lengths = [e.length if isinstance(e, BagEpisode) else e for e in episodes]
        super().__init__(Survey({name: field.spec for name, field in fields.items()}, lengths))

    def columns(self) -> dict[str, rr.Column]:
        columns, tracks = super().columns(), next(iter(self.bags.values())).tracks
        for name, field in self._fields.items():
            if field.is_camera and tracks[field.topic].video:
                columns[name] = _BagVideo(self, name, field)
        return columns

    def access(self, field: str) -> Access:
        return "step"

    def episode_files(self, episode: int, field: str) -> Iterable[rr.Source]:
        return [file.version.file for file in self.bags[episode].bag.files]

    def episode_decoded_with(self, episode: int, field: str, step: int) -> range:
        """Return the steps whose messages lie in one compressed chunk, or else a short run."""
        bag, described = self.bags[episode], self._fields[field]
        track = bag.tracks.get(described.topic)
        if track and (message := int(track.publishers[0].at(np.array(step)))) >= 0:
            shown = track.publishers[0]
            files, chunks = shown.places["file"], shown.places["chunk"]
            if bag.bag.files[files[message]].is_compressed(chunks[message]):
                others = np.flatnonzero((files != files[message]) | (chunks != chunks[message]))
                first = others[others < message].max(initial=-1) + 1
                stop = shown.first_steps[others[others > message]].min(initial=bag.length)
                return range(shown.first_steps[first], stop)
        count = 1 if described.spec.nbytes > 1 << 14 else _SMALL_STEPS_DECODED_TOGETHER
        return range(step - step % count, step - step % count + count)

    def episode_blocks(
        self, episode: int, wanted: Mapping[str, rr.Rows]
    ) -> Iterator[tuple[str, Block]]:
        bag, by_topic = self.bags[episode], defaultdict(list)
        for name, own in wanted.items():
            field = self._fields[name]
            if field.is_mask and field.member is None:
                track, positions = bag.tracks.get(field.topic), np.arange(len(own))
                is_present = own >= (track.present_from if track else bag.length)
                yield name, Block(is_present, positions, positions)
            else:
                by_topic[field.topic].append(name)
        steps = {t: np.unique(np.concatenate([wanted[n] for n in by_topic[t]])) for t in by_topic}
        takes = {n: steps[t].searchsorted(wanted[n]) for t in by_topic for n in by_topic[t]}
        puts = {n: dict(group_by(takes[n])) for n in takes if self._fields[n].is_camera}

        decoded = []
        for use, stored, file in _messages(bag, steps):
            track = bag.tracks[use.topic]
            with blaming(file, _unusable(use, steps)):
                message = track.type.decode(stored)
                frame = track.camera.frame(message, file) if track.camera else None
            if frame is None:
                decoded.append((use, message))
            else:  # Frames go on one by one, so that only the batch holds them all.
                (name,) = by_topic[use.topic]
                shown_at = range(use.positions.start, use.positions.stop)
                put = np.concatenate([puts[name][position] for position in shown_at])
                yield name, Block(frame, np.zeros(len(put), np.int64), put)

        counts = {n: len(steps[t]) for t in by_topic for n in by_topic[t] if n not in puts}
        rows = {name: self._empty_rows(name, count) for name, count in counts.items()}
        # Where two publishers name one joint, the later message has to be written last.
        for use, message in sorted(decoded, key=lambda entry: entry[0].time):
            type = bag.tracks[use.topic].type
            for name in by_topic[use.topic]:
                self._write(self._fields[name], type, message, rows[name][use.positions])
        for name, values in rows.items():
            yield name, Block(values, takes[name], np.arange(len(takes[name])))

    def _empty_rows(self, name: str, count: int) -> rr.Array:
        """Return rows of what stands for a value that no message gave."""
        spec = self.specs[name]
        is_nan = spec.dtype.kind == "f" and self._selection.missing != "zeros"
        fill = "" if spec.kind == "text" else np.nan if is_nan else 0
        return np.full((count, *spec.fixed_shape), fill, spec.dtype)

    def _write(self, field: Field, type: MessageType, message: Any, rows: rr.Array) -> None:
        """Put a message's values into the rows that show it, each joint's in its own place."""
        member = field.member
        if member is None or member not in members(type):
            return
        if not (values := member.read(message)).size:
            return
        place: list[Any] = [slice(size) for size in values.shape]
        if field.joints:
            place[field.joint_axis] = [field.joints.index(n) for n in joint_names(type, message)]
        rows[(slice(None), *place)] = True if field.is_mask else values

    def episode_encoded(self, episode: int, field: str, steps: rr.Rows) -> Sequence[Bytes] | None:
        bag, topic = self.bags[episode], self._fields[field].topic
        track = bag.tracks.get(topic)
        if not track or not track.camera or track.type.name != COMPRESSED_IMAGE:
            return None
        distinct, takes = np.unique(steps, return_inverse=True)
        images: list[Bytes] = [b""] * len(distinct)
        for use, stored, file in _messages(bag, {topic: distinct}):
            with blaming(file, _unusable(use, {topic: distinct})):
                image = track.camera.image_file(track.type.decode(stored))
            if image is None:
                return None
            images[use.positions] = [bytes(image)] * len(images[use.positions])
        return [images[take] for take in takes]

    def check_episode(self, episode: int, field: str, *, deep: bool) -> None:
        super().check_episode(episode, field, deep=deep)
        bag = self.bags[episode]
        if gap := bag.gaps.get(self._fields[field].topic):
            raise rr.DataError(gap, bag.bag.source)

    def fingerprint(self, field: str, rows: rr.Rows) -> object:
        # Other bags have a say in the leading topic, and in the field's shape and order of joints.
        return super().fingerprint(field, rows), repr((self._selection, self._fields[field]))


class _BagVideo(VideoColumn):
    """A camera whose messages are packets of video."""

    def __init__(self, steps: BagSteps, name: str, field: Field) -> None:
        super().__init__(field.spec, [n if isinstance(n, int) else 0 for n in steps.lengths])
        self._steps, self._name, self._topic = steps, name, field.topic

    def frames(self, episode: int, steps: rr.Rows) -> tuple[PacketIndex, rr.Rows]:
        bag = self._steps.bags[episode]
        track = bag.tracks[self._topic]
        assert track.video, "bags whose camera is no video are bad episodes"
        video = self.index(as_mp4(bag.bag, self._topic, *track.video))
        (shown,) = track.publishers
        return video, shown.numbers[shown.at(steps)]

    def files(self, rows: rr.Rows) -> Iterable[rr.Source]:
        return self._steps.files(self._name, rows)

    def check(self, rows: rr.Rows, *, deep: bool) -> None:
        self._steps.check(self._name, rows, deep=deep)

    def fingerprint(self, rows: rr.Rows) -> object:
        return self._steps.fingerprint(self._name, rows)


def _messages(
    bag: BagEpisode, steps: Mapping[str, rr.Rows]
) -> Iterator[tuple[_Use, memoryview, rr.Source]]:
    """Go through the files once for each topic's steps, which rise and do not repeat."""
    uses, places = [], []
    for topic, own in steps.items():
        for shown in bag.tracks[topic].publishers if topic in bag.tracks else ():
            messages = shown.at(own)
            starts = np.flatnonzero(np.diff(messages, prepend=-1)).tolist()
            positions = map(slice, starts, [*starts[1:], len(own)])
            times = shown.times[messages[starts]].tolist()
            uses += [_Use(time, topic, p) for time, p in zip(times, positions, strict=True)]
            places.append(shown.places[messages[starts]])
    if uses:
        wanted = np.concatenate(places)
        files = [bag.bag.files[number].version.file for number in wanted["file"].tolist()]
        for index, stored in bag.bag.read(wanted):
            yield uses[index], stored, files[index]


def _unusable(use: _Use, steps: Mapping[str, rr.Rows]) -> str:
    step = steps[use.topic][use.positions.start]
    return f"the message on {use.topic} for step {step} cannot be used"
