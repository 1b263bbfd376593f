"""What rollreg writes loads in TFDS, and reads back equal."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_rlds import encoding, planning
from tests.formats import tfds_oracle
from tests.formats.tfds_oracle import assert_tfds_reads
from tests.helpers import cli, contents, episodes, sample

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u8", "f2", "f4", "f8", "bfloat16", "c8"]


def random_bits(dtype, *shape):
    """Any values at all, with extremes and NaN among them."""
    size = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
    data = np.random.default_rng(size).integers(2 if dtype == "?" else 256, size=size, dtype="u1")
    return data.view(dtype).reshape(shape)


def written(data, folder, **options):
    rr.convert(data, folder, "rlds", verify=True, **options)
    return folder / "1.0.0"


def one(**fields):
    return rr.from_episodes([fields])


@pytest.mark.slow
def test_tfds_loads_calvin(tmp_path):
    data = rr.open(sample("calvin", tmp_path / "in")).subset(range(5))
    metas = assert_tfds_reads(written(data, tmp_path / "calvin"), data)
    assert [meta["episode_metadata/task"] for meta in metas] == [
        e.meta["task"] for e in data.episodes
    ]
    copy = rr.open(tmp_path / "calvin")
    assert {name: copy.specs[name] for name in data.specs} == data.specs
    assert_same(copy.episodes.stored_at, data.episodes.stored_at)


def test_tfds_loads_real_calvin_frames(real_data, tmp_path):
    frames = [dict(np.load(file)) for file in sorted((real_data / "calvin-frames").rglob("*.npz"))]
    steps = {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
    kinds = {name: "image" for name, values in steps.items() if values.ndim > 2}
    data = rr.from_episodes([steps], kinds=kinds)
    assert len(data.specs) == 10
    assert_tfds_reads(written(data, tmp_path / "calvin"), data)


@pytest.mark.slow
def test_tfds_loads_bridge_with_its_jpeg_files_untouched(real_data, tmp_path):
    cli("convert", real_data / "rlds-bridge", tmp_path / "my_copy", "--to", "rlds", "--verify")
    cameras = [f"image_{number}" for number in range(4)]
    source, copy = (
        rr.open(at, split="val") for at in (real_data / "rlds-bridge", tmp_path / "my_copy")
    )
    assert_tfds_reads(tmp_path / "my_copy/1.0.0", source, "val", cameras)
    for before, after in zip(source.episodes, copy.episodes, strict=True):
        assert before.encoded("observation/image_0") == after.encoded("observation/image_0")
        assert_same(dict(after.meta), dict(before.meta))
    # `tfds.load` finds files this way, unless the name is one of its own, which it would fetch.
    find = tfds_oracle.import_tfds().core.read_only_builder.builder_from_files
    info = (builder := find("my_copy:1.0.0", data_dir=tmp_path)).info
    assert {name: split.num_examples for name, split in info.splits.items()} == {
        "train": 25,
        "val": 25,
    }
    assert info.features["steps"]["observation"]["image_0"].encoding_format == "jpeg"
    assert info.features["steps"]["language_instruction"].doc.desc == "Language Instruction."
    assert len(list(builder.as_dataset(split="train[:20%]"))) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "shapes",
    [[(), ()], [(2, 3)] * 2, [(300,)] * 2, [(0,), (0,)], [(2, 3), (4, 3)], [(1, 2), (3, 4)]],
    ids=str,
)
def test_every_dtype_survives(tmp_path, shapes):
    dtypes = DTYPES + ["u4"] * (shapes[0] == shapes[1] != (0,))
    if version("tensorflow").startswith("2.15."):  # It cannot decode raw bytes as these.
        dtypes = [dtype for dtype in dtypes if np.dtype(dtype).name not in ("uint32", "uint64")]
    data = rr.from_episodes(
        {np.dtype(dtype).name: random_bits(dtype, 2, *shape) for dtype in dtypes}
        for shape in shapes
    )
    assert_tfds_reads(written(data, tmp_path / "out"), data)


def test_images_and_text_survive_with_their_kinds(tmp_path):
    images = {
        "rgb": random_bits("u1", 2, 4, 5, 3),
        "rgba": random_bits("u1", 2, 4, 5, 4),
        "grey": random_bits("u1", 2, 4, 5, 1),
        "flat": random_bits("u1", 2, 4, 5),
        "tactile": random_bits("u1", 2, 4, 5, 6),
        "millimetres": random_bits("u2", 2, 4, 5, 1),
        "deep_colour": random_bits("u2", 2, 4, 5, 3),
        "depth": random_bits("f4", 2, 4, 5, 1),
    }
    others = {
        "grid": random_bits("u1", 2, 4, 5, 3),
        "text": np.array(["größe 🙂\0", "\udcff"], object),
        "words": np.array([["a", ""], ["b", "c"]], object),
    }
    data = rr.from_episodes(
        [images | others | {"any_size": random_bits("u1", 2, n, n, 3)} for n in (2, 3)],
        kinds=dict.fromkeys(images, "image") | {"grid": "array"},
    )
    assert_tfds_reads(written(data, tmp_path / "out"), data)
    assert dict(rr.open(tmp_path / "out").select(*data.specs).specs) == data.specs


def test_an_episode_without_steps(tmp_path):
    data = rr.from_episodes(
        {"x": np.ones((n, 2)), "y": np.ones(n, "f4"), "image": np.ones((n, 2, 2, 3), "u1")}
        for n in (2, 0, 1)
    )
    assert_tfds_reads(written(data, tmp_path / "out"), data)


def test_metadata_is_a_feature_where_it_can_be_and_is_always_kept(tmp_path):
    common = {"ok": True, "n": 3, "x": 0.1, "text": "é", "a/b": np.arange(3, dtype="i2")}
    odd = [{"tasks": ["a"], "mixed": 1, "none": None, "big": 1 << 70}, {"tasks": [], "mixed": "1"}]
    metas, meta = [common | own for own in odd], {"fps": 30, "description": "Two <b>steps</b>"}
    data = rr.from_episodes(
        [{"x": np.ones(1)}] * 2, episode_meta=metas, meta=meta, ids=["p/q", "r"]
    )
    features = assert_tfds_reads(written(data, tmp_path / "out"), data)[1]
    expected = common | {"text": np.array("é", object)}
    assert_same(features, {f"episode_metadata/{key}": value for key, value in expected.items()})
    copy = rr.open(tmp_path / "out")
    assert (copy.meta, [episode.id for episode in copy.episodes]) == (meta, ["p/q", "r"])
    for episode, own in zip(copy.episodes, metas, strict=True):
        assert {k: repr(v) for k, v in episode.meta.items()} == {k: repr(v) for k, v in own.items()}


def test_names_that_must_change_are_reported(tmp_path):
    names = {"obs": "obs_", "/a//b": "a/b", "is_first": "is_first_", "is_last/x": "is_last_x"}
    kept = {"obs/image": np.arange(2), "observation.state": np.arange(2)}
    data = one(**{name: np.arange(2) + n for n, name in enumerate(names)}, **kept)
    report = rr.convert(data, tmp_path / "out", "rlds", verify=True)
    assert [note for note in report.notes if "--rename" in note] == [
        f"{old!r} is written as {new!r}: choose another name with --rename"
        for old, new in names.items()
    ]
    assert_tfds_reads(tmp_path / "out/1.0.0", data.rename(names))


@settings(max_examples=300)
@given(st.sets(st.lists(st.sampled_from(["a", "/", "_", "is_last"]), max_size=4).map("".join)))
def test_no_two_names_clash_and_none_encloses_another(names):
    found = planning.field_names(dict.fromkeys(sorted(names), rr.Spec((), "f4")))
    paths = [f"{name}/" for name in (*found.values(), *planning.FLAGS)]
    assert all(sum(other.startswith(path) for other in paths) == 1 for path in paths)


def test_the_user_can_map_names(tmp_path):
    source = sample("packed", tmp_path / "in")
    cli("convert", source, tmp_path / "out", "--to=rlds", "--rename=image=observation/image")
    assert_same(rr.open(tmp_path / "out")[:]["observation/image"], rr.open(source)[:]["image"])


WORDS = [{"x": np.ones(1), "words": np.array([["a"] * n], object)} for n in (1, 2)]


@pytest.mark.parametrize(
    ("data", "refusal"),
    [
        (one(x=np.ones(1, np.clongdouble)), "TensorFlow lacks: leave it out with --fields"),
        (rr.from_episodes(WORDS), "'words' is text .* --fields"),
        ({"a": one(x=np.ones(1)), "b": one(x=np.ones(1, "f4"))}, "in one split"),
        (one(x=np.ones((1, 0), "u4")), "'x' is uint32 .* --fields"),
        ({"all": one(x=np.ones(1))}, "cannot name a split 'all'.* split="),
        (one(x=np.broadcast_to(0.0, (1 << 20, 1 << 9))), "2 GB.* --episodes"),
    ],
    ids=range(6),
)
def test_what_cannot_be_held_is_refused_before_writing(tmp_path, data, refusal):
    with pytest.raises(rr.OutputError, match=refusal):
        rr.convert(data, tmp_path / "out", "rlds")
    assert not list(tmp_path.iterdir())


def test_an_episode_that_turns_out_too_large_is_a_bad_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "LARGEST_RECORD", 3000)
    data = rr.from_episodes({"image": random_bits("u1", n, 16, 16, 3)} for n in (1, 9, 2))
    report = rr.convert(data, tmp_path / "out", "rlds", on_error="skip", verify=True)
    assert [(fault.episode, "2 GB" in fault.message) for fault in report.faults] == [("1", True)]
    assert_tfds_reads(tmp_path / "out/1.0.0", data.subset([0, 2]))


def test_splits_may_differ_in_shape(tmp_path):
    splits = {"train": one(x=np.ones((2, 3))), "held-out": one(x=np.ones((1, 4)))}
    folder = written(splits, tmp_path / "out")
    assert rr.splits(folder) == list(splits)
    for name, data in splits.items():
        assert_tfds_reads(folder, data, name)


@pytest.mark.parametrize(
    ("dest", "options", "shard"),
    [
        ("My Robot-2", {}, "1.0.0/my_robot_2-train"),
        ("7", {}, "1.0.0/dataset_7-train"),
        ("arm/2.1.0", {}, "arm-train"),
        ("out", {"name": "arm", "version": "3.0.0", "split": "val"}, "3.0.0/arm-val"),
    ],
)
def test_the_name_version_and_split(tmp_path, dest, options, shard):
    rr.convert(one(x=np.ones(1)), tmp_path / dest, "rlds", verify=True, **options)
    file = tmp_path / dest / f"{shard}.tfrecord-00000-of-00001"
    (split,) = json.loads((file.parent / "dataset_info.json").read_text())["splits"]
    assert int(split["numBytes"]) == file.stat().st_size - 16


@pytest.mark.parametrize("options", [{"name": "../x"}, {"version": "1"}, {"version": "2.0.0"}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(rr.UsageError):
        rr.convert(one(x=np.ones(1)), tmp_path / "1.0.0", "rlds", **options)


def test_a_split_that_changes_its_name_is_reported(tmp_path):
    written({"val": one(x=np.ones(1))}, tmp_path / "in")
    report = rr.convert(rr.open(tmp_path / "in"), tmp_path / "out", "rlds")
    assert report.notes == [
        "the split 'val' is written as 'train': choose another name with -w split=NAME"
    ]


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_who_writes_them(tmp_path):
    data = rr.open(sample("rlds", tmp_path / "in"))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        rr.convert(data, tmp_path / "processes/out", "rlds", executor=pool)
    rr.convert(data, tmp_path / "alone/out", "rlds", workers=0)
    assert contents(tmp_path / "processes") == contents(tmp_path / "alone")
    assert_same(episodes(rr.open(tmp_path / "alone/out")), episodes(data))
