"""Resuming under another batch size or number of ranks."""

import json
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dataset.test_loader import numbers, order

TOTAL = 47
# Each job has a batch size and a number of ranks, and is stopped after some batches.
JOBS = st.lists(
    st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(0, 4)), min_size=1, max_size=3
)


def in_turns(samples_by_rank):
    return list(chain(*zip(*samples_by_rank, strict=True)))


def run(data, state, size, ranks, counts, **options):
    """The samples of each iteration of a job, in the epoch's order, and the state at its end."""
    loaders = [data.batches(size, shard=(rank, ranks), **options) for rank in range(ranks)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    iterations = []
    for count in counts:
        by_rank = [list(chain(*order(islice(loader, count)))) for loader in loaders]
        iterations.append(in_turns(by_rank))
    (state,) = {json.dumps(loader.state_dict()) for loader in loaders}
    return iterations, json.loads(state)


@settings(max_examples=40)
@given(JOBS, st.sampled_from([{}, {"shuffle": True}, {"shuffle": True, "shuffle_buffer": 12}]))
def test_each_job_goes_on_with_the_samples_that_were_not_yet_seen(jobs, options):
    data, state, seen = numbers(TOTAL), None, []
    for size, ranks, count in jobs:
        most = (TOTAL - len(seen)) // ranks // size
        (own,), state = run(data, state, size, ranks, [min(count, max(most - 1, 0))], **options)
        seen += own
    (rest, following), _ = run(data, state, 3, 2, [None, None], **options)
    assert len(set(seen + rest)) == len(seen + rest) == TOTAL - (TOTAL - len(seen)) % 2
    assert following == run(data, None, 3, 2, [None, None], **options)[0][1]


@settings(max_examples=40)
@given(JOBS, st.sampled_from([None, 12]))
def test_steps_go_on_through_the_same_passes(jobs, buffer):
    data, state, seen = numbers(TOTAL), None, []
    options = {"shuffle": True, "steps": 6, "shuffle_buffer": buffer}
    for size, ranks, count in jobs:
        iterations, state = run(data, state, size, ranks, [None, count], **options)
        seen += chain(*iterations)
    (rest, *later), _ = run(data, state, 4, 2, [None] * 3, **options)
    assert len(rest) == (6 - jobs[-1][2]) * 8
    seen += chain(rest, *later)
    passes = np.reshape(seen[: len(seen) // TOTAL * TOTAL], (-1, TOTAL))
    assert (np.sort(passes) == np.arange(TOTAL)).all()


@pytest.mark.parametrize("steps", [None, 5])
def test_weighted_draws_go_on_where_they_were(steps):
    data, options = numbers(48), {"weights": np.arange(48), "steps": steps}
    (first,), state = run(data, None, 4, 2, [2], **options)
    (rest,), _ = run(data, state, 2, 4, [None], **options)
    assert [first + rest] == run(data, None, 8, 1, [None], **options)[0]


def test_an_epoch_that_was_finished_leaves_nothing_to_other_ranks():
    _, state = run(numbers(), None, 4, 3, [4], shuffle=True, drop_last=True)
    (rest, following), _ = run(numbers(), state, 1, 1, [None, None], shuffle=True, drop_last=True)
    assert (rest, len(following)) == ([], 50)


def test_a_state_may_be_loaded_before_the_job_has_started(monkeypatch):
    (_, wanted), _ = run(numbers(), None, 2, 3, [None, None], shuffle=True, steps=5)
    _, state = run(numbers(), None, 2, 3, [None, 2], shuffle=True, steps=5)
    loader = numbers().batches(2, shuffle=True, steps=5, shard="auto")
    loader.load_state_dict(state)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert list(chain(*order(loader))) == wanted[13::3]
