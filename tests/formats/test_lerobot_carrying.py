"""What LeRobot to LeRobot carries over beside the steps, and the dataset card."""

import html
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_lerobot.depth import encode_tiff
from rollreg_lerobot.layout_v3 import task_table
from tests.formats.lerobot_helpers import (
    CAMERA,
    add_language,
    add_scores,
    change_column,
    change_info,
    read_info,
    write_dataset,
)

TABLE = "data/0/0.parquet"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("original"), "v3.0")


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def trimmed(root):
    return rr.open(root).subset([2, 1]).keep_steps(lambda episode: slice(1, None))


def test_features_and_tools_stay_as_they_were_written(root, out):
    encoding = {"video.codec": "h264", "video.pix_fmt": "yuv420p", "video.fps": 30.0}
    camera = read_info(root)["features"][CAMERA] | {"video_info": encoding, "fps": 30}
    change_info(root, {CAMERA: camera}, tools=[{"type": "function"}])
    rr.convert(rr.concat([trimmed(root), rr.open(root)]), out, "lerobot", verify=True)
    for key in ("features", "tools"):
        assert read_info(out)[key] == read_info(root)[key]
    rr.convert(rr.open(root).select(CAMERA).resample(15), slow := out.with_name("slow"), "lerobot")
    feature = read_info(slow)["features"][CAMERA]
    assert feature["fps"] == feature["video_info"]["video.fps"] == 15


def test_scores_are_renumbered(root, out):
    add_scores(root)
    rr.convert(trimmed(root), out, "lerobot", verify=True)
    table = pq.read_table(out / "scores/progress.parquet")
    assert table.to_pydict() == {
        "index": [1, 3, 5, 7, 9],
        "episode_index": [0, 1, 1, 1, 1],
        "frame_index": [1, 0, 2, 4, 6],
        "value": [1.6, 0.6, 0.8, 1.0, 1.2],
    }
    identity = json.loads(table.schema.metadata[b"lerobot.scores.dataset"])
    assert identity == {"repo_id": "local/test", "total_episodes": 2, "total_frames": 11}
    with pytest.raises(rr.OutputError, match=r"scores/progress\.parquet"):
        rr.convert(rr.open(root), out.with_name("packed"), "packed")


def test_scores_of_one_part_of_a_merge_stay_with_its_episodes(original, root, out):
    rr.convert(rr.concat([rr.open(original), rr.open(add_scores(root))]), out, "lerobot")
    assert pq.read_table(out / "scores")["index"].to_pylist() == list(range(18, 36, 2))


def test_subtasks_are_text_and_their_times_follow_a_trim(root, out):
    data = rr.open(add_language(root))
    assert data.episodes[0]["subtask"].tolist() == ["reach"] * 3 + ["grasp é"] * 2
    rr.convert(data, out / "whole", "lerobot", verify=True)
    rr.convert(trimmed(root), out / "trimmed", "lerobot", verify=True)
    for name in ("whole", "trimmed"):
        assert read_info(out / name)["features"].keys() == read_info(root)["features"].keys()
    first = rr.open(out / "trimmed").episodes[0]
    assert first["subtask"].tolist() == ["reach", "reach", "grasp é"]
    assert [len(json.loads(text)) for text in first["language_events"]] == [0, 1, 0]
    with pytest.raises(rr.OutputError, match="choose both"):
        rr.convert(data.select("language_persistent"), out / "alone", "lerobot")


def test_a_list_of_subtasks_is_carried_over(root, out):
    change_info(root, {"subtask_index": {"dtype": "int64", "shape": [1]}})
    change_column(root / TABLE, "subtask_index", [0] * 14 + [1, 1, -1, 1])
    pq.write_table(task_table(["grasp", "reach"], "subtask"), root / "meta/subtasks.parquet")
    rr.convert(rr.open(root).subset([2]), out, "lerobot", verify=True)
    assert read_info(out)["features"].keys() == read_info(root)["features"].keys()
    assert rr.open(out)[:]["subtask_index"].tolist() == [0, 0, -1, 0]


@pytest.mark.parametrize(("dtype", "unit"), [("uint16", "mm"), ("float32", "m")])
def test_a_depth_camera_stays_one(root, out, dtype, unit):
    depths = np.random.default_rng(0).uniform(0, 60_000, (18, 6, 8, 1)).astype(dtype)
    change_column(root / TABLE, "far", [{"bytes": encode_tiff(d), "path": None} for d in depths])
    entry = {"dtype": "image", "shape": [6, 8, 1], "names": ["height", "width", "channels"]}
    change_info(root, {"far": entry | {"info": {"is_depth_map": True, "depth_unit": unit}}})
    rr.convert(rr.open(root), out, "lerobot")
    assert read_info(out)["features"]["far"] == read_info(root)["features"]["far"]
    assert rr.open(out).roles["far"] == "depth"
    assert_same(rr.open(out)[:]["far"], depths)
    assert json.loads((out / "meta/stats.json").read_text())["far"]["max"] == [[[depths.max()]]]


def test_the_sources_card_is_kept_with_new_totals(original, root, out):
    card = "---\nlicense: mit\n---\nMine.\n```json\n{}\n```\nCite me.\n"
    (root / "README.md").write_text(card.format(json.dumps(read_info(root), indent=4)))
    rr.convert(trimmed(root), out / "one", "lerobot")
    quoted = json.dumps(read_info(out / "one"), indent=4)
    assert (out / "one/README.md").read_text() == card.format(quoted)
    (shutil.copytree(original, other := out / "other") / "README.md").write_text("Theirs.")
    rr.convert(rr.concat([rr.open(root), rr.open(other)]), out / "both", "lerobot")
    kept = [file.read_text() for file in sorted(out.glob("both/source_cards/*"))]
    assert kept == [(root / "README.md").read_text(), "Theirs."]


def test_in_a_new_card_the_users_text_stays_text(out):
    hostile = "<script>a</script> | ![x](http://b) `c`\n---\n# _d_ <!-- end of summary -->"
    data = rr.from_episodes(
        [{"joint_a": np.zeros(2), "task": text} for text in (hostile, "wipe it")]
    )
    rr.convert(data, out / "a", "lerobot", fps=10, robot_type="x\nlicense: none")
    card = (out / "a/README.md").read_text()
    assert card.splitlines().count("---") == 2
    assert {"| wipe it |", "| Frames | 4 |", "| joint_a | float64 | 1 |"} <= set(card.splitlines())
    (line,) = (line[2:-2] for line in card.splitlines() if "script" in line)
    assert html.unescape(line) == hostile.replace("\n", " ")
    assert not set(line) & set("<>|![]()`_")
    (out / "a/README.md").write_text(card + "My notes.\n")
    rr.convert(rr.open(out / "a").subset([1]), out / "b", "lerobot")
    again = (out / "b/README.md").read_text()
    assert ("| Frames | 2 |" in again, "script" in again, again[-10:]) == (
        True,
        False,
        "My notes.\n",
    )


def test_lance_is_refused_by_name(root):
    change_info(root, storage_format="lance")
    with pytest.raises(rr.DataError, match="storage_format 'lance'"):
        rr.open(root)


@pytest.mark.filterwarnings("ignore::rollreg.RollregWarning")
def test_what_is_left_out_stops_a_conversion(root, tmp_path, out):
    change_info(root, {"spare": {"dtype": "video", "shape": [8, 8, 3]}})
    assert dict(rr.open(root).unread) == {"spare": "it has no videos"}
    with pytest.raises(rr.OutputError, match="spare"):
        rr.convert(rr.open(root), out, "lerobot")
    killed = write_dataset(tmp_path / "killed")
    shutil.copy(killed / "data/1/02.parquet", killed / "data/1/03.parquet")
    with pytest.raises(rr.OutputError, match=r"03\.parquet"):
        rr.convert(rr.open(killed).select("action"), out, "lerobot")
