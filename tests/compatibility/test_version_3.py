"""What rollreg 0.3 wrote still opens, with its values, roles, names, ids and metadata."""

from pathlib import Path

import numpy as np
import pytest

import rollreg as rr

SAMPLES = Path(__file__).with_name("v3")
# Each sample, its format and the name under which it has the action.
WRITTEN = {
    "packed": ("packed", "action"),
    "rlds": ("rlds", "action"),
    "calvin": ("calvin-tfrecord", "action"),
    "rollouts": ("rollouts", "action"),
    "npz": ("npz", "action"),
    "demos.hdf5": ("robomimic", "actions"),
    "store.zarr.zip": ("replay-buffer", "action"),
}


def source():
    """What the samples were converted from."""

    def episode(first, length):
        steps = np.arange(first, first + length)
        return {
            "action": np.stack([steps, -steps], 1).astype("f4"),
            "robot_obs": np.ones((length, 2, 3), "f4"),
            "rgb_static": np.full((length, 2, 2, 3), 7, "u1"),
            "rgb_gripper": np.full((length, 2, 2, 3), 9, "u1"),
            "instruction": np.array(["wipe"] * length, object),
            "first_step": first,
        }

    meta = {"fps": 10, "names": {"action": ["a", "b"]}}
    return rr.from_episodes(
        [episode(0, 3), episode(3, 2)], meta=meta, roles={"action": "action:delta"}
    )


@pytest.mark.parametrize("name", WRITTEN)
def test_it_opens_whole(name):
    data, (format, action) = rr.open(SAMPLES / name), WRITTEN[name]
    assert (data.origin.format, data.unread, data.alignment) == (format, {}, "action")
    assert [(len(e), e.meta["first_step"], e.instruction) for e in data.episodes] == [
        (3, 0, "wipe"),
        (2, 3, "wipe"),
    ]
    assert data[:][action].tolist() == source()[:]["action"].tolist()
    assert (data.meta["fps"], data.meta["names"][action]) == (10, ["a", "b"])
    assert data.roles[action] == "action:delta"
    assert sorted(data[0][camera].item(0) for camera in data.roles.having("camera")) == [7, 9]
