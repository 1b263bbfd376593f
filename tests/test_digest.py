import threading
from collections import deque
from functools import cached_property, partial

import numpy as np

from rollreg.support.digest import digest
from rollreg.support.portable import Portable


class Scale:
    def __init__(self, factor):
        self.factor, self.lock = factor, threading.Lock()

    @cached_property
    def table(self):
        return np.arange(4) * self.factor


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


def defined(code):
    exec(code, namespace := {"__name__": "notebook"})
    return namespace["f"]


def test_values_that_differ_have_different_digests():
    values = [
        *(None, 0, 0.0, False, "0", b"0", [0], [[0]], [0, 0], {0: 0}, ["a", "b"], ["ab"]),
        *(np.zeros(2, dtype) for dtype in ("<i4", ">i4", "f4")),
        np.zeros((1, 2), "i4"),
        *(
            kind([n])
            for kind in (deque, frozenset, Scale, partial(nested, depth=40))
            for n in (1, 2)
        ),
        *({"key": n}.get for n in (1, 2)),
        *(partial(max, n) for n in (1, 2)),
        *(nested, defined),
    ]
    assert len(set(map(digest, values))) == len(values)


def test_what_is_cached_or_shared_does_not_count():
    used = Scale(2)
    assert used.table[1] == 2
    assert digest(used, used) == digest(Scale(2), Scale(2))


def test_a_users_code_does_not_count():
    one, two = (defined(f"def f(): return {n}") for n in (1, 2))
    assert digest(one, Portable(one)) == digest(two, Portable(max))


def test_plain_data_keeps_the_digests_that_name_the_caches_entries():
    assert digest("data/episode.npz", ["index", 1]) == "436c1f6d0dc852443863714859706c7e"


def test_a_value_that_holds_itself():
    first, second = [1], [2]
    for loop in (first, second):
        loop += [loop] * 10
    assert digest(first) != digest(second)
