"""Reading a few steps of a large RLDS record by its index, and shards that are gzipped."""

import gzip
import pickle
import shutil
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import long_examples
from rollreg.sources.files import LocalReader
from rollreg.support.digest import digest
from rollreg.testing import assert_same
from rollreg_rlds import shards
from tests.damage import mutations, rewrite
from tests.formats.cameras import jpeg_dataset
from tests.helpers import contents, episodes, flip_bit

DATA = jpeg_dataset([20, 2, 0, 30, 25])  # Episodes 1 and 2 are small enough to be read whole.
INDEX, SHARD = "rollreg-train.index", "data-train.tfrecord-00002-of-00004"
ROWS = [76, 0, 21, 22, 23, 23, 51, 52, 5, 20, 40]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    rr.convert(DATA, folder := tmp_path_factory.mktemp("rlds") / "data/1.0.0", "rlds")
    return folder


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    """A copy that counts as too large to be read through when it is opened."""
    monkeypatch.setattr(shards, "_QUICK_TO_SCAN", 0)
    return shutil.copytree(original, tmp_path / "copy")


@pytest.fixture(params=["beside", "cached"])
def either(request, folder):
    if request.param == "cached":
        (folder / INDEX).unlink()
    return folder


@pytest.fixture
def scans(monkeypatch):
    """The shards that were read through."""
    files, walk = [], codecs.walk_records
    monkeypatch.setattr(codecs, "walk_records", lambda file: files.append(file.name) or walk(file))
    return files


def opened(folder, **options):
    return rr.open(folder, **options).select(*DATA.specs)


def offset_of_image(folder, step):
    return (folder / SHARD).read_bytes().index(DATA.episodes[3].encoded("image")[step])


def test_any_steps_and_windows_equal_the_sources(either):
    data = opened(either)
    assert_same(episodes(data), episodes(DATA))
    assert_same(data.take(ROWS), DATA.take(ROWS))
    windows = {"image": [-1, 0, 3], "action": range(4), "next": ("text", [1])}
    found, expected = (d.windows(windows, pad="edge").take(ROWS) for d in (data, DATA))
    assert_same(found, expected)
    assert data.episodes[3].encoded("image", 4, 9) == DATA.episodes[3].encoded("image", 4, 9)
    assert [episode.meta["number"] for episode in data.episodes] == list(range(5))


def test_one_image_is_read_without_the_rest_of_its_record(either, monkeypatch):
    data, sizes, read = opened(either).select("image"), [], LocalReader.read
    monkeypatch.setattr(LocalReader, "read", lambda *a: sizes.append(a[2]) or read(*a))
    data[30]
    assert 0 < sum(sizes) - len(DATA.episodes[3].encoded("image")[8]) < 300


def test_the_index_beside_saves_reading_the_shards(folder, scans):
    assert_same(opened(folder, shards=[2, 0])[:30], DATA[22:52])
    (episode,) = rr.open(folder, shards=[3], ignore=["action", "number"]).episodes
    assert_same((episode["state"], dict(episode.meta)), (DATA.episodes[4]["state"], {}))
    assert (scans, rr.check(folder, deep=True)) == ([], [])


def test_a_flipped_bit_costs_only_its_image(either):
    data = opened(either)
    flip_bit(either / SHARD, offset_of_image(either, 8) + 1000)
    assert_same(data.take([29, 31]), DATA.take([29, 31]))
    with pytest.raises(rr.DataError, match=f"{SHARD}: corrupt.*CRC"):
        data[30]
    assert [(fault.file, fault.episode) for fault in rr.check(either)] == [
        (str(either / SHARD), "3")
    ]


def test_a_flipped_bit_in_a_list_of_numbers_is_caught(either):
    data = opened(either)
    flip_bit(either / SHARD, (either / SHARD).read_bytes().index(DATA[30]["action"].tobytes()))
    with pytest.raises(rr.DataError, match=f"{SHARD}: corrupt.*CRC"):
        data.select("action")[30]


@pytest.mark.parametrize("offset", [0, 9, 14, -1])
def test_a_check_finds_damage_that_no_read_meets(folder, offset):
    flip_bit(folder / SHARD, offset)
    assert [fault.episode for fault in rr.check(folder)] == ["3"]


def test_a_fingerprint_tells_records_apart_that_have_the_same_numbers(tmp_path):
    found = []
    for value in 1.0, 2.0:
        rr.convert(rr.from_episodes([{"x": np.full(3, value)}]), tmp_path / str(value), "rlds")
        column = rr.open(tmp_path / str(value)).episodes[0].column("x")
        found.append(digest(column.fingerprint(np.arange(3))))
    assert found[0] != found[1]


def test_a_shard_of_another_size_is_indexed_anew(folder, scans):
    shutil.copy(folder / "data-train.tfrecord-00003-of-00004", folder / SHARD)
    assert_same(opened(folder).episodes[3].read(), DATA.episodes[4].read())
    assert scans == [str(folder / SHARD)]


def test_changed_features_are_not_read_by_the_old_index(folder):
    file = folder / "features.json"
    file.write_text(file.read_text().replace('"2"', '"1"'))
    with pytest.raises(rr.DataError, match=r"expected \d+ steps, found"):
        episodes(rr.open(folder))


@pytest.mark.parametrize(("offset", "cause"), [(-40, "CRC"), (-12, "version 0"), (-1, "corrupt")])
def test_a_damaged_index_is_reported_and_done_without(folder, offset, cause):
    flip_bit(folder / INDEX, offset)
    with pytest.warns(rr.RollregWarning, match=f"{INDEX}: .*{cause}"):
        assert_same(opened(folder).take(ROWS), DATA.take(ROWS))
    with pytest.warns(rr.RollregWarning):
        assert [fault.file for fault in rr.check(folder)] == [str(folder / INDEX)]


@pytest.mark.filterwarnings("ignore::rollreg.RollregWarning")
@settings(max_examples=40)
@given(st.data())
def test_no_damage_to_the_index_changes_a_value(folder, original, data):
    rewrite(folder / INDEX, data.draw(mutations((original / INDEX).read_bytes())))
    assert_same(opened(folder).take(ROWS), DATA.take(ROWS))


def test_a_copy_reads_where_the_cache_lacks_the_index(folder, cache):
    (folder / INDEX).unlink()
    copy = pickle.dumps(opened(folder))
    shutil.rmtree(cache)
    assert_same(pickle.loads(copy).take(ROWS), DATA.take(ROWS))


def test_long_lists_of_numbers_are_mapped_and_still_checked(tmp_path):
    steps = {"wide": np.arange(150_000, dtype="f4").reshape(3, -1), "n": np.arange(3) << 40}
    rr.convert(rr.from_episodes([steps]), tmp_path / "1.0.0", "rlds", verify=True)
    data = rr.open(tmp_path / "1.0.0")
    flip_bit(next(tmp_path.rglob("*.tfrecord*")), 300_000)
    with pytest.raises(rr.DataError, match="CRC"):
        data[0]


def test_an_episode_that_waits_in_files_gives_the_same_bytes(original, tmp_path, monkeypatch):
    monkeypatch.setattr(long_examples, "_KEPT_IN_MEMORY", 100)
    rr.convert(DATA, tmp_path / "data/1.0.0", "rlds")
    a, b = (contents(f) | {".rollreg.json": None} for f in (original, tmp_path / "data/1.0.0"))
    assert a == b


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_gzipped_shards_are_read(either, cache, suffix):
    for file in list(either.glob("*.tfrecord*")):
        file.write_bytes(gzip.compress(file.read_bytes()))
        file.rename(f"{file}{suffix}")
    data = opened(either)
    assert rr.check(either, deep=True) == []
    shutil.rmtree(cache)
    assert_same(data.take(ROWS), DATA.take(ROWS))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (zlib.compress, "compressed with zlib"),
        (lambda data: gzip.compress(data)[:-99], "truncated"),
    ],
    ids=["zlib", "cut"],
)
def test_a_compressed_shard_that_cannot_be_read_says_why(folder, spoil, cause):
    rewrite(folder / SHARD, spoil((folder / SHARD).read_bytes()))
    with pytest.raises(rr.DataError, match=f"{SHARD}: .*{cause}"):
        rr.open(folder).episodes[3].read()
