"""robomimic itself, and LeRobot, read what rollreg makes of HDF5 recordings.

`make test-interop` installs robomimic 0.3.0 into `.venv-robomimic`, without the simulators and
vision libraries that its dataset reader never imports.
"""

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.formats.test_hdf5_recordings import CAMERAS, write_aloha
from tests.helpers import ROOT, cli
from tests.interop.test_lerobot import read_with_lerobot


@pytest.fixture
def recordings(tmp_path):
    """A folder of ALOHA episodes with JPEG cameras, and what each holds."""
    (folder := tmp_path / "recordings").mkdir()
    return folder, [write_aloha(folder, number, "padded") for number in (1, 2, 3)]


@pytest.mark.parametrize("cache_mode", [None, "low_dim"])
def test_robomimic_samples_sequences(recordings, tmp_path, monkeypatch, cache_mode):
    assert (ROOT / ".venv-robomimic").exists(), "run make test-interop"
    monkeypatch.syspath_prepend(ROOT / ".venv-robomimic")
    from robomimic.utils import obs_utils
    from robomimic.utils.dataset import SequenceDataset

    folder, expected = recordings
    data, path = rr.open(folder), tmp_path / "demos.hdf5"
    splits = {"valid": data.subset([0]), "train": data.subset([1, 2])}
    rr.convert(splits, path, "robomimic", next_obs=True)
    keys = {"low_dim": ["qpos"], "rgb": ["images_cam_high"]}
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": keys})
    samples = SequenceDataset(
        str(path),
        obs_keys=["qpos", "images_cam_high"],
        dataset_keys=["actions"],
        seq_length=3,
        hdf5_cache_mode=cache_mode,
        filter_by_attribute="train",
    )
    assert len(samples) == 5 + 6
    sample, episode = samples[5 + 4], expected[2]
    assert_same(sample["actions"], episode["action"][[4, 5, 5]])
    assert_same(sample["obs"]["images_cam_high"], episode[CAMERAS[0]][[4, 5, 5]])
    assert_same(sample["next_obs"]["qpos"], episode["observations/qpos"][[5, 5, 5]])


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_aloha_to_lerobot(recordings, tmp_path, version):
    folder, expected = recordings
    (out := tmp_path / "out").mkdir()
    cli("convert", folder, out / "aloha", "--to=lerobot", f"-wversion={version}")
    found = read_with_lerobot(out, version, "action")["aloha"]
    whole = rr.from_episodes(expected)[:]
    (camera,) = (name for name in found if name.endswith("cam_high"))
    frames = np.rint(found[camera] * 255).astype(np.uint8).transpose(0, 2, 3, 1)
    assert_same(frames, whole[CAMERAS[0]])
    assert_same(found["action"], whole["action"])
    np.testing.assert_allclose(found["timestamp"][:3], [0, 0.02, 0.04], rtol=1e-6)
