"""Planted bad episodes are marked, each for its reason, and clean ones are not."""

import csv
import io
import json

import numpy as np
import pytest

import rollreg as rr
from rollreg.steps import episodes as episodes_module
from tests.helpers import cli


def recording(rng, steps=None):
    steps = steps or int(rng.integers(50, 70))
    state = rng.normal(0, 0.02, (steps, 4)).cumsum(0).astype("f4")
    return {
        "state": state,
        "action": np.column_stack([state + 0.01, np.arange(steps) > steps // 2]).astype("f4"),
        "timestamp": np.arange(steps, dtype="f4") / 30,
        "camera": rng.integers(0, 256, (steps, 4, 4, 3), "u1"),
        "task": np.full(steps, "stack the cups", object),
    }


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(0)
    episodes = [recording(rng) for _ in range(30)]
    episodes[1], episodes[2] = recording(rng, 6), recording(rng, 200)
    episodes[3]["state"][20:45] = episodes[3]["state"][20]
    episodes[4]["action"][33, 2] += 5
    episodes[5]["state"][:, 1] += 40
    episodes[6] = dict(episodes[0])
    episodes[7]["timestamp"][10:] += 0.5
    episodes[8]["task"][:] = " "
    episodes[9]["camera"][10:] = episodes[9]["camera"][10]
    episodes[10]["camera"] //= 64
    episodes[11]["state"][5, 0] = np.nan
    for number, episode in enumerate(episodes):
        episode["episode_index"] = np.full(len(episode["task"]), number)
    return rr.from_episodes(episodes)


REASONS = {
    "1": "far shorter: 6 steps",
    "2": "far longer: 200 steps",
    "3": "frozen: state stays the same for 25 of",
    "4": "spike: action[2] jumps by ",
    "5": "far outside: state[1]",
    "6": "duplicate: an exact copy of episode 0",
    "7": "gap in time: timestamp moves by 0.5333 at step 10",
    "8": "empty instruction",
    "11": "not finite: state has 1 ",
}
DEEP_REASONS = {"9": "frozen camera: camera", "10": "black camera: camera"}


@pytest.mark.parametrize("deep", [False, True])
def test_each_planted_episode_is_marked_for_its_reason_and_no_other_is(planted, deep):
    marks = {
        row["id"]: row["marks"] for row in rr.episode_stats(planted, deep=deep) if row["marks"]
    }
    wanted = REASONS | (DEEP_REASONS if deep else {})
    assert marks.keys() == wanted.keys()
    assert all(len(marks[id]) == 1 and marks[id][0].startswith(wanted[id]) for id in wanted), marks


def test_reading_in_small_chunks_gives_the_same(planted, monkeypatch):
    wanted = rr.episode_stats(planted, deep=True)
    monkeypatch.setattr(episodes_module, "_MAX_CHUNK_STEPS", 7)
    assert rr.episode_stats(planted, deep=True) == wanted


def test_a_row_has_the_episodes_numbers():
    steps = {"state": [[0, 1], [0, 1], [3, -1], [4, -1.5]], "action": [1, 1, 1, 0], "task": "push"}
    (row,) = rr.episode_stats(rr.from_episodes([steps]))
    assert row == {
        "id": "0",
        "length": 4,
        "task": "push",
        "idle": 0.5,
        "marks": [],
        "fields": {
            "state": {"min": -1.5, "max": 4, "jump": 3},
            "action": {"min": 0, "max": 1, "jump": 1},
        },
    }


def test_buttons_that_agree_are_a_copy_only_if_the_pictures_do():
    frames = np.arange(3 * 2 * 12, dtype="u1").reshape(3, 2, 2, 2, 3)
    data = rr.from_episodes([{"action": [0, 1], "image": frames[i]} for i in (0, 1, 0)])
    assert [bool(row["marks"]) for row in rr.episode_stats(data)] == [False, False, True]


def test_an_unreadable_episode_is_a_row_with_its_cause():
    data = rr.Dataset({"x": rr.columns.ArrayColumn([1.0])}, [rr.DataError("torn", "a.npz"), 1])
    bad, good = rr.episode_stats(data)
    assert (bad["length"], good["marks"]) == (None, [])
    assert "a.npz: torn" in bad["marks"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rlds-bridge", {"split": "train"}),
        ("lerobot-g1", {}),
        ("lerobot-groot", {}),
        ("minari-door", {}),
        ("isaac-lab", {}),
        ("pusht.zarr.zip", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is left out, since it has no videos")
def test_few_episodes_of_real_clean_data_are_marked(real_data, name, options):
    rows = rr.episode_stats(rr.open(real_data / name, **options))
    assert sum(bool(row["marks"]) for row in rows) <= max(2, 0.05 * len(rows))


def test_the_marked_ids_feed_a_conversion_and_leave_check_alone(planted, tmp_path):
    rr.convert(planted.subset(slice(11)), source := tmp_path / "source", "packed")
    assert "8 of 11 episodes stand out" in cli("stats", source, "--by-episode").stdout
    rows = json.loads(cli("stats", source, "--by-episode", "--deep", "--json").stdout)
    assert rows == rr.episode_stats(rr.open(source), deep=True)
    (tmp_path / "bad").write_text(cli("stats", source, "--by-episode", "--marked").stdout)
    cli(
        "convert", source, tmp_path / "out", "--to", "packed", "--drop-episodes", f"@{tmp_path}/bad"
    )
    assert [episode.id for episode in rr.open(tmp_path / "out").episodes] == ["0", "9", "10"]
    cli("check", source, "--deep")


def test_text_stays_text_in_csv_and_in_the_table(tmp_path):
    task = '=HYPERLINK("x"),\n\x1b[2J'
    data = rr.from_episodes([{"@x": [-1.5, 2], "task": task}], ids=["-1+1"])
    rr.convert(data, tmp_path / "store", "packed")
    output = cli("stats", tmp_path / "store", "--by-episode", "--csv").stdout
    (row,) = csv.DictReader(io.StringIO(output))
    assert (row["id"], row["'@x min"]) == ("'-1+1", "-1.5")
    assert row["task"] == '\'=HYPERLINK("x"),\\n\\x1b[2J'
    assert "\x1b" not in cli("stats", tmp_path / "store", "--by-episode").stdout
