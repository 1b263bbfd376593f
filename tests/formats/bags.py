"""Writing bags with rosbags, from lists of (milliseconds, topic, message)."""

from functools import cache

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import rollreg as rr

START = 1_700_000_000 * 10**9
GRIPPER = (
    "float32 width\nbool closed\nint16[2] currents\ngeometry_msgs/Vector3 force\nfloat64[] log"
)
VIDEO = "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
KINDS = ["ros1", "ros1 lz4", "ros1 bz2", "mcap", "mcap storage", "mcap message", "sqlite3"]
KINDS += ["sqlite3 file"]


@cache
def typestore(is_ros1):
    store = get_typestore(Stores.EMPTY)
    store.register(get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE).fielddefs)
    store.register(get_types_from_msg(GRIPPER, "lab_msgs/msg/Gripper"))
    store.register(get_types_from_msg(VIDEO, "foxglove_msgs/msg/CompressedVideo"))
    return store


def message(name, /, **values):
    """Stand for a message until it is known which version of ROS it is for."""
    package, _, type = name.partition("/")
    return {"type": f"{package}/msg/{type}", "values": values}


def stamped(milliseconds, value):
    """Give a message's header a stamp, counted from `START`. Without one, it is unset."""
    return value | {"stamp": START + round(milliseconds * 1e6)}


def counting(topic, times):
    return [(time, topic, number(time)) for time in times]


def number(value):
    return message("std_msgs/Float64", data=value)


def text(value):
    return message("std_msgs/String", data=value)


def joints(**positions):
    values = np.array(list(positions.values()), float)
    lists = {"name": list(positions), "position": values, "velocity": -values}
    return message("sensor_msgs/JointState", **lists, effort=np.empty(0))


def image(pixels, encoding="rgb8", padding=0):
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, [(0, 0), (0, padding)], constant_values=77)
    return message(
        "sensor_msgs/Image",
        height=len(pixels),
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=int(pixels.dtype.byteorder == ">"),
        step=rows.shape[1],
        data=rows.reshape(-1),
    )


def compressed(file, format="jpeg"):
    return message("sensor_msgs/CompressedImage", format=format, data=np.frombuffer(file, np.uint8))


def _built(value, is_ros1):
    if isinstance(value, list):
        return [_built(item, is_ros1) for item in value]
    if not isinstance(value, dict):
        return value
    types = typestore(is_ros1).types
    values = {name: _built(item, is_ros1) for name, item in value["values"].items()}
    if "header" in types[value["type"]].__dataclass_fields__:
        stamp = types["builtin_interfaces/msg/Time"](*divmod(value.get("stamp", 0), 10**9))
        values["header"] = types["std_msgs/msg/Header"](*[0] * is_ros1, stamp, "")
    return types[value["type"]](**values)


def write_bag(path, messages, kind="mcap"):
    """Write a bag of one of the `KINDS`, and return its file or folder."""
    storage, _, compression = kind.partition(" ")
    is_ros1 = storage == "ros1"
    if is_ros1:
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
        writer.chunk_threshold = 4096
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
    else:
        plugin = rosbag2.StoragePlugin[storage.upper()]
        writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
        if compression:
            mode = rosbag2.CompressionMode[compression.upper()]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    store, connections = typestore(is_ros1), {}
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    with writer:
        for time, topic, value in sorted(messages, key=lambda entry: entry[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, value["type"], typestore=store)
            stored = serialize(_built(value, is_ros1), value["type"])
            writer.write(connections[topic], START + round(time * 1e6), stored)
    return path


def open_bag(folder, messages, kind="mcap", **options):
    """Write a bag under a new name in the folder, and open it."""
    path = write_bag(folder / f"run{len(list(folder.iterdir()))}", messages, kind)
    return rr.open(path, **options)
