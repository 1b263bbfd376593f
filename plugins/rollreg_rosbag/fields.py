"""The fields that all the bags of a dataset give together."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

import rollreg as rr
from rollreg_rosbag.choosing import Selection
from rollreg_rosbag.conventions import field_name, is_command
from rollreg_rosbag.episodes import BagEpisode, Track
from rollreg_rosbag.members import Form, Member, joint_axis, members

PRESENT = "_present"
MAX_PADDED_VALUES = 1 << 16


@dataclass(frozen=True)
class Field:
    """One field of the dataset, which is a camera, a member of a message, or a mask.

    Attributes:
        topic: The topic that it comes from.
        spec: Its shape and dtype. A camera's is the one in the first bag.
        member: Where its values are in a message. None for a camera, and for `<topic>_present`.
        joints: The joints along `joint_axis`, if its values are placed by name.
        joint_axis: The axis that has a value for each joint.
        is_mask: Whether it says which of the member's values, or steps of the topic, are real.
        is_padded: Whether some message has fewer values than the spec.
    """

    topic: str
    spec: rr.Spec
    member: Member | None = None
    joints: tuple[str, ...] = ()
    joint_axis: int = 0
    is_mask: bool = False
    is_padded: bool = False

    @property
    def is_camera(self) -> bool:
        """Whether its steps are the topic's frames."""
        return self.member is None and not self.is_mask

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the dimensions along its last axis, if they have any."""
        if self.member and self.member.components:
            return self.member.components
        return self.joints if self.joint_axis == len(self.spec.shape) - 1 else ()


class DatasetFields:
    """Finds the fields of some episodes.

    Attributes:
        fields: The fields by name.
        has_empty_steps: The topics of which some steps show no message.
        unread: The reason for each topic or member that has values, but is in no field.

    Raises:
        DataError: Two topics give a field of one name.
    """

    def __init__(self, episodes: Sequence[BagEpisode], selection: Selection) -> None:
        self.fields: dict[str, Field] = {}
        self.has_empty_steps: set[str] = set()
        self.unread: dict[str, str] = {}
        self._source = episodes[0].bag.source
        tracks = defaultdict(list)
        for episode in episodes:
            for topic, track in episode.tracks.items():
                tracks[topic].append(track)
        # One order serves all topics and bags: the one in which the joint states first name them.
        forms = (
            f for topic in (*selection.essential, *tracks) for t in tracks[topic] for f in t.forms
        )
        self._joint_order = list(dict.fromkeys(joint for form in forms for joint in form.joints))
        for topic, own in sorted(tracks.items()):
            if is_command(topic) or any(track.is_timed for track in own):
                is_lacking = len(own) < len(episodes)
                is_late = is_lacking or any(track.present_from for track in own)
                if is_lacking or (is_late and selection.missing != "first"):
                    self.has_empty_steps.add(topic)
                self._add_topic(topic, own, is_late)

    def _add_topic(self, topic: str, tracks: list[Track], is_late: bool) -> None:
        if camera := tracks[0].camera:
            self._add(field_name(topic), Field(topic, camera.spec))
            return
        listed = list(dict.fromkeys(chain.from_iterable(members(track.type) for track in tracks)))
        if len({member.path for member in listed}) < len(listed):
            self.unread[topic] = "its type differs between bags"
            return
        # A type that only wraps a value, such as std_msgs/Float64, adds nothing to the name.
        is_wrapper = [member.path for member in listed] == [("data",)]
        found = {}
        for member in listed:
            path = () if is_wrapper else member.path
            if isinstance(field := self._member_field(topic, member, tracks), str):
                self.unread["/".join([topic, *path])] = field
            elif field is not None:
                found[field_name(topic, path)] = field
        for name, field in found.items():
            self._add(name, field)
            if field.is_padded:
                spec = rr.Spec(field.spec.shape, bool)
                mask = Field(
                    topic, spec, field.member, field.joints, field.joint_axis, is_mask=True
                )
                self._add(name + PRESENT, mask)
        present = field_name(topic) + PRESENT
        if found and is_late and not (is_wrapper and present in self.fields):
            self._add(present, Field(topic, rr.Spec((), bool), is_mask=True))

    def _add(self, name: str, field: Field) -> None:
        if (rival := self.fields.setdefault(name, field)) is not field:
            problem = f"both {rival.topic} and {field.topic} give the field {name!r}"
            raise rr.DataError(f"{problem}: choose with topics=", self._source)

    def _member_field(self, topic: str, member: Member, tracks: list[Track]) -> Field | str | None:
        """Return a member's field, the reason why it has none, or None if it is always empty."""
        found = {pair for track in tracks for pair in _shapes(member, track, track.forms)}
        if any(shape is None for _, shape in found):
            return "the lists within one of its messages differ in length"
        filled = {(joints, shape) for joints, shape in found if shape is not None and all(shape)}
        if not filled:
            return None
        if len({len(shape) for _, shape in filled}) > 1:
            return "its type differs between bags"
        largest = np.max([shape for _, shape in filled], axis=0).astype(int).tolist()
        axis = joint_axis(tracks[0].type, member)
        joints: tuple[str, ...] = ()
        if axis is not None and len(largest) - bool(member.components) > axis:
            if all(len(set(own)) == len(own) == shape[axis] for own, shape in filled):
                named = {joint for track in tracks for form in track.forms for joint in form.joints}
                joints = tuple(joint for joint in self._joint_order if joint in named)
                largest[axis] = len(joints)
            elif len({own for own, _ in filled}) > 1:
                return "its messages name different joints, and do not have one value for each"
        spec = rr.Spec(tuple(largest), member.dtype)
        field = Field(topic, spec, member, joints, axis if joints and axis else 0)
        if all(_fills(field, member, track) for track in tracks):
            return field
        if math.prod(largest) > MAX_PADDED_VALUES:
            return f"its length varies, and over {MAX_PADDED_VALUES:,} values are too many to pad"
        return Field(topic, spec, member, joints, field.joint_axis, is_padded=True)


def _shapes(
    member: Member, track: Track, forms: Iterable[Form]
) -> Iterator[tuple[tuple[str, ...], tuple[int, ...] | None]]:
    """Yield the joints of each form, and the member's shape. One that the type lacks is empty."""
    listed = members(track.type)
    for form in forms:
        yield form.joints, form.shapes[listed.index(member)] if member in listed else (0,)


def _fills(field: Field, member: Member, track: Track) -> bool:
    """Return whether each step from the track's `present_from` on has every value of a field."""
    covered: set[str] = set()
    for publisher in track.publishers:
        shapes = list(_shapes(member, track, publisher.forms))
        if not field.joints:
            if any(shape != field.spec.shape for _, shape in shapes):
                return False
        elif shapes and publisher.first_steps[0] <= track.present_from:
            expected = list(field.spec.shape)
            expected[field.joint_axis] = len(shapes[0][0])
            if all(shape == tuple(expected) for _, shape in shapes):
                covered.update(shapes[0][0])
    is_never_present = not any(publisher.forms for publisher in track.publishers)
    return covered.issuperset(field.joints) or is_never_present


def without_odd_ones(
    episodes: Mapping[str, BagEpisode | rr.DataError], selection: Selection
) -> dict[str, BagEpisode | rr.DataError]:
    """Return the episodes, with an error for each whose joints or kind of camera are unusual."""
    result = dict(episodes)
    for topic in selection.essential:
        kinds = {
            id: _kind(e.tracks[topic]) for id, e in result.items() if isinstance(e, BagEpisode)
        }
        found = list(kinds.values())
        usual = max(dict.fromkeys(found), key=found.count, default=None)
        for id, kind in kinds.items():
            if kind != usual and isinstance(episode := result[id], BagEpisode):
                problem = f"{topic} has {kind}, but in the other bags it has {usual}"
                result[id] = rr.DataError(problem, episode.bag.source)
    return result


def _kind(track: Track) -> str:
    if track.camera:
        return f"{'video' if track.camera.codec else 'images'} of {track.camera.spec}"
    joints = sorted({joint for form in track.forms for joint in form.joints})
    return f"the joints {joints}" if joints else f"the type {track.type.name}"
