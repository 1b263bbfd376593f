"""`rollreg convert` merges sources, leaves episodes out, and transforms fields."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import rollreg as rr
from rollreg.cli import Selection
from tests.helpers import cli, truncate


def recording(first, *, fps=30, size=8, extra=()):
    """Three episodes of six steps. `action` counts on from 100 times the episode's number."""
    episodes = [
        {
            "action": 100.0 * number + np.arange(6),
            "image": np.full((6, size, size, 3), number, np.uint8),
            "instruction": np.full(6, "lift, gently" if number % 2 else "push"),
            **dict.fromkeys(extra, np.zeros(6)),
        }
        for number in range(first, first + 3)
    ]
    return rr.from_episodes(episodes, ids=["a", "b", "c"], meta={"fps": fps})


@pytest.fixture(autouse=True)
def _recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rr.convert(recording(0), "monday", "npz")
    rr.convert(recording(3), "tuesday", "packed")


def converted(*arguments):
    cli("convert", *arguments, "out", "--to=packed", "--verify", "--overwrite")
    return rr.open_splits("out")


def numbers(data):
    return {episode.id: episode["action"][0] // 100 for episode in data.episodes}


def test_ids_tell_the_sources_apart():
    ids = [f"{day}/{name}" for day in ("monday", "tuesday") for name in "abc"]
    assert list(numbers(converted("monday", "./tuesday/")).items()) == list(
        zip(ids, range(6), strict=True)
    )
    assert "6 already done" in cli("convert", "monday", "tuesday", "out", "--to=packed").stdout


def test_folders_of_one_name_are_told_apart_by_those_above():
    rr.convert(recording(6), "other/monday", "npz")
    merged = converted("monday", "other/monday", "tuesday", "--episodes=0,3,6")
    assert numbers(merged) == {
        f"{Path.cwd().name}/monday/a": 0,
        "other/monday/a": 6,
        "tuesday/a": 3,
    }


def test_splits_join_by_name():
    rr.convert({"train": recording(6), "val": recording(9)}, "one", "npz")
    rr.convert({"val": recording(12), "test": recording(15)}, "two", "npz")
    merged = converted("one", "two", "monday")
    assert {split: list(numbers(data).values()) for split, data in merged.items()} == {
        "train": [6, 7, 8, 0, 1, 2],
        "val": [9, 10, 11, 12, 13, 14],
        "test": [15, 16, 17],
    }
    assert list(numbers(converted("two", "monday", "-osplit=test")).values()) == [
        15,
        16,
        17,
        0,
        1,
        2,
    ]
    assert "-o split=" in cli("convert", "two", "monday", "new", "--to=npz", code=2).stderr


def test_the_options_act_in_their_order_and_make_the_sources_agree():
    rr.convert(recording(6, fps=15, size=12, extra=["force"]), "slow", "npz")
    data = converted(
        *("monday", "slow", "--rename=image=camera", "--map=image=resize:size=4", "--resample=15"),
        "--role=action=action:target",
        *("--fields=action,image", "--task=push", "--drop-episodes=slow/c", "--episodes=3,1,2,5,4"),
        *("--map=action=clip:low=202,high=603", "--map", "action=cast:dtype=int16"),
    )
    assert [(episode.id, episode["action"].tolist()) for episode in data.episodes] == [
        ("slow/a", [600, 601, 602, 603, 603, 603]),
        ("monday/c", [202, 202, 204]),
    ]
    assert (data.meta["fps"], list(data.specs)) == (15, ["action", "camera"])
    assert (data.specs["camera"].shape, data.specs["action"].dtype) == ((4, 4, 3), np.int16)


@pytest.mark.parametrize("size", ["[2,6]", "2,6", "(2, 6)"])
def test_an_option_of_a_transform_may_be_a_list(size):
    data = converted("monday", f"--map=image=resize:size={size},antialias=false")
    assert data.specs["image"].shape == (2, 6, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ids_from_a_file(encoding):
    lines = "# Dropped the cup\r\nmonday/a \r\n\r\ntuesday/b,tuesday/c,\r\n"
    Path("bad.txt").write_bytes(lines.encode(encoding))
    data = converted("monday", "tuesday", "--drop-episodes=@bad.txt", "--drop-episodes=monday/c")
    assert list(numbers(data)) == ["monday/b", "tuesday/a"]


def test_an_id_in_several_splits():
    rr.convert({"train": recording(0), "val": recording(3)}, "one", "npz")
    refused = cli("convert", "one", "out", "--to=npz", "--drop-episodes=a", code=2)
    assert "write train:a or val:a" in refused.stderr
    assert list(numbers(converted("one", "-osplit=val", "--drop-episodes=a,val:b"))) == ["c"]
    kept = converted("one", "--drop-episodes=train:a,val:a,val:b")
    assert {split: list(numbers(data)) for split, data in kept.items()} == {
        "train": ["b", "c"],
        "val": ["c"],
    }
    assert list(converted("one", "--drop-episodes=val:a,val:b,val:c")) == ["train"]


def test_a_number_that_is_one_episodes_id_and_anothers_index_is_refused():
    episodes = [{"action": np.full(2, 100 * n), "episode_index": np.full(2, n)} for n in range(3)]
    rr.convert(rr.from_episodes(episodes, ids=[0, 2, 3]), "curated", "npz")
    refused = cli("convert", "curated", "out", "--to=npz", "--drop-episodes=2", code=2)
    assert "write episode_index:2 or id:2" in refused.stderr
    assert list(numbers(converted("curated", "--drop-episodes=0,id:2"))) == ["3"]
    assert list(numbers(converted("curated", "--drop-episodes=episode_index:2"))) == ["0", "2"]


@pytest.mark.slow
@pytest.mark.parametrize("odd", ["2", "a\nb", "\x1b[2J", " x, y ", "#1", "@a"])
def test_what_marked_prints_drops_only_the_marked_episode(odd):
    episodes = [
        {"state": np.array([n, np.nan if n == 1 else 0.0]), "episode_index": np.full(2, n)}
        for n in range(3)
    ]
    data = rr.from_episodes(episodes, ids=["p", odd, "q"])
    rr.convert({"train": data, "val": data}, "odd", "packed")
    Path("bad").write_text(cli("stats", "odd", "-osplit=val", "--by-episode", "--marked").stdout)
    kept = converted("odd", "--drop-episodes=@bad")
    assert [[e.id for e in data.episodes] for data in kept.values()] == [
        ["p", odd, "q"],
        ["p", "q"],
    ]


def test_roles_alignment_and_metadata_are_set_shown_and_stored():
    flags = ["--role=action=action:delta,instruction=none", "--alignment=final-state"]
    shown = json.loads(cli("info", "monday", "--json", *flags).stdout)
    assert shown["roles"] == {"action": "action:delta", "image": "camera"}
    assert shown["alignment"] == "final-state"
    assert re.search(r"image +uint8.* camera\n", cli("info", "monday").stdout)
    data = converted("monday", "--role=u=action:delta", "--rename=action=u", "--meta=fps=10")
    assert (data.roles["u"], data.meta["fps"]) == ("action:delta", 10)


def test_a_selection_is_plain_data_that_opens_the_same_later():
    selection = Selection(episodes=["1:"], maps=["image=resize:size=4"], rename={"action": "u"})
    data = Selection(**json.loads(json.dumps(asdict(selection)))).open(["monday", "tuesday"])
    assert (len(data.episodes), data.specs["image"].shape, "u" in data) == (5, (4, 4, 3), True)


def test_a_task_in_a_field_or_in_the_metadata():
    assert list(numbers(converted("monday", "tuesday", "--task=lift, gently")).values()) == [
        1,
        3,
        5,
    ]
    episodes = [{"action": np.full(2, 100 * n), "task": task} for n, task in enumerate("xyz")]
    rr.convert(rr.from_episodes(episodes), "labelled", "npz")
    assert list(numbers(converted("labelled", "--task=z", "--task=x")).values()) == [0, 2]


def test_a_damaged_episode_is_dropped_by_its_id_but_not_by_a_task():
    truncate(Path("monday/b.npz"))
    assert "b.npz" in cli("convert", "monday", "out", "--to=npz", "--task=push", code=1).stderr
    assert list(numbers(converted("monday", "--drop-episodes=b"))) == ["a", "c"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("monday ./monday", "given twice"),
        ("monday tuesday --drop-episodes=a", "Did you mean 'monday/a'?"),
        ("monday --drop-episodes=a,b,c", "no episode is left"),
        ("monday --drop-episodes=", "empty"),
        ("monday --task=psh", "Did you mean 'push'?"),
        ("monday tuesday --fields=acton", "monday: unknown field 'acton'"),
        ("monday tuesday -ocolour=1", "colour"),
        ("monday --resample=0", "--resample"),
        ("monday --resample=nan", "nan"),
        ("monday --map=image", "FIELD=NAME"),
        ("monday --map=image=resize:4", "FIELD=NAME"),
        ("monday --map=image=resise:size=4", "Did you mean 'resize'?"),
        ("monday --map=image=resize", "needs the option 'size'"),
        ("monday --map=image=resize:size=big", "big"),
        ("monday --map=imag=resize:size=4", "Did you mean 'image'?"),
        ("monday --map=action=resize:size=4", "cannot map 'action'"),
        ("monday --map=image=random-crop:size=4", "random"),
        ("", "Missing argument 'DEST'"),
    ],
)
def test_a_mistake_is_bad_usage(arguments, cause):
    assert cause in cli("convert", *arguments.split(), "out", "--to=npz", code=2).stderr
    assert not Path("out").exists()
