"""Reading what TFDS wrote."""

import json
import shutil

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import FormatContract, assert_same
from tests.formats import tfds_oracle
from tests.helpers import episodes, python, sample

CAMERAS = [f"image_{number}" for number in range(4)]
LENGTHS = (3, 1, 4)


@pytest.mark.parametrize(("split", "count"), [("train", 7), ("val", 3)])
def test_the_mixed_set_equals_what_tfds_read(real_data, split, count):
    folder = real_data / "written-by-oracles/rlds_mixed"
    found = {}
    for episode in rr.open(folder, split=split).episodes:
        found |= {f"{episode.id}/steps/{k}": v for k, v in episode.read().items()}
        found |= {f"{episode.id}/episode_metadata/{k}": v for k, v in episode.meta.items()}
    with np.load(folder / "expected.npz") as stored:
        expected = {
            key.removeprefix(f"{split}/"): stored.get(f"accurate_dct/{key}", stored[key])
            for key in stored
            if key.startswith(split)
        }
    assert sum(key.endswith("/action") for key in found) == count
    texts = {k: v.astype(str) for k, v in found.items() if k.endswith("instruction")}
    assert_same(found | texts, expected)


@pytest.mark.slow
def test_bridge_equals_what_tfds_reads(real_data):
    assert rr.splits(real_data / "rlds-bridge") == ["train", "val"]
    data = rr.open(real_data / "rlds-bridge", split="train")
    folder = real_data / "rlds-bridge/bridge_dataset/1.0.0"
    metas = tfds_oracle.assert_tfds_reads(folder, data, exact_jpeg=CAMERAS)
    for episode, meta in zip(data.episodes, metas, strict=True):
        assert {f"episode_metadata/{k}": v for k, v in episode.meta.items()} == meta
    assert data.meta["field_descriptions"]["language_instruction"] == "Language Instruction."
    assert rr.check(folder, deep=True) == []


@pytest.mark.slow
@pytest.mark.parametrize("format", ["packed", "npz", "rlds", "lerobot"])
@pytest.mark.parametrize("name", ["rlds-bridge", "written-by-oracles/rlds_mixed"])
def test_real_sets_convert_and_read_back_equal(real_data, tmp_path, name, format):
    data = rr.open(real_data / name, split="val").subset(range(3))
    options = {"fps": 5} if format == "lerobot" else {}
    names = rr.formats()[format].writer(**options).plan({None: data}, tmp_path).fields or {}
    rr.convert(data, tmp_path / "out", format, **options)
    expected = data.rename(names)
    assert_same(episodes(rr.open(tmp_path / "out").select(*expected.specs)), episodes(expected))


def dense_steps(length, rng):
    def numbers(dtype, *shape):
        return rng.uniform(0, 120, (length, *shape)).astype(dtype)

    return {
        "plain/half": numbers("f2", 2),
        "plain/double": numbers("f4", 2).astype("f8"),
        "plain/small": -numbers("i1"),
        "plain/unsigned": numbers("u8", 2) + np.uint64(1 << 63),
        "raw": numbers("f8", 2, 3),
        "packed": numbers("i2", 5),
        "flag": np.arange(length) % 2 == 0,
        "label": np.arange(length),
        "text": np.array([f"größe {n}" for n in range(length)], object),
        "words": np.array([["a", ""]] * length, object),
        "camera": numbers("u1", 4, 6, 3),
        "depth": numbers("f4", 4, 6, 1),
        "millimetres": numbers("u2", 4, 6, 1) * 500,
        "any_size": numbers("u1", length + 1, 5, 3),
        "one_unknown": numbers("f4", length + 1, 2),
        "two_unknown": numbers("i4", 2, length),
    }


def nested(step):
    plain = {k.removeprefix("plain/"): v for k, v in step.items() if k.startswith("plain/")}
    return {k: v for k, v in step.items() if "/" not in k} | {"plain": plain}


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """A folder with every kind of feature, and the steps that went into it."""
    f, rng = tfds_oracle.import_tfds().features, np.random.default_rng(0)

    def tensor(dtype, *shape, **options):
        return f.Tensor(shape=shape, dtype=dtype, **options)

    steps = {
        "plain": {
            "half": tensor(np.float16, 2),
            "double": tensor(np.float64, 2),
            "small": f.Scalar(np.int8),
            "unsigned": tensor(np.uint64, 2),
        },
        "raw": tensor(np.float64, 2, 3, encoding="bytes"),
        "packed": tensor(np.int16, 5, encoding="zlib"),
        "flag": np.bool_,
        "label": f.ClassLabel(num_classes=9),
        "text": f.Text(),
        "words": tensor(np.str_, 2),
        "camera": f.Image(shape=(4, 6, 3)),
        "depth": f.Image(shape=(4, 6, 1), dtype=np.float32),
        "millimetres": f.Image(shape=(4, 6, 1), dtype=np.uint16),
        "any_size": f.Image(),
        "one_unknown": tensor(np.float32, None, 2, encoding="zlib"),
        "two_unknown": tensor(np.int32, None, None, encoding="bytes"),
    }
    meta = {
        "id": np.int32,
        "goal": f.Image(shape=(4, 6, 3)),
        "tags": f.Sequence(f.Text()),
        "route": tensor(np.float32, None, 2),
        "score": tensor(np.float32, optional=True),
    }
    arrays = [dense_steps(length, rng) for length in LENGTHS]
    examples = [
        {
            "steps": [nested({k: v[t] for k, v in own.items()}) for t in range(len(own["raw"]))],
            "id": 10 * n,
            "episode_metadata": {
                "id": n,
                "goal": own["camera"][-1],
                "tags": ["x", "y"][:n],
                "route": np.ones((n + 1, 2), "f4"),
                "score": 0.5 if n else None,
            },
        }
        for n, own in enumerate(arrays)
    ]
    features = {"steps": f.Dataset(steps), "episode_metadata": meta, "id": np.int64}
    return tfds_oracle.write(tmp_path_factory.mktemp("dense"), features, examples), arrays


@pytest.mark.slow
class TestContractOnWhatTfdsWrote(FormatContract):
    @pytest.fixture
    def source(self, dense):
        return dense[0]


def test_every_kind_of_feature(dense):
    folder, arrays = dense
    data = rr.open(folder)
    assert_same(episodes(data), arrays)
    assert data.specs["any_size"] == rr.Spec((None, 5, 3), "u1", "image")
    assert data.specs["depth"] == rr.Spec((4, 6, 1), "f4", "image")
    assert data.episodes[0].encoded("depth") is None
    assert data.episodes[0].encoded("raw") is None
    (file,) = data.episodes[2].encoded("camera", 1, 2)
    assert_same(rr.codecs.decode_image(file, "file"), arrays[2]["camera"][1])


def test_features_outside_the_steps_are_metadata(dense):
    first, _, last = (dict(episode.meta) for episode in rr.open(dense[0]).episodes)
    assert_same(rr.codecs.decode_image(last.pop("goal"), "file"), dense[1][2]["camera"][-1])
    expected = {"id": 20, "episode_metadata/id": np.int32(2), "score": np.float32(0.5)}
    expected |= {"tags": np.array(["x", "y"], object), "route": np.ones((3, 2), "f4")}
    assert_same(last, expected)
    assert "score" not in first
    assert first["tags"].shape == (0,)


def test_windows_and_shuffling_across_shards(dense):
    folder, arrays = dense
    fields = ["camera", "packed", "text"]
    data = rr.open(folder).select(*fields).windows({"camera": [-1, 0, 1]}, pad="edge")
    plain = rr.from_episodes(arrays).select(*fields).windows({"camera": [-1, 0, 1]}, pad="edge")
    assert_same(list(data.batches(5, shuffle=True)), list(plain.batches(5, shuffle=True)))


def old_form(node):
    """A node as early versions of TFDS saved it."""
    name = node.pop("pythonClassName").replace("scalar.Scalar", "tensor_feature.Tensor")
    ((kind, content),) = node.items()
    if kind == "featuresDict":
        content = {key: old_form(child) for key, child in content["features"].items()}
    elif kind == "sequence":
        content = {"feature": old_form(content["feature"]), "length": None}
    elif kind == "classLabel":
        content = {"num_classes": int(content["numClasses"])}
    elif "shape" in content:
        content["shape"] = [
            int(n) if n != "-1" else None for n in content["shape"].get("dimensions", [])
        ]
        content |= {"encoding_format": None} if kind == "image" else {}
    return {"type": name, "content": content}


@pytest.mark.parametrize("form", ["plain", "proto"])
def test_the_older_forms_of_features_json(dense, tmp_path, form):
    connector = tfds_oracle.import_tfds().features.FeatureConnector
    file = shutil.copytree(dense[0], tmp_path / "old") / "features.json"
    tree = json.loads(file.read_text())
    tree = old_form(tree) if form == "plain" else connector.from_json(tree).to_json()
    assert "type" in tree
    file.write_text(json.dumps(tree))
    assert "camera" in connector.from_json(tree)["steps"].feature
    assert_same(episodes(rr.open(file.parent)), dense[1])


def test_what_varies_within_an_episode_is_padded_and_masked(tmp_path):
    f = tfds_oracle.import_tfds().features
    features = {
        "objects": f.Sequence({"xy": f.Tensor(shape=(2,), dtype=np.int64), "name": f.Text()}),
        "deep": f.Sequence(f.Sequence(np.int32)),
        "cloud": f.Tensor(shape=(None, None), dtype=np.float64, encoding="zlib"),
    }
    cup, pen = {"xy": [1, 2], "name": "cup"}, {"xy": [3, 4], "name": "pen"}
    steps = [
        {"objects": [cup, pen], "deep": [[1], [2, 3]], "cloud": np.ones((1, 2))},
        {"objects": [], "deep": [[], [4]], "cloud": np.full((2, 1), 2.0)},
        {"objects": [pen], "deep": [[5]], "cloud": np.ones((0, 0))},
    ]
    examples = [{"steps": steps[:2]}, {"steps": steps[2:]}]
    data = rr.open(tfds_oracle.write(tmp_path / "in", {"steps": f.Dataset(features)}, examples))
    present = [[1, 1], [0, 0], [1, 0]]
    assert {name: values.tolist() for name, values in data[:].items()} == {
        "objects/xy": [[[1, 2], [3, 4]], [[0, 0], [0, 0]], [[3, 4], [0, 0]]],
        "objects/xy_mask": present,
        "objects/name": [["cup", "pen"], ["", ""], ["pen", ""]],
        "objects/name_mask": present,
        "deep": [[[1, 0], [2, 3]], [[0, 0], [4, 0]], [[5, 0], [0, 0]]],
        "deep_mask": [[[1, 0], [1, 1]], [[0, 0], [1, 0]], [[1, 0], [0, 0]]],
        "cloud": [[[1, 1], [0, 0]], [[2, 0], [2, 0]], [[0, 0], [0, 0]]],
        "cloud_mask": [[[1, 1], [0, 0]], [[1, 0], [1, 0]], [[0, 0], [0, 0]]],
    }
    rr.convert(data, tmp_path / "out", "rlds", verify=True)


def test_a_sequence_of_one_length_needs_no_mask(tmp_path):
    f = tfds_oracle.import_tfds().features
    frames = np.arange(2 * 3 * 12, dtype="u1").reshape(2, 3, 2, 2, 3)
    features = {"stack": f.Sequence(f.Image(shape=(2, 2, 3))), "clip": f.Video((None, 2, 2, 3))}
    steps = [{"stack": list(stack), "clip": list(stack)} for stack in frames]
    data = rr.open(tfds_oracle.write(tmp_path, {"steps": f.Dataset(features)}, [{"steps": steps}]))
    assert_same(data[:], {"stack": frames, "clip": frames})


def test_padding_lets_episodes_of_different_shapes_share_a_batch(dense):
    with pytest.raises(rr.DataError, match="one batch cannot hold"):
        rr.open(dense[0])[:]
    batch = rr.open(dense[0], pad=True)[:]
    assert batch["any_size"].shape == (8, 5, 5, 3)
    stored = np.concatenate([own["any_size"].reshape(-1, 3) for own in dense[1]])
    assert_same(batch["any_size"][batch["any_size_mask"]], stored)


def test_some_shards_and_features_can_be_chosen(dense):
    folder, arrays = dense
    assert [e.id for e in rr.open(folder, shards=1).episodes] == ["0", "1"]
    (episode,) = rr.open(folder, shards=[1], ignore=["plain", "goal"]).episodes
    assert episode.id == "2"
    assert "goal" not in episode.meta
    assert_same(episode.read(), {k: v for k, v in arrays[2].items() if "plain" not in k})
    with pytest.raises(rr.UsageError, match="no shard 2"):
        rr.open(folder, shards=[2])
    with pytest.raises(rr.UsageError, match="Did you mean 'camera'"):
        rr.open(folder, ignore="camara")


def test_configs_and_versions(tmp_path):
    for number, place in enumerate(["left/1.9.0", "left/1.10.0", "right/1.0.0"]):
        rr.convert(rr.from_episodes([{"x": np.array([number])}]), tmp_path / place, "rlds")
    assert rr.open(tmp_path / "left")[0]["x"] == 1
    assert rr.open(tmp_path / "left", version="1.9.0")[0]["x"] == 0
    assert rr.open(tmp_path, config="right")[0]["x"] == 2
    with pytest.raises(rr.UsageError, match=r"left, right\. Choose one with config="):
        rr.open(tmp_path)
    with pytest.raises(rr.UsageError, match="unknown version"):
        rr.open(tmp_path / "right", version="2.0.0")


def test_the_index_is_made_once_and_again_after_a_change(tmp_path, monkeypatch):
    def write(length):
        data = rr.from_episodes([{"x": np.arange(length)}])
        rr.convert(data, tmp_path / "data", "rlds", overwrite=True)

    walks, walk = [], rr.codecs.walk_records
    monkeypatch.setattr(rr.codecs, "walk_records", lambda file: walks.append(file) or walk(file))
    write(3)
    stale = rr.open(tmp_path / "data")
    assert (len(rr.open(tmp_path / "data")), len(walks)) == (3, 1)
    write(5)
    assert (len(rr.open(tmp_path / "data")), len(walks)) == (5, 2)
    with pytest.raises(rr.DataError, match="changed after it was opened"):
        stale[0]


def test_large_records_are_read_a_few_steps_at_a_time(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(3, 12, 128, 128, 3), dtype=np.uint8)
    plain = rr.from_episodes({"image": own, "number": np.arange(12)} for own in noise)
    rr.convert(rr.concat([plain] * 4), tmp_path / "data", "rlds")
    data = rr.open(tmp_path / "data").select("image", "number")
    for rows in np.random.default_rng(0).integers(len(data), size=(3, 30)):
        assert_same(data.take(rows), plain.take(rows % len(plain)))


@pytest.mark.slow
def test_it_needs_neither_tensorflow_nor_numba(tmp_path):
    code = """
import sys, rollreg as rr
data = rr.open(sys.argv[1])
list(data.batches(16))
rr.convert(data, sys.argv[2], "rlds")
print(*sys.modules)
"""
    loaded = python(code, sample("rlds", tmp_path / "in"), tmp_path / "out").split()
    assert "rollreg_rlds" in loaded
    assert not {"tensorflow", "google.protobuf", "numba"} & set(loaded)


def test_a_blank_camera_is_repeated_without_numba(tmp_path):
    frames = np.repeat(np.arange(3, dtype="u1"), 20 * 64 * 64 * 3).reshape(60, 64, 64, 3)
    rr.convert(rr.from_episodes([{"image": frames}]), tmp_path / "blank", "rlds")
    code = """
import sys, rollreg as rr
(batch,) = rr.open(sys.argv[1]).batches(60)
print(batch["image"].mean((1, 2, 3)).tolist(), "numba" in sys.modules)
"""
    assert python(code, tmp_path / "blank") == f"{[0.0] * 20 + [1.0] * 20 + [2.0] * 20} False\n"
