"""Goals lie later in their episode, at the stated distribution of distances."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same

STEPS = rr.from_episodes([{"t": t, "twice": 2 * t} for t in np.split(np.arange(9), [6, 7])])


def distances(kind, anchor):
    view = STEPS.windows({"goal": ("t", kind)})
    batch = next(iter(view.batches(20_000, steps=1, weights=np.arange(9) == anchor)))
    assert_same(batch["goal"], batch["t"] + batch["goal_offset"])
    return np.bincount(batch["goal_offset"], minlength=5) / 20_000


@pytest.mark.parametrize(
    ("kind", "anchor", "wanted"),
    [
        (rr.Future(), 1, [0, 0.25, 0.25, 0.25, 0.25]),
        (rr.Future(discount=0.5), 1, [0, 0.5, 0.25, 0.125, 0.125]),
        (rr.Future(discount=0), 1, [0, 1, 0, 0, 0]),
        (rr.Future(), 5, [1, 0, 0, 0, 0]),
        (rr.Future(discount=0.9), 6, [1, 0, 0, 0, 0]),
        (rr.Last(), 2, [0, 0, 0, 1, 0]),
    ],
)
def test_the_distribution_of_distances(kind, anchor, wanted):
    found = distances(kind, anchor)
    assert_same(found > 0, np.array(wanted) > 0)
    assert_same(found, np.array(wanted, float), atol=0.01)


def test_equal_futures_share_their_draw_and_others_do_not():
    goals = {"a": ("t", rr.Future()), "b": ("twice", rr.Future()), "c": ("t", rr.Future(0.9))}
    batch = STEPS.windows(goals).take([0] * 200)
    assert_same(batch["b"], 2 * batch["a"])
    assert (batch["a"] != batch["c"]).any()


def test_a_goal_drops_no_anchor_and_has_no_mask():
    view = STEPS.select("t").windows({"t": [0, 1], "goal": ("t", rr.Last())}, pad="zero")
    assert list(view.specs) == ["t", "goal", "t_valid", "goal_offset"]
    assert view[:]["goal"].tolist() == [5] * 6 + [6, 8, 8]
    assert len(STEPS.windows({"goal": ("t", rr.Future())})) == 9


def test_each_read_outside_a_loader_draws_afresh():
    view = STEPS.windows({"goal": ("t", rr.Future())})
    assert {int(view[0]["goal"]) for _ in range(200)} == {1, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: rr.Future(discount=1), "below 1"),
        (lambda: rr.Future(discount=-0.1), "discount"),
        (lambda: STEPS.windows({"goal": ("t", rr.Future)}), "rr.Future()"),
        (lambda: STEPS.rename({"twice": "t_offset"}).windows({"t": rr.Last()}), "'t_offset'"),
        (lambda: STEPS.windows({"t": range(3)}, overhang=(0, 1)), "needs padding"),
        (lambda: STEPS.windows({"t": range(3)}, pad="edge", overhang=1), "steps before"),
        (lambda: STEPS.windows({"t": range(3)}, pad="edge", overhang=(0, -1)), "overhang"),
        (lambda: STEPS.windows({"t": True}), "whole numbers"),
    ],
)
def test_a_mistake_is_explained(use, cause):
    with pytest.raises(rr.UsageError, match=cause):
        use()
