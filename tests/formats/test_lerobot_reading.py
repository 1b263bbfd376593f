"""Reading LeRobot's datasets: those that it wrote, a real one, and ones written here."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import rollreg as rr
from rollreg.testing import FormatContract, assert_same
from rollreg_lerobot import tables
from tests.formats.lerobot_helpers import (
    CAMERA,
    ENCODINGS,
    change_column,
    change_info,
    numbered_frames,
    shown_numbers,
    write_dataset,
)
from tests.helpers import episodes, python

G1_CAMERA = "observation.images.cam_high"


def oracle_frame_numbers(frames):
    """Two rows of four blocks, in the lower half."""
    count, height, width, _ = frames.shape
    blocks = frames[:, height // 2 :].reshape(count, 2, height // 4, 4, width // 4, 3)
    return (blocks.mean(axis=(2, 4, 5)).reshape(count, 8) > 127) @ (1 << np.arange(8)[::-1])


@pytest.mark.parametrize("name", ["v21_image", "v21_video", "v30_image", "v30_video"])
def test_what_lerobot_wrote_reads_as_it_does_there(real_data, name):
    folder = real_data / "written-by-oracles" / f"lerobot_{name}"
    expected, data = dict(np.load(folder / "expected.npz")), rr.open(folder)
    cameras = [key.partition("/")[2] for key in expected if key.startswith("frame_number/")]
    assert data.specs.keys() == {key for key in expected if "/" not in key} | set(cameras)
    for rows in (np.arange(len(data)), np.random.default_rng(0).permutation(len(data))):
        batch = data.take(rows)
        for field in batch.keys() & expected.keys():
            wanted = expected.get(f"stored/{field}", expected[field])[rows]
            assert_same(batch[field], wanted.astype(object) if wanted.dtype.kind == "U" else wanted)
        for camera in cameras:
            numbers = expected[f"frame_number/{camera}"][rows]
            assert_same(oracle_frame_numbers(batch[camera]), numbers)
            patch = batch[camera][:, 1, 1].astype(int)
            assert abs(patch - expected[f"red_patch/{camera}"][rows]).max() <= 8
    windows = data.select("action").windows({"action": expected["window/offsets"]}, pad="edge")[:]
    assert_same(windows["action"], expected["window/action"])
    assert_same(windows["action_valid"], ~expected["window/action_is_pad"])
    assert rr.check(folder, deep=True) == []


def test_the_real_recording_equals_its_tables(real_data):
    data = rr.open(real_data / "lerobot-g1")
    table = pa.concat_tables(map(pq.read_table, sorted(real_data.glob("lerobot-g1/data/*/*"))))
    rows = np.random.default_rng(0).permutation(35_965)
    batch = data.select(*table.column_names, "task").take(rows)
    assert (len(data.episodes), len(data), data.meta["fps"]) == (100, 35_965, 30)
    assert set(batch.pop("task")) == {"Pick up the yellow bottle on the table."}
    assert_same(batch, {n: np.stack(table[n].to_numpy())[rows] for n in table.column_names})


def test_the_real_video_equals_decoding_it_in_order(real_data):
    folder, steps = real_data / "lerobot-g1", [392, 0, 201, 7, 8, 200, 7]
    with av.open(str(folder / f"videos/chunk-000/{G1_CAMERA}/episode_000001.mp4")) as container:
        frames = enumerate(container.decode(video=0))
        expected = {n: frame.to_ndarray(format="rgb24") for n, frame in frames if n in steps}
    data = rr.open(folder)
    assert_same(data.subset([1]).take(steps)[G1_CAMERA], np.stack([expected[n] for n in steps]))
    faults = rr.check(folder)
    assert {fault.episode for fault in faults} == set(map(str, range(100))) - {"1", "2"}
    assert {(fault.field, fault.message[:7]) for fault in faults} == {(G1_CAMERA, "missing")}


@pytest.mark.slow
class TestVideoContract(FormatContract):
    @pytest.fixture(scope="class", params=["v2.1", "v3.0"])
    @classmethod
    def source(cls, request, tmp_path_factory):
        return write_dataset(tmp_path_factory.mktemp("videos") / "data", request.param)


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_every_layout_gives_the_same_dataset(tmp_path, version):
    data = rr.open(write_dataset(tmp_path, version))
    batch, index = data[:], np.arange(18)
    assert [(e.id, len(e)) for e in data.episodes] == [("0", 5), ("1", 9), ("2", 4)]
    assert dict(data.episodes[1].meta) == {"tasks": ["push"]}
    assert dict(data.meta) == {"fps": 30, "names": {"action": ["up", "down"]}}
    assert data.specs[CAMERA] == rr.Spec((64, 64, 3), "u1", "image")
    assert_same(batch["action"], np.stack([index, -index], 1).astype("f4"))
    assert batch["task"].tolist() == ["pull"] * 5 + ["push"] * 9 + ["pull"] * 4
    assert shown_numbers(batch[CAMERA]) == index.tolist()
    assert rr.check(tmp_path, deep=True) == []


@pytest.mark.parametrize("options", ENCODINGS.values(), ids=ENCODINGS)
def test_each_frame_is_the_right_one(tmp_path, options):
    data = rr.open(write_dataset(tmp_path, "v3.0", (23, 41, 30), **options)).select(CAMERA)
    assert [shown_numbers(data.take([row])[CAMERA])[0] for row in range(94)] == list(range(94))
    for size in (3, 20, 200):
        rows = np.random.default_rng(size).integers(94, size=size).tolist()
        assert shown_numbers(data.take(rows)[CAMERA]) == rows


def test_frames_are_found_hours_into_a_video(tmp_path):
    """Float32 cannot tell these frames' times apart well enough."""
    write_dataset(tmp_path, "v3.0")
    first = 30_000_001
    with av.open(str(tmp_path / f"videos/{CAMERA}/0/0.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, {"g": "2", "bf": "0"}, width=64, height=64)
        places = [*range(0, first - 1, 3_000_000), *range(first, first + 18)]
        for place, pixels in zip(places, numbered_frames([255] * 10 + [*range(18)]), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = place
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    times = [(first + start) / 30 for start in (0, 5, 14)]
    change_column(
        tmp_path / "meta/episodes/chunk-000/file-000.parquet",
        f"videos/{CAMERA}/from_timestamp",
        times,
    )
    assert shown_numbers(rr.open(tmp_path).take([17, 0, 6, 13])[CAMERA]) == [17, 0, 6, 13]


def test_a_missing_video_matters_only_when_it_is_read(tmp_path):
    write_dataset(tmp_path)
    (tmp_path / f"videos/{CAMERA}/0/01.mp4").unlink()
    data = rr.open(tmp_path)
    assert data.select("index")[:]["index"].tolist() == list(range(18))
    assert shown_numbers(data.episodes[2][CAMERA]) == [14, 15, 16, 17]
    with pytest.raises(rr.DataError, match=r"01\.mp4: missing"):
        data.episodes[1][CAMERA]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_it_reads_from_a_url(tmp_path, version):
    local, memory = write_dataset(tmp_path / "data", version), fsspec.filesystem("memory")
    memory.put(str(local), place := f"/{tmp_path.name}", recursive=True)
    try:
        assert_same(episodes(rr.open(f"memory:/{place}")), episodes(rr.open(local)))
    finally:
        memory.rm(place, recursive=True)


def test_it_reads_from_a_web_server_which_lists_nothing(tmp_path):
    write_dataset(tmp_path / "data", "v3.0")
    first = tmp_path / "data/meta/episodes/chunk-000/file-000.parquet"
    listed = pq.read_table(first)
    (first.parent.parent / "chunk-001").mkdir()
    for row, name in enumerate(["0/file-000", "0/file-001", "1/file-000"]):
        pq.write_table(listed.slice(row, 1), first.parent.parent / f"chunk-00{name}.parquet")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, ThreadPoolExecutor(1) as pool:
        pool.submit(server.serve_forever)
        try:
            batch = rr.open(f"http://127.0.0.1:{server.server_port}/data")[:]
        finally:
            server.shutdown()
    assert shown_numbers(batch[CAMERA]) == batch["index"].tolist() == list(range(18))


@pytest.mark.parametrize("limit", [0, 1 << 20], ids=["too large to keep", "kept"])
def test_scattered_reads_from_many_threads(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, "_KEPT_BYTES", limit)
    data = rr.open(write_dataset(tmp_path, "v3.0", (60, 1, 70, 50))).select("action", "index")
    requests = np.random.default_rng(0).integers(181, size=(100, 4))
    with ThreadPoolExecutor(8) as pool:
        for rows, batch in zip(requests, pool.map(data.take, requests), strict=True):
            assert_same(batch, {"index": rows, "action": np.stack([rows, -rows], 1).astype("f4")})


def test_shuffled_steps_are_decoded_once(tmp_path):
    data = rr.open(write_dataset(tmp_path, lengths=[3] * 12)).select("index")
    assert sum(len(batch["index"]) for batch in data.batches(4, shuffle=True)) == 36
    shutil.rmtree(tmp_path / "data")
    assert data.take([35, 0, 17])["index"].tolist() == [35, 0, 17]


def test_splits_are_ranges_and_no_episode_is_lost(tmp_path):
    write_dataset(tmp_path)
    change_info(tmp_path, splits={"train": "0:2"})
    assert (rr.splits(tmp_path), len(rr.open(tmp_path).episodes)) == (["train"], 3)
    change_info(tmp_path, splits={"train": "0:1", "val": "2:3"})
    found = {name: data[:]["index"].tolist() for name, data in rr.open_splits(tmp_path).items()}
    assert found == {"train": [*range(5)], "val": [*range(14, 18)], "unassigned": [*range(5, 14)]}


@pytest.mark.parametrize(
    ("declared", "column", "expected"),
    [
        (("float32", [1]), pa.array([[0.1]] * 5), np.full(5, 0.1)),
        (("int64", [1]), pa.array([7] * 5, pa.int16()), np.full(5, 7, "i2")),
        (("bool", [2]), pa.array([[True, False]] * 5), np.tile([True, False], (5, 1))),
        (
            ("uint8", [1, 2]),
            pa.array([[[1, 2]]] * 5, pa.large_list(pa.list_(pa.uint8(), 2))),
            np.tile(np.uint8([1, 2]), (5, 1, 1)),
        ),
        (("string", [1]), pa.array(["é"] * 5, pa.large_string()), np.full(5, "é", object)),
        (("string", [1]), pa.array(["a"] * 5).dictionary_encode(), np.full(5, "a", object)),
        (("string", [2]), pa.array([["a", ""]] * 5), np.array([["a", ""]] * 5, object)),
        (
            ("float32", [2]),
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((5, 2), "f4")),
            np.ones((5, 2), "f4"),
        ),
    ],
)
def test_columns_keep_the_dtype_that_is_stored(tmp_path, declared, column, expected):
    write_dataset(tmp_path, lengths=[5])
    change_info(tmp_path, {"x": dict(zip(("dtype", "shape"), declared, strict=True))})
    change_column(tmp_path / "data/0/00.parquet", "x", column)
    assert_same(rr.open(tmp_path).episodes[0]["x"], expected)


def png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def test_images_may_be_grey_deep_or_in_files_of_their_own(tmp_path):
    write_dataset(tmp_path, lengths=[2])
    grey = np.arange(96, dtype="u1").reshape(2, 6, 8)
    (tmp_path / "second.png").write_bytes(png(grey[1]))
    stored = {
        "colour": [{"bytes": png(grey[0]), "path": None}, {"bytes": None, "path": "second.png"}],
        "depth": [{"bytes": png(frame * np.uint16(600)), "path": None} for frame in grey],
    }
    for name, column in stored.items():
        change_column(tmp_path / "data/0/00.parquet", name, column)
    colour = {"dtype": "image", "shape": [3, 6, 8], "names": ["height", "width", "channel"]}
    depth = {"dtype": "image", "shape": [6, 8, 1], "info": {"is_depth_map": True}}
    change_info(tmp_path, {"colour": colour, "depth": depth})
    (episode,) = rr.open(tmp_path).episodes
    assert_same(episode["colour"], np.stack([grey] * 3, axis=-1))
    assert_same(episode["depth"], grey[..., None] * np.uint16(600))
    assert episode.encoded("depth") == [image["bytes"] for image in stored["depth"]]
    assert episode.encoded("colour") is None


@pytest.mark.parametrize(
    "feature",
    [
        {"dtype": "language", "shape": [1]},
        {"dtype": "video", "shape": [64, 64, 1], "info": {"is_depth_map": True}},
    ],
)
def test_a_feature_that_cannot_be_read_is_left_out_with_a_warning(tmp_path, feature):
    change_info(write_dataset(tmp_path), {"odd": feature})
    with pytest.warns(rr.RollregWarning, match="'odd' is left out"):
        assert "odd" not in rr.open(tmp_path).specs


def test_a_column_that_is_not_declared_is_left_out_with_a_warning(tmp_path):
    change_column(write_dataset(tmp_path) / "data/0/00.parquet", "odd", [1] * 5)
    with pytest.warns(rr.RollregWarning, match="'odd' is left out, since info.json"):
        assert "odd" not in rr.open(tmp_path).specs


@pytest.mark.slow
def test_it_needs_no_torch_and_loads_its_libraries_late(tmp_path):
    code = """
import json, sys, rollreg as rr
loaded = lambda: sorted({"av", "pyarrow", "torch", "datasets"} & sys.modules.keys())
rr.formats(), rr.splits(sys.argv[1])
before = loaded()
rr.convert(rr.open(sys.argv[1]), sys.argv[2], "lerobot")
print(json.dumps([before, loaded()]))
"""
    output = python(code, write_dataset(tmp_path / "data"), tmp_path / "copy")
    assert json.loads(output) == [[], ["av", "pyarrow"]]
