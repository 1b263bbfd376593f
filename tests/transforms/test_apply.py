"""`Apply` refuses a function whose result for a step depends on more than that step."""

import pickle
import random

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
    "only for real values": lambda x: np.array([5, 7])[x.astype(int)],
    "seeded noise": lambda x, rng: x + rng.normal(size=x.shape),
}
UNSEEDED = {
    "noise": lambda x: x + rng.normal(size=x.shape),
    "faint noise": lambda x: x + 1e-5 * rng.normal(size=x.shape),
    "a shift for the call": lambda x: x + rng.integers(9),
    "hardly ever": lambda x: -x if random.random() < 1e-9 else x,
    "beside its generator": lambda x, rng: x + rng.random() + random.random(),
}


def mapped(function, dtype="f4", shape=(6,)):
    return rr.from_episodes([{"x": np.ones((5, *shape), dtype)}]).map({"x": Apply(function)})


@pytest.mark.parametrize("function", ACROSS_STEPS.values(), ids=ACROSS_STEPS)
@pytest.mark.parametrize(("dtype", "shape"), [("f4", (6,)), ("i8", ()), ("u1", (4, 4, 3))])
def test_looking_across_steps_is_refused_when_the_view_is_made(function, dtype, shape):
    with pytest.raises(rr.UsageError, match=r"'x'.*Dataset\.derive"):
        mapped(function, dtype, shape)


@pytest.mark.parametrize("function", EACH_STEP.values(), ids=EACH_STEP)
def test_no_other_function_is_refused(function):
    assert mapped(function)[:]["x"].shape == (5, 6)


@pytest.mark.parametrize("function", UNSEEDED.values(), ids=UNSEEDED)
def test_unseeded_randomness_is_refused(function):
    with pytest.raises(rr.UsageError, match=r"'x'.*is random.*`rng`"):
        mapped(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.arange(len(x))[:, None],
        lambda x: x / len(x),
        lambda x: x + np.random.default_rng(0).normal(size=x.shape),
    ],
)
def test_depending_on_the_place_in_the_batch_is_refused(function):
    with pytest.raises(rr.UsageError, match=r"place in the batch.*derive"):
        mapped(function)


def test_a_function_of_text_is_tried_on_the_first_real_steps():
    def reword(texts):
        return [text and f"{text} {rng.integers(1000)}" for text in texts]

    view = rr.from_episodes([{"task": ["push"] * 3}]).map({"task": Apply(reword)})
    with pytest.raises(rr.UsageError, match=r"'task'.*is random"):
        view[:]


def test_seeded_draws_follow_the_loader_and_not_its_blocks():
    noise = Apply(lambda x, rng: x + rng.random(x.shape))
    steps = rr.from_episodes([{"x": np.zeros((12, 2))}]).map({"x": noise})

    def epoch(size, seed, samples=steps):
        return np.concatenate([b["x"] for b in samples.batches(size, shuffle=True, seed=seed)])

    assert len(np.unique([epoch(4, 0), epoch(4, 1)])) == 48
    assert np.array_equal(epoch(4, 0), epoch(3, 0))
    assert not np.array_equal(steps[0]["x"], steps[0]["x"])
    pairs = epoch(11, 0, steps.windows({"x": [0, 1]}))
    assert np.array_equal(pairs[:, 0], pairs[:, 1])


@pytest.mark.parametrize(
    ("shape", "options", "most"),
    [((32, 32, 3), {}, 256), ((6,), {}, 600), ((6,), {"batch_size": 3}, 3)],
)
def test_a_call_gets_a_bounded_block(shape, options, most):
    sizes, values = [], np.random.default_rng(0).integers(0, 255, (600, *shape), "u1")
    transform = Apply(lambda x: sizes.append(len(x)) or x + 1, **options)
    assert np.array_equal(
        rr.from_episodes([{"x": values}]).map({"x": transform})[:]["x"], values + 1
    )
    assert max(sizes) == most


def test_a_plugins_transform_gets_seeded_keys():
    class Noise(rr.Transform):
        key_count = 1

        def spec(self, step):
            return step

        def apply(self, data, take, out, put, keys):
            out[put] = data[take] + rr.transforms.uniform(keys[:, 0], "noise")

    steps = rr.from_episodes([{"x": np.zeros(8)}]).map({"x": Noise()})
    first, again = (next(iter(steps.batches(8, shuffle=True, seed=1)))["x"] for _ in range(2))
    assert np.array_equal(first, again)
    assert len(set(first)) == 8
    assert len(set(Noise()(np.zeros(3)))) == 1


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


def test_a_result_of_another_dtype_than_for_zeros_is_refused():
    with pytest.raises(rr.UsageError, match="for zeros"):
        mapped(lambda x: x.astype("f8") if x.any() else x)[:]
