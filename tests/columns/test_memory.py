"""Plain arrays of many episodes or datasets are gathered by one kernel, with numpy's values."""

import pickle

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.columns import memory
from rollreg.columns.cache import MemoryCache
from rollreg.kernels import copying
from rollreg.testing import assert_same
from rollreg.transforms import Normalize


@settings(max_examples=60)
@given(
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=9).filter(sum),
    width=st.sampled_from([1, 3, 4, 68, 700]),
    count=st.integers(1, 1200),
    runs=st.integers(1, 5),
    scatter=st.booleans(),
    shares=st.integers(1, 3),
)
@example(lengths=[3], width=4, count=0, runs=1, scatter=False, shares=1)
def test_the_kernel_copies_what_numpy_does(lengths, width, count, runs, scatter, shares):
    rng = np.random.default_rng(count)
    pieces = [rng.integers(0, 256, (length, width), "u1") for length in lengths]
    whole, bounds = np.concatenate(pieces), np.append(0, np.cumsum(lengths))
    take = ((rng.integers(0, len(whole), (count, 1)) + np.arange(runs)) % len(whole)).reshape(-1)
    put = np.roll(np.arange(len(take) + 2), 7)[: len(take)] if scatter else None
    found, wanted = np.zeros((2, len(take) + 2, width), "u1")
    wanted[slice(len(take)) if put is None else put] = whole[take]
    addresses = np.array([piece.ctypes.data for piece in pieces])
    copy = copying.RowCopy(addresses, bounds, copying.guide_to(bounds), take, found, put)
    assert all(copying.copy_rows([copy], share, shares) for share in range(shares))
    assert_same(found, wanted)


@pytest.mark.parametrize("scatter", [False, True])
@pytest.mark.parametrize("width", [4097, 84 * 84, 1 << 16, 50_001, 200 * 200 * 3])
def test_large_frames_are_copied_whole_however_they_lie_in_cache_lines(width, scatter):
    rng, count = np.random.default_rng(width), (8 << 20) // width
    frames, bounds = rng.integers(1, 256, (9, width), "u1"), np.array([0, 9])
    take, put = rng.integers(9, size=count), 2 * rng.permutation(count) if scatter else None
    found, wanted = np.zeros((2, 2 * count, width), "u1")
    wanted[slice(count) if put is None else put] = frames[take]
    source = np.array([frames.ctypes.data]), bounds, copying.guide_to(bounds)
    copy = copying.RowCopy(*source, take, found, put)
    assert all(copying.copy_rows([copy], share, 2) for share in range(2))
    assert_same(found, wanted)


@given(st.lists(st.integers(0, 3) | st.integers(0, 5000), min_size=1, max_size=60).filter(sum))
@example([1])
@example([0, 0, 4096, 0, 1, 1, 1, 1, 0, 0])
def test_the_kernel_finds_the_range_of_every_row_however_uneven_the_ranges(lengths):
    bounds, rows = np.append(0, np.cumsum(lengths)), np.arange(sum(lengths))
    ranges, positions = copying.find_ranges(bounds, copying.guide_to(bounds), rows)
    assert_same(ranges, np.arange(len(lengths)).repeat(lengths))
    assert_same(positions, np.concatenate([np.arange(length) for length in lengths]))


@pytest.mark.parametrize("row", [-1, 4])
def test_a_row_outside_every_range_is_refused(row):
    bounds = np.array([0, 1, 4])
    with pytest.raises(IndexError):
        copying.find_ranges(bounds, copying.guide_to(bounds), np.array([0, row]))


@pytest.mark.parametrize(("take", "put"), [([4], [0]), ([-1], [0]), ([0], [2]), ([0], [-1])])
def test_the_kernel_refuses_rows_out_of_range(take, put):
    data, out = np.ones(4), np.zeros(2)
    addresses, bounds = np.array([data.ctypes.data]), np.array([0, 4])
    source = addresses, bounds, copying.guide_to(bounds)
    with pytest.raises(IndexError):
        copying.copy_rows([copying.RowCopy(*source, np.array(take), out, np.array(put))])
    assert not out.any()


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Six stores with ten steps each, numbered through them all."""
    folder = tmp_path_factory.mktemp("stores")
    for number, steps in enumerate(np.arange(60).reshape(6, 10)):
        episode = {"n": steps, "pair": np.stack([steps, -steps], 1).astype("f4")}
        rr.convert(rr.from_episodes([episode]), folder / str(number), "packed", workers=0)
    return [folder / str(number) for number in range(6)]


def test_all_fields_of_all_parts_take_one_call(stores, monkeypatch):
    joined, rows, calls = rr.concat(map(rr.open, stores)), np.arange(60)[::-1], []
    joined.take(rows)
    monkeypatch.setattr(memory, "_RELOAD_SECONDS", 1e6)
    monkeypatch.setattr(memory, "copy_rows", lambda c: calls.append(len(c)) or copying.copy_rows(c))
    joined.take(rows), calls.clear()
    assert_same(joined.take(rows), {"n": rows, "pair": np.stack([rows, -rows], 1).astype("f4")})
    assert calls == [2]
    assert_same(joined.map({"n": Normalize(1, 1)}).take(rows)["n"], (rows - 1).astype("f4"))
    assert_same(pickle.loads(pickle.dumps(joined)).take(rows)["n"], rows)


def test_a_small_field_joins_the_call_for_a_large_one(monkeypatch):
    episode = {"frame": np.arange(20 << 12).reshape(20, -1), "n": np.arange(20)}
    data, rows, calls = rr.from_episodes([episode]), np.arange(20)[::-1], []
    data.take(rows)
    monkeypatch.setattr(memory, "_RELOAD_SECONDS", 1e6)
    monkeypatch.setattr(memory, "copy_rows", lambda c: calls.append(len(c)) or copying.copy_rows(c))
    assert_same(data.take(rows), {name: steps[rows] for name, steps in episode.items()})
    assert_same(data.select("n").take(rows), {"n": rows})
    assert calls == [2]


def test_a_missing_part_does_not_spoil_the_others(stores, tmp_path):
    rr.convert(rr.open(stores[0]), tmp_path / "gone", "packed")
    joined = rr.concat(map(rr.open, [*stores, tmp_path / "gone"]))
    for file in (tmp_path / "gone").glob("*.npy"):
        file.unlink()
    assert_same(joined.take(np.arange(60)[::-1])["n"], np.arange(60)[::-1])
    with pytest.raises(rr.DataError, match="gone"):
        joined.take(np.arange(70)[::-1])


def test_a_store_that_is_rewritten_in_place_is_noticed(stores, tmp_path, monkeypatch):
    rr.convert(rr.open(stores[0]), tmp_path / "own", "packed")
    joined, rows = rr.concat(map(rr.open, [*stores, tmp_path / "own"])), np.arange(70)[::-1]
    joined.take(rows)
    for file in (tmp_path / "own").glob("*.npy"):
        file.write_bytes(b"")
    later = memory.time.monotonic() + 1
    monkeypatch.setattr(memory.time, "monotonic", lambda: later)
    with pytest.raises(rr.DataError, match=r"own.*changed after it was opened"):
        joined.take(rows)


def test_the_cache_drops_the_least_recently_used(monkeypatch):
    monkeypatch.setattr("rollreg.columns.cache.usable_cpus", lambda: 1)
    cache, owner = MemoryCache(35_000), rr.Spec((), "u1")
    for key in "abcad":
        cache.get(owner, key, lambda: np.zeros(10_000, "u1"))
    assert [key for key in "abcd" if cache.find(owner, key) is not None] == ["a", "c", "d"]
    cache.put(owner, "huge", bytes(50_000))
    assert [key for key in [*"abcd", "huge"] if cache.find(owner, key) is not None] == ["huge"]
    assert pickle.loads(pickle.dumps(cache)).find(owner, "huge") is None
