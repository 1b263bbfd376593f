"""`packed` keeps everything, numpy can map it, and damage is named."""

import json
import shutil

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import NormalizePixels
from rollreg_arrays import packed_arrays, packed_writer
from tests.helpers import contents, episodes, flip_bit, truncate

DTYPES = ["?", "u1", "i1", "u2", "i4", "i8", "u8", "f2", "bfloat16", "f4", "f8", "c8"]
TEXTS = ["", "naïve 積み木 🤖", "two\nlines", "nul\0", "\udc80", '"quoted"']
META = {
    "none": None,
    "numbers": [True, 1, 1.0, 2**70, -0.0, float("inf"), float("nan")],
    "nested": {"$type": (b"\xff", "text"), 3: []},
    "numpy": [np.float32(0.1), np.arange(4, dtype="u2").reshape(2, 2)],
}


def everything(lengths=(3, 0, 1, 6, 2)):
    rng, made = np.random.default_rng(0), []
    for number, steps in enumerate(lengths):
        bits = rng.integers(0, 256, (steps, 16), "u1")
        fields = {name: (bits > 127 if name == "?" else bits.view(name)) for name in DTYPES}
        texts = np.array(TEXTS, object)[rng.integers(0, len(TEXTS), (steps, 6))]
        made.append(
            fields
            | {"../a/b": bits[:, 0], ".._a_b": bits[:, 1], "": bits[:, :0], "long" * 99: bits[:, 2]}
            | {"text": texts[:, 0], "grid": texts.reshape(steps, 2, 3), "words": texts[:, :number]}
            | {"ragged": bits[:, : 2 * number].reshape(steps, number, 2)}
            | {"image": bits[:, :12].reshape(steps, 2, 2, 3), "depth": bits.reshape(steps, 4, 4)}
        )
    return rr.from_episodes(
        made,
        ids=TEXTS[1 : len(made)] + TEXTS[1:2],
        episode_meta=[META | {"number": number} for number in range(len(made))],
        meta=META,
        kinds={"depth": "image"},
    )


def assert_identical(found, wanted):
    assert list(found.specs.items()) == list(wanted.specs.items())
    assert repr(found.meta) == repr(wanted.meta)
    for ours, theirs in zip(found.episodes, wanted.episodes, strict=True):
        assert (ours.id, repr(ours.meta)) == (theirs.id, repr(theirs.meta))
        for name, steps in theirs.read().items():
            assert_same(ours[name].shape, steps.shape)
            bits = np.ndarray.tolist if steps.dtype.hasobject else np.ndarray.tobytes
            assert bits(ours[name]) == bits(steps), name


@pytest.fixture
def store(tmp_path):
    steps = {"x": np.arange(12.0).reshape(6, 2), "say": list("abcdef")}
    made = [steps | {"ragged": np.ones((6, width), "i4")} for width in (1, 2)]
    rr.convert(rr.from_episodes(made), tmp_path / "store", "packed")
    return tmp_path / "store"


@pytest.mark.parametrize("lengths", [(3, 0, 1, 6, 2), (1,), (0, 0)], ids=str)
def test_it_keeps_every_field_dtype_text_id_and_metadata_value(tmp_path, lengths):
    rr.convert(everything(lengths), tmp_path / "a", "packed", verify=True)
    assert_identical(rr.open(tmp_path / "a"), everything(lengths))
    zipped = shutil.make_archive(tmp_path / "z", "zip", tmp_path / "a")
    assert_identical(rr.open(zipped), everything(lengths))


def test_a_view_is_packed_as_it_is(tmp_path):
    view = everything().select("image", "text").map({"image": NormalizePixels(0, 1, 0, None, True)})
    view = view.subset([3, 0, 3]).split(0.7, by="step")[0]
    rr.convert(view, tmp_path, "packed")
    assert_identical(rr.open(tmp_path), view)
    assert_same(rr.open(tmp_path).episodes.stored_at, view.episodes.stored_at)


def test_packing_a_store_gives_the_same_files(tmp_path):
    rr.convert(everything(), tmp_path / "a", "packed", workers=0)
    rr.convert(rr.open(tmp_path / "a"), tmp_path / "b", "packed", workers=3)
    a, b = (contents(tmp_path / name) | {".rollreg.json": None} for name in "ab")
    assert a == b


def test_each_split_is_a_store(tmp_path):
    splits = dict(zip(["train", "val"], everything().split(0.6), strict=True))
    rr.convert(splits, tmp_path, "packed")
    assert rr.splits(tmp_path) == ["train", "val"]
    assert_identical(rr.open(tmp_path, split="val"), splits["val"])
    assert_identical(rr.open(tmp_path / "train"), splits["train"])


def test_numpy_maps_the_files(store):
    manifest = json.loads((store / "packed.json").read_text())
    values = np.load(store / manifest["fields"]["x"]["values"]["file"], mmap_mode="r")
    assert_same(values, rr.open(store).select("x")[:]["x"])
    assert (manifest["version"], [entry["length"] for entry in manifest["episodes"]]) == (1, [6, 6])


def test_metadata_that_it_cannot_keep_is_refused_before_writing(tmp_path):
    with pytest.raises(rr.RollregError, match="metadata 'robot'"):
        rr.convert(rr.from_episodes([{"x": [1]}], meta={"robot": object()}), tmp_path, "packed")
    assert not contents(tmp_path)


@pytest.mark.parametrize("name", ["0-x.npy", "1-say.npy", "1-say.bounds.npy", "2-ragged.npy"])
@pytest.mark.parametrize(
    "damage", [truncate, lambda path: path.unlink(), lambda path: np.save(path, np.ones((5, 2)))]
)
def test_a_file_that_is_missing_short_or_of_another_shape_is_named(store, name, damage):
    damage(store / name)
    with pytest.raises(rr.DataError, match=name):
        rr.open(store)


@pytest.mark.parametrize("name", ["0-x.npy", "1-say.npy", "2-ragged.npy"])
def test_a_deep_check_finds_a_flipped_bit(store, name):
    assert rr.check(store, deep=True) == []
    flip_bit(store / name, -3)
    assert [fault.file for fault in rr.check(store, deep=True)] == [str(store / name)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 3', "upgrade rollreg"),
        ('"length": 6', '"length": -6', "damaged"),
        ('"length": 6', '"length": 5', "expected"),
        ('"float64"', '"int64"', "expected"),
        ('"float64"', '"floaty"', "damaged"),
        ('"values"', '"valves"', "damaged"),
        ('"bounds"', '"bounce"', "damaged"),
        ('"crc32"', '"crc"', "damaged"),
        ('"0-x.npy"', '"../store/0-x.npy"', "damaged"),
        ('"0-x.npy"', "7", "damaged"),
        ("[[1], [2]]", "[[1]]", "damaged"),
        ("[[1], [2]]", "[[4], [-1]]", "damaged"),
        ("[[1], [2]]", "[[1], [2, 1]]", "damaged"),
    ],
)
def test_a_bad_manifest_is_named(store, old, new, cause):
    text = (store / "packed.json").read_text()
    assert old in text
    (store / "packed.json").write_text(text.replace(old, new))
    with pytest.raises(rr.DataError, match=cause) as caught:
        episodes(rr.open(store))
    assert "packed.json" in str(caught.value)
    assert rr.check(store)


def test_roles_alignment_and_names_read_back(tmp_path):
    data = rr.from_episodes(
        [{"q": np.ones((3, 2)), "u": np.ones((3, 2)), "reward": np.ones(3)}],
        roles={"q": "state", "u": "action:delta", "reward": None},
        alignment="arrival",
        meta={"names": {"u": ["elbow", "grip"]}},
    )
    rr.convert(data, tmp_path, "packed")
    copy = rr.open(tmp_path)
    assert dict(copy.roles) == {"q": "state", "u": "action:delta"}
    assert (copy.alignment, copy.meta["names"]) == ("arrival", {"u": ["elbow", "grip"]})


@pytest.mark.parametrize("field", ["plain", "ragged", "text"])
@pytest.mark.parametrize("block", [256, 1 << 24])
def test_checksums_are_verified_for_the_rows_that_are_converted(
    tmp_path, monkeypatch, field, block
):
    for module in (packed_arrays, packed_writer):
        monkeypatch.setattr(module, "CHECKSUM_BLOCK", block)
    values = {
        "plain": lambda n: np.full((8, 8), n),
        "ragged": lambda n: np.full((8, 8 + n), n),
        "text": lambda n: [f"{n}" * 64] * 8,
    }
    rr.convert(rr.from_episodes({"x": values[field](n)} for n in range(4)), tmp_path, "packed")
    flip_bit(tmp_path / "0-x.npy", -8)
    column = rr.open(tmp_path).view.columns["x"]
    if block == 256:
        column.verify_checksums(np.arange(24))
    with pytest.raises(rr.DataError, match=r"0-x\.npy: corrupt"):
        column.verify_checksums(np.arange(24, 32))


def test_a_store_with_a_flipped_bit_is_not_converted(tmp_path):
    rr.convert(rr.from_episodes([{"x": np.ones(9)}]), tmp_path / "store", "packed")
    flip_bit(tmp_path / "store/0-x.npy", -8)
    with pytest.raises(rr.DataError, match="fails its CRC"):
        rr.convert(rr.open(tmp_path / "store"), tmp_path / "out", "npz")
