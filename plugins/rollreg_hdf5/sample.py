"""Synthetic episodes in each layout, written with h5py as their makers write them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rollreg.codecs import encode_jpeg
from rollreg.support import toy_episodes
from rollreg_hdf5 import minari
from rollreg_hdf5.library import import_h5py
from rollreg_hdf5.minari_arrow import METADATA


def _create(path: Path) -> Any:
    return import_h5py().File(path, "w")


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
    (folder / "data" / METADATA).write_text(json.dumps(about))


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


def write_aloha(folder: Path) -> None:
    """Write a file for each episode, with one camera of JPEG files that are padded with zeros."""
    for number, episode in enumerate(toy_episodes()):
        images = [encode_jpeg(frame, 90) for frame in episode["image"]]
        padded = np.array(images, bytes).view(np.uint8).reshape(len(images), -1)
        with _create(folder / f"episode_{number}.hdf5") as root:
            root.attrs.update(sim=False, compress=True)
            root["action"] = episode["state"] + episode["action"]
            root["observations/qpos"] = episode["state"]
            root["observations/qvel"] = episode["action"] * 50
            camera = "observations/images/cam_high"
            root.create_dataset(camera, data=padded, chunks=(1, padded.shape[1]))
            root["compress_len"] = np.array([list(map(len, images))], np.float32)


def write_maniskill(folder: Path) -> None:
    """Write trajectories whose observations are a tree, and the JSON file that lists them."""
    entries = []
    with _create(folder / "trajectory.h5") as root:
        for number, episode in enumerate(toy_episodes()):
            group, steps = root.create_group(f"traj_{number}"), len(episode["action"]) - 1
            camera = "obs/sensor_data/base_camera/rgb"
            group.create_dataset(camera, data=episode["image"], compression="gzip")
            group["obs/agent/qpos"] = episode["state"]
            group["env_states/articulations/hand"] = episode["state"]
            group["actions"], group["rewards"] = episode["action"][:-1], episode["reward"][:-1]
            group["success"], group["terminated"] = _is_last(steps), _is_last(steps)
            group["truncated"] = np.zeros(steps, bool)
            entries.append({"episode_id": number, "episode_seed": number, "elapsed_steps": steps})
    about = {"env_id": "Reach-v1", "env_kwargs": {"obs_mode": "rgb"}, "max_episode_steps": 50}
    (folder / "trajectory.json").write_text(json.dumps({"env_info": about, "episodes": entries}))


def write_hdf5(folder: Path) -> None:
    """Write a folder for each episode, with its `trajectory.h5`, as DROID's recorder does."""
    for number, episode in enumerate(toy_episodes()):
        (inner := folder / f"run_{number}").mkdir()
        with _create(inner / "trajectory.h5") as root:
            root.attrs.update(current_task=episode["instruction"][0], success=True)
            root["action/cartesian_velocity"] = episode["action"]
            root["observation/cartesian_position"] = episode["state"]
            root["observation/image"] = episode["image"]
