"""The decoded cache: each unit is decoded once, and no row is ever wrong."""

import gc
import multiprocessing
import pickle
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import rollreg as rr
from rollreg.columns.decoded import disk_speed, store, versions
from rollreg.loading.prefetching import Pace
from rollreg.sources.cache.entries import cache_entries, clear_cache
from rollreg.testing import assert_same
from rollreg.transforms import Apply, CenterCrop, NormalizePixels, RandomCrop, Resize
from tests.columns import counting
from tests.columns.counting import LENGTH, decoded, opened, write

EACH_ONCE = [0, 1, 2, 3]
SCATTERED = np.random.default_rng(0).permutation(4 * LENGTH)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "frames"


@pytest.fixture
def frames(folder):
    return write(folder)


def epoch(data, **options):
    return list(data.batches(8, shuffle=True, **options))


def images(data):
    return data.take(SCATTERED)["image"][SCATTERED.argsort()]


def row_files(cache):
    return [file for file in cache.glob("v*/*.*") if file.name != "about.json"]


def on_disk():
    return sum(entry.size for entry in cache_entries())


VIEWS = {
    "plain": lambda d: d,
    "shrunk": lambda d: d.map(
        {"image": [Resize(8), NormalizePixels(0.5, 0.5, channels_first=True)]}
    ),
    "enlarged": lambda d: d.map({"image": Resize(24)}),
    "random": lambda d: d.map({"image": [Resize(12), RandomCrop(8), Resize(4)]}),
    "applied": lambda d: d.map({"image": [CenterCrop(9), Apply(np.invert), Resize(4)]}),
    "windows": lambda d: d.windows({"image": [-1, 0], "later": ("image", [0, 2])}, pad="zero").map(
        {"image": Resize(8)}
    ),
    "joined": lambda d: rr.concat([d.subset([3, 1]), d.keep_steps(lambda e: slice(2, 9))]).map(
        {"image": Resize(8)}
    ),
    "mixed": lambda d: rr.mix(
        {"a": d.map({"image": Resize(8)}), "b": d.map({"image": CenterCrop(8)})}
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("view", VIEWS)
def test_the_values_stay_and_nothing_is_decoded_again(folder, frames, view, workers):
    wanted = epoch(VIEWS[view](opened(folder)), cache=False)
    assert not cache_entries()
    data = VIEWS[view](opened(folder))
    decoded(folder)
    assert_same(epoch(data, workers=workers), wanted)
    assert len(decoded(folder)) <= (8 if view in ("windows", "mixed") else 4)
    data = VIEWS[view](opened(folder))
    decoded(folder)
    assert_same(epoch(data, workers=workers), wanted)
    assert decoded(folder) == []


def test_it_keeps_the_smallest_form(folder, frames, cache):
    epoch(VIEWS["shrunk"](opened(folder)))
    (file,) = row_files(cache)
    assert file.stat().st_size == 4096 + len(frames) * 8 * 8 * 3
    assert file.stat().st_mode & 0o077 == 0


def test_it_serves_reads_by_index_but_no_pass_in_order(folder, frames, monkeypatch):
    data = opened(folder)
    list(data.batches(8)), data[:], data.episodes[0]["image"], rr.stats(data)
    assert not cache_entries()
    decoded(folder)
    assert_same(np.stack([data[i]["image"] for i in SCATTERED]), frames[SCATTERED])
    assert decoded(folder) == EACH_ONCE
    monkeypatch.setenv("ROLLREG_DECODED_CACHE", "0")
    data[0]
    assert decoded(folder) == [0]


@pytest.mark.parametrize("damage", ["flip", "zero", "cut", "swap", "clear"])
def test_a_damaged_cache_is_mended(folder, frames, cache, damage):
    images(data := opened(folder))
    (file,) = row_files(cache)
    content, size = bytearray(file.read_bytes()), frames[0].size
    if damage == "flip":
        content[-5] ^= 1
    elif damage == "zero":
        content[4096:] = bytes(len(content) - 4096)
    elif damage == "cut":
        del content[-size - 1 :]
    else:
        content[:16], content[4096 : 4096 + 2 * size] = (
            content[8:16] + content[:8], frames[[1, 0]].tobytes(),
        )  # fmt: skip
    file.write_bytes(content)
    if damage == "clear":
        clear_cache()
    assert_same(images(data), frames)
    decoded(folder)
    assert_same(images(data), frames)
    assert decoded(folder) == []


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "clear"])
def test_small_rows_are_mended_too_and_may_repeat(folder, frames, cache, damage):
    data, rows = opened(folder).map({"image": CenterCrop(2)}), np.tile(SCATTERED, 2)
    data.take(rows)
    (file,) = row_files(cache)
    content = file.read_bytes()
    file.write_bytes({"flip": content[:-1] + b"\0", "cut": content[:4200]}.get(damage, b""))
    if damage == "clear":
        clear_cache()
    for is_mended in False, True:
        decoded(folder)
        assert_same(data.take(rows)["image"], frames[rows, 7:9, 7:9])
        assert (decoded(folder) == []) == is_mended


def test_a_large_read_rechecks_files_all_through_it(folder, frames):
    data = opened(folder)
    rows = np.sort(np.tile(SCATTERED, 2))[::-1]
    assert_same(data.take(rows)["image"], frames[rows])
    time.sleep(0.02)  # Files are dated by a clock that ticks every few milliseconds.
    np.save(folder / "003.npy", np.zeros_like(frames[:LENGTH]))
    data.episodes[0].column("image").provenance.state["keys"]._next_recheck = 0
    with pytest.raises(rr.DataError, match="black frame"):
        data.take(rows)


@pytest.mark.parametrize(
    ("options", "is_grouped"),
    [
        ({"shuffle": True}, True),
        ({}, False),
        ({"shuffle": True, "cache": False}, False),
        ({"shuffle": True, "shuffle_buffer": 40}, False),
    ],
)
def test_decoded_batches_are_grouped_only_where_all_cost_alike(folder, frames, options, is_grouped):
    loader = opened(folder).batches(2, **options)
    loader._pace.note_read(1, 0)
    assert (loader._pace.group > 1) == is_grouped


def test_batches_are_read_together_only_while_that_is_quick():
    pace = Pace(threads=2, group=128, decodes=True)
    assert pace.group == 1
    for batches, seconds, group in (1, 1e-4, 128), (128, 2.5, 5), (5, 9, 1):
        pace.note_read(batches, seconds)
        assert pace.group == group


def test_other_files_options_transforms_or_decoders_have_other_rows(folder, frames, monkeypatch):
    images(opened(folder))
    assert_same(images(opened(folder, added=1)), frames + 1)
    for antialias in (True, False):
        resize = Resize(4, antialias=antialias)
        assert_same(images(opened(folder).map({"image": resize})), resize(frames))
    other = write(folder, seed=1)
    assert_same(images(opened(folder)), other)
    decoded(folder)
    monkeypatch.setattr(counting, "DECODER", "2")
    images(opened(folder))
    assert decoded(folder) == EACH_ONCE


def test_a_dataset_whose_source_was_replaced_neither_gives_nor_takes_rows(folder, frames, tmp_path):
    other = write(tmp_path / "other", seed=1)
    old = opened(folder)
    old[0]
    folder.rename(tmp_path / "away"), (tmp_path / "other").rename(folder)
    assert_same(images(opened(folder)), other)
    decoded(folder), images(old)
    assert decoded(folder) == EACH_ONCE
    folder.rename(tmp_path / "other"), (tmp_path / "away").rename(folder)
    assert_same(images(opened(folder)), frames)


def test_a_fault_in_a_unit_is_raised_only_for_its_own_row(folder, frames):
    np.save(folder / "000.npy", frames[:LENGTH] * (np.arange(LENGTH) != 7).reshape(-1, 1, 1, 1))
    data = opened(folder)
    assert_same(data[6]["image"], frames[6])
    with pytest.raises(rr.DataError, match="black frame"):
        data[7]


def test_rows_of_a_unit_that_fails_at_its_end_are_never_served(folder, frames, monkeypatch):
    def failing(self, rows):
        yield rr.columns.Block(frames * 0, rows, np.arange(len(rows)))
        raise rr.DataError("wrong checksum")

    with monkeypatch.context() as patch:
        patch.setattr(counting.Frames, "blocks", failing)
        with pytest.raises(rr.DataError, match="checksum"):
            opened(folder)[0]
    assert_same(images(opened(folder)), frames)


def test_it_keeps_to_the_limit_and_goes_on(folder, monkeypatch):
    frames = write(folder, episodes=30)
    monkeypatch.setenv("ROLLREG_CACHE_LIMIT", "200kB")
    data = opened(folder)
    assert_same(epoch(data), epoch(data, cache=False))
    assert 50_000 < on_disk() <= 200_000 < frames.nbytes


@pytest.mark.parametrize("broken", ["write_rows", "write_tags", "folder"])
def test_a_cache_that_cannot_be_written_is_done_without(folder, frames, monkeypatch, broken):
    def refuse(*arguments):
        raise OSError("no space")

    def nowhere(*arguments):
        raise rr.OutputError("read-only")

    if broken == "folder":
        monkeypatch.setattr("rollreg.sources.cache.entries.cache_folder", nowhere)
    else:
        monkeypatch.setattr(store, broken, refuse)
    assert_same(images(data := opened(folder)), frames)
    decoded(folder), data[0]
    assert decoded(folder) == [0]


def test_a_disk_that_is_slower_than_decoding_is_left_alone():
    speed = disk_speed.DiskSpeed()
    speed.note_decoding(0.1, units=10)
    speed.note_transfer(5, rows=1000, row_bytes=100)
    assert not speed.is_paused
    speed.note_transfer(5, rows=100, row_bytes=100)
    assert speed.is_paused


def read_all(data, start):
    start.wait(60)
    for index in SCATTERED:
        data[index]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(("method", "count"), [("fork", 8), ("spawn", 2)])
@pytest.mark.parametrize("by_hand", [False, True])
def test_processes_decode_a_unit_once(folder, frames, monkeypatch, method, count, by_hand):
    monkeypatch.setenv("DECODING_SECONDS", "0.05")
    store.load_kernels()
    data = counting.open_frames(rr.locate(folder)) if by_hand else opened(folder)
    context = multiprocessing.get_context(method)
    start = context.Barrier(count)
    workers = [context.Process(target=read_all, args=(data, start)) for _ in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * count
    assert_same(images(data), frames)
    assert decoded(folder) == EACH_ONCE
    del data
    gc.collect()
    assert len(cache_entries()) == (not by_hand)


@pytest.mark.slow
def test_what_a_function_gave_lasts_as_long_as_its_dataset():
    calls = []

    def dataset(scale):
        def load(key):
            calls.append(key)
            return {"x": np.arange(9) * scale + key, "task": [f"é{key}\0"] * 9}

        return rr.from_episodes(range(12), load=load)

    data = dataset(1)
    wanted = epoch(data, cache=False)
    assert_same(epoch(data), wanted)
    calls.clear()
    assert_same(epoch(data), wanted)
    assert not calls
    assert dataset(2)[5]["x"] == 10
    assert pickle.loads(pickle.dumps(data))[5]["x"] == 5
    del data
    gc.collect()
    assert not cache_entries()


def test_a_text_that_is_too_long_is_read_around_the_cache():
    data = rr.from_episodes(range(3), load=lambda key: {"task": ["long" * 100 * key] * 5})
    assert_same(epoch(data), epoch(data, cache=False))


def test_a_column_that_costs_an_episode_has_episodes_as_its_units(folder, frames):
    class Whole(counting.Frames):
        access, decoded_with = "episode", rr.Column.decoded_with

    epoch(rr.Dataset({"image": Whole(rr.locate(folder).glob("*.npy"), 0)}, [LENGTH] * 4))
    assert decoded(folder) == EACH_ONCE


def test_a_column_can_stay_out_of_the_cache(folder, frames, monkeypatch):
    monkeypatch.setattr(counting.Frames, "decoded_with", lambda self, row: None)
    assert_same(images(opened(folder)), frames)
    assert not cache_entries()


def test_a_rewritten_file_is_noticed(folder, frames):
    images(data := opened(folder))
    time.sleep(0.02)  # File times are coarse.
    other = write(folder, seed=1)
    assert_same(images(data), other)


@pytest.mark.parametrize(("ranks", "limit"), [(1, 250_000), (2, 250_000), (1, 60_000), (1, 0)])
def test_a_shuffle_buffer_decodes_once_within_a_small_cache(folder, monkeypatch, ranks, limit):
    frames = write(folder, episodes=60)
    monkeypatch.setenv("ROLLREG_CACHE_LIMIT", str(limit))
    seen, largest = [], 0
    for rank in range(ranks):
        options = {"shuffle_buffer": 3 * LENGTH, "shard": (rank, ranks), "workers": 0}
        for batch in opened(folder).batches(8, shuffle=True, **options):
            seen += map(bytes, batch["image"])
            largest = max(largest, on_disk())
    assert sorted(seen) == sorted(map(bytes, frames))
    assert decoded(folder) == list(range(60))
    assert largest <= limit
    assert not cache_entries()


def test_a_shuffle_buffer_keeps_data_that_fits(folder, frames):
    epoch(opened(folder), shuffle_buffer=LENGTH), epoch(opened(folder))
    assert decoded(folder) == EACH_ONCE


@pytest.mark.parametrize(
    "cause", ["rollreg.Source.is_remote", "rollreg.columns.decoded.reading._LARGE_STORE"]
)
def test_single_rows_that_are_remote_or_only_copied_wait_for_a_second_epoch(
    folder, frames, monkeypatch, cause
):
    monkeypatch.setattr(counting.Frames, "decoded_with", rr.Column.decoded_with)
    monkeypatch.setattr(cause, 1)
    loader = opened(folder).batches(8, shuffle=True)
    list(loader)
    assert not cache_entries()
    list(loader), decoded(folder), list(loader)
    assert decoded(folder) == []


def test_the_code_version_follows_a_packages_files_and_no_script_has_one(tmp_path, monkeypatch):
    (tmp_path / "decoder.py").write_text("SCALE = 1")
    monkeypatch.setitem(sys.modules, "upgraded", SimpleNamespace(__path__=[str(tmp_path)]))
    monkeypatch.setattr("rollreg.support.packages._IMPORTED_NS", time.time_ns() + 10**12)
    before = versions.code_version("upgraded", 1)
    assert before is not None
    assert versions.code_version("upgraded", 2) == before
    (tmp_path / "decoder.py").write_text("SCALE = 10")
    assert versions.code_version("upgraded", 3) not in (before, None)
    assert versions.code_version("__main__", 4) is None


def test_an_option_that_is_no_plain_data_keeps_the_rows_to_one_dataset(folder, frames):
    class Added:
        value = 1

        def __int__(self):
            return self.value

    assert_same(images(opened(folder, added=Added())), frames + 1)
    Added.value = 2
    assert_same(images(opened(folder, added=Added())), frames + 2)


def test_a_large_derived_field_is_computed_once(monkeypatch):
    monkeypatch.setattr(rr.columns.PROCESS_CACHE, "limit", 0)
    monkeypatch.setattr("rollreg.steps.deriving._PAGE_BYTES", 1)
    calls, steps = [], rr.from_episodes([{"x": np.arange(9) + n} for n in range(12)])
    data = steps.derive({"y": lambda episode: calls.append(episode.id) or episode["x"] * 2})
    calls.clear()
    assert all((batch["y"] == batch["x"] * 2).all() for batch in epoch(data) + epoch(data))
    assert len(calls) == 12
