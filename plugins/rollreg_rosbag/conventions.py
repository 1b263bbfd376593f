"""What ROS's conventions say about a topic, by its name and its type."""

import re
from collections.abc import Sequence

import rollreg as rr

JOINT_STATE = "sensor_msgs/msg/JointState"
CLOCK = "rosgraph_msgs/msg/Clock"
LOGS = ("rcl_interfaces/msg/Log", "rosgraph_msgs/msg/Log")
NOT_STATE = (
    "diagnostic_msgs/msg/DiagnosticArray",
    "rcl_interfaces/msg/ParameterEvent",
    "tf/msg/tfMessage",
    "tf2_msgs/msg/TFMessage",
)
"""One such message says nothing of what another held, so the latest is not a state."""
TARGETS = (
    JOINT_STATE,
    "geometry_msgs/msg/Twist",
    "geometry_msgs/msg/TwistStamped",
    "trajectory_msgs/msg/JointTrajectory",
)
"""As a command, such a message has positions or velocities, which may be held."""

_COMMAND = re.compile(
    r"(^|[/_])(commands?|cmds?|actions?|targets?|setpoints?|joint_trajectory)($|[/_])"
)
_REPLY = re.compile(r"[/_](feedback|status|result|cancel)$|/state$")
_JOINT_STATES = re.compile(r"joint_states?($|[/_])")


def field_name(topic: str, path: Sequence[str] = ()) -> str:
    """Return the name of a topic's field or metadata: its path, without the leading slash."""
    return "/".join([topic.strip("/"), *path])


def is_command(topic: str) -> bool:
    """Return whether a topic is named like commands to a robot, such as `/arm/cmd_vel`."""
    return bool(_COMMAND.search(topic.lower())) and not _REPLY.search(topic.lower())


def is_task(topic: str) -> bool:
    """Return whether a topic is named like a task or an instruction."""
    return rr.Roles.usual(topic) == "instruction"


def is_named_joint_states(topic: str) -> bool:
    """Return whether a topic has the name under which drivers publish what their joints measure."""
    return bool(_JOINT_STATES.search(topic.lower()))
