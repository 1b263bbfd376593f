"""Writing LeRobot's datasets. tests/interop shows that LeRobot itself loads them."""

import io
import json
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from ml_dtypes import bfloat16
from PIL import Image

import rollreg as rr
from rollreg.codecs import image_format
from rollreg.steps import episodes as episodes_module
from rollreg.support import toy_episodes
from rollreg.testing import assert_same
from rollreg_lerobot import batching, layout, numbering, statistics
from tests.formats.lerobot_helpers import (
    CAMERA,
    change_column,
    change_info,
    numbered_frames,
    read_info,
    shown_numbers,
    write_dataset,
)
from tests.helpers import cli, contents, episodes, python, sample

NUMBERS = [*"bBhHiIlLefdFD", bfloat16]


@pytest.fixture(params=["v3.0", "v2.1"])
def version(request):
    return request.param


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def write(data, out, **options):
    data = rr.from_episodes(data) if isinstance(data, list) else data
    return rr.convert(data, out, "lerobot", **{"fps": 10, "verify": True} | options)


def any_bits(rng, shape, dtype):
    """Among floats, these include infinities, denormals and NaNs of many kinds."""
    values = rng.integers(256, size=(*shape, np.dtype(dtype).itemsize), dtype=np.uint8)
    values[:2, ..., -2:] = 0xFF
    return values.view(dtype)[..., 0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Their squares overflow.
def test_every_dtype_and_shape_reads_back_bit_for_bit(out, version):
    rng = np.random.default_rng(0)

    def episode(steps):
        shapes = [(), (1,), (3,), (1, 1), (2, 3), (0,), (2, 1, 1, 2, 1, 3)]
        fields = {
            f"{np.dtype(d)} {s}": any_bits(rng, (steps, *s), d) for d in NUMBERS for s in shapes
        }
        for shape in shapes:
            fields[f"bool {shape}"] = rng.random((steps, *shape)) < 0.5
            texts = np.array(["", "a\0", '["x"]\n', "杯 ☕"], object)
            fields[f"text {shape}"] = rng.choice(texts, (steps, *shape))
        return fields

    source = rr.from_episodes([episode(4), episode(1)])
    write(source, out, version=version)
    copy = rr.open(out).select(*source.specs)
    assert copy.specs == source.specs
    rows = [4, 0, 2]
    for name, values in copy.take(rows).items():
        expected = source.select(name).take(rows)[name]
        as_data = np.ndarray.tolist if values.dtype.hasobject else np.ndarray.tobytes
        assert as_data(values) == as_data(expected), name


def test_only_what_every_lerobot_reads_rightly_is_an_image(out, version):
    rng = np.random.default_rng(0)
    kinds = {
        ("u1", (6, 8, 1)): "image",
        ("u1", (6, 8, 3)): "image",
        ("u1", (2, 8, 4)): "image",
        ("u1", (6, 8)): "uint8",
        ("u1", (6, 8, 6)): "uint8",
        ("u2", (6, 8, 1)): "uint16",
        ("f4", (6, 8)): "float32",
    }
    fields = {f"image {key}": any_bits(rng, (3, *key[1]), key[0]) for key in kinds}
    source = rr.from_episodes([fields], kinds=dict.fromkeys(fields, "image"))
    write(source, out, version=version)
    assert [read_info(out)["features"][name]["dtype"] for name in fields] == list(kinds.values())
    assert rr.open(out).select(*fields).specs == source.specs


@pytest.mark.slow
def test_ids_metadata_and_shared_steps_are_kept(tmp_path, out, version):
    metas = [{"goal": np.float32([1, 2]), "ok": True}, {"nested": {"a": (1, b"x")}}]
    data = rr.from_episodes(toy_episodes(2), ids=["a/b", "é"], episode_meta=metas, meta={"lab": 7})
    write(data, out, version=version, robot_type="arm")
    copy = rr.open(out)
    assert [episode.id for episode in copy.episodes] == ["a/b", "é"]
    assert repr([dict(episode.meta) for episode in copy.episodes]) == repr(metas)
    assert dict(copy.meta) == {"fps": 10, "robot_type": "arm", "lab": 7}
    calvin = rr.open(sample("calvin", tmp_path / "calvin")).select("actions")
    write(calvin, tmp_path / "spans", version=version)
    assert_same(rr.open(tmp_path / "spans").episodes.stored_at, calvin.episodes.stored_at)


def test_encoded_images_pass_through(tmp_path, out, version):
    source, files = write_dataset(tmp_path / "source", lengths=[3]), []
    for pixels in toy_episodes(1, steps=3)[0]["image"]:
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG")
        files.append(stream.getvalue())
    change_column(source / "data/0/00.parquet", "jpeg", [{"bytes": f, "path": ""} for f in files])
    change_info(source, {"jpeg": {"dtype": "image", "shape": [48, 48, 3]}})
    write(rr.open(source), out, version=version, fps=30)
    assert [image["bytes"] for image in pq.read_table(out / "data")["jpeg"].to_pylist()] == files


@pytest.mark.slow
@pytest.mark.parametrize("video", ["lossless", "h264", "av1"])
def test_video_has_each_frame_in_its_place(tmp_path, out, version, video):
    data = [{"camera": numbered_frames(range(a, b))} for a, b in [(0, 7), (7, 8), (8, 20)]]
    report = write(data, out, version=version, video=video, fps=30_000 / 1001)
    rows = np.random.default_rng(0).permutation(20).tolist()
    assert shown_numbers(rr.open(out).take(rows)["camera"]) == rows
    assert any("lossy" in note for note in report.notes) == (video != "lossless")
    write(data, tmp_path / "again", version=version, video=video, fps=30_000 / 1001, workers=0)
    assert contents(tmp_path / "again") == contents(out)


def test_lossless_video_is_exact_and_crf_sets_the_loss(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(4, 33, 31, 3), dtype=np.uint8)
    write([{"camera": noise}], tmp_path / "exact", video="lossless")
    assert_same(rr.open(tmp_path / "exact")[:]["camera"], noise)
    even = [{"camera": noise[:, 1:, 1:]}]
    fine, coarse = (write(even, tmp_path / str(crf), video="h264", crf=crf) for crf in (5, 45))
    assert fine.size > coarse.size


@pytest.fixture(params=[1, 1 << 20], ids=["episode by episode", "in groups"])
def small_pieces(monkeypatch, request):
    """Cut episodes into chunks, tables into groups, and the files into folders."""
    monkeypatch.setattr(episodes_module, "_CHUNK_BYTES", 5000)
    monkeypatch.setattr(numbering, "_GROUP_BYTES", 1000)
    monkeypatch.setattr(layout, "_CHUNK", 3)
    monkeypatch.setattr(numbering, "_LISTED_BYTES", 4000)
    monkeypatch.setattr(batching, "_BATCH_BYTES", request.param)


def listed_episodes(out, version):
    """Each episode's row, with its statistics as `stats/FEATURE/STATISTIC`."""
    if version == "v3.0":
        return pq.read_table(out / "meta/episodes").to_pylist()
    files = [
        (out / f"meta/{n}.jsonl").read_text().splitlines() for n in ("episodes", "episodes_stats")
    ]
    return [
        json.loads(row)
        | {
            f"stats/{name}/{key}": value
            for name, entry in json.loads(stats)["stats"].items()
            for key, value in entry.items()
        }
        for row, stats in zip(*files, strict=True)
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("small_pieces")
def test_counters_run_through_all_parts(out, version):
    data = toy_episodes(11, size=16)
    data[4]["instruction"][9:] = "let go"
    write(data, out, version=version, video="lossless")
    table = pq.read_table(out / "data").to_pydict()
    lengths = [len(episode["action"]) for episode in data]
    steps = np.concatenate([np.arange(length) for length in lengths])
    assert table["index"] == list(range(sum(lengths)))
    assert table["frame_index"] == steps.tolist()
    assert table["timestamp"] == np.float32(steps / 10).tolist()
    assert table["episode_index"] == np.repeat(range(11), lengths).tolist()
    tasks = list(dict.fromkeys(table["instruction"]))
    assert [tasks[number] for number in table["task_index"]] == table["instruction"]
    assert listed_episodes(out, version)[4]["tasks"] == ["reach the green block", "let go"]
    assert rr.check(out, deep=True) == []


@pytest.mark.slow
@pytest.mark.usefixtures("small_pieces")
def test_statistics_equal_numpys(out, version):
    data, rng = toy_episodes(9, size=16), np.random.default_rng(0)
    for episode in data:
        episode["far"] = 1e6 + rng.normal(size=(len(episode["action"]), 2, 3))
        episode["done"] = episode["reward"] > -0.1
    write(rr.from_episodes(data, kinds={"depth": "image"}), out, version=version)
    copy = rr.open(out)
    numeric = [name for name, spec in copy.specs.items() if spec.kind != "text"]

    def by_numpy(steps, name):
        values = steps[name].astype(np.float64)
        shape = {"image": (3, 1, 1), "depth": (1,)}.get(name, values.shape[1:] or (1,))
        table = values.reshape(-1, np.prod(shape)) / (255 if name == "image" else 1)
        stats = {
            k: getattr(np, k)(table, axis=0).reshape(shape) for k in ("min", "max", "mean", "std")
        }
        return stats | {"count": np.array([len(values)])}, table, shape

    for row, steps in zip(listed_episodes(out, version), episodes(copy), strict=True):
        for name in numeric:
            for key, expected in by_numpy(steps, name)[0].items():
                assert_same(row[f"stats/{name}/{key}"], expected, rtol=1e-8, atol=1e-12)
            for level in (1, 10, 50, 90, 99) if version == "v3.0" else ():
                _, table, shape = by_numpy(steps, name)
                expected = np.quantile(table, level / 100, axis=0).reshape(shape)
                assert_same(row[f"stats/{name}/q{level:02d}"], expected, rtol=1e-8, atol=1e-12)
    stated = json.loads((out / "meta/stats.json").read_text())
    assert stated.keys() == set(numeric)
    for name in numeric:
        expected, table, shape = by_numpy(copy[:], name)
        if name in ("state", "action", "reward", "far", "done"):
            for level in (1, 10, 50, 90, 99):
                expected[f"q{level:02d}"] = np.quantile(table, level / 100, axis=0).reshape(shape)
        assert_same(stated[name], expected, rtol=1e-8, atol=1e-12)


@pytest.mark.usefixtures("small_pieces")
def test_a_long_episodes_quantiles_come_from_an_even_sample(out, monkeypatch):
    monkeypatch.setattr(statistics, "_SORTED_VALUES", 500)
    write([{"x": np.arange(10_000.0)}], out)
    (row,) = listed_episodes(out, "v3.0")
    assert_same(np.ravel([row["stats/x/q10"], row["stats/x/q90"]]), [1000.0, 9000.0], atol=20)


def test_statistics_leave_out_what_is_not_finite(out):
    write([{"x": np.array([[1, np.nan], [np.inf, np.nan], [3, np.nan]])}], out)
    stats = json.loads((out / "meta/stats.json").read_text())["x"]
    assert [stats[key] for key in ("mean", "max", "q50")] == [[2, 0], [3, 0], [2, 0]]
    assert listed_episodes(out, "v3.0")[0]["stats/x/q50"] == [2, 0]


@pytest.mark.parametrize(
    ("fields", "meta", "option", "expected"),
    [
        (["note", "task", "instruction"], {}, None, "task"),
        (["note", "observation/natural_language_instruction"], {}, None, "observation/natural_"),
        (["note", "language_instruction"], {}, None, "language_instruction"),
        (["instruction"], {"task": "key"}, None, "instruction"),
        (["note"], {"prompt": "key"}, None, "key"),
        (["note"], {"path": "key"}, None, "note"),
        (["note", "other"], {}, None, ""),
        (["task", "note"], {}, "note", "note"),
        (["instruction"], {"goal": "key"}, "goal", "key"),
    ],
)
def test_where_the_task_comes_from(out, fields, meta, option, expected):
    texts = {name: np.full(2, name[:20], object) for name in fields}
    report = write([{"x": np.zeros(2), **texts, **meta}], out, task=option)
    assert rr.open(out)[:]["task"].tolist() == [expected] * 2
    assert any("the task is" in note for note in report.notes) == (expected != "task")


def test_names_that_change_are_reported_and_can_be_chosen(tmp_path, out):
    values = {"a/b": np.ones(2), "index": np.array([7, 9]), "timestamp": np.array([0.5, 0.7])}
    rr.convert(rr.from_episodes([values]), tmp_path / "source", "packed")
    options = ["--to=lerobot", "-wfps=10", "-wversion=2.1", "--verify"]
    notes = cli("convert", tmp_path / "source", out, *options).stderr
    names = {"a/b": "a.b", "index": "source.index", "timestamp": "source.timestamp"}
    for old, new in names.items():
        assert f"{old!r} is written as {new!r}" in notes
        assert_same(rr.open(out)[:][new], values[old])
    cli("convert", tmp_path / "source", tmp_path / "named", *options, "--rename=a/b=action")
    assert_same(rr.open(tmp_path / "named")[:]["action"], values["a/b"])


def test_text_is_kept_away_from_lerobots_observations(out, version):
    report = write(
        [{"x": TWO, "observation/note": np.array(["a", "b"], object)}], out, version=version
    )
    assert not [name for name in read_info(out)["features"] if name.startswith("observation.")]
    assert any("written as 'source.observation.note'" in note for note in report.notes)
    assert rr.open(out)[:]["observation.note"].tolist() == ["a", "b"]


def test_jpeg_is_for_colour_frames_and_is_reported_as_lossy(tmp_path, out):
    episode = toy_episodes(1, steps=3)[0]
    fields = {"colour": episode["image"], "grey": episode["image"][..., :1]}
    report = write([fields], out, images="jpeg")
    assert "lossy JPEG changes the pixels of colour" in report.notes
    (copy,) = rr.open(out).episodes
    assert [image_format(copy.encoded(name)[0]) for name in fields] == ["jpeg", "png"]
    assert abs(copy["colour"].astype(int) - fields["colour"]).mean() < 3
    again = write(rr.open(out), tmp_path / "again", images="jpeg", quality=10)
    assert not any("lossy" in note for note in again.notes)
    assert rr.open(tmp_path / "again").episodes[0].encoded("colour") == copy.encoded("colour")
    write([fields], tmp_path / "coarse", images="jpeg", quality=10)
    coarse = rr.open(tmp_path / "coarse").episodes[0].encoded("colour")
    assert len(coarse[0]) < len(copy.encoded("colour")[0])


def test_no_output_has_another_rate_than_its_steps(tmp_path, out):
    fast, slow = (rr.from_episodes([{"x": np.arange(6)}], meta={"fps": fps}) for fps in (30, 10))
    write(fast, tmp_path / "same", fps=30.0)
    with pytest.raises(rr.UsageError, match=r"recorded at 30 fps.* resample\(10\).*with_meta"):
        write(fast, out, fps=10)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        both = rr.concat([fast, slow])
    for fps in (None, 10, 30):
        with pytest.raises(rr.UsageError, match=r"10 and 30 fps.*--resample 10"):
            write(both, out, fps=fps)
    write(both.resample(10), out, fps=None)
    assert [episode["x"].tolist() for episode in rr.open(out).episodes] == [[0, 3], [*range(6)]]


def test_the_last_line_says_how_to_upload(tmp_path, version):
    source, out = write_dataset(tmp_path / "source"), tmp_path / "my data"
    last = cli("convert", source, out, "--to=lerobot", f"-wversion={version}").stdout.splitlines()[
        -1
    ]
    assert f"hf upload USER/NAME '{out}'" in last
    assert f"tag create USER/NAME {version}" in last


def test_lerobot_to_lerobot_keeps_names_and_counts_anew(tmp_path, out, version):
    source = rr.open(write_dataset(tmp_path / "source"))
    rr.convert(source, out, "lerobot", version=version)
    assert_same(episodes(rr.open(out)), episodes(source))
    assert read_info(out)["features"]["action"]["names"] == {"motors": ["up", "down"]}
    report = rr.convert(source.subset([2, 1]), tmp_path / "part", "lerobot", version=version)
    batch = rr.open(tmp_path / "part")[:]
    assert shown_numbers(batch[CAMERA]) == [*range(14, 18), *range(5, 14)]
    assert batch["index"].tolist() == list(range(13))
    assert any("counted anew" in note for note in report.notes)


@pytest.mark.slow
def test_the_real_recording_converts_to_equal_values(real_data, out):
    source = rr.open(real_data / "lerobot-g1")
    source = source.select(*(name for name, spec in source.specs.items() if spec.kind != "image"))
    rr.convert(source, out, "lerobot")
    assert_same(rr.open(out)[:], source[:])
    for key in ("fps", "robot_type", "total_frames", "splits"):
        assert read_info(out)[key] == read_info(real_data / "lerobot-g1")[key]


@pytest.mark.slow
def test_each_split_is_a_dataset_of_its_own(tmp_path, out, version):
    train, val = rr.from_episodes(toy_episodes()).split(0.7)
    write({"train": train, "val": val}, out, version=version)
    assert rr.splits(out) == ["train", "val"]
    assert read_info(out / "val")["splits"] == {"val": "0:2"}
    assert_same(rr.open(out, split="val")[:]["state"], val[:]["state"])
    assert rr.check(out, deep=True) == []
    write({"val": val}, tmp_path / "one", version=version)
    assert contents(tmp_path / "one/data") == contents(out / "val/data")


TWO = np.zeros(2)
ODD = np.zeros((2, 65, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("data", "options", "refusal"),
    [
        ([{"x": np.zeros((2, 3))}, {"x": np.zeros((2, 4))}], {}, "'x' differs.*--fields"),
        ([{"x": TWO.astype(np.longdouble)}], {}, "parquet lacks.*--fields"),
        ([{"a/b": TWO, "a.b": TWO}], {}, "would both be 'a.b'.*--rename"),
        ([{"..": TWO}], {}, "cannot name a feature.*--rename"),
        ([{"x": TWO}, {"x": TWO[:0]}], {}, r"without steps \(1\).*--episodes"),
        ([{"x": ODD}], {"video": "h264"}, "even height.*video=lossless"),
        ([{"x": ODD[:, :32]}], {"video": "av1"}, "64 x 64.*video=lossless"),
        ([{"x": np.zeros(10_241)}], {"version": "v2.1"}, r"1,024 s or more.*\(0\).*version=v3.0"),
    ],
)
def test_what_cannot_be_held_is_refused_before_writing(tmp_path, out, data, options, refusal):
    with pytest.raises(rr.OutputError, match=refusal):
        write(data, out, **options)
    assert list(tmp_path.iterdir()) == []


def test_text_that_is_not_unicode_names_its_episode(out):
    with pytest.raises(rr.DataError, match=r"valid Unicode.*episode '0', field 'x'"):
        write([{"x": np.array(["\udc80"], object)}], out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": None}, "needs a frame rate"),
        ({"fps": "fast"}, "positive number"),
        ({"fps": float("nan")}, "positive number"),
        ({"version": "v2.0"}, "v3.0, v2.1"),
        ({"video": True}, "av1, h264, lossless"),
        ({"images": "webp"}, "keep, jpeg"),
        ({"quality": 80}, "images=jpeg"),
        ({"crf": 20}, "needs video="),
        ({"video": "av1", "crf": 99}, "from 1 to 51"),
        ({"task": "x"}, "text for the task"),
    ],
)
def test_bad_options(out, options, message):
    with pytest.raises(rr.UsageError, match=message):
        write([{"x": TWO}], out, **options)


@pytest.mark.slow
def test_processes_and_a_resumed_run_give_the_same_bytes(tmp_path, out):
    data = rr.open(write_dataset(tmp_path / "source", lengths=(3, 4, 5, 2, 6)))
    options = {"fps": 30, "version": "v2.1", "video": "h264"}
    write(data, out, **options)

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(data, tmp_path / "again", workers=0, progress=interrupt, **options)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        report = write(data, tmp_path / "again", executor=pool, **options)
    assert (report.resumed, report.written) == (2, 3)
    assert contents(tmp_path / "again") == contents(out)


@pytest.mark.slow
def test_encoding_av1_leaves_the_callers_priority_alone(out):
    """SVT-AV1 switches its caller to real-time scheduling where it may, which is under root."""
    code = """
import os, sys, numpy as np, rollreg as rr
before = os.sched_getscheduler(0)
data = rr.from_episodes([{"image": np.zeros((2, 64, 64, 3), "u1")}])
rr.convert(data, sys.argv[1], "lerobot", fps=10, video="av1", workers=0)
print(os.sched_getscheduler(0) - before)
"""
    assert int(python(code, out)) == 0
