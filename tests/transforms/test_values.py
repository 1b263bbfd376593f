"""`PadTo`, `Cast` and `Clip`, and discounted returns."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Cast, Clip, PadTo


def test_padding_gives_episodes_of_different_widths_one_shape():
    robots = rr.from_episodes([{"x": np.ones((1, n), "f4")} for n in (1, 3, 0)])
    padded = robots.map({"x": PadTo(3)})
    assert padded.specs["x"] == rr.Spec((3,), "f4")
    assert padded[:]["x"].tolist() == [[1, 0, 0], [1, 1, 1], [0, 0, 0]]
    with pytest.raises(rr.UsageError, match="already wider"):
        robots.map({"x": PadTo(2)})[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "target", "fitting", "beyond"),
    [
        ("f4", "u1", [-0.9, 1.7, 255.9], [-1, 256, np.nan, np.inf]),
        ("f2", "i1", [-128.5, 127.5], [-129, 128]),
        ("f4", "i8", [-(2.0**63), 2.0**63 - 2.0**39], [2.0**63, -(2.0**63) - 2.0**40]),
        ("i8", "u1", [0, 255], [-1, 256]),
        ("u8", "i8", [0, 2**63 - 1], [2**63]),
    ],
)
def test_casting_to_an_integer_never_wraps_around(source, target, fitting, beyond):
    assert Cast(target)(np.array(fitting, source)).tolist() == [int(value) for value in fitting]
    for value in beyond:
        with pytest.raises(rr.UsageError, match="Clip it first"):
            Cast(target)(np.array([0, value], source))


def test_clipping_keeps_the_dtype_and_nan():
    values = np.array([[-3, np.nan, 3]], "f4")
    assert_same(Clip(-1, 1)(values), np.array([[-1, np.nan, 1]], "f4"))
    assert_same(Clip(high=[-4, 0, 9])(values), np.array([[-4, np.nan, 3]], "f4"))


def test_clipping_integers_rounds_the_bounds_inwards():
    values = np.array([-9, 0, 2**62 + 1, 2**63 - 1])
    assert Clip(-1.5, 2.5)(values).tolist() == [-1, 0, 2, 2]
    assert Clip(low=1)(values).tolist() == [1, 1, 2**62 + 1, 2**63 - 1]
    assert Clip(-1e30, 2**62 + 3)(values).tolist() == [-9, 0, 2**62 + 1, 2**62 + 3]


def test_discounted_returns_sum_to_the_end():
    rewards = np.random.default_rng(0).normal(size=30)
    wanted = [sum(r * 0.9**k for k, r in enumerate(rewards[t:])) for t in range(30)]
    assert_same(rr.kernels.discounted_returns(rewards, 0.9), np.array(wanted), rtol=1e-12)
    assert_same(rr.kernels.discounted_returns([1, 0, 2], 1), np.array([3, 2, 2], "f4"))


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: PadTo(0), "at least 1"),
        (lambda: PadTo(2)(np.zeros((1, 3))), "already wider"),
        (lambda: PadTo(2)(np.zeros(3)), "Reshape"),
        (lambda: PadTo(2)([["a"]]), "real numbers"),
        (lambda: Cast("flaot32"), "not 'flaot32'"),
        (lambda: Cast(str), "of numbers"),
        (lambda: Cast(None), "of numbers"),
        (lambda: Cast("f4")(["1"]), "real numbers"),
        (lambda: Clip(), "low, high or both"),
        (lambda: Clip(1, 0), "low <= high"),
        (lambda: Clip(np.nan, 0), "low <= high"),
        (lambda: Clip([[0], [0, 0]]), "needs numbers"),
        (lambda: Clip("a", "b"), "needs numbers"),
        (lambda: Clip([0, 0], [1, 1, 1]), "needs numbers"),
        (lambda: Clip([0, 0], 1)(np.zeros((1, 3))), "does not fit"),
        (lambda: Clip(0.2, 0.8)([1]), "no value within"),
        (lambda: Clip(-5, -1)(np.zeros(1, "u1")), "no value within"),
        (lambda: rr.kernels.discounted_returns([1], 1.1), "from 0 to 1"),
        (lambda: rr.kernels.discounted_returns(1, 0.9), "each step"),
        (lambda: rr.kernels.discounted_returns(["a"], 0.9), "real numbers"),
    ],
)
def test_a_mistake_is_explained(use, cause):
    with pytest.raises(rr.UsageError, match=cause):
        use()
