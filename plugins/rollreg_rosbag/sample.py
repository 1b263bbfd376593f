"""A folder of small ROS 2 bags, to try the format on."""

from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.support import require, toy_episodes

_START = 1_700_000_000 * 10**9
_FRAME_PERIOD, _JOINT_MESSAGES_IN_A_FRAME = 100_000_000, 5


def write_sample(folder: Path) -> None:
    """Write three bags with a camera and commands at 10 Hz, joints at 50 Hz, and an instruction."""
    rosbag2, typesys = require("rosbags.rosbag2", "rosbag"), require("rosbags.typesys", "rosbag")
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    for number, episode in enumerate(toy_episodes(3)):
        path = folder / f"episode_{number}"
        with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP) as bag:
            connections: dict[str, Any] = {}
            for time, topic, message in _messages(episode, store.types):
                name = message.__msgtype__
                if topic not in connections:
                    connections[topic] = bag.add_connection(topic, name, typestore=store)
                bag.write(connections[topic], _START + time, store.serialize_cdr(message, name))


def _messages(episode: dict[str, rr.Array], types: dict[str, Any]) -> list[tuple[int, str, Any]]:
    """Return the time, topic and message of all that a robot would publish during an episode."""
    header = types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](0, 0), "")
    no_layout, nothing = types["std_msgs/msg/MultiArrayLayout"]([], 0), np.empty(0)
    messages = [(0, "/instruction", types["std_msgs/msg/String"](episode["instruction"][0]))]
    steps = zip(episode["image"], episode["state"], episode["action"], strict=True)
    for step, (frame, state, action) in enumerate(steps):
        time, (height, width, _) = step * _FRAME_PERIOD, frame.shape
        image = (header, height, width, "rgb8", 0, 3 * width, frame.reshape(-1))
        messages += [
            (time, "/camera/image_raw", types["sensor_msgs/msg/Image"](*image)),
            (time, "/command", types["std_msgs/msg/Float32MultiArray"](no_layout, action)),
        ]
        for share in np.arange(_JOINT_MESSAGES_IN_A_FRAME) / _JOINT_MESSAGES_IN_A_FRAME:
            joints = (header, ["x", "y"], state + share * action.astype(float), nothing, nothing)
            later = time + round(share * _FRAME_PERIOD)
            messages.append((later, "/joint_states", types["sensor_msgs/msg/JointState"](*joints)))
    return messages
