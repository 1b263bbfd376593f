"""The order under `shuffle_buffer=`."""

from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from tests.dataset.test_loader import order


def episodes(lengths, first=0):
    """Step s of episode e has the number 100 * e + s."""
    return rr.from_episodes([{"n": 100 * e + np.arange(n)} for e, n in enumerate(lengths, first)])


def epoch(data, buffer, number=0, size=7, **options):
    loader = data.batches(size, shuffle=True, shuffle_buffer=buffer, **options)
    loader.set_epoch(number)
    return list(chain(*order(loader)))


@settings(max_examples=40)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=9), st.integers(1, 30), st.integers(1, 4))
def test_every_sample_comes_once(lengths, buffer, ranks):
    data = episodes(lengths)
    seen = list(chain(*(epoch(data, buffer, shard=(rank, ranks)) for rank in range(ranks))))
    assert len(set(seen)) == len(seen) == len(data) // ranks * ranks


def test_groups_are_whole_episodes_and_ranks_take_different_ones():
    data = episodes([10] * 24)
    groups = np.reshape([epoch(data, 40, shard=(rank, 2)) for rank in range(2)], (6, 40))
    assert [len(set(group // 100)) for group in groups] == [4] * 6
    assert all(np.count_nonzero(np.diff(group // 100)) > 20 for group in groups)


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    data = episodes([10] * 24)
    first = epoch(data, 40)
    assert epoch(data, 40, size=3, workers=2, cache=False) == first
    for other in (epoch(data, 40, number=1), epoch(data, 40, seed=1)):
        assert set(other[:40]) != set(first[:40])


@pytest.mark.parametrize("number", [0, 1])
def test_a_mixture_keeps_its_samples_and_is_grouped_by_episode(number):
    parts = {"a": episodes([10] * 24), "b": episodes([10] * 4, first=50)}
    mixture = rr.mix(parts, {"a": 2, "b": 1}, size=240)
    (plain := mixture.batches(7, shuffle=True)).set_epoch(number)
    seen = epoch(mixture, 40, number)
    assert sorted(seen) == sorted(chain(*order(plain)))
    for own in set(np.array(seen) // 100):
        assert np.ptp(np.flatnonzero(np.array(seen) // 100 == own)) < 60


@pytest.mark.parametrize(
    "options", [{"shuffle": False}, {"weights": np.ones(5)}, {"shuffle_buffer": 0}], ids=list
)
def test_a_buffer_that_makes_no_sense_is_refused(options):
    with pytest.raises(rr.UsageError, match="shuffle_buffer"):
        episodes([5]).batches(2, **{"shuffle": True, "shuffle_buffer": 4} | options)
