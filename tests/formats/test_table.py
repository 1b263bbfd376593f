"""Tables of steps: their episodes, fields and rate."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg_table import sheets
from tests.damage import mutations, rewrite
from tests.formats.table_data import NUMBERS, assert_steps, steps, write, write_table
from tests.helpers import episodes, sample


@pytest.fixture
def opened(tmp_path):
    def opened(content, name="log.csv", **options):
        return rr.open(write(tmp_path / name, content), "table", **options)

    return opened


def values(data):
    return {name: array.tolist() for name, array in data[:].items()}


@pytest.mark.parametrize(
    ("path", "first"),
    [("run_{}/log.csv", "run_9"), ("data/{}.jsonl", "data/9"), ("a/b/ep{}.CSV", "a/b/ep9")],
)
def test_a_file_for_each_episode_in_natural_order(tmp_path, path, first):
    for number, own in enumerate(NUMBERS, 9):
        write_table(tmp_path / path.format(number), steps(own))
    data = rr.open(tmp_path)
    assert_steps(data)
    assert (data.episodes[0].id, data.meta, data.unread) == (first, {"fps": 10}, {})
    assert data.roles == {"timestamp": "time", "state": "state", "action": "action"}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_a_column_of_episodes(tmp_path, suffix, interleaved):
    rows = [{"episode_id": 7 - e} | row for e, own in enumerate(NUMBERS) for row in steps(own)]
    if interleaved:
        rows.sort(key=lambda row: row["state"][0] % 100)
    data = rr.open(write_table(tmp_path / f"log{suffix}", rows))
    assert_steps(data)
    assert [episode.id for episode in data.episodes] == ["7", "6", "5"]


@pytest.mark.parametrize(
    ("content", "options", "lengths"),
    [
        ("step,state\n0,1\n1,1\n2,1\n0,1\n1,1", {}, [3, 2]),
        ("time,state\n0.01,1\n0.1,1\n0.2,1\n0.02,1\n0.1,1", {}, [3, 2]),
        ("time,state\n0.0,1\n0.1,1\n0.21,1\n0.2,1\n0.4,1", {}, [5]),
        ("ep,state\n0,1\n0,1\n0,1\n1,1\n1,1\n0,1\n0,1", {}, [3, 2, 2]),
        ("take,state\na,1\na,1\nb,1", {"episode_column": "take"}, [2, 1]),
        ("state,done\n1,\n1,1\n1,\n1,\n1,1", {}, [2, 3]),
    ],
)
def test_an_episode_ends_where_a_log_starts_again(opened, content, options, lengths):
    data = opened(content, **options)
    assert [len(episode) for episode in data.episodes] == lengths
    assert len({episode.id for episode in data.episodes}) == len(lengths)


def test_numbered_and_named_columns_become_vectors(opened):
    names = "q10,q9,joint_1_vel,joint_2_vel,action.x,action.grip,action_time,cam1,pose,w[0],w[1]"
    data = opened(f'{names}\n1,2,3,4,5,6,7,8,"[1. 2.5]",9,10\n1,2,3,4,5,6,8,8,"(3, 4)",9,10')
    assert {name: rows[1] for name, rows in values(data).items()} == {
        "q": [2, 1], "joint_vel": [3, 4], "action": [5, 6], "action_time": 8, "cam1": 8,
        "pose": [3, 4], "w": [9, 10],
    }  # fmt: skip
    assert data.meta == {"names": {"action": ["x", "grip"]}}


def test_files_may_order_their_columns_differently(tmp_path):
    write(tmp_path / "0.csv", "action_x,action_y,note,extra\n1,2,,0\n1,2,,0")
    write(tmp_path / "1.csv", "note,action_y,action_x\nslow,4.5,3")
    data = rr.open(tmp_path)
    assert values(data) == {"action": [[1, 2], [1, 2], [3, 4.5]], "note": ["", "", "slow"]}
    assert data.unread == {"extra": "1 of 2 tables lack it"}


def test_json_is_flattened_and_its_first_line_may_be_metadata(opened):
    lines = [
        '{"robot": "arm", "success": true}',
        '{"obs": {"q": [1, 2]}, "action": [1.5], "task": "lift", "hits": [1], "ok": true}',
        '{"obs": {"q": [3, 4]}, "action": null, "hits": [1, 2]}',
    ]
    data = opened("\r\n".join(lines).encode("utf-16"), "log.jsonl")
    assert repr(values(data)) == repr(
        {"obs/q": [[1, 2], [3, 4]], "action": [[1.5], [np.nan]], "task": ["lift"] * 2}
        | {"ok": [True, False]}
    )
    assert (data.episodes[0].meta, data.episodes[0].instruction) == (
        {"robot": "arm", "success": True}, "lift"
    )  # fmt: skip
    assert list(data.unread) == ["hits"]


JITTER = np.random.default_rng(0).normal(0, 0.003, 200)


@pytest.mark.parametrize(
    ("name", "times", "fps", "role"),
    [
        ("time", (np.arange(200) / 30).round(3), 30, "time"),
        ("time", np.arange(200) / 29.97, 29.97, "time"),
        ("time", np.arange(200) / 30 + JITTER, 30, "time"),
        ("time", np.delete(np.arange(200) / 12.5, range(50, 90)), 12.5, "time"),
        ("Time (ms)", np.arange(9) * 20, 50, "counter"),
        ("timestamp", 1_700_000_000_000_000_000 + np.arange(9) * 50_000_000, 20, "counter"),
        ("timestamp", [f"2024-05-01T10:00:0{n / 4}Z" for n in range(9)], 4, None),
        ("timestamp", np.arange(9) * 20, None, "counter"),
        ("t", np.arange(9), None, "counter"),
    ],
)
def test_the_rate_comes_from_times_whose_unit_is_certain(opened, name, times, fps, role):
    data = opened("\n".join([f"{name},state", *(f"{time},1" for time in times)]))
    assert (data.meta.get("fps"), data.roles.get(next(iter(data.specs)))) == (fps, role)


def test_a_given_rate_may_not_contradict_the_times(opened):
    assert opened("state\n1\n2", fps=5).meta == {"fps": 5}
    with pytest.raises(rr.UsageError, match="show 10 fps, not 5"):
        opened("time,state\n0.1,1\n0.2,2", fps=5)


@pytest.mark.parametrize("path", ["{n}/{kind}.csv", "{kind}_{n}.csv", "{kind}/{n}.csv"])
def test_tables_of_states_and_of_actions_are_one_episode(tmp_path, path):
    for n in range(3):
        write(tmp_path / path.format(n=n, kind="states"), f"time,x,y\n0.1,{n},1\n0.2,{n},2")
        late = 0.1 * (n == 2)
        text = f"time,x,y\n{0.1 + late},-{n},3\n{0.2 + late},-{n},4"
        write(tmp_path / path.format(n=n, kind="actions"), text)
        write(tmp_path / path.format(n=n, kind="events"), "what\nstart")
    data = rr.open(tmp_path)
    assert [episode.readable for episode in data.episodes] == [True, True, False]
    expected = {"time": [0.1, 0.2], "actions": [[-1, 3], [-1, 4]], "states": [[1, 1], [1, 2]]}
    assert values(data.subset([1])) == expected
    assert ["events" in name for name in data.unread] == [True]


def test_twin_tables_are_episodes_or_parts_as_the_user_says(tmp_path):
    for name in ("0/left", "0/right", "1/left", "1/right"):
        write(tmp_path / f"{name}.csv", "q0,q1\n1,2\n3,4")
    with pytest.raises(rr.UsageError, match=r"join=True .* join=False"):
        rr.open(tmp_path)
    assert len(rr.open(tmp_path, join=False).episodes) == 4
    assert list(rr.open(tmp_path, join=True).specs) == ["left.q", "right.q"]
    assert len(rr.open(tmp_path, tables="*/left.csv").episodes) == 2


@pytest.mark.parametrize("path", ["{}/0.csv", "{}.csv"])
def test_splits_stay_apart(tmp_path, path):
    for name, own in zip(["train", "val"], NUMBERS, strict=False):
        write_table(tmp_path / path.format(name), steps(own))
    assert rr.splits(tmp_path) == ["train", "val"]
    assert_steps(rr.open(tmp_path, split="val"), numbers=NUMBERS[1:2])


def test_json_beside_a_table_is_its_metadata(tmp_path):
    write_table(tmp_path / "a/log.csv", steps(NUMBERS[0]))
    write(tmp_path / "a/meta.json", '{"task": "lift", "success": false}')
    assert rr.open(tmp_path).episodes["a"].meta == {"task": "lift", "success": False}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_last_row_that_was_cut_short_is_unread(tmp_path, suffix):
    file = write_table(tmp_path / f"log{suffix}", steps(NUMBERS[0]))
    file.write_bytes(file.read_bytes()[:-15])
    data = rr.open(file)
    assert_steps(data, numbers=[NUMBERS[0][:-1]])
    assert list(data.unread) == ["end of log"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("1.csv", "state,action\n1,2\n1\n1,2", "row 3 has fewer cells"),
        ("1.csv", "state,action\n1,2\n1,2\n1,two", "row 4: 'two' .* ignore='action'"),
        ("1.csv", "state,action\n1,(2)\n1,3-", r"row 2: '\(2\)' .* no plain number"),
        ("1.csv", "state,action\n", "found none"),
        ("1.csv", "", "expected a header"),
        ("1.csv", "state\n1", "no such column"),
        ("1.csv", "state,action_0,action_1\n1,2,3", r"expected numbers \(\) .* \(2,\)"),
        ("1.jsonl", '{"state": 1, "action": 1}\n[1]\n', "row 2 is not a JSON object"),
        ("1.jsonl", '{"state": 1, "action": [1]}\n{"action": [1, 2]}', "row 2 differs"),
        ("1.jsonl", "[" * 100_000, "row 1 is not a JSON object"),
    ],
    ids=range(10),
)
def test_a_bad_table_is_one_bad_episode(tmp_path, name, content, cause):
    for good in ("0.csv", "2.csv"):
        write(tmp_path / good, "state,action\n1,2\n3,4")
    write(tmp_path / name, content)
    data = rr.open(tmp_path)
    assert values(data.subset([0, 2]))["action"] == [2, 4, 2, 4]
    with pytest.raises(rr.DataError, match=f"{name}: .*{cause}"):
        data.episodes[1]["state"]


def test_rows_out_of_order_and_tables_past_the_limits_are_refused(opened, monkeypatch):
    with pytest.raises(rr.DataError, match="not in the order of time"):
        opened("time,state\n" + "".join(f"0.{9 - n},1\n" for n in range(9)))
    monkeypatch.setattr(sheets, "MAX_CELLS", 10)
    with pytest.raises(rr.DataError, match="over 10 cells"):
        opened('{"a": [1, 2, 3, 4]}\n{"a": null}\n{}', "log.jsonl")
    monkeypatch.setattr(sheets, "MAX_BYTES", 5)
    with pytest.raises(rr.DataError, match="the limit for a table"):
        opened("state\n1\n2")


def test_it_gives_way_to_other_formats_and_takes_no_list_of_names(tmp_path):
    write_table(sample("pong", tmp_path / "pong") / "log.csv", steps(NUMBERS[0]))
    assert rr.open(tmp_path / "pong").origin.format == "pong"
    with pytest.raises(rr.FormatError):
        rr.open(write(tmp_path / "people/list.csv", "name,town\nAda,London").parent)


@settings(max_examples=150)
@given(
    st.tuples(
        st.just("a.csv"), mutations(b'ep,time,q0,q1,done,v\n0,.1,1,2,no,"[1]"\n1,.2,1,2,yes,[2]')
    )
    | st.tuples(
        st.just("b.jsonl"), mutations(b'{"time":0.1,"a":{"b":[1]}}\n{"time":0.2,"task":"x"}')
    )
)
def test_any_bytes_give_episodes_or_a_data_error(tmp_path, case):
    try:
        found = episodes(rr.open(rewrite(tmp_path / case[0], case[1]), "table"))
    except rr.DataError:
        return
    assert all(len(set(map(len, episode.values()))) == 1 for episode in found)


def test_a_table_without_a_header_takes_the_names_that_it_is_given(opened):
    content = "1;0,5;1\n2;1,5;0"
    with pytest.raises(rr.DataError, match="name them with header="):
        opened(content)
    data = opened(content, header="action_0, action_1, action_gripper")
    assert values(data) == {"action": [[1, 0.5, 1], [2, 1.5, 0]]}
    with pytest.raises(rr.DataError, match="expected 4 cells"):
        opened(content, header="a,b,c,d")


def test_quoted_numbers_are_numbers_and_an_accent_has_one_spelling(opened):
    data = opened('{"state": ["1.5"], "action": "left", "task": "cafe\\u0301"}', "log.jsonl")
    assert values(data) == {"state": [[1.5]], "action": ["left"], "task": ["caf\u00e9"]}


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("done", ",x,,X", [0, 1, 0, 1]),
        ("done", ",True,,", [0, 1, 0, 0]),
        ("truncated", ",,,", [0, 0, 0, 0]),
        ("contact", "yes,,yes,", [1, 0, 1, 0]),
        ("success", ",,,False", [0, 0, 0, 0]),
    ],
)
def test_an_empty_flag_is_false_where_that_is_certain(opened, name, cells, expected):
    data = opened(f"state,{name}\n" + "".join(f"1,{cell}\n" for cell in cells.split(",")))
    assert values(data)[name] == expected
    assert len(data.episodes) == 1 + expected[1]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [("1,0,false\n2,1,true\n3,,", [0, 1, 0]), ("1,,\n2,1,0\n3,1,1", [0, 0, 1])],
)
def test_a_row_without_an_action_needs_no_flag(opened, rows, expected):
    assert values(opened(f"state,action,done\n{rows}"))["done"] == expected


def test_numbers_under_a_flags_name_keep_their_gaps(opened):
    np.testing.assert_equal(
        values(opened("state,timeout_1\n1,\n2,5\n3,0"))["timeout_1"], [np.nan, 5, 0]
    )


def test_an_outcome_may_stand_only_in_each_episodes_last_row(opened):
    data = opened("state,done,success\n1,0,\n1,1,no\n1,0,\n1,0,\n1,1,yes")
    assert [episode["success"].tolist() for episode in data.episodes] == [[0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("file", "content", "row"),
    [
        ("log.csv", "state,done\n1,False\n1,\n1,True", 3),
        ("log.csv", "state,done\n1,0\n1,nan\n1,1", 3),
        ("log.csv", "state,done_0,done_1\n1,0,0\n1,0,\n1,1,1", 3),
        ("log.csv", "state,contact\n1,no\n1,no\n1,", 4),
        ("log.csv", "state,success\n1,\n1,\n1,", 4),
        ("log.jsonl", '{"state": 1, "ok": false}\n{"state": 1}\n{"state": 1, "ok": true}', 2),
        ("log.jsonl", '{"state": 1, "done": [false, null]}\n{"state": 1, "done": [0, 1]}', 1),
    ],
)
def test_a_gap_among_flags_is_refused_unless_it_is_declared_false(opened, file, content, row):
    with pytest.raises(rr.DataError, match=f"{file}: row {row} has no value .* empty_is_false="):
        opened(content, file)
    *_, flags = opened(content, file, empty_is_false=True)[:].values()
    assert not flags[row - 1 - file.endswith(".csv")].any()


@pytest.mark.parametrize(("name", "beside"), [("valid", ""), ("success", "states")])
def test_an_episode_without_the_outcome_that_others_have_is_bad(tmp_path, name, beside):
    for number, outcome in enumerate(["true", "", "false"]):
        write(tmp_path / f"{number}/actions.csv", f"action,{name}\n1,\n2,{outcome}")
        if beside:
            write(tmp_path / f"{number}/{beside}.csv", "a,b,c\n1,2,3\n4,5,6")
    assert [episode.readable for episode in rr.open(tmp_path).episodes] == [True, False, True]
    assert values(rr.open(tmp_path, empty_is_false=True))[name] == [0, 1, 0, 0, 0, 0]
