"""What LIBERO, RoboCasa and Isaac Lab add to robomimic's layout, and the real HDF5 datasets."""

import json
import shutil

import h5py
import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.formats.test_hdf5 import demo, write_demos
from tests.helpers import cli, episodes, truncate


def write_task(folder, instruction, numbers=(0, 1), **attributes):
    path = write_demos(folder / f"{instruction.replace(' ', '_')}_demo.hdf5", numbers)
    with h5py.File(path, "a") as root:
        root["data"].attrs.update(
            problem_info=json.dumps({"language_instruction": instruction}),
            env_args=json.dumps({"env_kwargs": {"control_freq": 20}}),
            **attributes,
        )
    return path


@pytest.fixture
def suite(tmp_path):
    (folder := tmp_path / "suite").mkdir()
    write_task(folder, "open the drawer", [10, 2])
    write_task(folder, "lift the bowl", [0])
    return folder


def instructions(data):
    return [set(episode["instruction"]) for episode in data.episodes]


def test_a_suite_is_one_dataset(suite):
    data = rr.open(suite)
    assert [episode.id for episode in data.episodes] == [
        "lift_the_bowl_demo/demo_0",
        "open_the_drawer_demo/demo_2",
        "open_the_drawer_demo/demo_10",
    ]
    assert instructions(data) == [{"lift the bowl"}, {"open the drawer"}, {"open the drawer"}]
    assert_same(episodes(data.select(*demo(0))), [demo(n, 4 + n) for n in (0, 2, 10)])
    assert data.meta.keys() == {"env_args", "fps"}
    assert data.meta["fps"] == 20
    assert "bowl" in data.episodes[0].meta["problem_info"]


@pytest.mark.parametrize(
    ("format", "field"),
    [("lerobot", "task"), ("rlds", "language_instruction")],
)
def test_the_instruction_arrives_as_the_task(suite, tmp_path, format, field):
    cli("convert", suite, tmp_path / "out", "--verify", "--to", format)
    tasks = [episode[field][0] for episode in rr.open(tmp_path / "out").episodes]
    assert tasks == ["lift the bowl", "open the drawer", "open the drawer"]


def test_a_truncated_file_of_a_suite_costs_only_itself(suite):
    truncate(bad := suite / "lift_the_bowl_demo.hdf5")
    (fault,) = rr.check(suite)
    assert (fault.file, fault.episode) == (str(bad), "lift_the_bowl_demo")
    assert "truncated" in fault.message
    data = rr.open(suite).subset([1, 2])
    assert instructions(data) == [{"open the drawer"}] * 2
    assert data.meta["fps"] == 20


def test_the_masks_of_a_suite_join_by_name(suite):
    with h5py.File(suite / "open_the_drawer_demo.hdf5", "a") as root:
        root["mask/train"] = ["demo_10"]
    assert {k: [e.id for e in data.episodes] for k, data in rr.open_splits(suite).items()} == {
        "train": ["open_the_drawer_demo/demo_10"],
        "unmasked": ["lift_the_bowl_demo/demo_0", "open_the_drawer_demo/demo_2"],
    }


def test_versions_of_the_same_demos_are_not_joined(tmp_path):
    write_demos(tmp_path / "image.hdf5", [0])
    with h5py.File(write_demos(tmp_path / "low_dim.hdf5", [0]), "a") as root:
        del root["data/demo_0/obs/image"]
    with pytest.raises(rr.DataError, match=r"image\.hdf5 and low_dim\.hdf5 differ in obs/image"):
        rr.open(tmp_path)


def test_instructions_as_robocasa_and_libero_store_them(tmp_path):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5"), "a") as root:
        pieces = {"language_instruction": list('"wipe it"')}
        root["data"].attrs["problem_info"] = json.dumps(pieces)
        root["data/demo_0"].attrs["ep_meta"] = json.dumps({"lang": "schließe die Tür"})
        root["data/demo_2"].attrs["ep_meta"] = "{not JSON"
    assert instructions(rr.open(path)) == [{"schließe die Tür"}, {"wipe it"}, {"wipe it"}]


@pytest.fixture
def upside_down(tmp_path):
    return write_task(tmp_path, "lift", [0], macros_image_convention="opengl")


def test_frames_that_are_upside_down_are_read_so_but_not_converted(upside_down, tmp_path):
    data = rr.open(upside_down)
    assert data.meta["upside_down_in_source"] == ["obs/image"]
    assert_same(data[:]["obs/image"], demo(0)["obs/image"])
    for view in (data, data.map({"obs/image": rr.transforms.Resize(8)})):
        with pytest.raises(rr.RollregError, match=r"upside down.*upside_down=flip"):
            rr.convert(view, tmp_path / "out", "packed")
    assert rr.convert(data.select("actions"), tmp_path / "out", "packed").written == 1
    upright = write_task(tmp_path, "push", [0], macros_image_convention="opencv")
    assert "upside_down_in_source" not in rr.open(upright).meta


@pytest.mark.parametrize(
    ("options", "format", "step"),
    [
        ("--map=obs/image=flip", "packed", -1),
        ("-oupside_down=flip", "packed", -1),
        ("-oupside_down=keep", "packed", 1),
        ("--map=obs/image=flip", "robomimic", -1),
        ("-oupside_down=flip", "robomimic", -1),
        ("--verify", "robomimic", 1),
    ],
)
def test_frames_are_flipped_or_kept_and_so_marked(upside_down, tmp_path, options, format, step):
    cli("convert", upside_down, tmp_path / "out", "--to", format, options)
    copy = rr.open(tmp_path / "out")
    assert_same(copy[:]["obs/image"], demo(0)["obs/image"][:, ::step])
    if format == "robomimic":
        assert copy.meta["macros_image_convention"] == {1: "opengl", -1: "opencv"}[step]


def test_dones_end_no_demo(suite):
    data = rr.open(suite)
    assert (data.roles["dones"], len(rr.transitions(data))) == ("success", len(data))


@pytest.mark.parametrize("lengths", [(6, 6, 6), (4, 6, 15), (4, 6, None)], ids=str)
def test_a_side_log_is_left_out_even_where_it_happens_to_fit(tmp_path, lengths):
    with h5py.File(path := write_demos(tmp_path / "demos.hdf5"), "a") as root:
        for number, length in zip((0, 2, 10), lengths, strict=True):
            if length:
                root[f"data/demo_{number}/controller/ticks"] = np.arange(length)
        root["mask/train"] = ["demo_2"]
    splits = rr.open_splits(path)
    assert list(splits["train"].unread) == ["controller/ticks"]
    assert_same(episodes(splits["train"]), [demo(2, 6)])
    assert_same(episodes(splits["unmasked"]), [demo(0), demo(10, 14)])


def test_an_array_that_fits_nearly_every_demo_is_damaged_in_the_other(tmp_path):
    with h5py.File(path := tmp_path / "demos.hdf5", "w") as root:
        for number in range(12):
            root[f"data/demo_{number}/actions"] = np.ones((3, 2))
            root[f"data/demo_{number}/force"] = np.ones(2 if number == 7 else 3)
    assert [(fault.episode, fault.field) for fault in rr.check(path)] == [("demo_7", "force")]


def test_the_libero_suite(real_data):
    data = rr.open(real_data / "failing/libero-suite")
    assert len({episode.id for episode in data.episodes}) == 4
    assert instructions(data) == [{"lift the bowl"}] * 2 + [{"open the drawer"}] * 2
    assert data.meta["fps"] == 20


def test_the_side_log(real_data):
    data = rr.open(real_data / "failing/side-log.hdf5")
    assert list(data.unread) == ["controller_info/ticks"]
    assert [len(episode["actions"]) for episode in data.episodes] == [4, 5, 6]


def test_the_truncated_file(real_data, tmp_path):
    path = shutil.copy(real_data / "failing/truncated.hdf5", tmp_path / "demos.hdf5")
    assert "the file is truncated" in cli("info", path, code=1).stderr.splitlines()[0]


@pytest.mark.slow
def test_isaac_labs_initial_state_is_metadata(real_data, tmp_path):
    data = rr.open(path := real_data / "isaac-lab/generated_dataset_small.hdf5")
    rr.convert(data, tmp_path / "copy.hdf5", "robomimic", verify=True)
    name = "initial_state/articulation/robot/joint_position"
    for file in (path, tmp_path / "copy.hdf5"):
        with h5py.File(file) as root:
            assert_same(data.episodes[3].meta[name], root[f"data/demo_3/{name}"][:])


@pytest.mark.slow
@pytest.mark.parametrize("format", ["packed", "npz", "rlds", "lerobot"])
@pytest.mark.parametrize(
    "name",
    ["minari-door", "d4rl/door-expert-v0.hdf5", "d4rl/door-cloned-v1.hdf5", "isaac-lab"],
)
def test_real_datasets_convert_without_loss(real_data, tmp_path, name, format):
    data, options = rr.open(real_data / name), {"fps": 20} if format == "lerobot" else {}
    rr.convert(data, tmp_path / "out", format, verify=True, **options)
    copy = rr.open(tmp_path / "out")
    for after, before in zip(copy.episodes, data.episodes, strict=True):
        assert_same({key: after.meta[key] for key in before.meta}, dict(before.meta))
