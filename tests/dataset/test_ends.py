"""Resampling, trimming and cutting keep each episode's return, motion and end."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollreg as rr
from rollreg.testing import assert_same


def walk(length, alignment, stored_next=False):
    """An episode of so many transitions, in which the action is the change of the state."""
    moves, end = np.arange(1.0, length + 1), np.arange(length) == length - 1
    states = np.append(0, moves.cumsum())
    rows = {"obs": states, "action": moves, "reward": moves * 10}
    if alignment == "action":
        rows |= {"obs": states[:-1], "terminal": end} | (
            {"next_obs": states[1:]} if stored_next else {}
        )
    else:
        pad = (1, 0) if alignment == "arrival" else (0, 1)
        rows |= {name: np.pad(rows[name], pad) for name in ("action", "reward")}
        rows |= {"terminal": np.append(False, end)}
    options = {"roles": {"action": "action:delta"}, "alignment": alignment, "meta": {"fps": 12}}
    return rr.from_episodes([rows] * 2, **options)


@given(
    length=st.integers(1, 14),
    fps=st.sampled_from([1, 4, 5, 12, 18, 36]),
    alignment=st.sampled_from(["action", "final-state", "arrival"]),
)
def test_resampled_transitions_keep_the_return_the_motion_and_the_terminal(length, fps, alignment):
    batch = rr.transitions(walk(length, alignment, stored_next=True).resample(fps))[:]
    assert_same(batch["observation"] + batch["action"], batch["next_observation"])
    assert_same(batch["reward"], (batch["action"] * 10).astype("f4"))
    assert batch["action"].sum() == length * (length + 1)
    assert np.flatnonzero(batch["terminal"]).tolist() == [
        len(batch["reward"]) // 2 - 1,
        len(batch["reward"]) - 1,
    ]


def test_targets_are_held_discounts_multiplied_and_small_integers_do_not_overflow():
    rows = {"u": [1, 2, 3], "discount": [0.5, 0.5, 0.25], "reward": np.array([200, 100, 1], "u1")}
    data = rr.from_episodes([rows], roles={"u": "action:target"}, meta={"fps": 2})
    assert {name: values.tolist() for name, values in data.resample(1)[:].items()} == {
        "u": [1, 3],
        "discount": [0.25, 0.25],
        "reward": [300, 1],
    }
    assert data.resample(4)[:]["discount"].tolist() == [0.5, 1, 0.5, 1, 0.25]


def test_an_action_of_unknown_kind_needs_its_role_or_hold():
    meta = {"fps": 2, "names": {"action": ["x", "grip"]}}
    data = rr.from_episodes([{"action": [[1.0, 0], [2, 1]]}], meta=meta)
    with pytest.raises(rr.UsageError, match=r"'action'.*with_roles.*hold="):
        data.resample(1)
    assert data.resample(1, hold=["grip"])[:]["action"].tolist() == [[3, 0]]
    assert len(data.resample(2)) == 2


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds.keep_steps(lambda episode: slice(2, 5)),
        lambda ds: ds.resample(1),
        lambda ds: ds.cut_episodes(lambda episode: episode["x"] == 2),
        lambda ds: ds.split(0.3, by="step")[1],
    ],
)
def test_first_and_last_mark_the_new_borders(view):
    x = np.arange(8)
    data = rr.from_episodes([{"x": x, "is_first": x == 0, "is_last": x == 7}] * 2, meta={"fps": 3})
    for episode in view(data).episodes:
        steps = np.arange(len(episode))
        assert_same([episode["is_first"], episode["is_last"]], [steps == 0, steps == steps[-1]])


def test_episodes_are_cut_after_a_flag_or_after_each_run_of_ends():
    rows = {"x": np.arange(6), "done": [0, 1, 1, 0, 0, 1], "terminal": True}
    data = rr.from_episodes([rows, {"x": [9], "done": [0]}], ids=["a", "b"])

    def pieces(view):
        return {episode.id: episode["x"].tolist() for episode in view.episodes}

    assert pieces(data.cut_episodes("done")) == {
        "a/0": [0, 1],
        "a/1": [2],
        "a/2": [3, 4, 5],
        "b": [9],
    }
    assert pieces(data.cut_episodes()) == {"a/0": [0, 1, 2], "a/1": [3, 4, 5], "b": [9]}
    assert [e.meta.get("terminal") for e in data.cut_episodes().episodes] == [False, True, None]
    with pytest.raises(rr.UsageError, match="flag for each of the 6 steps"):
        data.cut_episodes(lambda episode: [True])


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ({"terminal": [0, 1, 0, 0]}, [(0, 1, False), (1, 1, True), (2, 3, False)]),
        (
            {"done": [0, 1, 0, 1], "truncated": [0, 1, 0, 0]},
            [(0, 1, False), (2, 3, False), (3, 3, True)],
        ),
        ({"discount": [1, 0, 1, 1]}, [(0, 1, False), (1, 1, True), (2, 3, False)]),
        ({"success": [0, 1, 1, 1]}, [(0, 1, False), (1, 2, False), (2, 3, False), (3, 3, True)]),
        ({"success": [0, 1, 1, 1], "done": [0] * 4}, [(0, 1, False), (1, 2, False), (2, 3, False)]),
    ],
)
def test_no_transition_crosses_a_raised_end(flags, wanted):
    batch = rr.transitions(rr.from_episodes([{"obs": np.arange(4), "action": [0] * 4} | flags]))[:]
    found = (batch[name].tolist() for name in ("observation", "next_observation", "terminal"))
    assert list(zip(*found, strict=True)) == wanted


@pytest.mark.parametrize("alignment", ["final-state", "arrival"])
@pytest.mark.parametrize("n", [1, 2, 9])
def test_every_alignment_gives_the_same_transitions(alignment, n):
    wanted = rr.transitions(walk(4, "action", stored_next=True), n=n, stack=2)[:]
    assert_same(rr.transitions(walk(4, alignment), n=n, stack=2)[:], wanted)


def test_sums_of_rewards_stop_at_the_last_transition():
    data = rr.from_episodes(
        [{"obs": np.zeros(n), "action": np.zeros(n), "reward": np.ones(n)} for n in (40_000, 3)]
    )
    sums = rr.transitions(data, n=3, discount=1, terminal=False)[::-1]["reward"][::-1]
    assert sums.tolist() == [3] * 39_997 + [2, 1, 2, 1]


def test_no_transition_steps_over_a_gap_also_in_a_copy(tmp_path):
    def with_gap(stored_next):
        return walk(4, "action", stored_next).keep_steps(lambda episode: [0, 2, 3])

    assert rr.transitions(with_gap(True))[:3]["next_observation"].tolist() == [1, 6, 10]
    rr.convert(with_gap(False), tmp_path / "copy", "packed")
    for data, n in [(with_gap(True), 2), (with_gap(False), 1), (rr.open(tmp_path / "copy"), 1)]:
        with pytest.raises(rr.UsageError, match="would jump over"):
            rr.transitions(data, n=n)


def test_parts_of_other_alignments_give_no_transitions_together():
    both = rr.concat([walk(2, "action"), walk(2, "final-state")])
    with pytest.raises(rr.UsageError, match="different alignments"):
        rr.transitions(both)
    assert len(rr.transitions(both.with_roles(alignment="final-state"))) == 6
    with pytest.raises(rr.UsageError, match="led to it"):
        rr.concat([walk(2, "action"), walk(2, "arrival")])


def test_no_resampled_step_spans_a_reset():
    data = rr.from_episodes([{"reward": [1, 2, 4, 8], "done": [0, 0, 1, 0]}], meta={"fps": 2})
    with pytest.raises(rr.UsageError, match="cut_episodes"):
        data.resample(1)[:]
    assert data.cut_episodes().resample(1)[:]["reward"].tolist() == [3, 4, 8]


def two_in_one(marks, **more):
    """An episode of eight rows, in which the environment is reset after the fourth."""
    flags = {name: np.arange(8) % 4 == (0 if "first" in name else 3) for name in marks}
    rows = {"obs": np.arange(8), "action": np.zeros(8)} | flags | more
    return rr.from_episodes([rows], roles={"action": "action:target"}, meta={"fps": 2})


def pairs(data, terminal=False):
    batch = rr.transitions(data, terminal=terminal)[:]
    return list(zip(batch["observation"].tolist(), batch["next_observation"].tolist(), strict=True))


@pytest.mark.parametrize("marks", [["first"], ["last"], ["first", "is_first"], ["last", "is_last"]])
@pytest.mark.parametrize(
    ("view", "starts"),
    [
        (lambda ds: ds, [0, 1, 2, 4, 5, 6]),
        (lambda ds: ds.cut_episodes(), [0, 1, 2, 4, 5, 6]),
        (lambda ds: ds.keep_steps(lambda episode: slice(1, 7)), [1, 2, 4, 5]),
        (lambda ds: ds.cut_episodes(lambda episode: episode["obs"] == 1), [0, 2, 4, 5, 6]),
        (lambda ds: ds.split(0.25, by="step")[1], [2, 4, 5, 6]),
    ],
)
def test_no_transition_crosses_a_border_that_is_marked_within_an_episode(marks, view, starts):
    assert pairs(view(two_in_one(marks))) == [(start, start + 1) for start in starts]


@pytest.mark.parametrize("mark", ["first", "last"])
def test_resampling_keeps_a_border_within_an_episode_or_refuses_to_span_it(mark):
    data = two_in_one([mark])
    assert pairs(data.resample(1)) == [(0, 2), (4, 6)]
    assert {pair for pair in pairs(data.resample(4)) if pair[0] != pair[1]} == set(pairs(data))
    for spanning in (data, data.keep_steps(lambda episode: slice(6))):
        with pytest.raises(rr.UsageError, match="cut_episodes"):
            pairs(spanning.resample(2 / 3))


@pytest.mark.parametrize(
    ("alignment", "discount"), [("arrival", [0, 1, 1, 1]), ("final-state", [1, 1, 1, 0])]
)
def test_a_dummy_discount_at_a_border_within_an_episode_is_no_terminal(alignment, discount):
    data = two_in_one(["first"], discount=discount * 2).with_roles(alignment=alignment)
    assert [start for start, _ in pairs(data, terminal=None)] == [0, 1, 2, 4, 5, 6]
    assert not rr.transitions(data)[:]["terminal"].any()


def test_parts_of_other_alignments_are_not_resampled_together():
    with pytest.raises(rr.UsageError, match=r"different alignments.*before concat"):
        rr.concat([walk(4, "action"), walk(4, "final-state")]).resample(6)


@pytest.mark.parametrize("view", [lambda ds: ds, lambda ds: ds.subset([1, 1]).resample(6)])
def test_realigned_arrivals_are_final_states(view):
    realigned, wanted = view(walk(4, "arrival")).realign(), view(walk(4, "final-state"))
    assert (realigned.alignment, realigned.roles) == ("final-state", wanted.roles)
    assert_same(realigned[:], wanted[:])
    assert_same(wanted.realign()[:], wanted[:])


def test_arrivals_with_gaps_are_not_realigned():
    with pytest.raises(rr.UsageError, match="realign before keep_steps"):
        walk(4, "arrival").keep_steps(lambda episode: [0, 1, 3]).realign()


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds,
        lambda ds: ds.windows({"obs": [0]}).map_samples(lambda batch: batch),
        lambda ds: rr.mix({"only": ds}).select("obs", "action"),
    ],
)
def test_a_mixture_pairs_observations_with_actions_in_one_way(view):
    taken, arrivals = view(walk(4, "action")), walk(4, "arrival")
    with pytest.raises(rr.UsageError, match=r"in 'b' a row has the action that led.*realign"):
        rr.mix({"a": taken, "b": view(arrivals)})
    batch = rr.mix({"a": taken, "b": view(arrivals.realign())})[:]
    found = set(zip(batch["obs"].ravel().tolist(), batch["action"].tolist(), strict=True))
    assert found == {(0, 1), (1, 2), (3, 3), (6, 4), (10, 0)}


def test_transitions_and_observations_of_any_alignment_mix():
    parts = {"a": walk(4, "action", stored_next=True), "b": walk(4, "arrival")}
    made = {name: rr.transitions(part) for name, part in parts.items()}
    batch = rr.mix(made)[:]
    assert_same(batch["observation"] + batch["action"], batch["next_observation"])
    assert made["b"].alignment == "action"
    assert "action" not in made["b"].episodes[0]
    assert len(rr.mix({name: part.select("obs") for name, part in parts.items()})) == 18


def test_naming_the_terminal_leaves_done_an_end():
    data = two_in_one(["done"], crash=np.arange(8) == 7)
    assert pairs(data, "crash") == [(0, 1), (1, 2), (2, 3), (4, 5), (5, 6), (6, 7), (7, 7)]
