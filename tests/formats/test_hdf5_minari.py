"""Reading what Minari wrote."""

import json
import warnings

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import rollreg as rr
from rollreg.testing import FormatContract, assert_same
from tests.helpers import episodes, sample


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


def buffer(number, steps):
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
        infos={"time": np.arange(steps + 1), "cost": np.ones(steps)},
    )


@pytest.fixture(scope="module", params=[True, False], ids=["jpeg", "raw"])
def written(request, tmp_path_factory):
    spaces, root = gym.spaces, tmp_path_factory.mktemp("minari")
    shapes = {"camera": (32, 40, 3), "blank": (32, 32), "grid": (4, 4)}
    pictures = {name: spaces.Box(0, 255, shape, np.uint8) for name, shape in shapes.items()}
    pair = spaces.Tuple([spaces.Box(0, 1, (2,), np.float64), spaces.Text(9)])
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Minari asks for authors and the like.
        patch.setenv("MINARI_DATASETS_PATH", str(root))
        minari.create_dataset_from_buffers(
            "made-v0",
            [buffer(number % 5, 2 + number % 3) for number in range(11)],
            observation_space=spaces.Dict(pictures | {"pair": pair}),
            action_space=spaces.Discrete(3),
            jpeg_encoding=request.param,
        )
    return root / "made-v0"


class TestContractOnWhatMinariWrote(FormatContract):
    @pytest.fixture
    def source(self, written):
        return written


def test_it_reads_what_minari_reads(written):
    data = rr.open(written)
    assert_same(episodes(data), read_by_minari(written))
    assert data.meta["dataset_id"] == "made-v0"
    assert data.episodes[3].meta == {"id": 3, "seed": 3, "total_steps": 2}
    for inner in ("data", "data/main_data.hdf5"):
        assert rr.open(written / inner).specs == data.specs


def test_jpeg_files_pass_through_a_conversion(written, tmp_path):
    data = rr.open(written)
    rr.convert(data, tmp_path / "out", "rlds", verify=True)
    files = rr.open(tmp_path / "out").episodes[1].encoded("next_observations/camera")
    with h5py.File(written / "data/main_data.hdf5") as root:
        stored = [row.tobytes() for row in root["episode_1/observations/camera"][1:]]
    assert (files == stored) == data.meta["jpeg_encoding"]


@pytest.fixture
def folder(tmp_path):
    return sample("minari", tmp_path / "toy-v0")


def test_minari_reads_the_sample(folder):
    assert_same(episodes(rr.open(folder)), read_by_minari(folder))


def test_infos_that_some_episodes_lack_are_reported(folder):
    with h5py.File(folder / "data/main_data.hdf5", "a") as root:
        root["episode_0/infos/rare"] = np.ones(len(root["episode_0/rewards"]))
    with pytest.warns(rr.RollregWarning, match="left out infos/rare"):
        assert "infos/rare" not in rr.open(folder).specs


def test_observations_need_a_row_more_than_there_are_steps(folder):
    with h5py.File(folder / "data/main_data.hdf5", "a") as root:
        root["episode_2/observations/state"] = root.pop("episode_2/observations/state")[:-1]
    assert [(f.episode, f.field) for f in rr.check(folder)] == [("episode_2", "observations/state")]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"total_episodes": 7}, "main_data.hdf5: expected 7 groups"),
        ({"data_format": "arrow"}, "metadata.json: .*data_format is hdf5"),
        ({"observation_space": "[]"}, "metadata.json: expected the description of a space"),
    ],
    ids=range(3),
)
def test_bad_metadata_is_refused(folder, change, problem):
    file = folder / "data/metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(rr.DataError, match=problem):
        rr.open(folder)
