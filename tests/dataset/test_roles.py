"""Roles and names of dimensions: how they are guessed, declared, carried and stored."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.transforms import Apply, Normalize, Relative

FRAMES = np.zeros((2, 8, 8, 3), "u1")
JOINTS = ["shoulder", "elbow", "grip"]


def steps(*fields, **options):
    return rr.from_episodes([{name: np.zeros(2) for name in fields}], **options)


def arm(names=JOINTS, first=0, **meta):
    values = np.array([[JOINTS.index(n) if n in JOINTS else 9 for n in names]] * 2) + first
    rows = {"state": values * 1.0, "action": values * 2.0, "next_state": values * 3.0}
    return rr.from_episodes([rows], meta={"names": {"state": names, "action": names}} | meta)


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("observation.images.top", FRAMES, "camera"),
        ("pixels", FRAMES.transpose(0, 3, 1, 2), "camera"),
        ("wrist_depth", np.zeros((2, 8, 8)), "depth"),
        ("obs/segmentation", FRAMES[..., :1], "mask"),
        ("language_mask", np.zeros((2, 8), bool), None),
        ("qpos", np.zeros((2, 3)), "state"),
        ("infos/qpos", np.zeros((2, 3)), None),
        ("action/gripper", np.zeros(2), "action"),
        ("next.reward", np.zeros((2, 1)), "reward"),
        ("reward", np.zeros((2, 3)), None),
        ("truncated", np.zeros(2), "timeout"),
        ("language_instruction", ["a", "b"], "instruction"),
        ("task", np.zeros(2), None),
        ("timestamp", np.zeros(2), "time"),
        ("frame_index", np.zeros(2), "counter"),
    ],
)
def test_a_role_is_guessed_from_the_name_and_the_spec(name, values, role):
    assert rr.from_episodes([{name: values}]).roles.get(name) == role


def test_a_contested_role_goes_to_nobody_until_one_is_chosen():
    data = steps("reward", "rews")
    assert data.roles == {}
    assert (
        data.select("rews").roles == data.with_roles({"rews": "reward"}).roles == {"rews": "reward"}
    )


def test_a_declared_role_beats_a_guess_and_none_takes_one_away():
    data = steps("r", "reward", "done", roles={"r": "reward", "done": None})
    assert data.roles == {"r": "reward"}
    assert data.rename({"r": "timeout", "done": "terminal"}).roles == {"timeout": "reward"}


def test_a_new_name_gives_a_role_and_a_twin_stays_one():
    data = steps("obs", "next_obs", "r", "leader", roles={"leader": "state"})
    renamed = data.rename({"obs": "x", "r": "reward", "leader": "action"})
    assert renamed.roles == {
        "x": "state",
        "next_obs": "next:x",
        "reward": "reward",
        "action": "action",
    }
    assert data.select("next_obs").roles == {}


@pytest.mark.parametrize(
    ("roles", "alignment", "cause"),
    [
        ({"a": "rewad"}, None, "unknown role 'rewad'. Did you mean 'reward'"),
        ({"c": "state"}, None, "unknown field 'c'"),
        ({"a": "next:c"}, None, "unknown field 'c'"),
        ({"a": "reward", "b": "reward"}, None, "only one field"),
        ({"a": "instruction"}, None, "needs text"),
        ({}, "late", "unknown alignment"),
    ],
)
def test_a_mistake_is_explained(roles, alignment, cause):
    with pytest.raises(rr.UsageError, match=cause):
        steps("a", "b").with_roles(roles, alignment)


@pytest.mark.parametrize(
    ("names", "role"),
    [
        (JOINTS, "action:target"),
        (["x", "y", "roll"], "action"),
        (["motor_0", "motor_1"], "action"),
        (["wrist_x", "wrist_y"], "action"),
    ],
)
def test_only_the_states_joints_show_an_action_to_be_a_target(names, role):
    assert arm(names).roles["action"] == arm(names).select("action").roles["action"] == role


def test_a_users_function_drops_the_names_and_the_kind_of_an_action():
    chunks = arm().windows({"action": range(2)})
    changed = [
        arm().map({"action": Apply(lambda steps: steps[:, ::-1])}),
        arm().derive({"action": lambda episode: episode["action"][:, ::-1]}),
        chunks.map_samples(lambda batch: batch | {"action": batch["action"][..., ::-1]}),
    ]
    for data in changed:
        assert (data.roles["action"], dict(data.meta["names"])) == ("action", {"state": JOINTS})


def test_samples_keep_their_roles_and_names():
    chunks = arm().windows({"action": range(2), "goal": ("state", rr.Last())}, pad="edge")
    data = chunks.map_samples(Relative("action", to="state", skip=["grip"])).rename({"action": "u"})
    assert data.meta["names"]["u"] == data.meta["names"]["goal"] == JOINTS
    assert data[0]["u"][0].tolist() == [0, 1, 4]
    assert list(data.select("u").specs) == ["u", "u_valid"]


def test_a_shifted_delta_no_longer_adds_up():
    data = steps("u", roles={"u": "action:delta"})
    assert data.map({"u": Normalize(0, 2)}).roles["u"] == "action:delta"
    assert data.map({"u": Normalize(1, 2)}).roles["u"] == "action"


def test_names_are_flat_or_absent():
    stated = {"q": {"motors": ["a", "b"]}, "image": ["height", "width", "channels"], "who": "me"}
    data = rr.from_episodes([{"q": np.zeros((2, 2)), "image": FRAMES}], meta={"names": stated})
    assert data.meta["names"] == {"q": ["a", "b"], "who": "me"}
    with pytest.raises(rr.UsageError, match="cannot have 3 names"):
        data.with_meta(names={"q": JOINTS})


@pytest.mark.parametrize("join", [rr.concat, rr.mix])
def test_the_same_names_are_put_in_the_first_parts_order(join):
    both = join({"a": arm(fps=10), "b": arm(JOINTS[::-1], fps=10)})
    batch = both[:]
    assert (both.meta["names"]["action"], both.meta["fps"]) == (JOINTS, 10)
    for name, factor in [("state", 1), ("action", 2), ("next_state", 3)]:
        assert batch[name].tolist() == [[0, factor, 2 * factor]] * 4
    assert both.roles["action"] == "action:target"


@pytest.mark.parametrize("other", [["shoulder", "elbow", "wrist"], ["elbow", "elbow", "grip"]])
def test_other_names_are_refused_by_concat_and_dropped_by_mix(other):
    with pytest.raises(rr.UsageError, match=r"other names.*select_dims.*with_meta\(names=\)"):
        rr.concat([arm(), arm(other)])
    assert not {"names", "fps"} & set(rr.mix({"a": arm(fps=5), "b": arm(other, fps=9)}).meta)


def test_a_part_without_names_leaves_none():
    assert "names" not in rr.concat([arm(), arm().drop_meta("names")]).meta


@pytest.mark.parametrize("windowed", [False, True])
def test_dimensions_are_chosen_by_name_and_filled(windowed):
    data = arm(first=1).windows({}) if windowed else arm(first=1)
    chosen = data.select_dims({"state": ["grip", "wrist", 0]}, fill=0)
    step = {name: values.tolist() for name, values in chosen[0].items()}
    assert (step["state"], step["next_state"]) == ([3, 0, 1], [9, 0, 3])
    assert step["state_present"] == [True, False, True]
    again = chosen.select_dims({"state": ["wrist", "shoulder"]})
    assert again[0]["state_present"].tolist() == [False, True]
    assert again.meta["names"]["state"] == ["wrist", "shoulder"]
    with pytest.raises(rr.UsageError, match="wrist"):
        data.select_dims({"state": ["wrist"]})


def test_joined_fields_join_their_names_and_their_twins():
    rows = {"obs/q": [[1, 2]], "obs/grip": [3], "next_obs/q": [[4, 5]], "next_obs/grip": [6]}
    data = rr.from_episodes([rows], meta={"names": {"obs/q": ["a", "b"]}})
    joined = data.concat_fields(["obs/q", "obs/grip"], "s")
    assert joined.roles == {"s": "state", "next_s": "next:s"}
    assert (joined.meta["names"]["s"], joined[0]["next_s"].tolist()) == (
        ["a", "b", "obs/grip"],
        [4, 5, 6],
    )
    by_hand = joined.concat_fields(["next_obs/q", "next_obs/grip"], "later")
    assert by_hand.roles == {"s": "state", "later": "next:s"}


def test_a_new_instruction_replaces_its_copies():
    rows = {"task": ["lift"] * 2, "annotation.text": ["lift", "rest"], "validity": ["valid"] * 2}
    data = rr.from_episodes([rows], episode_meta=[{"tasks": ["lift"], "prompt": "id-7"}])
    functions = {"task": lambda e: "raise", "before": lambda e: e["task"]}
    episode = data.derive(functions).episodes[0]
    assert {name: episode[name].tolist() for name in episode} == {
        "task": ["raise"] * 2,
        "annotation.text": ["raise", "rest"],
        "validity": ["valid"] * 2,
        "before": ["lift"] * 2,
    }
    assert (episode.meta, episode.instruction) == ({"tasks": ["raise"], "prompt": "id-7"}, "raise")


def test_the_instruction_in_metadata_is_replaced_only_when_it_is_read(tmp_path):
    def shout(episode):
        seen.append(episode.id)
        return episode["task"][0].upper()

    seen, metas = [], [{"tasks": [task], "ok": task != "a"} for task in "abc"]
    data = rr.from_episodes([{"task": [task]} for task in "abc"], episode_meta=metas)
    loud = data.derive({"task": shout}).filter(lambda episode: episode.meta["ok"])
    assert set(seen) == {"0"}
    assert loud.episodes[1].meta | {"n": 1} == {"tasks": ["C"], "ok": True, "n": 1}
    assert set(seen) == {"0", "2"}
    rr.convert(rr.concat([loud.with_meta(fps=5), data]), tmp_path / "copy", "packed")
    assert [e.meta["tasks"][0] for e in rr.open(tmp_path / "copy").episodes] == list("BCabc")


def test_a_refusal_lapses_with_its_field():
    refusal = rr.Refusal("say which", ["windows"], field="a", unless_mapped=(Normalize,))
    columns = {name: rr.columns.ArrayColumn(np.zeros(2)) for name in "ab"}
    data = rr.Dataset(columns, refusals=[refusal], unread={"log": "too long"})
    with pytest.raises(rr.UsageError, match="say which"):
        rr.concat([data.rename({"a": "c"})]).windows({})
    assert (
        len(data.select("b").windows({})) == len(data.map({"a": Normalize(0, 1)}).windows({})) == 2
    )
    assert (data.subset([0]).unread, data.select("a", "b").unread) == ({"log": "too long"}, {})


def test_nested_steps_and_a_final_observation_become_fields():
    episode = {
        "observation": {"image": np.zeros((3, 8, 8, 3), "u1"), "arm": {"q": [1, 2, 3]}},
        "action": [0, 0],
        "settings": {"gain": 2, "limits": [0, 1]},
    }
    for data in (rr.from_episodes([episode]), rr.from_episodes([0], load=lambda _: episode)):
        assert data[:]["observation/arm/q"].tolist() == [1, 2]
        assert data[:]["next_observation/arm/q"].tolist() == [2, 3]
        assert data.roles["next_observation/image"] == "next:observation/image"
        assert data.episodes[0].meta == {"settings": episode["settings"]}


def test_every_action_is_in_a_transition_but_for_one_that_restates_another():
    roles = {"rel_actions": "action", "grip": "action:target"}
    data = steps("obs", "actions", "rel_actions", "grip", roles=roles)
    assert data.roles.actions == ["actions", "grip"]
    assert {"action/actions", "action/grip"} < set(rr.transitions(data, terminal=False).specs)


def test_a_mixture_without_names_is_not_paired_by_position_where_that_is_wrong():
    other, relative = arm(["a", "b", "c"]), Relative("action", to="state")
    assert len(rr.mix({"a": arm(), "b": other}).map_samples(relative)) == 4
    turned = other.select_dims({"action": ["c", "b", "a"]})
    with pytest.raises(rr.UsageError, match="to each before joining"):
        rr.mix({"a": arm(), "b": turned}).map_samples(relative)


def test_a_copy_of_the_instruction_follows_every_replacement():
    data = rr.from_episodes([{"task": ["a", "a"], "annotation.text": ["a", "a"]}])
    twice = data.derive({"task": lambda _: "b"}).derive({"task": lambda _: "c"})
    assert twice[:]["annotation.text"].tolist() == ["c", "c"]


def test_states_joined_under_the_name_of_an_action_are_one():
    data = steps("left/qpos", "right/qpos")
    assert data.concat_fields(list(data.specs), "action").roles == {"action": "action"}
    assert data.concat_fields(list(data.specs), "both").roles == {"both": "state"}


def test_fields_that_contend_for_the_timeout_still_mark_one():
    flags = dict.fromkeys(["done", "timeouts", "truncated"], (0, 1))
    data = rr.from_episodes([{"obs": [1, 2], "next_obs": [2, 3], "action": [0, 1], **flags}])
    assert rr.transitions(data)[:]["terminal"].tolist() == [False, False]


def test_success_does_not_stand_in_for_a_contested_terminal():
    flags = {"terminals": [0, 1], "terminated": [0, 1], "success": [0, 0]}
    data = rr.from_episodes([{"obs": [1, 2], "action": [0, 1], **flags}])
    with pytest.raises(rr.UsageError, match="which of terminals, terminated marks"):
        rr.transitions(data)
    assert rr.transitions(data, terminal="terminated")[:]["terminal"].tolist() == [False, True]


def test_resampling_keeps_contested_rewards_and_ends():
    rows = {name: [0, 1] for name in ("reward", "rewards", "dones", "dones_float")}
    step = rr.from_episodes([rows], meta={"fps": 10}).resample(5)[0]
    assert step == dict.fromkeys(rows, 1)


def test_a_transform_inherited_before_transitions_does_not_act_twice():
    rows, halve = {"obs": [4.0], "next_obs": [8.0], "action": [0], "done": [1]}, Normalize(0, 2)
    pairs = rr.transitions(rr.from_episodes([rows]).map({"obs": halve}))
    assert pairs.map({"next_observation": halve})[0]["next_observation"] == 4
    both = pairs.map({"observation": halve, "next_observation": halve})[0]
    assert (both["observation"], both["next_observation"]) == (1, 2)


def test_no_transition_crosses_a_start_that_is_marked_within_an_episode():
    marks = {"is_first": [1, 0, 1, 0], "is_terminal": [0] * 4}
    rows = {"obs": [1, 2, 3, 4], "action": [0] * 4, **marks}
    batch = rr.transitions(rr.from_episodes([rows]))[:]
    assert (batch["observation"].tolist(), batch["next_observation"].tolist()) == ([1, 3], [2, 4])
