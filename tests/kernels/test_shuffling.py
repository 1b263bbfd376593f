"""The compiled shuffle, which has to give the order that saved loader states rely on."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.kernels import shuffling
from rollreg.support.randomness import permutation


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 5, 255, 256, 257, 16_384, 65_537, 100_003])
@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (7, 3), (2**64 - 1, 2**40)])
def test_the_kernel_gives_numpys_order(monkeypatch, count, seed, epoch):
    monkeypatch.setattr(shuffling, "_WORTH_A_KERNEL", 0)
    found = shuffling.shuffled(count, seed, epoch)
    assert found.dtype == np.uint32
    assert np.array_equal(found, permutation(count, seed, epoch))


def test_a_large_epoch_comes_in_the_released_order():
    steps = rr.from_episodes([{"x": x} for x in np.arange(300_000).reshape(30, -1)])
    found = np.concatenate([batch["x"] for batch in steps.batches(256, shuffle=True, seed=5)])
    assert np.array_equal(found, np.random.RandomState([0, 5, 0, 0]).permutation(300_000))
