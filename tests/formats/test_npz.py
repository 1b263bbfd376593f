import json
import zipfile

import ml_dtypes
import numpy as np
import pytest

import rollreg as rr
from rollreg.support import toy_episodes
from tests.damage import identical, rewrite
from tests.helpers import episodes, flip_bit, sample

META = {"success": np.True_, "goal": np.arange(2.0), "note": "é\n", "pair": (1, None)}
DTYPES = ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", ml_dtypes.bfloat16]


def assert_same_episodes(found, expected):
    assert [e.id for e in found.episodes] == [e.id for e in expected.episodes]
    assert all(map(identical, episodes(found), episodes(expected)))


@pytest.mark.parametrize("compress", [False, True])
def test_numpy_reads_a_folder(tmp_path, compress):
    arrays = toy_episodes(3)
    rr.convert(rr.from_episodes(arrays, ids="abc"), tmp_path, "npz", compress=compress)
    for name, episode in zip("abc", arrays, strict=True):
        with np.load(tmp_path / f"{name}.npz") as archive:
            assert identical(archive, episode | {"instruction": episode["instruction"].astype(str)})
            assert archive.zip.testzip() is None
            assert archive.zip.infolist()[0].compress_type == (8 if compress else 0)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("zip64_from", [zipfile.ZIP64_LIMIT, 200], ids=["small", "zip64"])
def test_numpy_reads_a_single_file(tmp_path, monkeypatch, compress, zip64_from):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
    arrays = {"task/one": np.ones((2, 3)), "file": np.zeros((5, 3)), "é [2]": np.ones((0, 3))}
    arrays |= {str(n): np.full((n, 3), n / 2) for n in range(6)}
    data = rr.from_episodes([{"x": array} for array in arrays.values()], ids=list(arrays))
    report = rr.convert(data, tmp_path / "all.npz", "npz", compress=compress, verify=True)
    assert report.notes == ["'x' reads back as 'features'"]
    with np.load(tmp_path / "all.npz") as archive:
        assert list(archive) == list(arrays)
        assert identical(archive, arrays)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["folder", "file.npz"])
@pytest.mark.parametrize("dtype", [*DTYPES, object], ids=lambda dtype: np.dtype(dtype).name)
def test_every_dtype_and_all_metadata_survive(tmp_path, name, dtype):
    values = np.array([["", "é"], ["a\0b", "  "]]) if dtype is object else np.eye(2)
    arrays = [{"features": values.astype(dtype)}, {"features": values.astype(dtype)[:1, :1]}]
    data = rr.from_episodes(arrays, episode_meta=[META, {}], meta={"fps": 7.5})
    rr.convert(data, tmp_path / name, "npz")
    copy = rr.open(tmp_path / name)
    assert_same_episodes(copy, data)
    assert (copy.specs, dict(copy.meta)) == (data.specs, {"fps": 7.5})
    assert repr([dict(episode.meta) for episode in copy.episodes]) == repr([META, {}])
    assert rr.check(tmp_path / name, deep=True) == []


@pytest.mark.parametrize("name", ["folder", "file.npz"])
def test_an_image_stays_an_image(tmp_path, name):
    data = rr.from_episodes([{"features": np.ones((2, 4, 4), "f4")}], kinds={"features": "image"})
    rr.convert(data, tmp_path / name, "npz")
    assert rr.open(tmp_path / name).specs == data.specs


def test_an_episode_of_several_chunks(tmp_path):
    big = np.arange(36 << 20, dtype=np.uint32).astype(np.uint8).reshape(36, -1)
    data = rr.from_episodes([{"big": big, "text": ["t" * n for n in range(36)]}])
    rr.convert(data, tmp_path, "npz")
    assert_same_episodes(rr.open(tmp_path), data)


@pytest.mark.parametrize("ids", [["a/b", "../c"], ["same", "same"], ["Case", "case"], ["._x", ""]])
def test_ids_that_cannot_name_files_are_kept(tmp_path, ids):
    data = rr.from_episodes([{"x": [1]}, {"x": [2, 3]}], ids=ids)
    rr.convert(data, tmp_path / "out", "npz")
    assert sorted(file.name for file in tmp_path.rglob("*.npz")) == ["0000000.npz", "0000001.npz"]
    assert_same_episodes(rr.open(tmp_path / "out"), data)


@pytest.mark.parametrize(
    ("name", "arrays", "options", "cause"),
    [
        ("f.npz", [{"x": [1], "y": [1]}], {}, "one field of one split"),
        ("f.npz", [{"x": [1]}] * 2, {"ids": "aa"}, "share an id"),
        ("f.npz", [{"x": [1]}], {"ids": ["../up"]}, "cannot name a member"),
        ("f.npz", [{"x": [1], "long": "x" * 70_000}], {}, "64 kB of metadata"),
        ("folder", [{"back\\slash": [1]}], {}, "cannot name a member"),
        ("folder", [{"x": [1]}], {"meta": {"set": {1}}}, "metadata 'set'"),
    ],
)
def test_what_it_cannot_hold_is_refused_first(tmp_path, name, arrays, options, cause):
    with pytest.raises(rr.OutputError, match=cause):
        rr.convert(rr.from_episodes(arrays, **options), tmp_path / name, "npz")
    assert not list(tmp_path.iterdir())


def test_a_folder_that_numpy_wrote(tmp_path):
    for number in (10, 2, 1):
        np.savez(tmp_path / f"run{number}.npz", obs=np.full((number, 2), number), won=number > 1)
    found = [(e.id, len(e), dict(e.meta)) for e in rr.open(tmp_path).episodes]
    assert found == [(f"run{n}", n, {"won": n > 1}) for n in (1, 2, 10)]


def test_opaque_halves_need_the_option(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([1.5], ml_dtypes.bfloat16).view("V2"))
    with pytest.raises(rr.DataError, match="void_dtype"):
        rr.open(tmp_path)
    assert rr.open(tmp_path, void_dtype="bfloat16")[0]["x"] == 1.5


def test_a_flipped_bit_in_a_single_files_metadata_is_found(tmp_path):
    data = rr.from_episodes([{"x": [1], "success": 1}])
    rr.convert(data, path := tmp_path / "f.npz", "npz")
    with zipfile.ZipFile(path) as archive:
        comment, sound = archive.infolist()[0].comment, path.read_bytes()
    for offset in range(len(comment)):
        flip_bit(rewrite(path, sound), sound.index(comment) + offset)
        with pytest.raises(rr.DataError, match=r"f\.npz.*metadata"):
            rr.open(path)


def test_a_newer_version_says_to_upgrade(tmp_path):
    manifest = sample("npz", tmp_path) / "rollreg-npz.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(rr.DataError, match="upgrade"):
        rr.open(tmp_path)


def test_a_lone_file_of_fields_is_one_episode(tmp_path):
    arrays = {"qpos": np.arange(24.0).reshape(6, 4), "time": np.arange(6) / 10}
    np.savez(path := tmp_path / "run.npz", **arrays, operator="x")
    (episode,) = rr.open(path).episodes
    assert (episode.id, dict(episode.meta)) == ("run", {"operator": "x"})
    assert identical(episode.read(), arrays)


def test_a_lone_file_of_alike_arrays_has_an_episode_in_each(tmp_path):
    np.savez(path := tmp_path / "all.npz", a=np.ones((6, 4)), b=np.ones((7, 4)))
    data = rr.open(path)
    assert (list(data.specs), [e.id for e in data.episodes]) == (["features"], ["a", "b"])


def test_arrays_that_differ_in_shape_are_never_episodes(tmp_path):
    np.savez(path := tmp_path / "all.npz", a=np.ones((6, 4)), b=np.ones(9))
    assert (list(rr.open(path).specs), list(rr.open(path).unread)) == (["b"], ["a"])
    with pytest.raises(rr.DataError, match="nothing marks several episodes"):
        rr.open(path, layout="episodes")


def test_bytes_are_text(tmp_path):
    np.savez(path := tmp_path / "run.npz", action=[1, 2], phase=np.array(["é".encode(), b"lift"]))
    assert rr.open(path)[:]["phase"].tolist() == ["é", "lift"]


def test_the_layout_can_be_named(tmp_path):
    np.savez(path := tmp_path / "run.npz", qpos=np.ones((6, 4)), action=np.zeros((6, 4)))
    assert rr.open(path, layout="episode")[5]["qpos"].tolist() == [1] * 4
    with pytest.raises(rr.UsageError, match="'episode' or 'episodes'"):
        rr.open(path, layout="steps")
    assert [e.id for e in rr.open(path, layout="episodes").episodes] == ["qpos", "action"]


def save_with_one_more_observation(path, first, steps, **changes):
    path.parent.mkdir(exist_ok=True)
    arrays = {"obs": first + np.arange(steps + 1), "actions": np.ones((steps, 2))}
    np.savez(path, **arrays | {"success": [steps > 4]} | changes)


@pytest.mark.parametrize("pattern", ["run{}.npz", "run{}/trajectory.npz"])
def test_one_more_observation_gives_the_next(tmp_path, pattern):
    for number, steps in enumerate([5, 1, 4]):
        save_with_one_more_observation(tmp_path / pattern.format(number), 10 * number, steps)
    data = rr.open(tmp_path)
    assert data[:]["obs"].tolist() == [0, 1, 2, 3, 4, 10, 20, 21, 22, 23]
    assert (data[:]["next_obs"] == data[:]["obs"] + 1).all()
    assert [(e.id, dict(e.meta)) for e in data.episodes] == [
        (f"run{number}", {"success": number == 0}) for number in range(3)
    ]
    assert rr.check(tmp_path, deep=True) == []


@pytest.mark.parametrize("change", [{"obs": np.arange(5)}, {"success": [True, False]}], ids=min)
def test_a_file_that_departs_from_the_others_is_a_fault_of_its_own(tmp_path, change):
    for number in range(3):
        changes = change if number == 1 else {}
        save_with_one_more_observation(tmp_path / f"{number}.npz", 10 * number, 5, **changes)
    assert {fault.file for fault in rr.check(tmp_path)} == {str(tmp_path / "1.npz")}
    assert rr.open(tmp_path).episodes[2]["next_obs"].tolist() == [21, 22, 23, 24, 25]


def test_an_array_shorter_than_the_actions_is_a_fault(tmp_path):
    np.savez(tmp_path / "0.npz", actions=np.ones((5, 2)), rewards=np.ones(4))
    with pytest.raises(rr.DataError, match=r"expected 5 steps, found 4.*field 'rewards'"):
        rr.open(tmp_path).episodes[0].read()


def test_folders_named_like_splits_are_not_taken_for_episodes(tmp_path):
    for name in ("train", "val"):
        save_with_one_more_observation(tmp_path / name / "data.npz", 0, 5)
    with pytest.raises(rr.FormatError, match="Did you mean"):
        rr.open(tmp_path)


def test_the_irregular_recordings(real_data):
    data = rr.open(real_data / "failing/one-episode.npz")
    assert (list(map(len, data.episodes)), len(data.specs)) == ([6], 3)
    first, second = rr.open(real_data / "failing/one-more-observation").episodes
    assert (first["obs"].tolist(), first.meta["success"]) == ([0, 1, 2, 3, 4], True)
    assert second["next_obs"].tolist() == [11, 12, 13, 14, 15]


@pytest.mark.parametrize("lost", [False, True])
def test_a_huge_length_in_the_manifest_makes_only_its_episode_unreadable(tmp_path, lost):
    manifest = sample("npz", tmp_path) / "rollreg-npz.json"
    content = json.loads(manifest.read_text())
    content["episodes"][1]["length"] = 300_000_000
    manifest.write_text(json.dumps(content))
    if lost:
        (tmp_path / "1.npz").unlink()
    assert [e.id for e in rr.open(tmp_path).episodes if not e.readable] == ["1"]
    assert [fault.file for fault in rr.check(tmp_path)] == [str(tmp_path / "1.npz")]
