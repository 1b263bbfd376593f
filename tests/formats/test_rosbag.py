"""Bags that rosbags wrote give, for each step, the latest message of each topic."""

import gc
import io
import os
import pickle
import random
import resource
import shutil
import sqlite3
import struct
import zlib
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from rosbags.rosbag2.storage_mcap import McapReader

import rollreg as rr
from rollreg.codecs import decode_image, encode_png
from rollreg.testing import assert_same
from tests.damage import refusal_under_a_memory_cap, rewrite
from tests.formats import bags
from tests.formats.bags import compressed, image, joints, message, number, text, write_bag
from tests.helpers import cli, episodes, flip_bit, truncate

FRAMES = np.random.default_rng(0).integers(256, size=(8, 16, 24, 3), dtype=np.uint8)


def recording(offset=0):
    """A camera at 10 Hz from 0 ms, and joints at 50 Hz from 130 to 650 ms, in changing order."""
    frames = [(100 * n, "/cam/image", image(frame)) for n, frame in enumerate(FRAMES)]
    states = [
        (t, "/joint_states", joints(a=t + offset, b=1) if t % 3 else joints(b=1, a=t + offset))
        for t in range(130, 660, 20)
    ]
    return [(1, "/instruction", text("lift")), *frames, *states]


def assert_is_the_recording(episode, offset=0):
    times = [130, 230, 330, 430, 530, 630]
    assert episode.keys() == ["cam/image", "joint_states/position", "joint_states/velocity"]
    assert episode["joint_states/position"].tolist() == [[t + offset, 1] for t in times]
    assert np.array_equal(episode["cam/image"], FRAMES[1:7])
    assert dict(episode.meta) == {"instruction": "lift", "start_time_ns": bags.START + 130 * 10**6}


def counting(topic, times):
    return [(time, topic, number(time)) for time in times]


def jpeg(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


@pytest.mark.parametrize("kind", bags.KINDS)
def test_every_storage(tmp_path, kind):
    path = write_bag(tmp_path / "run", recording(), kind)
    odd = shutil.move(path, tmp_path / f"a #1 100%s?{path.suffix}")
    data = rr.open(odd)
    assert_is_the_recording(data.episodes[0])
    assert np.array_equal(data.take([5, 0, 5])["cam/image"], FRAMES[[6, 1, 6]])
    assert dict(data.meta) == {
        "fps": 10,
        "names": {f"joint_states/{name}": ["a", "b"] for name in ("position", "velocity")},
        "topics": {
            "/cam/image": "sensor_msgs/msg/Image, 10 Hz",
            "/instruction": "std_msgs/msg/String, once",
            "/joint_states": "sensor_msgs/msg/JointState, 50 Hz",
        },
    }
    assert rr.check(odd, deep=True) == []


def test_info_lists_every_topic_with_its_rate(tmp_path):
    lines = cli("info", write_bag(tmp_path / "run", recording())).stdout.splitlines()
    assert any("/joint_states" in line and "50 Hz" in line for line in lines)


def test_a_step_never_sees_a_later_message(tmp_path):
    late = [0, 100.000001, 199.999999, 300]
    path = write_bag(tmp_path / "run", counting("/x", late) + counting("/y", range(-50, 400, 50)))
    assert rr.open(path)[:]["x"].tolist() == [0, 0, 199.999999, 300]
    assert rr.open(path, fps=20)[:]["y"].tolist() == list(range(0, 301, 50))
    assert rr.open(path, topics="y")[:].keys() == {"y"}
    assert rr.open(path, topics=["/y"]).meta["fps"] == 20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topics": "/xx"}, "Did you mean '/x'"),
        ({"topics": []}, "one or more"),
        ({"fps": 0}, "fps"),
    ],
)
def test_wrong_options(tmp_path, options, cause):
    with pytest.raises(rr.UsageError, match=cause):
        rr.open(write_bag(tmp_path / "run", counting("/x", [0, 10])), **options)


@pytest.mark.parametrize(
    ("encoding", "stored", "expected"),
    [
        ("bgr8", FRAMES[0, ..., ::-1], FRAMES[0]),
        ("bgra8", FRAMES[0][..., [2, 1, 0, 0]], FRAMES[0][..., [0, 1, 2, 0]]),
        ("mono8", FRAMES[0, ..., 0], FRAMES[0, ..., :1]),
        (
            "16UC1",
            (FRAMES[0, ..., 0].astype("u2") * 3).astype(">u2"),
            FRAMES[0, ..., :1].astype("u2") * 3,
        ),
        ("32FC1", FRAMES[0, ..., 0].astype("f4"), FRAMES[0, ..., :1].astype("f4")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("padding", [0, 3])
def test_encodings_and_strides(tmp_path, encoding, stored, expected, padding):
    frames = [(time, "/cam", image(stored, encoding, padding)) for time in (0, 100)]
    assert_same(rr.open(write_bag(tmp_path / "run", frames))[1], {"cam": expected})


def test_compressed_frames_pass_through(tmp_path):
    files, depth = list(map(jpeg, FRAMES)), FRAMES[0, ..., :1].astype("u2") * 200
    stored_depth = compressed(bytes(12) + encode_png(depth), "16UC1; compressedDepth png")
    messages = [(100 * n, "/cam", compressed(file)) for n, file in enumerate(files)]
    messages += [(100 * n, "/depth", stored_depth) for n in range(8)]
    (episode,) = rr.open(write_bag(tmp_path / "run", messages)).episodes
    assert list(map(bytes, episode.encoded("cam", 2, 5))) == files[2:5]
    assert np.array_equal(episode["cam"], [decode_image(file, "") for file in files])
    assert_same(episode["depth"][3], depth)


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
    messages = [(time, "/hand", gripper(time, [1] * time)) for time in (0, 100, 200)]
    with pytest.warns(rr.RollregWarning, match=r"hand/log \(its shape changes\)"):
        data = rr.open(write_bag(tmp_path / "run", messages, kind))
    assert_same(data[1], GRIPPER_STEP)
    assert data.meta["names"] == {"hand/force": ["x", "y", "z"]}


def test_a_bag_without_definitions_takes_them_from_a_folder(tmp_path):
    messages = [(t, "/hand", gripper(t)) for t in (0, 100)] + counting("/x", [0, 100])
    path = write_bag(tmp_path / "run", messages, "sqlite3")
    with closing(sqlite3.connect(path / "run.db3")) as database, database:
        database.execute("DELETE FROM message_definitions")
    with pytest.warns(rr.RollregWarning, match="Gripper: give its .msg file with definitions="):
        assert list(rr.open(path).specs) == ["x"]
    (folder := tmp_path / "src/lab_msgs/msg").mkdir(parents=True)
    (folder / "Gripper.msg").write_text(bags.GRIPPER)
    assert_same(rr.open(path, topics="/hand", definitions=tmp_path / "src")[1], GRIPPER_STEP)


def test_a_trajectory_has_its_joints_in_one_order(tmp_path):
    def trajectory(**positions):
        unset = dict.fromkeys(["velocities", "accelerations", "effort"], np.empty(0))
        point = message(
            "trajectory_msgs/JointTrajectoryPoint",
            positions=np.array(list(positions.values()), float),
            time_from_start=message("builtin_interfaces/Duration", sec=1, nanosec=0),
            **unset,
        )
        return message(
            "trajectory_msgs/JointTrajectory", joint_names=list(positions), points=[point]
        )

    messages = [(0, "/goal", trajectory(a=1, b=2)), (100, "/goal", trajectory(b=4, a=3))]
    data = rr.open(write_bag(tmp_path / "run", messages))
    assert data[:]["goal/points/positions"].tolist() == [[[1, 2]], [[3, 4]]]


def test_a_message_with_other_joints_is_an_error(tmp_path):
    states = [joints(a=1), joints(finger=9), joints(a=1), joints(a=1), joints(a=1)]
    data = rr.open(write_bag(tmp_path / "run", [(100 * n, "/j", s) for n, s in enumerate(states)]))
    with pytest.raises(rr.DataError, match=r"run\.mcap.*/j for step 1.*\['finger'\]"):
        data[1]


def test_what_is_left_out_is_said(tmp_path):
    line = {"level": 0, "name": "", "msg": "", "file": "", "function": "", "line": 0}
    log = message(
        "rcl_interfaces/Log", stamp=message("builtin_interfaces/Time", sec=0, nanosec=0), **line
    )
    bayer = image(FRAMES[0, ..., 0], "bayer_rggb8")
    others = [(t, topic, m) for t in (0, 1) for topic, m in [("/rosout", log), ("/raw", bayer)]]
    path = write_bag(tmp_path / "run", others + counting("/x", range(0, 500, 100)))
    with pytest.warns(rr.RollregWarning, match="left out /raw .*bayer_rggb8"):
        data = rr.open(path)
    assert (list(data.specs), len(data)) == (["x"], 5)
    assert "left out" in data.meta["topics"]["/rosout"]
    with pytest.raises(rr.DataError, match=r"/raw: .*bayer_rggb8"):
        rr.open(path, topics="/x,/raw")


def test_a_brief_topic_that_cuts_the_episode_short_is_named(tmp_path):
    messages = counting("/x", range(0, 900, 10)) + counting("/button", [0, 50])
    with pytest.warns(rr.RollregWarning, match="in which /button speaks"):
        rr.open(write_bag(tmp_path / "run", messages))


def test_topics_that_do_not_overlap(tmp_path):
    path = write_bag(tmp_path / "run", counting("/x", [0, 10]) + counting("/y", [20, 30]))
    with pytest.raises(rr.DataError, match=r"(?s)/x falls silent before /y.*topics=.*/y: 100 Hz"):
        rr.open(path)


def test_a_gap_is_a_fault_that_does_not_stop_reading(tmp_path):
    gappy = counting("/x", [*range(0, 300, 20), *range(900, 1010, 20)])
    path = write_bag(tmp_path / "run", gappy + counting("/y", range(0, 1001, 100)))
    (fault,) = rr.check(path)
    assert fault.message.startswith("/x has a gap of 0.62 s from step 3 on, though it speaks at 50")
    assert rr.open(path)[5]["x"] == 280


def test_a_clock_that_jumps_is_refused(tmp_path):
    path = write_bag(tmp_path / "run", counting("/x", [*range(30), 1e12]))
    assert "Did its clock jump?" in refusal_under_a_memory_cap("rr.open(path)", path)


def test_a_folder_with_bad_bags_among_good_ones(tmp_path):
    write_bag(tmp_path / "run2", recording(2), "sqlite3")
    write_bag(tmp_path / "run10", recording(10), "ros1")
    truncate(write_bag(tmp_path / "run1", recording(), "ros1"))
    write_bag(tmp_path / "run3", [m for m in recording() if m[1] != "/cam/image"])
    (tmp_path / "metadata.yaml").write_text("operator: x")
    found = rr.open(tmp_path).episodes
    assert [(e.id, e.readable) for e in found] == [
        ("run1", False), ("run2", True), ("run3", False), ("run10", True),
    ]  # fmt: skip
    assert_is_the_recording(found[1], 2)
    assert_is_the_recording(found[3], 10)
    cut, lacking = rr.check(tmp_path)
    assert (cut.file, cut.message[:9]) == (str(tmp_path / "run1.bag"), "truncated")
    assert "cannot give /cam/image" in lacking.message


def test_folders_named_like_splits_stay_apart(tmp_path):
    for offset, split in enumerate(["train", "val"]):
        write_bag(tmp_path / split / "run", recording(offset))
    assert rr.splits(tmp_path) == ["train", "val"]
    assert_is_the_recording(*rr.open(tmp_path, split="val").episodes, 1)


def test_a_bag_that_is_split_over_files(tmp_path):
    whole = write_bag(tmp_path / "run", recording())
    for name, is_late in [("run", False), ("late", True)]:
        messages = [m for m in recording() if (m[0] > 300) == is_late]
        shutil.copy(write_bag(tmp_path / "parts" / name, messages) / f"{name}.mcap", whole)
    with pytest.raises(rr.DataError, match=r"metadata\.yaml: counts 8 messages on /cam/image"):
        rr.open(whole)
    listing = (whole / "metadata.yaml").read_text()
    (whole / "metadata.yaml").write_text(listing.replace("- run.mcap", "- run.mcap\n  - late.mcap"))
    assert_is_the_recording(rr.open(whole).episodes[0])


def mcap_chunk(file):
    (reader := McapReader(file)).open()
    with closing(reader):
        return reader.chunks[0]


@pytest.mark.parametrize("chunked", [True, False])
def test_an_mcap_file_without_indexes(tmp_path, chunked):
    file = write_bag(tmp_path / "run", recording()) / "run.mcap"
    chunk, data = mcap_chunk(file), file.read_bytes()
    start, stop = chunk.chunk_start_offset, chunk.chunk_start_offset + chunk.chunk_length
    records = data[start if chunked else stop - chunk.uncompressed_size : stop]
    footer = struct.pack("<BQQQI", 2, 20, 0, 0, 0) + data[:8]
    rewrite(file, data[:start] + records + footer)
    assert_is_the_recording(rr.open(file).episodes[0])


def test_an_mcap_chunk_is_checked_against_its_crc(tmp_path):
    file = write_bag(tmp_path / "run", recording()) / "run.mcap"
    chunk, data = mcap_chunk(file), bytearray(file.read_bytes())
    stop = chunk.chunk_start_offset + chunk.chunk_length
    crc = zlib.crc32(data[stop - chunk.uncompressed_size : stop])
    struct.pack_into("<I", data, chunk.chunk_start_offset + 33, crc)
    assert_is_the_recording(rr.open(rewrite(file, data)).episodes[0])
    flip_bit(file, data.index(FRAMES[3].tobytes()))
    with pytest.raises(rr.DataError, match=r"run\.mcap.*checksum"):
        rr.open(file)[:]


@pytest.mark.filterwarnings("ignore::rollreg.RollregWarning")
@pytest.mark.parametrize("kind", ["ros1", "ros1 lz4", "mcap", "sqlite3"])
def test_damaged_bytes_give_values_or_a_data_error(tmp_path, kind):
    path = write_bag(tmp_path / "run", counting("/x", range(0, 400, 50)), kind)
    file = path if path.is_file() else next(path.glob("run.*"))
    sound, rng, faults = file.read_bytes(), random.Random(0), rr.FaultList()
    used = [at for at, byte in enumerate(sound) if byte not in b"\0 "]
    for at in rng.sample(used, 50):
        rewrite(file, sound[:at] + rng.choice([b"\xff\xff\xff\x7f", b"\0\0\0\0"]) + sound[at + 4 :])
        with faults.catch():
            rr.open(file)[:]
    assert {fault.file for fault in faults} == {str(file)}


def test_a_huge_length_is_refused_under_a_cap(tmp_path):
    data = (path := write_bag(tmp_path / "run", recording(), "ros1")).read_bytes()
    rewrite(path, data[:13] + b"\xff\xff\xff\x7f" + data[17:])
    assert "run.bag: truncated, damaged" in refusal_under_a_memory_cap("rr.open(path)", path)


@pytest.mark.parametrize("kind", ["ros1", "mcap", "sqlite3"])
def test_no_descriptor_stays_open_and_a_lack_of_them_is_no_fault(tmp_path, kind):
    path = write_bag(tmp_path / "run", recording(), kind)
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    episodes(data := rr.open(path))
    assert len(os.listdir("/proc/self/fd")) == before

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        for read in (lambda: data[0], lambda: rr.open(path, "rosbag")):
            with pytest.raises(OSError, match="Too many open files") as caught:
                read()
            assert not isinstance(caught.value, rr.DataError)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_bag_that_changes_after_opening_is_noticed(tmp_path):
    data = rr.open(path := write_bag(tmp_path / "run", recording(), "ros1"))
    path.write_bytes(write_bag(tmp_path / "other", recording(5), "ros1").read_bytes())
    with pytest.raises(rr.DataError, match=r"run\.bag: changed"):
        pickle.loads(pickle.dumps(data))[
            0
        ]  # A copy looks at once, and the original within a second.


def test_a_folder_of_bags_to_lerobot(tmp_path):
    for run in range(2):
        write_bag(tmp_path / "bags" / f"run{run}", recording(run))
    renames = {"cam/image": "observation.images.cam", "joint_states/position": "observation.state"}
    options = [f"--rename={old}={new}" for old, new in renames.items()]
    cli("convert", tmp_path / "bags", tmp_path / "out", "--to=lerobot", "--verify", *options)
    copy = rr.open(tmp_path / "out")
    assert (copy.meta["fps"], copy.meta["names"]["observation.state"]) == (10, ["a", "b"])
    assert (copy[7]["task"], copy[7]["observation.state"].tolist()) == ("lift", [231, 1])
    assert np.array_equal(copy.episodes[1]["observation.images.cam"], FRAMES[1:7])


def test_realsense(real_data):
    path = real_data / "rosbag/realsense.bag"
    depth, colour = "/device_0/sensor_0/Depth_0/image/data", "/device_0/sensor_1/Color_0/image/data"
    with pytest.raises(rr.DataError, match=rf"(?s)topics=.*{depth}: 30 Hz.*{colour}: 30 Hz"):
        rr.open(path)
    for topic, spec in [
        (depth, "uint16 (480, 640, 1) image"),
        (colour, "uint8 (480, 640, 3) image"),
    ]:
        data = rr.open(path, topics=topic)
        assert ([str(spec) for spec in data.specs.values()], len(data)) == ([spec], 5)
        assert (len(data.meta["topics"]), len(data.episodes[0].meta)) == (98, 94 + 1)
    assert data[0][colour[1:]][0, :2].tolist() == [[0x16, 0x2A, 0x19], [0x1C, 0x30, 0x1F]]


@pytest.mark.parametrize("name", ["talker-mcap", "talker-sqlite3"])
def test_the_talker(real_data, name):
    data = rr.open(real_data / "rosbag" / name)
    assert (data.meta["fps"], len(data)) == (2, 10)
    assert data[0]["rosout/msg"] == "Publishing: 'Hello, world! 0'"
    said = rr.open(real_data / "rosbag" / name, topics="/topic", fps=20)[:]["topic"]
    assert list(dict.fromkeys(said)) == [f"Hello, world! {number}" for number in range(9)]
