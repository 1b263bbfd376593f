"""A value that tasks share reaches each worker once, whatever the executor."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from rollreg.support.tasks import Shared, map_tasks, task_spans

INDEX = bytes(range(256)) * 400


class Weighing(ProcessPoolExecutor):
    """Forked workers. It keeps the size of each task."""

    def __init__(self, workers):
        super().__init__(workers, multiprocessing.get_context("fork"))
        self.sizes = []

    def submit(self, *call):
        self.sizes.append(len(pickle.dumps(call)))
        return super().submit(*call)


def look_up(value, item):
    return value[item], os.getpid()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_value_is_sent_about_once_for_each_worker():
    shared, items = Shared(INDEX), range(700)
    with Weighing(3) as pool:
        for _ in range(2):
            values, workers = zip(*map_tasks(look_up, shared, items, pool), strict=True)
            assert bytes(values) == INDEX[:700]
            assert os.getpid() not in workers
    assert 1 <= sum(size > len(INDEX) for size in pool.sizes) <= 12


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_does_not_answer_from_an_earlier_value():
    with Weighing(1) as pool:
        for value in "abca":
            assert next(map_tasks(look_up, Shared(value), [0], pool))[0] == value


def test_threads_need_no_pickle_and_errors_come_in_turn():
    def divide(lock, item):
        with lock:
            return 6 // item

    with ThreadPoolExecutor(2) as pool:
        for executor in (None, pool):
            results = map_tasks(divide, Shared(threading.Lock()), [1, 2, 0, "x"], executor)
            assert [next(results), next(results)] == [6, 3]
            with pytest.raises(ZeroDivisionError):
                next(results)


@pytest.mark.parametrize("count", [0, 1, 1024, 1025, 100_000])
def test_spans_cover_the_range_in_few_tasks(count):
    spans = task_spans(count)
    assert [number for span in spans for number in span] == list(range(count))
    assert len(spans) <= 1024
