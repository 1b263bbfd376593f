"""Damaged RLDS gives right data, or an error that names the file."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg import codecs
from rollreg.testing import assert_same
from tests.damage import mutations, refusal_under_a_memory_cap, rewrite
from tests.helpers import cli, episodes, flip_bit, truncate

SHARD = "data-train.tfrecord-00001-of-00004"
DATA = rr.from_episodes(
    [
        {
            "action": np.full((2, 2), n, "f4"),
            "count": np.full(2, 300 + n, "i2"),
            "depth": np.full((2, 2, 2), n / 3),
            "image": np.full((2, 2, 2, 3), n, "u1"),
            "points": np.ones((2, 1 + n % 2, 2 - n % 2), "i1"),
            "state": np.full((2, 3), n / 7),
            "text": np.array(["lift", "drop"], object),
            "score": n,
        }
        for n in range(8)
    ],
    kinds={"depth": "image"},
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Four shards of two episodes."""
    rr.convert(DATA, folder := tmp_path_factory.mktemp("rlds") / "data/1.0.0", "rlds")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def edit(file, change):
    change(content := json.loads(file.read_text()))
    file.write_text(json.dumps(content))


def step_features(tree):
    return tree["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"][
        "features"
    ]


def assert_only_these_are_bad(folder, bad, problem):
    data, good = rr.open(folder).select(*DATA.specs), [n for n in range(8) if n not in bad]
    assert_same(episodes(data.subset(good)), episodes(DATA.subset(good)))
    for number in bad:
        with pytest.raises(rr.DataError, match=f"{SHARD}: .*{problem}.*episode '{number}'"):
            data.episodes[number].read()
    with pytest.raises(rr.DataError, match=problem):
        list(data.batches(4))
    faults = rr.check(folder)
    assert [(f.file, f.episode) for f in faults] == [(str(folder / SHARD), str(n)) for n in bad]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "bad", "problem"),
    [
        (lambda file: flip_bit(file, 100), [2], "fails its CRC"),
        (lambda file: flip_bit(file, -1), [3], "fails its CRC"),
        (lambda file: flip_bit(file, 0), [2, 3], "record length"),
        (lambda file: truncate(file, 0.75), [3], "truncated"),
        (lambda file: truncate(file, 0), [2, 3], "holds 0 episodes"),
        (lambda file: file.unlink(), [2, 3], "missing"),
    ],
    ids=range(6),
)
def test_damage_costs_only_the_episodes_that_it_touches(folder, original, damage, bad, problem):
    damage(folder / SHARD)
    assert_only_these_are_bad(folder, bad, problem)
    shutil.copy(original / SHARD, folder)
    assert rr.check(folder, deep=True) == []


def test_a_bit_that_flips_after_indexing_is_caught(folder):
    data = rr.open(folder).select("action")
    data[:]
    flip_bit(folder / SHARD, 100)
    with pytest.raises(rr.DataError, match=f"{SHARD}: corrupt.*CRC"):
        data[:]


def test_a_conversion_can_skip_the_bad_episode(folder, tmp_path):
    flip_bit(folder / SHARD, 100)
    assert "CRC" in cli("convert", folder, tmp_path / "out", "--to=rlds", code=1).output
    cli("convert", folder, tmp_path / "out", "--to=rlds", "--on-error=skip", "--verify", code=1)
    assert [e.meta["score"] for e in rr.open(tmp_path / "out").episodes] == [0, 1, 3, 4, 5, 6, 7]


def payloads(file):
    with rr.locate(file).reader() as reader:
        return [bytes(codecs.read_record(reader, at)) for at in codecs.record_offsets(reader)]


def write_records(file, records):
    rewrite(file, b"".join(piece for r in records for piece in codecs.frame_record([r])))


def replace_feature(folder, key, values):
    """Give episode 2 another list, under valid checksums. In a map, the last entry counts."""
    first, second = payloads(folder / SHARD)
    write_records(
        folder / SHARD, [b"".join([first, *codecs.encode_example({key: values})]), second]
    )


@pytest.mark.parametrize(
    ("key", "values", "problem"),
    [
        ("steps/action", np.ones(6, "f4"), "expected 2 steps, found 3"),
        ("steps/action", np.ones(3, "f4"), "3 values do not make"),
        ("steps/action", np.ones(4, int), "expected float_list"),
        ("steps/count", np.array([1, 1 << 20]), "not a int16"),
        ("steps/state", [b"short", b""], "expected 24 bytes"),
        ("steps/depth", [b"not zlib", b""], "corrupt compressed"),
        ("steps/image", [b"", b""], "PNG or JPEG"),
        ("steps/points/shape", np.array([1 << 40, 0, 1, 2]), "cannot have the shape"),
        ("episode_metadata/score", np.arange(2), "expected one value"),
    ],
)
def test_a_record_that_does_not_fit_the_features(folder, key, values, problem):
    replace_feature(folder, key, values)
    assert_only_these_are_bad(folder, [2], problem)


def test_a_bad_image_among_good_ones_names_its_own_shard(folder):
    replace_feature(folder, "steps/image", [codecs.encode_png(np.ones((2, 2, 3), "u1")), b"no"])
    with pytest.raises(rr.DataError, match=f"{SHARD}: expected a PNG.*field 'image'"):
        rr.open(folder).select("image")[:]
    assert [(f.episode, f.field) for f in rr.check(folder, deep=True)] == [("2", "image")]


def test_a_stray_shard_is_listed(folder):
    shutil.copy(folder / SHARD, stray := folder / "data-train.tfrecord-00004-of-00005")
    assert [fault.file for fault in rr.check(folder)] == [str(stray)]


@pytest.mark.parametrize(
    ("file", "change", "problem"),
    [
        ("dataset_info", lambda c: c.update(fileFormat="array_record"), "reads tfrecord"),
        ("dataset_info", lambda c: c.pop("splits"), "expected a name and splits"),
        ("dataset_info", lambda c: c["splits"][0].update(filepathTemplate="../x"), "leads out"),
        ("dataset_info", lambda c: c["splits"][0].update(filepathTemplate=SHARD), "one name"),
        ("dataset_info", lambda c: c["splits"][0].update(shardLengths=[*"2132"]), "says 1"),
        ("dataset_info", lambda c: c["splits"][0].update(shardLengths=[*"2223"]), "names 8"),
        ("features", lambda c: c["featuresDict"]["features"].pop("steps"), "not RLDS"),
        (
            "features",
            lambda c: step_features(c).update(sound={"audio": {}}),
            "ignore='steps/sound'",
        ),
        ("features", lambda c: step_features(c).update(new={"text": {}}), "lacks the key"),
        ("rollreg-rlds", lambda c: c.update(version=3), "upgrade rollreg"),
    ],
    ids=range(10),
)
def test_bad_json_is_refused(folder, file, change, problem):
    edit(folder / f"{file}.json", change)
    with pytest.raises(rr.DataError, match=f"{folder}.*{problem}"):
        rr.open(folder)


@pytest.mark.slow
@pytest.mark.parametrize("field", ["action", "depth", "image", "state", None])
def test_a_huge_claim_allocates_nothing(folder, field):
    def enlarge(tree):
        node = step_features(tree)[field]
        (node.get("tensor") or node["image"])["shape"]["dimensions"] = ["20000", "20000", "3"]

    (folder / "rollreg-rlds.json").unlink()
    if field:
        edit(folder / "features.json", enlarge)
    else:
        edit(
            folder / "dataset_info.json", lambda c: c["splits"][0].update(shardLengths=[10**12] * 4)
        )
    statement = "rr.open(path, shards=1)[0]"
    assert "tfrecord-00000" in refusal_under_a_memory_cap(statement, folder)


def read_or_refuse(folder):
    """The episodes, or None after an error that the reader raised on purpose."""
    try:
        return [
            e.read() for split in rr.splits(folder) for e in rr.open(folder, split=split).episodes
        ]
    except rr.DataError as error:
        message = str(error)
    assert str(folder) in message
    assert "cannot be read as" not in message  # The registry says so of any other exception.
    return None


@pytest.mark.slow
@settings(max_examples=80)
@given(st.data())
def test_a_damaged_shard_is_right_or_refused(folder, original, data):
    rewrite(folder / SHARD, data.draw(mutations((original / SHARD).read_bytes())))
    if found := read_or_refuse(folder):
        assert_same(found, episodes(rr.open(original)))


@pytest.mark.slow
@settings(max_examples=150)
@given(st.data())
def test_a_damaged_record_with_valid_checksums_harms_no_other(folder, original, data):
    first, second = payloads(original / SHARD)
    write_records(folder / SHARD, [data.draw(mutations(first)), second])
    if found := read_or_refuse(folder):
        assert_same(found[3]["state"], DATA.episodes[3]["state"])


def places(node):
    for key in (
        range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    ):
        yield node, key
        yield from places(node[key])


ODD = [
    None,
    True,
    -1,
    0,
    1.5,
    1e300,
    "",
    "-1",
    "0",
    "9" * 30,
    "zlib",
    "bytes",
    "string",
    [],
    {},
    [[]],
]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dataset_info.json", "features.json", "rollreg-rlds.json"])
@settings(max_examples=80)
@given(st.data())
def test_odd_json_gives_data_or_an_error(folder, original, name, data):
    content = json.loads((original / name).read_text())
    nodes = list(places(content))
    node, key = nodes[data.draw(st.integers(0, len(nodes) - 1))]
    node[key] = data.draw(st.sampled_from(ODD))
    rewrite(folder / name, json.dumps(content).encode())
    found = read_or_refuse(folder)
    assert not found or all(len(values) == 2 for episode in found for values in episode.values())
