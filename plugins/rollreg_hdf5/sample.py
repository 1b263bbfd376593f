"""Synthetic episodes in each of the three layouts."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rollreg.support import require, toy_episodes
from rollreg_hdf5 import minari


def _create(path: Path) -> Any:
    return require("h5py", "hdf5").File(path, "w")


def _is_last(steps: int) -> Any:
    return np.arange(steps) == steps - 1


def write_robomimic(folder: Path) -> Path:
    """Write demos with a camera and a depth map."""
    episodes = toy_episodes()
    with _create(path := folder / "demos.hdf5") as root:
        for number, episode in enumerate(episodes):
            demo, steps = root.create_group(f"data/demo_{number}"), len(episode["action"])
            demo.attrs["num_samples"] = steps
            demo["actions"] = episode["action"].astype(np.float64)
            demo["rewards"] = episode["reward"].astype(np.float64)
            demo["dones"] = _is_last(steps).astype(np.int64)
            demo["states"] = demo["obs/robot0_eef_pos"] = episode["state"].astype(np.float64)
            demo["obs/agentview_depth"] = episode["depth"][..., None]
            demo.create_dataset("obs/agentview_image", data=episode["image"], compression="gzip")
        root["data"].attrs["total"] = sum(len(episode["action"]) for episode in episodes)
        root["data"].attrs["env_args"] = json.dumps({"env_name": "Reach", "env_kwargs": {}})
    return path


def write_minari(folder: Path) -> None:
    """Write episodes whose observations are a dict of a picture and a state."""
    episodes = toy_episodes()
    (folder / "data").mkdir()
    with _create(folder / "data" / minari.DATA) as root:
        for number, episode in enumerate(episodes):
            group, steps = root.create_group(f"episode_{number}"), len(episode["action"]) - 1
            group.attrs.update(id=number, total_steps=steps)
            group["observations/image"] = episode["image"]
            group["observations/state"] = episode["state"]
            group["actions"] = episode["action"][:-1]
            group["rewards"] = episode["reward"][:-1].astype(np.float64)
            group["terminations"], group["truncations"] = _is_last(steps), np.zeros(steps, bool)
    subspaces = {
        "image": _box(episodes[0]["image"], 0, 255),
        "state": _box(episodes[0]["state"], 0, 1),
    }
    about = {
        "dataset_id": "toy-v0",
        "minari_version": "0.5.4",
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": len(episodes),
        "total_steps": sum(len(episode["action"]) - 1 for episode in episodes),
        "observation_space": json.dumps({"type": "Dict", "subspaces": subspaces}),
        "action_space": json.dumps(_box(episodes[0]["action"], -1, 1)),
    }
    (folder / "data" / minari.METADATA).write_text(json.dumps(about))


def _box(steps: Any, low: int, high: int) -> dict[str, Any]:
    shape = steps.shape[1:]
    bounds = {"low": np.full(shape, low).tolist(), "high": np.full(shape, high).tolist()}
    return {"type": "Box", "dtype": steps.dtype.name, "shape": shape, **bounds}


def write_d4rl(folder: Path) -> Path:
    """Write episodes that end by turns at a terminal and at a timeout."""
    episodes = toy_episodes(30, size=1)
    ends = [_is_last(len(episode["action"])) for episode in episodes]
    arrays = {
        "observations": [episode["state"] for episode in episodes],
        "actions": [episode["action"] for episode in episodes],
        "rewards": [episode["reward"] for episode in episodes],
        "terminals": [end & (number % 2 == 0) for number, end in enumerate(ends)],
        "timeouts": [end & (number % 2 == 1) for number, end in enumerate(ends)],
    }
    with _create(path := folder / "reach-expert.hdf5") as root:
        for name, pieces in arrays.items():
            root.create_dataset(name, data=np.concatenate(pieces), compression="gzip")
        root["metadata/algorithm"] = "scripted"
    return path
