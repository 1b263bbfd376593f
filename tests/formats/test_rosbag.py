"""Bags in every storage, sound and damaged, and in folders."""

import gc
import os
import pickle
import random
import resource
import shutil
import struct
import zlib
from contextlib import closing

import numpy as np
import pytest
from rosbags.rosbag2.storage_mcap import McapReader

import rollreg as rr
from rollreg_rosbag import scanning
from tests.damage import refusal_under_a_memory_cap, rewrite
from tests.formats import bags
from tests.formats.bags import counting, image, joints, text, write_bag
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
    times = [190, 290, 390, 490, 590]
    assert episode.keys() == ["cam/image", "joint_states/position", "joint_states/velocity"]
    assert episode["joint_states/position"].tolist() == [[t + offset, 1] for t in times]
    assert np.array_equal(episode["cam/image"], FRAMES[2:7])
    assert dict(episode.meta) == {"instruction": "lift", "start_time_ns": bags.START + 200 * 10**6}


@pytest.mark.parametrize("kind", bags.KINDS)
def test_every_storage(tmp_path, kind):
    path = write_bag(tmp_path / "run", recording(), kind)
    odd = shutil.move(path, tmp_path / f"a #1 100%s?{path.suffix}")
    data = rr.open(odd)
    assert_is_the_recording(data.episodes[0])
    assert np.array_equal(data.take([4, 0, 4])["cam/image"], FRAMES[[6, 2, 6]])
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


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topics": "/xx"}, "Did you mean '/x'"),
        ({"topics": []}, "one or more"),
        ({"fps": 0}, "fps"),
        ({"missing": "zero"}, "Did you mean 'zeros'"),
    ],
)
def test_wrong_options(tmp_path, options, cause):
    with pytest.raises(rr.UsageError, match=cause):
        rr.open(write_bag(tmp_path / "run", counting("/x", [0, 10])), **options)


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


def loose_files(folder, kind, spans, stem="take"):
    """Write a file for each span of times, as a recorder does but for `metadata.yaml`."""
    (folder / "files").mkdir()
    for number, times in enumerate(spans):
        path = write_bag(folder / f"{stem}_{number}", counting("/x", times), kind)
        shutil.move(path if path.is_file() else next(path.glob(f"{stem}*")), folder / "files")
    return folder / "files"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ros1", "mcap", "mcap message", "sqlite3", "sqlite3 file"])
def test_parts_without_metadata_are_one_episode(tmp_path, kind):
    folder = loose_files(tmp_path, kind, np.arange(0, 3300, 100.0).reshape(11, 3))
    (episode,) = rr.open(folder).episodes
    assert (episode.id, episode["x"].tolist()) == ("take_0", list(range(0, 3300, 100)))
    assert len(rr.open(folder, join_files=False).episodes) == 11


@pytest.mark.parametrize("start", [0, 2000])
def test_numbered_files_that_do_not_go_on_are_episodes(tmp_path, start):
    folder = loose_files(tmp_path, "mcap", [range(0, 500, 100), range(start, start + 500, 100)])
    assert [episode.id for episode in rr.open(folder).episodes] == ["take_0", "take_1"]
    assert len(rr.open(folder, join_files=True).episodes) == 1


@pytest.mark.parametrize("kind", ["ros1 lz4", "mcap storage"])
def test_the_steps_of_a_compressed_chunk_are_decoded_together(tmp_path, kind):
    frames = [(100 * n, "/cam", image(FRAMES[n % 8])) for n in range(16)]
    column = rr.open(write_bag(tmp_path / "run", frames, kind)).episodes[0].column("cam")
    units = [column.decoded_with(row) for row in range(16)]
    assert [row for unit in dict.fromkeys(units) for row in unit] == list(range(16))
    assert len(set(units)) == 1 if kind == "mcap storage" else 3 <= len(set(units)) <= 8


def test_a_large_bag_is_scanned_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_CACHED_FROM_BYTES", 0)
    rr.open(path := write_bag(tmp_path / "run", recording()))
    with monkeypatch.context() as patch:
        patch.delattr(scanning, "_scan")
        assert_is_the_recording(rr.open(path).episodes[0])
    shutil.rmtree(path)
    assert_is_the_recording(rr.open(write_bag(path, recording(3))).episodes[0], 3)


def sized(data):
    return struct.pack("<I", len(data)) + data


def record(opcode, *parts):
    return struct.pack("<BQ", opcode, sum(map(len, parts))) + b"".join(parts)


def plain_mcap(profile, encoding, prefix):
    """An MCAP file without chunks that has ROS 1's name of a type, and both of its CRCs."""
    magic, names = b"\x89MCAP0\r\n", (b"std_msgs/Float64", profile + b"msg", b"float64 data")
    described = record(3, b"\1\0", *map(sized, names))
    described += record(4, b"\1\0\1\0", *map(sized, (b"/x", encoding, b"")))
    data = magic + record(1, sized(profile), sized(b"")) + described
    for n in range(5):
        data += record(
            5, struct.pack("<HIQQ", 1, n, n * 10**8, 0), prefix, struct.pack("<d", n + 0.5)
        )
    data += record(15, struct.pack("<I", zlib.crc32(data)))
    summary = described + struct.pack("<BQQQ", 2, 20, len(data), 0)
    return data + summary + struct.pack("<I", zlib.crc32(summary)) + magic


@pytest.mark.parametrize("how", [(b"ros1", b"ros1", b""), (b"ros2", b"cdr", b"\0\1\0\0")])
def test_mcap_with_the_profile_or_the_type_names_of_ros1(tmp_path, how):
    (file := tmp_path / "run.mcap").write_bytes(plain_mcap(*how))
    assert rr.open(file)[:]["x"].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]


@pytest.mark.parametrize(
    ("part", "cause"), [(struct.pack("<d", 2.5), "data section"), (b"/x", "summary")]
)
def test_the_sections_of_mcap_are_checked_against_their_crcs(tmp_path, part, cause):
    (file := tmp_path / "run.mcap").write_bytes(data := plain_mcap(b"ros1", b"ros1", b""))
    flip_bit(file, data.rindex(part))
    with pytest.raises(rr.DataError, match=rf"run\.mcap.*checksum of its {cause}"):
        rr.open(file)


def test_a_killed_recording_names_the_remedy(tmp_path):
    (file := tmp_path / "run.mcap").write_bytes(plain_mcap(b"ros1", b"ros1", b"")[:250])
    with pytest.raises(rr.DataError, match="mcap recover"):
        rr.open(file)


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


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert (copy[7]["task"], copy[7]["observation.state"].tolist()) == ("lift", [391, 1])
    assert np.array_equal(copy.episodes[1]["observation.images.cam"], FRAMES[2:7])


def test_realsense(real_data):
    path = real_data / "rosbag/realsense.bag"
    depth, colour = "/device_0/sensor_0/Depth_0/image/data", "/device_0/sensor_1/Color_0/image/data"
    with pytest.raises(rr.DataError, match=rf"(?s)topics=.*{depth}: 30 Hz.*{colour}: 30 Hz"):
        rr.open(path)
    for topic, spec, frames in [
        (depth, "uint16 (480, 640, 1) image", 6),
        (colour, "uint8 (480, 640, 3) image", 5),
    ]:
        data = rr.open(path, topics=topic)
        assert ([str(spec) for spec in data.specs.values()], len(data)) == ([spec], frames)
        assert (len(data.meta["topics"]), len(data.episodes[0].meta)) == (98, 94 + 1)
    assert data[0][colour[1:]][0, :2].tolist() == [[0x16, 0x2A, 0x19], [0x1C, 0x30, 0x1F]]


@pytest.mark.parametrize("name", ["talker-mcap", "talker-sqlite3"])
def test_the_talker(real_data, name):
    data = rr.open(real_data / "rosbag" / name)
    assert (data.meta["fps"], len(data)) == (2, 10)
    assert data[0]["rosout/msg"] == "Publishing: 'Hello, world! 0'"
    assert data[:]["topic"].tolist() == [f"Hello, world! {number}" for number in range(10)]
