"""RLDS says what its fields mean, and a copy means what its source did."""

import json

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same

STEPS = np.arange(5.0)
FIELDS = {"obs": STEPS[:, None] + [0, 10], "u": STEPS[:, None] + [1, 2], "crash": STEPS == 4}
ROLES = {"u": "action:delta", "crash": "terminal"}


def copy_of(data, folder, **options):
    rr.convert(data, folder, "rlds", **options)
    return rr.open(folder)


@pytest.mark.parametrize("alignment", ["action", "final-state", "arrival"])
def test_a_copy_has_its_sources_meaning(tmp_path, alignment):
    meta = {"names": {"u": ["elbow", "grip"]}}
    data = rr.from_episodes([FIELDS] * 2, roles=ROLES, alignment=alignment, meta=meta)
    copy = copy_of(data, tmp_path)
    assert copy.roles == {**data.roles, "is_first": "first", "is_last": "last"}
    assert (copy.alignment, copy.meta) == (alignment, meta)
    assert_same(rr.transitions(copy)[:], rr.transitions(data)[:])


def test_another_tools_last_step_is_only_a_final_state(tmp_path):
    steps = {"observation": STEPS, "action": STEPS, "is_terminal": STEPS == 4, "done": STEPS == 3}
    copy_of(rr.from_episodes([steps]), tmp_path)
    (tmp_path / "1.0.0/rollreg-rlds.json").unlink()
    data = rr.open(tmp_path)
    assert (data.alignment, data.roles.one("terminal")) == ("final-state", "is_terminal")


@pytest.mark.parametrize(
    ("flag", "alignment"), [("is_terminal", "final-state"), ("done", "action")]
)
def test_the_first_version_of_the_sidecar_gives_the_transitions_it_did(tmp_path, flag, alignment):
    copy_of(rr.from_episodes([{"obs": STEPS, "action": STEPS, flag: STEPS == 4}]), tmp_path)
    entry = {"meta": {"fps": 5}, "kinds": {}, "episodes": [["first", 7, {"ok": True}]]}
    old = {"version": 1, "splits": {"train": entry}}
    (tmp_path / "1.0.0/rollreg-rlds.json").write_text(json.dumps(old))
    data = rr.open(tmp_path)
    assert (data.alignment, data.meta, data.episodes["first"].meta) == (
        alignment, {"fps": 5}, {"ok": True}
    )  # fmt: skip
    assert rr.transitions(data)[:]["terminal"].tolist() == [False] * (3 + (flag == "done")) + [True]


def test_openvla_goes_by_roles_and_refuses_what_it_would_misread(tmp_path):
    goals = {"goal": np.array(["lift"] * 5, object)}
    data = rr.from_episodes([FIELDS | goals], roles=ROLES | {"goal": "instruction"})
    copy = copy_of(data, tmp_path / "arm", profile="openvla")
    assert (copy.roles["action"], copy[0]["language_instruction"]) == ("action:delta", "lift")
    with pytest.raises(rr.OutputError, match="the action that led to it"):
        copy_of(data.with_roles(alignment="arrival"), tmp_path / "b", profile="openvla")
    both = rr.from_episodes(
        [FIELDS | dict.fromkeys(["task", "prompt"], goals["goal"])], roles=ROLES
    )
    with pytest.raises(rr.UsageError, match=r"task, prompt .* task=NAME"):
        copy_of(both, tmp_path / "c", profile="openvla")


@pytest.mark.parametrize(
    "view",
    [
        lambda data: data.keep_steps(lambda episode: np.isin(STEPS, [1, 2, 3])),
        lambda data: data.split(0.5, by="step")[0],
        lambda data: data.split(0.5, by="step")[1],
        lambda data: data.cut_episodes(lambda episode: STEPS == 1),
        lambda data: data.resample(5),
    ],
)
def test_the_flags_mark_the_borders_that_a_view_leaves(tmp_path, view):
    source = copy_of(rr.from_episodes([FIELDS], roles=ROLES, meta={"fps": 15}), tmp_path / "a")
    for episode in copy_of(view(source), tmp_path / "b", verify=True).episodes:
        inner = [False] * (len(episode) - 1)
        assert episode["is_first"].tolist() == [True, *inner]
        assert episode["is_last"].tolist() == [*inner, True]


def test_a_new_instruction_replaces_its_copy(tmp_path):
    data = rr.from_episodes([FIELDS | {"task": np.array(["old"] * 5, object)}])
    relabelled = copy_of(data, tmp_path / "a").derive(
        {"task": lambda episode: ["new"] * len(episode)}
    )
    assert copy_of(relabelled, tmp_path / "b")[0]["language_instruction"] == "new"
