"""Episodes and fields are found in the same way in npz, HDF5, Zarr and pickles."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.formats.trees import KINDS, end_to_end, last_only, save, steps
from tests.helpers import episodes

LENGTHS = [5, 7, 6]
EPISODES = [steps(number, length) for number, length in enumerate(LENGTHS)]
FLAT = end_to_end(EPISODES)
each_kind = pytest.mark.parametrize("kind", KINDS)


def opened(*trees, **options):
    """Open trees of arrays in memory, each given as a dict."""
    columns = [{name: rr.columns.ArrayColumn(a) for name, a in tree.items()} for tree in trees]
    file = rr.locate(".")
    return rr.from_trees([rr.Tree(f"f{n}", file, c) for n, c in enumerate(columns)], **options)


def lengths(data):
    return list(map(len, data.episodes))


def named(pattern, episodes, first=0):
    return {
        pattern.format(field=field, n=number): values
        for number, episode in enumerate(episodes, first)
        for field, values in episode.items()
    }


@each_kind
@pytest.mark.parametrize(
    "arrays",
    [
        named("{field}_{n}", EPISODES, 9),
        named("episode_{n}/{field}", EPISODES, 9),
        FLAT | {"episode_lengths": LENGTHS},
    ],
    ids=["numbered", "groups", "flat"],
)
def test_each_kind_of_file(tmp_path, kind, arrays):
    data = rr.open(save(kind, tmp_path / "demos", arrays))
    assert (data.origin.format, dict(data.unread)) == (kind, {})
    assert_same(episodes(data), EPISODES)
    assert_same(data.take([17, 0, 6]), {name: values[[17, 0, 6]] for name, values in FLAT.items()})


@each_kind
def test_a_file_for_each_episode_with_its_rate_and_its_task(tmp_path, kind):
    for number, episode in enumerate(EPISODES):
        more = {"fps": 30, "said": [f"lift cube {number}"], "operator": ["Ada Byron"]}
        save(kind, tmp_path / f"run_{number + 9}", episode | more)
    data = rr.open(tmp_path)
    assert [episode.id for episode in data.episodes] == ["run_9", "run_10", "run_11"]
    assert_same(episodes(data.select(*FLAT)), EPISODES)
    assert [e.instruction for e in data.episodes] == ["lift cube 0", "lift cube 1", "lift cube 2"]
    assert (data.meta["fps"], data.episodes[1].meta["operator"]) == (30, "Ada Byron")
    with pytest.raises(rr.UsageError, match="fps=10 would relabel time"):
        rr.open(tmp_path, fps=10)


@pytest.mark.parametrize("sizes", [(5, 7, 6), (4,) * 12, (4, 4)], ids=str)
@pytest.mark.parametrize(
    "pattern",
    [
        "{field}_{n}",
        "{field}{n:03d}",
        "{n}_{field}",
        "ep{n}_{field}",
        "{field}_traj_{n}",
        "{field}/{n}",
        "{field}/demo_{n}",
        "{n}/{field}",
        "data/trial-{n}/{field}",
        "task_1/demo_{n}/{field}",
        "2024-05-01_12-00-{n:02d}/{field}",
    ],
)
def test_numbered_names(pattern, sizes):
    expected = [steps(number, length) for number, length in enumerate(sizes)]
    assert_same(episodes(opened(named(pattern, expected, 1))), expected)


def test_groups_without_numbers_are_episodes_if_their_lengths_differ():
    arrays = {f"{key}/{f}": a for key, e in zip("xyz", EPISODES, strict=True) for f, a in e.items()}
    assert [(e.id, len(e)) for e in opened(arrays).episodes] == [("x", 5), ("y", 7), ("z", 6)]


def test_numbered_fields_within_numbered_episodes():
    cameras = [{"cam_0": e["obs"], "cam_1": e["obs"] + 1, "action": e["action"]} for e in EPISODES]
    for pattern in ("{field}_{n}", "ep{n}_{field}", "{n}/{field}"):
        assert_same(episodes(opened(named(pattern, cameras))), cameras)


def test_what_lies_beside_numbered_episodes():
    beside = {"success": [True, False, True], "task": ["wipe it"], "calibration": np.eye(4)}
    data = opened(named("{field}_{n}", EPISODES) | beside)
    assert [e.meta["success"] for e in data.episodes] == [True, False, True]
    assert (data.episodes[2].instruction, list(data.unread)) == ("wipe it", ["calibration"])


def test_a_numbered_episode_that_lacks_an_array_is_faulty():
    arrays = named("{field}_{n}", EPISODES)
    del arrays["obs_1"]
    data = opened(arrays)
    assert_same(episodes(data.subset([0, 2])), EPISODES[::2])
    with pytest.raises(rr.DataError, match=r"lacks it.*field 'obs'"):
        data.episodes[1].read()


ONE = np.ones((6, 3))


@pytest.mark.parametrize(
    "arrays",
    [
        {"obs_0": ONE, "obs_1": ONE, "action": ONE},
        {"obs_0": ONE, "obs_1": np.ones((6, 4))},
        {"obs_0": ONE, "obs_1": ONE.astype("f4")},
        {"robot0_qpos": ONE, "robot0_action": ONE, "robot1_qpos": ONE, "robot1_action": ONE},
        {"agent_0/obs": ONE, "agent_0/action": ONE, "agent_1/obs": ONE, "agent_1/action": ONE},
        {"left/qpos": ONE, "left/action": ONE, "right/qpos": ONE, "right/action": ONE},
        {"cam_0": ONE, "cam_1": ONE},
        {"qpos": ONE, "action": ONE},
        {"x": ONE[:, 0], "y": ONE[:, 0]},
    ],
    ids=" ".join,
)
def test_the_parts_of_one_episode_stay_its_fields(arrays):
    assert_same(episodes(opened(arrays)), [arrays])


def test_agents_that_share_the_length_of_each_file_are_fields():
    files = [named("{field}_{n}", [steps(0, length), steps(1, length)]) for length in (4, 5)]
    assert_same(episodes(opened(*files)), files)


@pytest.mark.parametrize(
    ("names", "field"), [(["obs_0", "obs_1"], "obs"), (["a", "b"], "features")], ids=str
)
def test_two_readings_are_both_shown(names, field):
    arrays = dict(zip(names, [ONE, ONE + 1], strict=True))
    both = (
        f'2 episodes of {field}, with layout="episodes".*{", ".join(names)}, with layout="episode"'
    )
    with pytest.raises(rr.DataError, match=both):
        opened(arrays)
    assert_same(episodes(opened(arrays, layout="episode")), [arrays])
    assert_same(episodes(opened(arrays, layout="episodes")), [{field: ONE}, {field: ONE + 1}])


@pytest.mark.parametrize("sizes", [(6, 6, 6, 6), (3, 4, 5, 6), (3, 4, 3, 4)], ids=str)
def test_pooled_features_have_an_episode_in_each_array(sizes):
    ids = ["basket/ep000", "basket/ep001", "drawer/ep000", "drawer/ep001"]
    data = opened({id: np.ones((size, 3)) for id, size in zip(ids, sizes, strict=True)})
    assert (list(data.specs), [episode.id for episode in data.episodes]) == (["features"], ids)


def test_a_group_for_each_step_is_refused():
    arrays = named("step_{n}/{field}", [{"obs": np.ones(3), "action": np.ones(2)}] * 4)
    with pytest.raises(rr.DataError, match="arrays for each step"):
        opened(arrays)


@pytest.mark.parametrize(
    "shapes",
    [
        {"obs": (3, 9, 4), "action": (3, 8, 2)},
        {"obs": (3, 8, 4), "action": (3, 8), "reward": (3, 8)},
    ],
    ids=str,
)
def test_stacked_episodes_are_not_taken_for_steps(shapes):
    arrays = {name: np.ones(shape) for name, shape in shapes.items()}
    with pytest.raises(rr.DataError, match=r'layout="episode".*stacked'):
        opened(arrays)
    assert lengths(opened(arrays, layout="episode")) == [3]


def test_chunks_of_actions_are_steps():
    assert lengths(opened({"obs": np.ones((3, 4)), "action": np.ones((3, 8, 2))})) == [3]


ENDS = np.isin(np.arange(18), [4, 11, 17])
MARKS = [
    {"episode_starts": [0, 5, 12]},
    {"episode_lengths": LENGTHS},
    {"meta/episode_ends": [5, 12, 18]},
    {"traj_end_idx": [4, 11, 17]},
    {"offsets": [0, 5, 12, 18]},
    {"episodeLens": np.array(LENGTHS, "f4")},
    {"ep_start_end_ids": [[0, 4], [5, 11], [12, 17]]},
    {"starts": [0, 5, 12], "lengths": LENGTHS},
    {"episode_index": np.repeat([7, 3, 4], LENGTHS)},
    {"traj_id": np.repeat(["a", "b", "c"], LENGTHS)},
    {"dones": ENDS.astype("f4")[:, None]},
    {"is_last": ENDS},
    {"is_first": np.roll(ENDS, 1)},
    {"traj_start": np.roll(ENDS, 1)},
    {"terminated": np.arange(18) == 4, "truncated": np.arange(18) == 11},
    {"discount": ~ENDS * 0.99},
    {"timestep": np.concatenate(list(map(np.arange, LENGTHS)))},
]


@pytest.mark.parametrize("marks", MARKS, ids=" ".join)
def test_arrays_end_to_end(marks):
    data = opened(FLAT | marks)
    assert_same(episodes(data.select(*FLAT)), EPISODES)
    assert dict(data.unread) == {}


def test_final_observations_and_metadata_of_episodes_end_to_end():
    observations = np.concatenate([steps(n, length + 1)["obs"] for n, length in enumerate(LENGTHS)])
    more = {"obs": observations, "episode_lengths": LENGTHS, "seed": [4, 5, 6]}
    data = opened(FLAT | more | {"task": ["go", "stay", "go"]})
    assert_same(data[:]["next_obs"], FLAT["obs"] + 1)
    assert [(e.meta["seed"], e.instruction) for e in data.episodes] == [
        (4, "go"),
        (5, "stay"),
        (6, "go"),
    ]


def test_a_resets_observation_is_never_the_next_one():
    stream = np.append(FLAT["obs"], FLAT["obs"][-1:] + 1, 0)
    batch = rr.transitions(opened(FLAT | {"obs": stream, "truncated": ENDS}), terminal=False)[:]
    assert_same(batch["next_observation"], batch["observation"] + 1)


@pytest.mark.parametrize(
    "flags", [{"terminal": np.arange(18) == 4}, {"done": np.zeros(18)}], ids=min
)
def test_next_observations_show_the_timeouts_that_no_flag_marks(flags):
    assert lengths(opened(FLAT | flags | {"next_obs": FLAT["obs"] + 1})) == LENGTHS


def test_next_observations_that_were_measured_separately_show_nothing():
    assert lengths(opened(FLAT | {"next_obs": FLAT["obs"] + 1.01, "done": np.zeros(18)})) == [18]


@pytest.mark.parametrize(
    ("marks", "problem"),
    [
        ({"episode_lengths": [5, 7, 5]}, "lengths of episodes that have 18 steps"),
        ({"episode_starts": [1, 6, 13]}, "starts of episodes"),
        ({"episode_ends": [12, 5, 18]}, "ends of episodes"),
        ({"episode_ends": [5, 1 << 62]}, "ends of episodes"),
        ({"episode_ends": [5, 18], "episode_starts": [0, 6]}, "disagree"),
        ({"episode": np.arange(18) % 2}, "interleaved"),
        ({"episode_lengths": LENGTHS, "obs": np.ones((17, 3))}, "expected 18 steps, found 17"),
        ({"counts": LENGTHS}, '3 episodes that counts marks, with layout="episodes"'),
    ],
    ids=range(8),
)
def test_marks_that_do_not_fit_are_named(marks, problem):
    with pytest.raises(rr.DataError, match=problem):
        opened(FLAT | marks)


@pytest.mark.parametrize("marks", [LENGTHS, ENDS, np.repeat([7, 3, 4], LENGTHS)], ids=range(3))
def test_marks_of_any_name_can_be_chosen(marks):
    assert lengths(opened(FLAT | {"cue": marks}, episodes_by="cue")) == LENGTHS


@pytest.mark.parametrize(
    "more",
    [
        {"episode_index": [7]},
        {"episode_length": np.full(18, 18)},
        {"stop": np.arange(18) == 3},
        {"success": np.arange(18) == 3},
        {"done": np.arange(18) > 14},
        {"keyframes": [0, 4, 9]},
    ],
    ids=" ".join,
)
def test_what_marks_no_episodes(more):
    assert lengths(opened(FLAT | more)) == [18]


def test_a_file_with_several_games_is_cut_at_each_terminal():
    games = [
        steps(n, length) | {"terminal": last_only(length, n in (0, 1, 3))}
        for n, length in enumerate([4, 5, 3, 6, 4])
    ]
    data = opened(end_to_end(games[:3]), end_to_end(games[3:]))
    assert [episode.id for episode in data.episodes] == ["f0/0", "f0/1", "f0/2", "f1/0", "f1/1"]
    assert [e.meta["unfinished"] for e in data.episodes] == [False, False, True, False, True]
    assert_same(episodes(data), games)
    batch = rr.transitions(data)[:]
    assert (len(batch["terminal"]), batch["terminal"].sum()) == (20, 3)


def test_a_timeout_with_done_raised_is_no_terminal():
    batch = rr.transitions(opened(FLAT | {"done": ENDS, "truncated": np.arange(18) == 11}))[:]
    assert (len(batch["terminal"]), batch["terminal"].sum()) == (17, 2)


def arrivals(number, length, style):
    rows, terminal = steps(number, length + 1), last_only(length + 1, number != 1)
    for name in ("action", "reward"):
        rows[name] = np.concatenate([0 * rows[name][:1], rows[name][:-1]])
    if style == "drq":
        return rows | {"reward": rows["reward"][:, None], "discount": ~terminal[:, None] * 1.0}
    ends = {"is_last": last_only(length + 1), "is_terminal": terminal}
    return rows | ends | {"is_first": np.arange(length + 1) == 0}


@pytest.mark.parametrize("style", ["dreamer", "drq"])
def test_rows_that_hold_what_led_to_them(tmp_path, style):
    for number, length in enumerate(LENGTHS):
        save("npz", tmp_path / f"2024_{number}_{length}", arrivals(number, length, style))
    assert rr.open(tmp_path).alignment == "arrival"
    batch = rr.transitions(rr.open(tmp_path))[:]
    assert_same((batch["observation"], batch["action"]), (FLAT["obs"], FLAT["action"]))
    assert_same(batch["next_observation"], FLAT["obs"] + 1)
    assert batch["reward"].tolist() == FLAT["reward"].tolist()
    assert batch["terminal"].nonzero()[0].tolist() == [4, 17]


def test_one_real_first_action_rules_arrivals_out():
    real = EPISODES[1] | {"discount": np.ones((7, 1))}
    assert opened(arrivals(0, 5, "drq"), real).alignment == "action"


def test_arrays_that_are_no_fields_are_unread_and_stop_a_conversion(tmp_path):
    for number, episode in enumerate(EPISODES):
        extra = {"force": episode["reward"]} if number else {}
        save("npz", tmp_path / f"in/{number}", episode | extra | {"log": np.ones(40), "info": [{}]})
    data = rr.open(tmp_path / "in")
    assert dict(data.unread) == {
        "info": "is pickled",
        "log": "does not have a row for each step",
        "force": "only 2 of 3 episodes have this array",
    }
    with pytest.raises(rr.RollregError, match=r"leave.out"):
        rr.convert(data, tmp_path / "out", "packed")


@each_kind
def test_a_file_of_statistics_is_no_episode(tmp_path, kind):
    for number, episode in enumerate(EPISODES):
        save(kind, tmp_path / f"run{number}", episode)
    stats = save(kind, tmp_path / "norms", {"action": np.ones((2, 2)), "obs_mean": np.ones(3)})
    data = rr.open(tmp_path)
    assert_same(episodes(data), EPISODES)
    assert list(data.unread) == [stats.name]


@each_kind
def test_frames_with_their_channels_first_are_a_camera(tmp_path, kind):
    data = rr.open(
        save(kind, tmp_path / "run", steps(0, 2) | {"head": np.ones((2, 3, 20, 32), "u1")})
    )
    assert (data.specs["head"].channels_first, data.roles["head"]) == (True, "camera")


def test_a_member_that_is_deflated_is_decoded_whole(tmp_path):
    for number, episode in enumerate(EPISODES):
        save("npz", tmp_path / str(number), episode | {"obs": np.ones(LENGTHS[number] + 1)})
    columns = rr.open(tmp_path).view.columns
    assert [columns[name].decoded_with(6) for name in ("action", "next_obs")] == [range(5, 12)] * 2
