"""Reading what Minari wrote."""

import json
import shutil
import warnings
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import rollreg as rr
from rollreg.testing import FormatContract, assert_same
from tests.helpers import episodes, sample, truncate


def flat(value, path):
    """Minari's nested arrays, by the paths that they have in the file."""
    if value is None:
        return {}
    if isinstance(value, tuple):
        value = {f"_index_{number}": inner for number, inner in enumerate(value)}
    if not isinstance(value, dict):
        return {path: np.array(value, object if isinstance(value[0], str) else None)}
    return {k: v for name, inner in value.items() for k, v in flat(inner, f"{path}/{name}").items()}


def as_steps(arrays):
    longer = {k: v for k, v in arrays.items() if len(v) == len(arrays["rewards"]) + 1}
    return (
        arrays
        | {k: v[:-1] for k, v in longer.items()}
        | {f"next_{k}": v[1:] for k, v in longer.items()}
    )


def read_by_minari(folder):
    names = ("observations", "actions", "rewards", "terminations", "truncations", "infos")
    return [
        as_steps({k: v for name in names for k, v in flat(getattr(episode, name), name).items()})
        for episode in minari.MinariDataset(folder / "data")
    ]


@pytest.mark.parametrize(("name", "count"), [("box", 12), ("dict", 4), ("image_jpeg", 4)])
def test_the_sets_equal_what_minari_read(real_data, name, count):
    folder = real_data / f"written-by-oracles/minari_{name}"
    expected = [{} for _ in range(count)]
    with np.load(folder / "expected.npz") as stored:
        for key, values in stored.items():
            number, _, path = key.partition("/")
            expected[int(number)][path] = (
                values.astype(object) if values.dtype.kind == "U" else values
            )
    assert_same(episodes(rr.open(folder)), list(map(as_steps, expected)))


def buffer(number, steps, storage):
    rng = np.random.default_rng(number)
    observations = {
        "camera": rng.integers(256, size=(steps + 1, 32, 40, 3), dtype=np.uint8),
        "blank": np.full((steps + 1, 32, 32), 50 * number, np.uint8),  # Equally long JPEG files.
        "grid": rng.integers(256, size=(steps + 1, 4, 4), dtype=np.uint8),
        "pair": (rng.random((steps + 1, 2)), [f"go {n}" for n in range(steps + 1)]),
    }
    return EpisodeBuffer(
        seed=number,
        observations=observations,
        actions=rng.integers(3, size=steps),
        rewards=rng.random(steps),
        terminations=np.arange(steps) == steps - 1,
        truncations=np.zeros(steps, bool),
        options={"goal": {"x": 0.5}},
        infos={"time": list(range(steps + 1)), "forces": rng.random((steps + 1, 2, 3))}
        | ({"cost": np.ones(steps)} if storage == "hdf5" else {}),
    )


@pytest.fixture(scope="module", params=["hdf5-jpeg", "hdf5-raw", "arrow-jpeg", "parquet-raw"])
def written(request, tmp_path_factory):
    storage, frames = request.param.split("-")
    spaces, root = gym.spaces, tmp_path_factory.mktemp("minari")
    shapes = {"camera": (32, 40, 3), "blank": (32, 32), "grid": (4, 4)}
    pictures = {name: spaces.Box(0, 255, shape, np.uint8) for name, shape in shapes.items()}
    pair = spaces.Tuple([spaces.Box(0, 1, (2,), np.float64), spaces.Text(9)])
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Minari asks for authors and the like.
        patch.setenv("MINARI_DATASETS_PATH", str(root))
        minari.create_dataset_from_buffers(
            "made-v0",
            [buffer(number % 5, 2 + number % 3, storage) for number in range(11)],
            observation_space=spaces.Dict(pictures | {"pair": pair}),
            action_space=spaces.Discrete(3),
            data_format=storage,
            jpeg_encoding=frames == "jpeg",
        )
    return root / "made-v0"


@pytest.mark.slow
@pytest.mark.parametrize("written", ["hdf5-jpeg", "hdf5-raw", "arrow-jpeg"], indirect=True)
class TestContractOnWhatMinariWrote(FormatContract):
    @pytest.fixture
    def source(self, written):
        return written


@pytest.mark.slow
def test_it_reads_what_minari_reads(written):
    data = rr.open(written)
    assert_same(episodes(data), read_by_minari(written))
    assert data.meta["dataset_id"] == "made-v0"
    assert data.episodes[3].meta == {"id": 3, "seed": 3, "total_steps": 2, "options/goal/x": 0.5}
    for inner in (written / "data", *written.glob("data/*.hdf5")):
        assert rr.open(inner).specs == data.specs


@pytest.mark.slow
def test_jpeg_files_pass_through_a_conversion(written, tmp_path):
    data = rr.open(written)
    rr.convert(data, tmp_path / "out", "rlds", verify=True)
    files = rr.open(tmp_path / "out").episodes[1].encoded("next_observations/camera")
    stored = b"".join(file.read_bytes() for file in written.rglob("*") if file.is_file())
    assert [bytes(file) in stored for file in files] == [data.meta["jpeg_encoding"]] * 3


@pytest.mark.slow
def test_minari_reads_a_copy_as_it_reads_the_original(written, tmp_path):
    rr.convert(data := rr.open(written), tmp_path / "copy-v0", "minari", verify=True)
    assert_same(read_by_minari(tmp_path / "copy-v0"), read_by_minari(written))
    original, copy = (minari.MinariDataset(f / "data") for f in (written, tmp_path / "copy-v0"))
    assert copy.observation_space == original.observation_space
    assert copy.action_space == original.action_space
    assert copy.storage.jpeg_encoding == data.meta["jpeg_encoding"]
    assert next(iter(copy.storage.get_episode_metadata([3])))["options"] == {"goal": {"x": 0.5}}


@pytest.mark.parametrize("written", ["arrow-jpeg", "parquet-raw"], indirect=True)
@pytest.mark.parametrize("damage", ["truncated", "missing", "miscounted", "huge"])
def test_a_damaged_table_costs_only_its_episode(written, tmp_path, damage):
    folder = shutil.copytree(written, tmp_path / "made-v0")
    (table,) = folder.glob("data/4/part-0.*")
    if damage == "truncated":
        truncate(table)
    elif damage == "missing":
        table.unlink()
    else:
        steps = 9 if damage == "miscounted" else 10**15
        table.with_name("metadata.json").write_text(json.dumps({"total_steps": steps}))
    faults = rr.check(folder, deep=True)
    assert {(fault.episode, Path(fault.file).parent) for fault in faults} == {
        ("episode_4", table.parent)
    }
    assert_same(rr.open(folder).episodes[5].read(), read_by_minari(written)[5])


@pytest.fixture
def folder(tmp_path):
    return sample("minari", tmp_path / "toy-v0")


def test_minari_reads_the_sample(folder):
    assert_same(episodes(rr.open(folder)), read_by_minari(folder))


def test_infos_that_some_episodes_lack_are_reported(folder):
    with h5py.File(folder / "data/main_data.hdf5", "a") as root:
        root["episode_0/infos/rare"] = np.ones(len(root["episode_0/rewards"]))
    assert "infos/rare" not in rr.open(folder).specs
    assert list(rr.open(folder).unread) == ["infos/rare"]


def test_observations_need_a_row_more_than_there_are_steps(folder):
    with h5py.File(folder / "data/main_data.hdf5", "a") as root:
        root["episode_2/observations/state"] = root.pop("episode_2/observations/state")[:-1]
    assert [(f.episode, f.field) for f in rr.check(folder)] == [("episode_2", "observations/state")]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"total_episodes": 7}, "main_data.hdf5: expected 7 groups"),
        ({"data_format": "arrow"}, "metadata.json: .*data_format is hdf5"),
        ({"data_format": "zarr"}, "metadata.json: .*hdf5, arrow or parquet"),
        ({"observation_space": "[]"}, "metadata.json: expected the description of a space"),
    ],
    ids=range(4),
)
def test_bad_metadata_is_refused(folder, change, problem):
    file = folder / "data/metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(rr.DataError, match=problem):
        rr.open(folder)
