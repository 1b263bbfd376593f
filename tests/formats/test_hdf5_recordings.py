"""ALOHA, ManiSkill, and HDF5 files of any other layout."""

import io
import json

import h5py
import numpy as np
import pytest
from PIL import Image

import rollreg as rr
from rollreg.testing import FormatContract, assert_same
from tests.formats.test_hdf5 import flat, write
from tests.formats.tfds_oracle import import_tfds
from tests.helpers import cli, episodes, sample, truncate

CAMERAS = ["observations/images/cam_high", "observations/images/cam_left_wrist"]


def image_file(frame, format="JPEG"):
    Image.fromarray(frame).save(stream := io.BytesIO(), format)
    return stream.getvalue()


def write_aloha(folder, number, storage="raw"):
    """Record an episode as Mobile ALOHA does, and return what its fields should hold."""
    rng, steps = np.random.default_rng(number), 70 if number == 0 else 3 + number
    names = ("action", "observations/qpos", "observations/qvel", "observations/effort")
    fields = {name: rng.random((steps, 14), np.float32) for name in names}
    with h5py.File(write(folder / f"episode_{number}.hdf5", fields), "a") as root:
        root.attrs.update(sim=False, compress=storage != "raw")
        for camera in CAMERAS:
            frames = rng.integers(256, size=(steps, 24, 32, 3), dtype=np.uint8)
            files = list(map(image_file, frames))
            if storage == "raw":
                root.create_dataset(camera, data=frames, chunks=(1, 24, 32, 3))
            elif storage == "padded":
                rows = np.array(files, "S2000").view(np.uint8).reshape(steps, -1)
                root.create_dataset(camera, data=rows, chunks=(1, 2000))
            elif storage == "strings":
                root[camera] = np.array(files, bytes)
            else:
                rows = root.create_dataset(camera, (steps,), h5py.vlen_dtype(np.uint8))
                for step, file in enumerate(files):
                    rows[step] = np.frombuffer(file, np.uint8)
            decoded = [np.asarray(Image.open(io.BytesIO(file))) for file in files]
            fields[camera] = frames if storage == "raw" else np.stack(decoded)
        if storage != "raw":
            root["compress_len"] = np.ones((2, steps), np.float32)
    return fields


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "recordings").mkdir()
    return folder


@pytest.mark.parametrize("storage", ["raw", "padded", "strings", "ragged"])
def test_aloha_cameras_however_they_are_stored(folder, storage):
    expected = [write_aloha(folder, number, storage) for number in (0, 2, 10)]
    data = rr.open(folder)
    assert (data.origin.format, dict(data.meta)) == ("aloha", {"fps": 50})
    assert [episode.id for episode in data.episodes] == ["episode_0", "episode_2", "episode_10"]
    assert data.specs == rr.from_episodes(expected).specs
    assert_same(episodes(data), expected)
    rows = np.random.default_rng(0).integers(len(data), size=200)
    assert_same(data.take(rows), rr.from_episodes(expected).take(rows))
    swapped = rr.open(folder, swap_channels=True, fps=30)
    assert_same(swapped.episodes[1][CAMERAS[0]], expected[1][CAMERAS[0]][..., ::-1])
    assert_same(swapped.episodes[1]["action"], expected[1]["action"])
    assert (swapped.episodes[1].encoded(CAMERAS[0]), swapped.meta["fps"]) == (None, 30)


@pytest.mark.slow
class TestContractOnRawAloha(FormatContract):
    @pytest.fixture
    def source(self, folder):
        for number in (0, 1):
            write_aloha(folder, number)
        return folder


def test_aloha_to_lerobot_keeps_the_jpeg_files(folder, tmp_path):
    expected = [write_aloha(folder, number, "padded") for number in (1, 2)]
    cli("convert", folder, tmp_path / "out", "--to=lerobot", "--verify")
    copy = rr.open(tmp_path / "out")
    (camera,) = (name for name in copy.specs if name.endswith("cam_high"))
    assert copy.meta["fps"] == 50
    assert_same(copy.episodes[1][camera], expected[1][CAMERAS[0]])
    with h5py.File(folder / "episode_2.hdf5") as root:
        stored = [row.tobytes().rstrip(b"\0") for row in root[CAMERAS[0]]]
    assert list(map(bytes, copy.episodes[1].encoded(camera))) == stored


def edit(change):
    def damage(path):
        with h5py.File(path, "a") as root:
            change(root)

    return damage


def unwritten(name):
    return edit(lambda root: root.create_dataset_like(name, root.pop(name)))


def blank_first_jpeg(root):
    root[CAMERAS[0]][0] = 0


def blank_last_jpeg(root):
    root[CAMERAS[0]][-1] = 0


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (truncate, "truncated"),
        (lambda path: path.write_bytes(b""), "cannot be read as HDF5"),
        (edit(lambda root: root.pop(CAMERAS[1])), "lacks it"),
        (edit(lambda root: root.update(action=root.pop("action")[:-2])), "expected 2 steps"),
        (unwritten("action"), "expected an array of actions"),
        (unwritten("observations/qvel"), "expected 4 steps, found 0"),
        (unwritten(CAMERAS[0]), "some are missing"),
        (edit(blank_first_jpeg), "some are missing"),
        (edit(blank_last_jpeg), "expected a PNG or JPEG"),
    ],
    ids=range(9),
)
def test_a_bad_aloha_file_costs_only_itself(folder, damage, problem):
    expected = [write_aloha(folder, number, "padded") for number in (1, 2, 3)]
    damage(bad := folder / "episode_1.hdf5")
    data = rr.open(folder)
    assert_same(episodes(data.subset([1, 2])), expected[1:])
    with pytest.raises(rr.DataError, match=f"episode_1.hdf5: .*{problem}"):
        data.episodes[0].read()
    assert {fault.file for fault in rr.check(folder, deep=True)} == {str(bad)}


def test_aloha_in_splits_alone_and_beside_other_files(folder):
    for number, split in enumerate(["train", "val"], 1):
        (folder / split).mkdir()
        expected = write_aloha(folder / split, number)
    assert rr.splits(folder) == ["train", "val"]
    assert_same(episodes(rr.open(folder, split="val")), [expected])
    assert_same(episodes(rr.open(folder / "val/episode_2.hdf5")), [expected])
    write(folder / "val/features.hdf5", {"x": np.ones(3)})
    assert_same(episodes(rr.open(folder / "val")), [expected])
    assert list(rr.open(folder / "val").unread) == ["features.hdf5"]


def test_alohas_rate_and_instruction_are_read_from_the_files(folder, tmp_path):
    for number, task in enumerate(["fold the towel", "open it"], 1):
        write_aloha(folder, number)
        with h5py.File(folder / f"episode_{number}.hdf5", "a") as root:
            root.attrs["fps"], root["language_raw"] = np.int32(30), [task]
    data = rr.open(folder)
    assert (data.meta["fps"], data.roles["action"], data.unread) == (30, "action:target", {})
    rr.convert(data, tmp_path / "out", "packed")
    assert [e.instruction for e in rr.open(tmp_path / "out").episodes] == [
        "fold the towel",
        "open it",
    ]
    with pytest.raises(rr.UsageError, match="relabel time"):
        rr.open(folder, fps=50)


@pytest.mark.parametrize("fps", [0, -1, "fast", True, float("nan")])
def test_a_wrong_rate_is_refused(folder, fps):
    write_aloha(folder, 1)
    with pytest.raises(rr.UsageError, match="fps must be"):
        rr.open(folder, fps=fps)


def stored_arrays(path, group):
    arrays = {}
    with h5py.File(path) as root:
        root[group].visititems(lambda k, v: arrays.update({k: v[:]} if hasattr(v, "shape") else {}))
    longer = {k: v for k, v in arrays.items() if k.startswith(("obs", "env_states"))}
    current = {name: values[:-1] for name, values in longer.items()}
    return arrays | current | {f"next_{name}": values[1:] for name, values in longer.items()}


def test_real_maniskill_trajectories(real_data):
    data = rr.open(real_data / "maniskill")
    assert_same(episodes(data), [stored_arrays(real_data / "maniskill/trajectory.h5", "traj_0")])
    about = json.loads((real_data / "maniskill/trajectory.json").read_text())
    assert [dict(episode.meta) for episode in data.episodes] == about.pop("episodes")
    assert dict(data.meta) == about


@pytest.mark.slow
def test_maniskill_to_rlds_loads_in_tfds(folder, tmp_path):
    tfds = import_tfds()
    sample("maniskill", folder)
    cli("convert", folder, tmp_path / "out", "--to=rlds", "--verify")
    builder = tfds.builder_from_directory(next(tmp_path.rglob("dataset_info.json")).parent)
    config = tfds.ReadConfig(interleave_cycle_length=1)
    loaded = list(tfds.as_numpy(builder.as_dataset(split="train", read_config=config)))
    assert len(loaded) == 6
    steps, expected = list(loaded[4]["steps"]), stored_arrays(folder / "trajectory.h5", "traj_4")
    frames = [step["next_obs"]["sensor_data"]["base_camera"]["rgb"] for step in steps]
    assert_same(np.stack(frames), expected["next_obs/sensor_data/base_camera/rgb"])
    assert_same(np.stack([step["actions"] for step in steps]), expected["actions"])


def test_maniskills_json_and_groups_have_to_agree(folder):
    sample("maniskill", folder)
    about = json.loads((index := folder / "trajectory.json").read_text())
    about["episodes"][1]["elapsed_steps"] += 1
    about["episodes"] += [{"episode_id": 10}]
    index.write_text(json.dumps(about))
    with h5py.File(folder / "trajectory.h5", "a") as root:
        root["traj_3/obs/agent/qpos"] = root.pop("traj_3/obs/agent/qpos")[:-1]
    assert {fault.episode for fault in rr.check(folder)} == {"traj_1", "traj_3", "traj_10"}
    assert_same(
        rr.open(folder).episodes[2].read(), stored_arrays(index.with_suffix(".h5"), "traj_2")
    )


def test_maniskill_without_a_sound_json_file(folder):
    sample("maniskill", folder)
    for text in ("[]", "{}", '{"episodes": [{"episode_id": "x"}]}', '{"episodes": [{"epi'):
        (folder / "trajectory.json").write_text(text)
        with pytest.raises(rr.DataError, match=r"trajectory\.json: "):
            rr.open(folder)
    (folder / "trajectory.json").unlink()
    with pytest.warns(rr.RollregWarning, match=r"trajectory\.json: is missing"):
        assert len(rr.open(folder, fps=20).episodes) == 6
    with pytest.warns(rr.RollregWarning):
        assert [fault.file for fault in rr.check(folder)] == [str(folder / "trajectory.json")]


@pytest.mark.parametrize("can_fail", [False, True])
def test_maniskills_flags_end_no_trajectory(folder, can_fail):
    sample("maniskill", folder)
    with h5py.File(folder / "trajectory.h5", "a") as root:
        for group in root.values():
            for name in ("success", "terminated", "truncated"):
                group[name][3:] = name != "success" or not can_fail
    data = rr.open(folder)
    assert data.roles.one("success") == ("terminated" if can_fail else "success")
    terminals = rr.transitions(data)[:]["terminal"]
    assert (len(terminals), terminals.sum()) == (len(data), 6)


def recording(steps):
    rng = np.random.default_rng(steps)
    return {"action/joints": rng.random((steps, 7)), "observation/time": np.arange(steps)}


def test_droids_nested_recordings(folder):
    days = ["failure/2023-07-07/Fri_9:42", "success/2023-07-07/Fri_9:40"]
    for steps, day in enumerate(days, 5):
        (folder / day).mkdir(parents=True)
        video = {"observation/videos/123": np.bytes_(b"\0mp4" * 20_000)}
        with h5py.File(
            write(folder / day / "trajectory.h5", recording(steps) | video), "a"
        ) as root:
            root.attrs["current_task"] = f"task {steps}"
        (folder / day / "recordings/MP4").mkdir(parents=True)
        (folder / day / "recordings/MP4/123.mp4").touch()
    data = rr.open(folder, fps=15)
    assert list(data.unread) == ["observation/videos/123", "recordings/MP4/123.mp4"]
    assert (data.origin.format, data.meta["fps"]) == ("hdf5", 15)
    assert [episode.id for episode in data.episodes] == [f"{day}/trajectory" for day in days]
    assert_same(episodes(data), [recording(5), recording(6)])
    assert data.episodes[1].meta == {"current_task": "task 6"}
    assert len(rr.open(folder, pattern="success/**/*.h5").episodes) == 1


def test_final_rows_tables_and_image_files_in_any_layout(folder):
    for steps in (3, 5, 6):
        depth = np.arange(steps * 20, dtype=np.uint16).reshape(steps, 4, 5) * 500
        files = np.array([image_file(frame, "PNG") for frame in depth], bytes)
        more = {"state": np.arange(steps + 1), "intrinsics": np.eye(3), "depth": files}
        write(folder / f"run{steps}.h5", recording(steps) | more)
    data = rr.open(folder)
    assert list(data.unread) == ["intrinsics"]
    more = {"state": np.arange(6), "next_state": np.arange(1, 7), "depth": depth[..., None]}
    assert_same(data.episodes[2].read(), recording(6) | more)


def test_the_steps_of_a_file_without_actions(folder):
    path = write(folder / "log.h5", {"a": np.ones(9), "b": np.ones(9), "camera": np.ones(4)})
    assert (len(rr.open(path)), list(rr.open(path).unread)) == (9, ["camera"])
    chosen = rr.open(path, steps_of="camera")
    assert (len(chosen), list(chosen.unread)) == (4, ["a", "b"])


def test_an_inconsistent_file_of_any_layout_costs_only_itself(folder):
    for steps in (3, 4, 5):
        write(folder / f"run{steps}.h5", recording(steps))
    write(folder / "run6.h5", recording(6) | {"observation/time": np.arange(7)})
    truncate(write(folder / "run2.h5", recording(2)))
    assert [fault.episode for fault in rr.check(folder)] == ["run2", "run6"]
    assert_same(rr.open(folder).episodes[1].read(), recording(3))


def test_numbered_groups_of_one_file_are_episodes(folder):
    write(folder / "all.h5", {f"ep_{n}/{k}": v for n in (10, 2) for k, v in recording(n).items()})
    data = rr.open(folder)
    assert [episode.id for episode in data.episodes] == ["ep_2", "ep_10"]
    assert_same(episodes(data), [recording(2), recording(10)])


def test_a_file_for_each_episode_may_use_d4rls_names(folder):
    for rows in (3, 4):
        write(
            folder / f"{rows}.h5", flat(rows, timeouts=None, terminals=np.arange(rows) == rows - 1)
        )
    assert list(map(len, rr.open(folder).episodes)) == [3, 4]


@pytest.mark.parametrize("format", ["aloha", "hdf5", "robomimic", "maniskill", "minari"])
def test_a_clone_without_git_lfs_is_named_as_such(folder, format):
    sample(format, folder)
    for file in folder.rglob("*.h*5"):
        file.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{0:064}\nsize 9\n")
    with pytest.raises(rr.RollregError, match="Git LFS pointer"):
        rr.open(folder)


def test_hdf5_files_in_one_corner_do_not_make_a_folder_a_dataset(folder):
    for name in ("a", "b", "c"):
        (folder / name).mkdir()
    write(folder / "a/run.h5", recording(3))
    with pytest.raises(rr.FormatError, match=r"Did you mean .*/a \(hdf5\)"):
        rr.open(folder)


@pytest.mark.parametrize("format", ["robomimic", "minari", "d4rl", "aloha", "maniskill"])
def test_transitions_find_their_fields(folder, format):
    data = rr.open(sample(format, folder))
    transitions = rr.transitions(data)[:]
    (actions,) = (values for name, values in data.episodes[0].read().items() if "action" in name)
    assert_same(transitions["action"][:5], actions[:5])
    assert transitions["terminal"].sum() == {"d4rl": 15, "aloha": 0}.get(format, 6)


def test_it_gives_way_to_a_generic_format(folder):
    for steps in (3, 4):
        write(folder / f"{steps}.h5", recording(steps))
        np.savez(folder / f"{steps}.npz", action=np.ones(steps))
    assert rr.open(folder).origin.format == "npz"
    assert_same(episodes(rr.open(folder, "hdf5")), [recording(3), recording(4)])


@pytest.mark.parametrize("format", ["robomimic", "minari", "d4rl", "aloha", "maniskill"])
def test_a_folder_above_a_known_layout_points_to_it(tmp_path, format):
    sample(format, tmp_path / "lift-v0")
    with pytest.raises(rr.FormatError, match=rf"Did you mean .*lift-v0 \({format}\)"):
        rr.open(tmp_path)
