"""The fields that the messages of a bag give: joints by name, lists, and types of a lab's own."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.formats import bags
from tests.formats.bags import counting, image, joints, message, open_bag, stamped, write_bag

CAMERA = [(time, "/cam", image(np.zeros((2, 2, 3), np.uint8))) for time in (0, 100, 200)]


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
def test_publishers_on_one_topic_make_one_vector(tmp_path, kind):
    arm = [(t, "/joint_states", stamped(t, joints(a=t, b=1))) for t in range(0, 201, 20)]
    # Their stamps go back where the two alternate, but neither one's own do.
    hand = [(t + 25, "/joint_states", stamped(t, joints(c=t))) for t in range(0, 201, 70)]
    data = open_bag(tmp_path, CAMERA + arm + hand, kind)
    assert data[:]["joint_states/position"].tolist() == [[0, 1, 0], [100, 1, 70], [200, 1, 140]]
    assert data.meta["names"]["joint_states/position"] == ["a", "b", "c"]
    assert list(data.specs) == ["cam", "joint_states/position", "joint_states/velocity"]


def test_a_joint_has_the_value_of_the_last_message_that_named_it(tmp_path):
    sent = [joints(a=1, b=2), joints(b=3), joints(b=4, a=5)]
    data = open_bag(tmp_path, CAMERA + [(100 * n, "/command", m) for n, m in enumerate(sent)])
    assert data[:]["command/position"].tolist() == [[1, 2], [1, 3], [5, 4]]
    assert "command_present" not in data


def test_a_publisher_without_velocities_leaves_them_absent(tmp_path):
    hand = joints(c=3)
    hand["values"]["velocity"] = np.empty(0)
    sent = [(t, "/joint_states", state) for t in (0, 200) for state in (joints(a=1), hand)]
    step = open_bag(tmp_path, CAMERA + sent)[1]
    assert_same(step["joint_states/velocity"], np.array([-1, np.nan]))
    assert step["joint_states/velocity_present"].tolist() == [True, False]
    assert "joint_states/position_present" not in step


def test_all_topics_and_bags_have_the_order_of_the_first_joint_states(tmp_path):
    for run, state in enumerate([joints(knee=1, hip=2), joints(hip=2, knee=1), joints(toe=0)]):
        topics = {"/joint_states": state, "/a_command": joints(hip=20, knee=10)}
        write_bag(tmp_path / f"run{run}", [(t, *pair) for t in (0, 100) for pair in topics.items()])
    data = rr.open(tmp_path).subset([0, 1])
    assert data[:]["joint_states/position"].tolist() == [[1, 2]] * 4
    assert data[:]["a_command/position"].tolist() == [[10, 20]] * 4
    assert data.roles["a_command/position"] == "action:target"
    assert data.roles.observations == ["joint_states/position", "joint_states/velocity"]
    (fault,) = rr.check(tmp_path)
    assert "has the joints ['toe'], but in the other bags" in fault.message


def trajectory(points=1, **positions):
    point = message(
        "trajectory_msgs/JointTrajectoryPoint",
        positions=np.array(list(positions.values()), float),
        time_from_start=message("builtin_interfaces/Duration", sec=1, nanosec=0),
        **dict.fromkeys(["velocities", "accelerations", "effort"], np.empty(0)),
    )
    lists = {"joint_names": list(positions), "points": [point] * points}
    return message("trajectory_msgs/JointTrajectory", **lists)


def test_a_trajectory_has_its_joints_in_one_order(tmp_path):
    sent = [(0, "/cmd", trajectory(a=1, b=2)), (100, "/cmd", trajectory(2, b=4, a=3))]
    data = open_bag(tmp_path, sent, missing="zeros")
    assert data[:]["cmd/points/positions"].tolist() == [[[1, 2], [0, 0]], [[3, 4], [3, 4]]]
    assert data.roles.actions == ["cmd/points/positions"]
    with pytest.raises(rr.UsageError, match="is padded"):
        open_bag(tmp_path, sent).batches(1)


def gripper(time, log=()):
    force = message("geometry_msgs/Vector3", x=1, y=2, z=time)
    lists = {"currents": np.array([time, -1], "i2"), "log": np.array(log, float)}
    return message("lab_msgs/Gripper", width=0.5, closed=time > 0, force=force, **lists)


GRIPPER_STEP = {
    "hand/width": np.float32(0.5),
    "hand/closed": np.True_,
    "hand/currents": np.array([100, -1], "i2"),
    "hand/force": np.array([1.0, 2, 100]),
}


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
def test_a_labs_own_type_gives_its_numbers(tmp_path, kind):
    data = open_bag(tmp_path, [(time, "/hand", gripper(time)) for time in (0, 100, 200)], kind)
    assert_same(data[1], GRIPPER_STEP)
    assert data.meta["names"] == {"hand/force": ["x", "y", "z"]}


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
def test_a_list_whose_length_varies_is_padded(tmp_path, kind):
    logs = [[1, 2], [3], [1, 2], [4, 5, 6], [1, 2]]
    data = open_bag(tmp_path, [(n, "/hand", gripper(n, log)) for n, log in enumerate(logs)], kind)
    steps = data[:]
    assert [
        v[m].tolist() for v, m in zip(steps["hand/log"], steps["hand/log_present"], strict=True)
    ] == logs
    assert np.isnan(steps["hand/log"][~steps["hand/log_present"]]).all()


def test_messages_of_one_size_may_differ_in_their_lists(tmp_path):
    other = joints(a=7)
    other["values"] |= {"velocity": np.empty(0), "effort": np.ones(1)}
    sent = [joints(a=1), other, joints(a=1), joints(a=1), joints(a=1)]
    data = open_bag(tmp_path, [(n, "/j", state) for n, state in enumerate(sent)], "ros1")
    assert data[:]["j/effort_present"][:, 0].tolist() == [False, True, False, False, False]


def test_a_huge_list_whose_length_varies_is_unread(tmp_path):
    data = open_bag(tmp_path, [(n, "/hand", gripper(n, np.zeros(70_000 + n))) for n in (0, 100)])
    assert_same(data[1], GRIPPER_STEP)
    assert "too many to pad" in data.unread["/hand/log"]


@pytest.mark.parametrize(("kind", "expected"), [("ros1", np.int8(-56)), ("mcap", np.uint8(200))])
def test_byte_is_signed_only_in_ros1(tmp_path, kind, expected):
    byte = message("std_msgs/Byte", data=-56)
    data = open_bag(tmp_path, [(0, "/b", byte), (1, "/b", byte), (0, "/once", byte)], kind)
    assert_same(data[0], {"b": expected})
    assert data.episodes[0].meta["once"] == expected


def test_a_bag_without_definitions_takes_them_from_a_folder(tmp_path):
    messages = [(t, "/hand", gripper(t)) for t in (0, 100)] + counting("/x", [0, 100])
    path = write_bag(tmp_path / "run", messages, "sqlite3")
    with closing(sqlite3.connect(path / "run.db3")) as database, database:
        database.execute("DELETE FROM message_definitions")
    assert "Gripper: give its .msg file with definitions=" in rr.open(path).unread["/hand"]
    with pytest.raises(rr.DataError, match=r"/hand: .*definitions="):
        rr.open(path, topics="/x,/hand")
    (folder := tmp_path / "src/lab_msgs/msg").mkdir(parents=True)
    (folder / "Gripper.msg").write_text(bags.GRIPPER)
    assert_same(rr.open(path, topics="/hand", definitions=tmp_path / "src")[1], GRIPPER_STEP)
