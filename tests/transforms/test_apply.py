"""`Apply` refuses a function that looks across steps, and nothing else."""

import pickle

import numpy as np
import pytest

import rollreg as rr
from rollreg.transforms import Apply

rng = np.random.default_rng(0)
ACROSS_STEPS = {
    "diff": lambda x: np.diff(x, axis=0, prepend=x[:1]),
    "shorter diff": lambda x: np.diff(x, axis=0),
    "gradient": lambda x: np.gradient(x, axis=0),
    "cumsum": lambda x: x.cumsum(0),
    "running maximum": lambda x: np.maximum.accumulate(x),
    "centred": lambda x: x - x.mean(0),
    "centred in place": lambda x: np.subtract(x, x.min(0), out=x),
    "scaled": lambda x: x / x.max(),
    "from the first": lambda x: x - x[0],
    "to the last": lambda x: x[-1] - x,
    "next": lambda x: np.roll(x, -1, 0),
    "reversed": lambda x: x[::-1],
}
MATRIX = rng.normal(size=(6, 6)).astype("f4")
EACH_STEP = {
    "within a step": lambda x: x.cumsum(-1) - x.mean(-1, keepdims=True),
    "matrix": lambda x: x @ MATRIX,
    "nan": lambda x: np.where(x > 0, np.nan, x),
    "noise": lambda x: x + rng.normal(size=x.shape),
    "a shift for the call": lambda x: x + rng.integers(2),
    "seldom": lambda x: -x if rng.random() < 0.1 else x,
    "mixup": lambda x: (x + rng.permutation(x)) / 2 + rng.random(),
    "only for real values": lambda x: np.array([5, 7])[x.astype(int)],
}


def mapped(function, dtype="f4", shape=(6,)):
    return rr.from_episodes([{"x": np.ones((5, *shape), dtype)}]).map({"x": Apply(function)})


@pytest.mark.parametrize("function", ACROSS_STEPS.values(), ids=ACROSS_STEPS)
@pytest.mark.parametrize(("dtype", "shape"), [("f4", (6,)), ("i8", ()), ("u1", (4, 4, 3))])
def test_looking_across_steps_is_refused_when_the_view_is_made(function, dtype, shape):
    with pytest.raises(rr.UsageError, match=r"'x'.*Dataset\.derive"):
        mapped(function, dtype, shape)


@pytest.mark.parametrize("function", EACH_STEP.values(), ids=EACH_STEP)
def test_no_other_function_is_refused_even_by_chance(function):
    for _ in range(40):
        assert mapped(function)[:]["x"].shape == (5, 6)


def test_depending_on_the_place_in_the_batch_is_warned_of():
    with pytest.warns(rr.RollregWarning, match=r"place in the batch.*derive"):
        mapped(lambda x: x + np.arange(len(x))[:, None])


def test_the_probe_runs_once():
    sizes = []
    transform = Apply(lambda x: sizes.append(len(x)) or x)
    transform.spec(rr.Spec((), "f4"))
    assert max(sizes) > 1
    sizes.clear()
    transform.spec(rr.Spec((), "f4"))
    assert sizes == [1]


def test_on_a_plain_array_the_function_may_look_across():
    assert Apply(np.cumsum)([1, 2, 3]).tolist() == [1, 3, 6]


def test_a_lambda_pickles():
    offset = 2
    view = pickle.loads(pickle.dumps(mapped(lambda x: x + offset)))
    assert view[0]["x"].tolist() == [3] * 6
    assert pickle.loads(pickle.dumps(Apply(np.negative))) == Apply(np.negative)
