"""What the fields of bags mean, as far as ROS's types and conventions say."""

from collections.abc import Iterator, Mapping

import rollreg as rr
from rollreg_rosbag.choosing import Selection
from rollreg_rosbag.conventions import JOINT_STATE, TARGETS, is_command, is_task
from rollreg_rosbag.episodes import Track
from rollreg_rosbag.fields import DatasetFields, Field


def declared_roles(
    fields: Mapping[str, Field], tracks: Mapping[str, Track], selection: Selection
) -> dict[str, str | None]:
    """Return the roles that are known, and None for fields whose names would mislead the guesser.

    Args:
        fields: The dataset's fields.
        tracks: Each topic, as some bag has it.
        selection: What the steps follow.
    """
    roles: dict[str, str | None] = {}
    for name, field in fields.items():
        track, path = tracks[field.topic], field.member.path if field.member else ()
        is_text, is_delay = field.spec.kind == "text", "time_from_start" in path
        if field.is_camera:
            if track.camera and track.camera.is_depth:
                roles[name] = "depth"
        elif field.is_mask or is_delay:
            roles[name] = None
        elif is_command(field.topic) and not is_text:
            if track.type.name in TARGETS:
                roles[name] = "action:target"
            elif rr.Roles.usual(name) != "action":
                roles[name] = "action"
        elif field.topic in selection.essential and track.type.name == JOINT_STATE:
            roles[name] = "state"
        elif path != ("data",) and rr.Roles.usual(name) in ("instruction", "time", "counter"):
            roles[name] = None  # Such a member of a message is about that message only.
    texts = [n for n, f in fields.items() if f.spec.kind == "text" and is_task(f.topic)]
    return roles | ({texts[0]: "instruction"} if len(texts) == 1 else {})


def refusals(found: DatasetFields, selection: Selection) -> Iterator[rr.Refusal]:
    """Refuse to train on, or to convert, an action that has steps without a value."""
    if selection.missing == "zeros":
        return
    for name, field in found.fields.items():
        if field.is_mask:
            continue
        if field.topic in found.has_empty_steps:
            reason = (
                f"the action {name!r} has no value in the steps before the first message on "
                f"{field.topic}. Choose what they hold with missing='zeros' or 'first', or drop "
                "them with missing='trim' (-o missing=trim)"
            )
            if selection.missing != "nan":
                reason = (
                    f"the action {name!r} still has steps without a value, since a bag lacks "
                    f"{field.topic}, or 'trim' does not know it for a command. Pass "
                    "missing='zeros', or name the topics to trim by in topics="
                )
        elif field.is_padded:
            reason = (
                f"the action {name!r} is padded, since some messages on {field.topic} have fewer "
                "values than others. To pad with zeros, pass missing='zeros' (-o missing=zeros)"
            )
        else:
            continue
        yield rr.Refusal(reason, ("batches", "convert"), name, only_as_action=True)
