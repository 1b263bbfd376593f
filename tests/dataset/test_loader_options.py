"""The loader's steps, weights and automatic shards, and random draws under all of them."""

import json
import pickle
import warnings
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.columns import ArrayColumn
from rollreg.testing import assert_same
from tests.dataset.pipelines import random_pipeline
from tests.dataset.test_loader import numbers, order


def flat(batches):
    return list(chain(*order(batches)))


@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 6), st.integers(1, 3))
def test_steps_run_on_through_the_passes_that_epochs_would_have(total, size, steps, ranks):
    data = numbers(total)
    loaders = [
        data.batches(size, shuffle=True, steps=steps, shard=(r, ranks)) for r in range(ranks)
    ]
    found = []
    for _ in range(3):
        epochs = np.array([order(loader) for loader in loaders])
        assert epochs.shape == (ranks, len(loaders[0]), size) == (ranks, steps, size)
        found += epochs.reshape(ranks, -1).T.reshape(-1).tolist()
    plain = data.batches(total, shuffle=True)
    passes = chain.from_iterable(flat(plain) for _ in found)
    assert found == list(islice(passes, len(found)))


def test_without_shuffle_each_epoch_of_steps_starts_from_the_first_sample():
    loader = numbers(5).batches(3, steps=3)
    assert order(loader) == order(loader) == [[0, 1, 2], [3, 4, 0], [1, 2, 3]]


def test_a_huge_epoch_still_has_steps():
    (loader := numbers(5).batches(10, shuffle=True, steps=1)).set_epoch(2**64 - 1)
    assert sorted(flat(loader)) == sorted([*range(5)] * 2)


def test_weights_draw_in_proportion_and_never_a_sample_of_weight_zero():
    loader = numbers(5).batches(1000, weights=[0, 1, 0, 3, 0], steps=20)
    first, second = flat(loader), flat(loader)
    assert first != second
    assert set(first) == {1, 3}
    assert np.mean(np.array(first) == 3) == pytest.approx(0.75, abs=0.01)
    assert len(flat(numbers(5).batches(2, weights=np.ones(5)))) == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 0}, "steps"),
        ({"weights": [1, 1]}, "each of 3 samples"),
        ({"weights": [1, -1, 1]}, r"weights\[1\] is -1"),
        ({"weights": [1, 1, np.nan]}, r"weights\[2\] is nan"),
        ({"weights": [0, 0, 0]}, "all be 0"),
        ({"weights": "abc"}, "must be numbers"),
        ({"shard": "automatic"}, '"auto"'),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, cause):
    with pytest.raises(rr.UsageError, match=cause):
        numbers(3).batches(2, **options)


@pytest.mark.parametrize("saved", [{}, {"steps": 3}, {"weights": np.ones(50)}], ids=list)
@pytest.mark.parametrize("own", [{"steps": 4}, {"weights": np.arange(50)}], ids=list)
def test_a_state_with_other_steps_or_weights_is_refused(saved, own):
    for source, target in [(saved, own), (own, saved)]:
        with pytest.raises(rr.UsageError, match=r"steps|weights"):
            numbers().batches(8, **target).load_state_dict(
                numbers().batches(8, **source).state_dict()
            )


def samples_of(batches):
    return [{n: v[i] for n, v in b.items()} for b in batches for i in range(len(b["dataset"]))]


OPTIONS = [{"shuffle": True}, {"shuffle": True, "steps": 9}, {"weights": np.arange(24) % 3}]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
def test_draws_do_not_depend_on_workers_ranks_or_the_batch_size(options):
    def epoch(size, number=1, **more):
        steps = {"steps": 36 // size // more.get("shard", (0, 1))[1]} if "steps" in options else {}
        (loader := random_pipeline().batches(size, **options | steps | more)).set_epoch(number)
        return samples_of(loader)

    wanted = epoch(4, workers=0)
    assert_same(epoch(6, workers=3), wanted)
    for rank in range(3):
        assert_same(epoch(2, shard=(rank, 3)), wanted[rank::3])
    for other in (epoch(4, number=2), epoch(4, seed=1)):
        assert any((a["image"] != b["image"]).any() for a, b in zip(other, wanted, strict=True))


@settings(max_examples=12)
@given(st.sampled_from(OPTIONS), st.integers(0, 5))
def test_a_random_mixture_resumes_exactly(options, taken):
    def noisy(batch, rng):
        return batch | {"noise": rng.random(len(batch["dataset"]))}

    view = random_pipeline().map_samples(noisy)
    plain, stopped = (view.batches(4, seed=7, **options) for _ in range(2))
    wanted = [batch for _ in range(3) for batch in plain]
    found = [*stopped, *islice(stopped, taken)]
    resumed = pickle.loads(pickle.dumps(view)).batches(4, **options)
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert_same([*found, *resumed, *resumed], wanted)


def test_an_automatic_shard_is_read_when_it_is_first_needed(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    loader = numbers(12).batches(2, shard="auto")
    assert len(loader) == 6
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert order(loader) == [[1, 4], [7, 10]]
    monkeypatch.setenv("RANK", "3")
    assert len(loader) == 2
    with pytest.raises(rr.UsageError, match="RANK"):
        len(numbers(12).batches(2, shard="auto"))


def test_a_world_without_a_rank_is_warned_of(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(rr.RollregWarning, match="same batches"):
        list(numbers(12).batches(2, shard="auto"))


@pytest.mark.parametrize(("taken", "loops"), [(3, 2), (3, 5), (1, 3)])
def test_a_loop_that_keeps_leaving_an_epoch_early_is_warned_of_once(taken, loops):
    loader = numbers().batches(4, shuffle=True)
    with pytest.warns(rr.RollregWarning, match="steps=") as caught:
        seen = [order(islice(loader, taken)) for _ in range(loops)]
    assert (len(caught), seen) == (1, seen[:1] * loops)


def test_leaving_early_is_no_mistake_if_the_epoch_is_set_or_nothing_is_shuffled():
    shuffled, plain = numbers().batches(4, shuffle=True), numbers().batches(4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for epoch in range(4):
            shuffled.set_epoch(epoch)
            list(islice(shuffled, 3)), list(islice(plain, 3))
    assert not caught


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_batches_that_are_read_together_comes_at_its_own(workers):
    class Torn(ArrayColumn):
        def blocks(self, rows):
            if 41 in rows:
                raise rr.DataError("torn")
            return super().blocks(rows)

    loader, seen = rr.Dataset({"n": Torn(np.arange(99))}).batches(4, workers=workers), []
    with pytest.raises(rr.DataError, match="torn"):
        seen.extend(loader)
    assert (flat(seen), loader.state_dict()["batch"]) == (list(range(40)), 10)
