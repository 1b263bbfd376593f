"""`Relative` pairs dimensions by name, wraps angles, and is never undone from the wrong step."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.kernels import twins
from rollreg.kernels.offsets import offset_by
from rollreg.spec import as_dtype
from rollreg.testing import assert_same
from rollreg.transforms import PadTo, Relative

rng = np.random.default_rng(0)
STATE, ACTION = rng.normal(size=(2, 8, 3)).astype("f4")


def named(state_names, action_names=("a", "b", "grip")):
    episode = {"state": STATE[:, : len(state_names)], "action": ACTION[:, : len(action_names)]}
    names = {"state": list(state_names), "action": list(action_names)}
    return rr.from_episodes([episode], meta={"names": names})


@pytest.mark.parametrize("undo", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int16"])
def test_the_kernel_gives_what_its_twin_gives(dtype, undo):
    values, anchors = (
        rng.uniform(-5, 5, shape).astype(as_dtype(dtype)) for shape in [(9, 4, 3), (9, 3)]
    )
    angles = [0, 2] if dtype in ("float32", "float64") else []
    wanted = twins.offset_by(values, anchors, angles, undo=undo)
    assert_same(offset_by(values, anchors, angles, undo=undo), wanted, atol=1e-6 if angles else 0)


def test_dimensions_are_paired_by_name_and_the_inverse_follows():
    relative = Relative("action", to="state", skip="grip")
    samples = named(["b", "a"]).windows({"action": [0]}).map_samples(relative)
    assert_same(samples[:]["action"][:, 0], ACTION - STATE[:, [1, 0, 2]] * np.float32([1, 1, 0]))
    assert_same(relative.inverse(samples[:]["action"], STATE[:, :2])[:, 0], ACTION, atol=1e-6)
    assert samples.meta["names"]["action"] == ["a", "b", "grip"]


def test_without_a_name_in_common_they_are_paired_by_position_also_when_padded():
    padded = named("pqr").map({"state": PadTo(5), "action": PadTo(5)})
    assert_same(padded.map_samples(Relative("action", "state"))[:]["action"][:, :3], ACTION - STATE)


@pytest.mark.parametrize(
    ("steps", "options", "cause"),
    [
        (named(["a", "b", "force"]), {}, "but not .*grip.*skip="),
        (named("pq"), {}, "one shape"),
        (named("aab"), {"skip": -1}, "several dimensions are named 'a'"),
        (named("abc"), {"skip": "grp"}, "grip"),
        (rr.from_episodes([{"state": STATE, "action": ACTION}]), {"wrap": "yaw"}, "no names"),
    ],
)
def test_a_doubtful_pairing_is_refused(steps, options, cause):
    with pytest.raises(rr.UsageError, match=cause):
        steps.map_samples(Relative("action", "state", **options))


def test_angles_take_the_short_way_round():
    state, action = [[3.13, 3.13], [10.0, 0.0]], [[-3.13, -3.13], [10.5, 0.0]]
    relative = Relative("action", to="state", wrap=[0])
    found = rr.from_episodes([{"state": state, "action": action}]).map_samples(relative)[:][
        "action"
    ]
    assert_same(found, np.array([[2 * np.pi - 6.26, -6.26], [0.5, 0]]), atol=1e-12)
    assert_same(relative.inverse(found, state), np.array(action), atol=1e-12)


@pytest.mark.parametrize("chosen", [0, slice(None), slice(3)])
def test_the_inverse_finds_the_anchor_in_a_history_as_long_as_the_chunk(chosen):
    relative = Relative("action", to="state")
    chunks = named("abc", "abc").windows({"state": [-2, -1, 0], "action": range(3)})
    batch, wanted = chunks.map_samples(relative)[chosen], chunks[chosen]["action"]
    assert_same(relative.inverse(batch["action"], batch["state"]), wanted, atol=1e-6)
    assert_same(relative.inverse(batch["action"], batch["state"][..., -1, :]), wanted, atol=1e-6)
    with pytest.raises(rr.UsageError, match="may be a history"):
        Relative("action", to="state").inverse(batch["action"], batch["state"])


def test_the_inverse_is_refused_if_it_depends_on_the_dataset():
    relative = Relative("action", to="state")
    for order in ("abc", "cba"):
        assert named(order, "abc").map_samples(relative)[0]["action"].shape == (3,)
    with pytest.raises(rr.UsageError, match=r"pipeline\(part\)"):
        relative.inverse(ACTION[:2], STATE[0])
