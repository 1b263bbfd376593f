"""The two sides of a split hold every step between them, and share none."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.columns import ArrayColumn, Spans

spans = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9)), min_size=1, max_size=9)


def recording(spans, first=0):
    """Episodes that are spans of one stream. A step's value is its place there."""
    starts, lengths = zip(*spans, strict=True)
    column = Spans(ArrayColumn(first + np.arange(1000)), starts, lengths)
    return rr.Dataset({"at": column}, lengths, stored_at=starts)


def steps(dataset):
    return dataset[:]["at"].tolist()


def ids(dataset):
    return [int(episode.id) for episode in dataset.episodes]


@st.composite
def datasets(draw):
    """Two recordings, joined, with episodes repeated, reordered and perhaps cut already."""
    first = recording(draw(spans))
    dataset = rr.concat([first, recording(draw(spans), 1000), first.subset([0])])
    dataset = dataset.subset(draw(st.permutations(range(len(dataset.episodes)))))
    return rr.concat(dataset.split(draw(st.floats(0, 1)), by="step")[::-1])


@pytest.mark.slow
@settings(max_examples=200)
@given(datasets(), st.floats(0, 1), st.booleans(), st.integers(0, 9))
def test_by_step_meets_the_fraction_and_no_window_leaks(dataset, fraction, shuffle, seed):
    sides = dataset.split(fraction, by="step", shuffle=shuffle, seed=seed)
    first, second = (Counter(steps(side)) for side in sides)
    assert first + second == Counter(steps(dataset))
    assert not first & second
    assert len(first) == round(fraction * len(first + second))
    for side, own in zip(sides, (first, second), strict=True):
        windows = side.windows({"at": range(-2, 3)}, pad="edge")[:]["at"]
        assert set(windows.flat) == set(own)
        assert set(np.diff(windows).flat) <= {0, 1}


@pytest.mark.slow
@settings(max_examples=200)
@given(datasets(), st.floats(0.01, 0.99), st.booleans(), st.integers(0, 9))
def test_by_episode_keeps_episodes_whole_and_overlaps_together(dataset, fraction, shuffle, seed):
    def whole(part):
        return Counter(tuple(episode["at"]) for episode in part.episodes)

    dataset = rr.concat([dataset, recording([(0, 1), (5, 2)], 2000)])
    first, second = dataset.split(fraction, shuffle=shuffle, seed=seed)
    assert whole(first) + whole(second) == whole(dataset)
    assert len(first) > 0 < len(second)
    assert not set(steps(first)) & set(steps(second))


def test_episodes_come_from_the_front_unless_shuffled():
    dataset = recording([(10 * i, 10) for i in range(10)])
    assert list(map(ids, dataset.split(0.8))) == [list(range(8)), [8, 9]]
    assert list(map(ids, dataset.subset([7, 2, 5, 0]).split(0.5))) == [[7, 2], [5, 0]]
    assert [len(dataset.split(f)[0].episodes) for f in (0, 0.001, 0.999, 1)] == [0, 1, 9, 10]
    first, again, other = (ids(dataset.split(0.5, shuffle=True, seed=s)[0]) for s in (1, 1, 2))
    assert first == again != other
    assert len(first) == 5
    assert first == sorted(first) != list(range(5))


def test_a_source_that_is_opened_twice_is_one_recording(tmp_path):
    rr.convert(recording([(10 * i, 10) for i in range(4)]), tmp_path, "packed")
    first, second = rr.concat([rr.open(tmp_path), rr.open(tmp_path)]).split(0.5)
    assert (ids(first), ids(second)) == ([0, 1, 0, 1], [2, 3, 2, 3])


def test_one_stream_can_be_split_by_step_only():
    stream = recording([(0, 100)])
    assert list(map(steps, stream.split(0.29, by="step"))) == [[*range(29)], [*range(29, 100)]]
    for linked in (stream, recording([(0, 5), (8, 5), (4, 5)])):
        with pytest.raises(rr.UsageError, match="by='step'"):
            linked.split(0.5)


@pytest.mark.parametrize("fraction", [-0.1, 80, float("nan")])
def test_a_fraction_outside_0_to_1_is_refused(fraction):
    with pytest.raises(rr.UsageError, match="from 0 to 1"):
        recording([(0, 5), (5, 5)]).split(fraction)


def numbered(count):
    return rr.from_episodes([{"x": [i], "task": f"task {i % 7}"} for i in range(count)])


@pytest.mark.parametrize("by", ["id", lambda episode: episode.meta["task"]])
def test_an_episode_stays_on_its_side_as_the_data_grows(by):
    (_, before), (train, after) = (
        numbered(count).split(0.7, by=by, seed=3) for count in (100, 400)
    )
    assert before[:]["x"].tolist() == [x for x in after[:]["x"].tolist() if x < 100]
    assert len(train) + len(after) == 400
    assert 0 < len(after) < 240


@pytest.mark.parametrize("seed", range(8))
def test_episodes_with_one_key_or_shared_steps_stay_together(seed):
    sides = numbered(30).split(0.95, by=lambda episode: episode.meta["task"], seed=seed)
    first, second = ({episode.meta["task"] for episode in side.episodes} for side in sides)
    assert first
    assert second
    assert first.isdisjoint(second)
    starts = np.arange(40) // 2 * 10 + np.arange(40) % 2
    steps = rr.columns.Spans(rr.columns.ArrayColumn(np.arange(200)), starts, [3] * 40)
    first, second = rr.Dataset({"x": steps}, [3] * 40, stored_at=starts).split(
        0.5, by="id", seed=seed
    )
    assert set(first[:]["x"].tolist()).isdisjoint(second[:]["x"].tolist())
