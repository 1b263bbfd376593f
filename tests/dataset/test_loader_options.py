"""The loader's steps, weights and automatic shards, and random draws under all of them."""

import json
import pickle
import sys
from itertools import chain, islice
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.columns import ArrayColumn
from rollreg.loading import order as orders
from rollreg.testing import assert_same
from tests.dataset.pipelines import random_pipeline
from tests.dataset.test_loader import numbers, order


def flat(batches):
    return list(chain(*order(batches)))


@pytest.mark.slow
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


OPTIONS = [{"shuffle": True}, {"shuffle": True, "steps": 9}, {"weights": np.arange(48) % 3}]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
def test_draws_do_not_depend_on_workers_ranks_or_the_batch_size(options):
    def epoch(size, number=1, **more):
        steps = {"steps": 36 // size // more.get("shard", (0, 1))[1]} if "steps" in options else {}
        (loader := random_pipeline(size=48).batches(size, **options | steps | more)).set_epoch(
            number
        )
        return samples_of(loader)

    wanted = epoch(4, workers=0)
    assert_same(epoch(6, workers=3), wanted)
    for rank in range(3):
        assert_same(epoch(2, shard=(rank, 3)), wanted[rank::3])
    for other in (epoch(4, number=2), epoch(4, seed=1)):
        assert any((a["image"] != b["image"]).any() for a, b in zip(other, wanted, strict=True))


@pytest.mark.slow
@settings(max_examples=12)
@given(st.sampled_from(OPTIONS), st.integers(0, 5))
def test_a_random_mixture_resumes_exactly(options, taken):
    def noisy(batch, rng):
        return batch | {"noise": rng.random(len(batch["dataset"]))}

    view = random_pipeline(size=48).map_samples(noisy)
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


def test_a_world_without_a_rank_is_refused(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(rr.UsageError, match="no RANK"):
        iter(numbers(12).batches(2, shard="auto"))


SRUN = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_NTASKS": "3"}


@pytest.mark.parametrize(
    ("variables", "samples"),
    [
        (SRUN, [1, 4]),
        (SRUN | {"SLURM_STEP_NUM_TASKS": "2"}, [1, 3, 5]),
        (SRUN | {"RANK": "0", "WORLD_SIZE": "6"}, [0]),
        (SRUN | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}, [0, 2, 4]),
        ({"PMI_RANK": "2", "PMI_SIZE": "3"}, [2, 5]),
        ({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "3"}, [0, 1, 2, 3, 4, 5]),
    ],
    ids=["srun", "a smaller step", "torchrun in srun", "mpirun in srun", "mpich", "sbatch alone"],
)
def test_an_automatic_shard_follows_the_launcher(monkeypatch, variables, samples):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert flat(numbers(6).batches(2, shard="auto")) == samples


def stand_in_for_jax(monkeypatch, started):
    def processes():
        assert started, "asking would start JAX's backends"
        return 3

    distributed = SimpleNamespace(is_initialized=lambda: started)
    jax = SimpleNamespace(distributed=distributed, process_count=processes, process_index=lambda: 2)
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", None)


@pytest.mark.parametrize("started", [False, True])
def test_an_automatic_shard_follows_jax_once_that_is_distributed(monkeypatch, started):
    stand_in_for_jax(monkeypatch, started)
    assert flat(numbers(6).batches(2, shard="auto")) == ([2, 5] if started else [*range(6)])


@pytest.mark.parametrize("options", [{"shuffle": True}, {"weights": np.ones(50)}], ids=list)
@pytest.mark.parametrize("job", ["WORLD_SIZE", "JAX"])
def test_ranks_that_would_all_get_the_same_random_batches_are_refused(monkeypatch, options, job):
    early = numbers().batches(4, **options)
    if job == "JAX":
        stand_in_for_jax(monkeypatch, started=True)
    else:
        monkeypatch.setenv("WORLD_SIZE", "3")
    for refused in (lambda: iter(early), lambda: numbers().batches(4, **options)):
        with pytest.raises(rr.UsageError, match=rf'3 ranks.*{job}.*shard="auto".*shard=\(0, 1\)'):
            refused()
    assert len(flat(numbers().batches(4, shard=(0, 1), **options))) == 50
    assert flat(numbers().batches(4)) == list(range(50))


@pytest.mark.parametrize("options", [{"shuffle": True}, {"weights": np.ones(50)}], ids=list)
@pytest.mark.parametrize(
    ("taken", "epochs"),
    [
        ([3, 3, 2], [0, 1, 2]),
        ([1, 3, 3], [0, 0, 1]),
        ([1, 1, 1, 1], [0, 0, 1, 2]),
        ([1, 0, 1, 2], [0, 0, 0, 1]),
        ([1, 99, 1, 2], [0, 0, 1, 1]),
    ],
    ids=str,
)
def test_leaving_early_ends_the_epoch_but_for_one_look(options, taken, epochs):
    loader, plain = (numbers().batches(4, **options) for _ in range(2))
    wanted = [order(plain) for _ in range(3)]
    for count, epoch in zip(taken, epochs, strict=True):
        assert loader.epoch == epoch
        assert order(islice(loader, count)) == wanted[epoch][:count]


def test_an_epoch_that_was_left_starts_again_if_it_is_set_or_nothing_is_shuffled():
    shuffled, plain = numbers().batches(4, shuffle=True), numbers().batches(4)
    first = order(islice(shuffled, 3)), order(islice(plain, 3))
    shuffled.set_epoch(0)
    assert (order(islice(shuffled, 3)), order(islice(plain, 3)), plain.epoch) == (*first, 0)


def test_weights_refuse_a_mixture_that_would_hide_samples():
    parts, shares = {"a": numbers(10), "b": numbers(30)}, {"a": 1, "b": 1}
    with pytest.raises(rr.UsageError, match=r"lacks 10 of.*size="):
        iter(rr.mix(parts, shares).batches(4, weights=np.ones(40)))
    assert len(flat(rr.mix(parts, shares, size=60).batches(4, weights=np.ones(60)))) == 60


def test_epochs_of_steps_share_the_order_of_their_pass(monkeypatch):
    monkeypatch.setattr(orders, "shuffled", shuffle := Mock(wraps=orders.shuffled))
    loader = numbers().batches(5, shuffle=True, steps=2)
    assert sorted(chain(*(flat(loader) for _ in range(5)))) == list(range(50))
    assert shuffle.call_count == 1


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
