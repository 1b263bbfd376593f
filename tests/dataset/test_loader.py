"""The loader's order, shards, state and threads."""

import gc
import json
import os
import signal
import threading
import tracemalloc
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollreg as rr
from rollreg.loading import prefetching
from rollreg.testing import assert_same
from rollreg.transforms import Apply
from tests.helpers import python

WIDE = 1 << 17  # A batch of eight such rows is large enough for its memory to be reused.


def numbers(count=50, width=None):
    values = np.arange(count) if width is None else np.arange(count, dtype="u1").repeat(width)
    values = values if width is None else values.reshape(count, width)
    return rr.from_episodes([{"n": part} for part in np.split(values, [count // 5, count // 2])])


def order(batches):
    return [batch["n"].tolist() for batch in batches]


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("rollreg")]


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    def epochs(size=8, **options):
        loader = numbers().batches(size, shuffle=True, **options)
        return [list(chain(*order(loader))) for _ in range(3)]

    first = epochs(workers=0)
    assert all(epochs(workers=workers) == first for workers in (None, 1, 2, 7))
    assert epochs(size=3) == first
    assert all(sorted(epoch) == list(range(50)) for epoch in first)
    assert len({tuple(epoch) for epoch in first + epochs(seed=1) + epochs(seed=2**32)}) == 9
    (loader := numbers().batches(8, shuffle=True)).set_epoch(2)
    assert list(chain(*order(loader))) == first[2]
    assert loader.epoch == 3


@given(st.integers(0, 40), st.integers(1, 9), st.integers(1, 5), st.booleans(), st.booleans())
def test_shards_are_disjoint_and_equally_long(count, size, ranks, shuffle, drop_last):
    dataset, options = numbers(count), {"shuffle": shuffle, "drop_last": drop_last}
    full, rest = divmod(count // ranks, size)
    sizes, seen = [size] * full + [rest] * (rest > 0 and not drop_last), []
    for rank in range(ranks):
        loader = dataset.batches(size, shard=(rank, ranks), **options)
        batches = order(loader)
        assert (list(map(len, batches)), len(loader)) == (sizes, len(sizes))
        seen += chain(*batches)
    whole = list(chain(*order(dataset.batches(size, shuffle=shuffle))))
    assert sorted(seen) == sorted(whole[: ranks * sum(sizes)])


@pytest.mark.parametrize(("size", "looks"), [(8, 1), (50, 1)])
def test_a_peek_changes_nothing(size, looks):
    loader, untouched = (numbers().batches(size, shuffle=True) for _ in range(2))
    list(islice(loader, looks))
    assert loader.epoch == 0
    assert [order(loader), order(loader)] == [order(untouched), order(untouched)]


def test_a_loop_that_counts_the_batches_still_gets_new_epochs():
    loader, plain = (numbers().batches(8, shuffle=True) for _ in range(2))
    wanted = [order(plain) for _ in range(3)]
    assert [order(islice(loader, len(loader))) for _ in range(3)] == wanted
    loader.set_epoch(2)
    assert order(loader) == wanted[2]


def test_an_older_iteration_does_not_move_the_position():
    loader = numbers().batches(8, shuffle=True)
    first, older = order(numbers().batches(8, shuffle=True)), iter(loader)
    loader.set_epoch(5)
    assert order(older) == first
    assert (loader.epoch, loader.state_dict()["batch"]) == (5, 0)


@pytest.mark.slow
@given(st.integers(0, 4), st.integers(0, 4), st.sampled_from([0, 3]), st.booleans())
def test_a_state_resumes_with_the_remaining_batches(first, second, workers, sets_epoch):
    def make(seed):
        return numbers().batches(7, shuffle=True, seed=seed, shard=(1, 2), workers=workers)

    plain, loader = make(5), make(5)
    wanted = [order(plain) for _ in range(3)]
    found = order(loader)
    for count in (first, second):
        found += order(islice(loader, count))
        state = json.loads(json.dumps(loader.state_dict()))
        (loader := make(0)).load_state_dict(state)
        assert loader.state_dict() == state
    for epoch in range(loader.epoch, 3):
        if sets_epoch:
            loader.set_epoch(epoch)
        found += order(loader)
    assert found == list(chain(*wanted))


def test_a_state_resumes_in_a_new_process_after_the_data_has_moved(tmp_path):
    rr.convert(numbers(), tmp_path / "here", "packed")
    view = rr.open(tmp_path / "here").windows({"n": range(3)}, pad="edge")
    loader = view.batches(4, shuffle=True, seed=3, workers=3)
    list(loader)
    batches = iter(loader)
    list(islice(batches, 5))
    state = json.dumps(loader.state_dict())
    assert loader_threads()
    wanted = order(batches) + order(loader)
    code = """
import json, sys, rollreg as rr
loader = rr.open(sys.argv[1]).windows({"n": range(3)}, pad="edge").batches(4, shuffle=True, seed=3)
loader.load_state_dict(json.loads(sys.argv[2]))
print([batch["n"].tolist() for _ in range(2) for batch in loader])
"""
    assert json.loads(python(code, (tmp_path / "here").rename(tmp_path / "there"), state)) == wanted


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda ds: ds.batches(8, shuffle=True), "shuffle"),
        (lambda ds: ds.batches(8, drop_last=True), "drop last"),
        (lambda ds: numbers(51).batches(8), "another dataset"),
        (lambda ds: ds.subset([2, 1, 0]).batches(8), "another dataset"),
        (lambda ds: ds.map({"n": Apply(np.negative)}).batches(8), "another dataset"),
        (lambda ds: ds.windows({"n": [0, 1]}, pad="edge").batches(8), "another dataset"),
    ],
)
def test_a_state_of_another_loader_is_refused(make, cause):
    state, other = numbers().batches(8).state_dict() | {"batch": 2}, make(numbers())
    before = other.state_dict()
    with pytest.raises(rr.UsageError, match=cause):
        other.load_state_dict(state)
    assert other.state_dict() == before


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 4},
        {"batch": 8},
        {"batch": -1},
        {"epoch": None},
        {"seed": "1"},
        {"offset": 0.5},
        {"batch_size": 0},
    ],
    ids=str,
)
def test_a_damaged_state_is_refused(damage):
    loader = numbers().batches(8)
    with pytest.raises(rr.UsageError, match=next(iter(damage))):
        loader.load_state_dict(loader.state_dict() | damage)


@pytest.mark.parametrize(
    "options",
    [{"size": 0}, {"size": 1.5}, {"workers": -1}, {"seed": -1}, {"seed": 2**64}]
    + [{"shard": shard} for shard in [(2, 2), (0, 0), (-1, 2), 1, (0, 1, 2)]],
    ids=str,
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(rr.UsageError, match=next(iter(options))):
        numbers().batches(**{"size": 4, "shuffle": True} | options)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("error", [KeyError, SystemExit, StopIteration])
def test_a_workers_error_reaches_the_caller_at_its_batch(workers, error):
    def fail_at_21(steps):
        if 21 in steps:
            raise error("at 21")
        return steps

    loader, seen = numbers().map({"n": Apply(fail_at_21)}).batches(4, workers=workers), []
    with pytest.raises(RuntimeError if error is StopIteration else error):
        seen.extend(loader)
    assert (len(seen), loader.epoch, loader.state_dict()["batch"]) == (5, 0, 5)
    assert not loader_threads()


def test_leaving_early_stops_the_threads_and_they_read_little_ahead():
    reads = []
    counted = numbers().map({"n": Apply(lambda steps: reads.extend(steps) or steps)})
    for _ in counted.batches(1, workers=2):
        assert loader_threads()
        break
    assert not loader_threads()
    assert max(reads) <= 3


def test_a_program_that_abandons_an_iteration_still_ends():
    code = """
import rollreg as rr
batches = iter(rr.from_episodes([{"n": range(99)}]).batches(2, workers=2))
print(next(batches)["n"])
"""
    assert python(code, timeout=120) == "[0 1]\n"


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "hold",
    [lambda a: a, lambda a: a[2:, ::-1].T[5], lambda a: memoryview(a), lambda a: a.view("i1").flat],
    ids=["array", "view", "memoryview", "flat"],
)
def test_what_is_held_of_a_batch_is_never_overwritten(workers, hold):
    loader, held = numbers(96, WIDE).batches(8, shuffle=True, workers=workers), []
    for number, batch in enumerate(chain(loader, loader)):
        if number % 5 == 0:
            held.append((hold(batch["n"]), np.array(hold(batch["n"]))))
    for kept, copy in held:
        assert_same(np.array(kept), copy)


def test_reused_memory_does_not_show_in_padding():
    windows = numbers(96, WIDE).windows({"n": [-20, 0]}, pad="zero")
    for start, batch in zip(range(0, 96, 8), windows.batches(8, workers=0), strict=True):
        assert not batch["n"][~batch["n_valid"]].any()
        assert_same(batch, windows[start : start + 8])


@pytest.mark.slow
def test_memory_does_not_grow_over_ten_epochs():
    loader, used = numbers(100, WIDE).batches(8, shuffle=True, workers=0), []
    tracemalloc.start()
    try:
        for _ in range(12):
            assert sum(len(batch["n"]) for batch in loader) == 100
            gc.collect()
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert used[-1] - used[1] < WIDE


@pytest.mark.parametrize("size", [1, 8, 200])
def test_many_cpus_do_not_read_more_than_a_gibibyte_at_once(monkeypatch, size):
    monkeypatch.setattr(prefetching, "usable_cpus", lambda: 256)
    pace = numbers(width=WIDE).batches(size)._pace
    threads, group = pace.threads, pace.group
    assert 1 << 29 < threads * group * size * WIDE <= 1 << 30


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_that_is_forked_during_a_cached_property_can_use_it(monkeypatch):
    parent, entered, forked = os.getpid(), threading.Event(), threading.Event()

    def guide_to(bounds):
        entered.set()
        return os.getpid() != parent or forked.wait()

    monkeypatch.setattr("rollreg.columns.ranges.guide_to", guide_to)
    threading.Thread(target=lambda: rr.columns.Ranges([1]).guide).start()
    entered.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(10)
        os._exit(not rr.columns.Ranges([2]).guide)
    forked.set()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_goes_on_with_its_parents_iterator():
    wanted = order(numbers().batches(4, shuffle=True))
    batches = iter(numbers().map({"n": Apply(np.positive)}).batches(4, shuffle=True, workers=2))
    next(batches)
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            os._exit(order(batches) != wanted[1:])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert order(batches) == wanted[1:]
