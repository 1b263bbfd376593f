"""The recipes of the manual, and the same pipelines as plain loops with numpy and Pillow.

Each loop follows its method's published source, with the differences that the manual states. It
takes episodes as dicts of arrays, and returns a function for each sample.
"""

import ast
import io
import math
from functools import partial

import numpy as np
from PIL import Image, ImageEnhance
from scipy.spatial.transform import Rotation

from tests.helpers import ROOT
from tests.test_docs import BLOCK


def from_the_manual(**replaced):
    """The functions of docs/recipes.md, with some of the names that they use replaced."""
    names = {}
    for *_, code in BLOCK.findall((ROOT / "docs" / "recipes.md").read_text()):
        tree = ast.parse(code)
        kinds = ast.Import | ast.ImportFrom | ast.FunctionDef
        tree.body = [statement for statement in tree.body if isinstance(statement, kinds)]
        exec(compile(tree, "recipes.md", "exec"), names)
    names.update(replaced)
    return names


def picture(frame):
    return Image.open(io.BytesIO(frame)) if isinstance(frame, bytes) else Image.fromarray(frame)


def signed(pixels):
    return np.asarray(pixels, np.float32) / 127.5 - 1


def augmented(frames, size, rng):
    """The frames under one random crop and one change of colour. Without `rng`, only resized."""
    width, height = picture(frames[0]).size
    box, factors = None, []
    if rng:
        area, ratio = rng.uniform(0.8, 1), math.exp(rng.uniform(math.log(0.9), math.log(1.1)))
        w, h = (
            min(width * (area * ratio) ** 0.5, width),
            min(height * (area / ratio) ** 0.5, height),
        )
        left, top = rng.uniform(0, width - w), rng.uniform(0, height - h)
        box, factors = (left, top, left + w, top + h), rng.uniform(0.9, 1.1, 3)
    results = []
    for frame in frames:
        image = picture(frame).resize((size, size), Image.BILINEAR, box)
        changes = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
        for change, factor in zip(changes, factors, strict=False):
            image = change(image).enhance(factor)
        results.append(signed(image))
    return np.stack(results)


def octo(episodes, size, rng=None):
    moving = []
    for episode in episodes:
        action, kept = episode["action"], []
        for t in range(len(action)):
            gripper_changed = t > 0 and action[t, -1] != action[t - 1, -1]
            if np.linalg.norm(action[t, :-1]) >= 1e-4 or gripper_changed:
                kept.append(t)
        moving.append(([episode["image"][t] for t in kept], action[kept]))
    every_action = np.concatenate([action for _, action in moving])
    mean, std = every_action.mean(0), every_action.std(0)
    mean[-1], std[-1] = 0, 1

    def sample(frames, action, t, goal_offset=None):
        last = len(action) - 1
        goal = rng.integers(min(t + 1, last), last + 1) if rng else t + goal_offset
        return {
            "image": augmented([frames[max(t - 1, 0)], frames[t]], size, rng),
            "goal": augmented([frames[goal]], size, rng)[0],
            "action": (action[np.minimum(t + np.arange(4), last)] - mean) / (std + 1e-8),
            "image_valid": np.array([t > 0, True]),
            "action_valid": t + np.arange(4) <= last,
        }

    return [partial(sample, *episode, t) for episode in moving for t in range(len(episode[1]))]


def openpi(episodes, horizon, size):
    def chunk(episode, t):
        steps = t + np.arange(horizon)
        deltas = episode["action"][np.minimum(steps, len(episode["action"]) - 1)]
        deltas[:, :-1] -= episode["state"][t, :-1]
        return deltas, steps < len(episode["action"])

    anchors = [(episode, t) for episode in episodes for t in range(len(episode["action"]))]
    real = np.concatenate([deltas[valid] for deltas, valid in (chunk(*at) for at in anchors)])
    action_range = np.quantile(real, [0.01, 0.99], axis=0)
    state_range = np.quantile(np.concatenate([e["state"] for e in episodes]), [0.01, 0.99], axis=0)

    def scaled(values, low, high):
        padded = np.zeros((*values.shape[:-1], 32), np.float32)
        padded[..., : len(low)] = (values - low) / (high - low + 1e-6) * 2 - 1
        return padded

    def sample(episode, t):
        image = picture(episode["image"][t])
        width, height = (int(side / (max(image.size) / size)) for side in image.size)
        canvas = Image.new("RGB", (size, size))
        corner = (size - width) // 2, (size - height) // 2
        canvas.paste(image.resize((width, height), Image.BILINEAR), corner)
        return {
            "image": signed(canvas),
            "state": scaled(episode["state"][t], *state_range),
            "action": scaled(chunk(episode, t)[0], *action_range),
        }

    return [partial(sample, *anchor) for anchor in anchors]


def as_transform(pose, form):
    """The 4 x 4 matrix of a position and a rotation."""
    matrix = np.eye(4)
    rotation = Rotation.from_quat(pose[3:7]) if form == "quat" else Rotation.from_rotvec(pose[3:6])
    matrix[:3, :3], matrix[:3, 3] = rotation.as_matrix(), pose[:3]
    return matrix


def relative_poses(episode, field, steps, t, form):
    """Steps of a field as position, first two rows and gripper, in the frame of the state at t."""
    base, rows = np.linalg.inv(as_transform(episode["state"][t], form)), []
    for pose in episode[field][np.clip(steps, 0, len(episode[field]) - 1)]:
        matrix = base @ as_transform(pose, form)
        rows.append([*matrix[:3, 3], *matrix[0, :3], *matrix[1, :3], pose[-1]])
    return np.array(rows, np.float32)


def one_action_space(action, names, joints, horizon):
    scaled = (action - action.mean(0)) / action.std(0)
    wide = np.zeros((len(action), len(joints)), np.float32)
    for name, values in zip(names, scaled.T, strict=True):
        wide[:, joints.index(name)] = values
    steps = np.minimum(np.arange(len(action))[:, None] + np.arange(horizon), len(action) - 1)
    return {
        "action": wide[steps],
        "action_present": np.tile(np.isin(joints, names), (len(action), 1)),
    }


def diffusion_policy(episodes, crop, rng=None):
    def limits(name, width):
        values = np.concatenate([episode[name][:, :width] for episode in episodes])
        low, high = values.min(0), values.max(0)
        return lambda x: (x[:, :width] - low) / (high - low) * 2 - 1

    position, action = limits("state", 2), limits("action", None)

    def sample(episode, first):
        steps = np.clip(first + np.arange(16), 0, len(episode["action"]) - 1)
        frames = np.moveaxis(episode["img"][steps[:2]], -1, 1)
        top, left = rng.integers(frames.shape[-1] - crop + 1, size=2) if rng else (0, 0)
        return {
            "img": signed(frames[..., top : top + crop, left : left + crop]),
            "agent_pos": position(episode["state"][steps[:2]]),
            "action": action(episode["action"][steps]),
        }

    return [partial(sample, e, t) for e in episodes for t in range(-1, len(e["action"]) - 16 + 8)]


def iql(flat):
    """From D4RL's flat arrays, a function from the numbers of some transitions to their batch."""
    ends = np.flatnonzero(flat["terminals"] | flat["timeouts"]) + 1
    returns = [rewards.sum(dtype=float) for rewards in np.split(flat["rewards"], ends[:-1])]
    table = {
        "observation": flat["observations"],
        "action": flat["actions"].clip(-1 + 1e-5, 1 - 1e-5),
        "reward": (flat["rewards"] / (max(returns) - min(returns)) * 1000).astype(np.float32),
        "next_observation": flat["next_observations"],
        "discount": np.float32(0.99) * (1 - flat["terminals"].astype(np.float32)),
    }
    return lambda chosen: {name: values[chosen] for name, values in table.items()}


def decision_transformer(episodes, context=20, scale=1000):
    states = np.concatenate([episode["observations"] for episode in episodes])
    mean, std = states.mean(0), states.std(0) + 1e-6

    def sample(episode, t):
        real = {
            "observations": (episode["observations"][t : t + context] - mean) / std,
            "actions": episode["actions"][t : t + context],
            "returns_to_go": episode["rewards"][t:][::-1].cumsum()[::-1][:context] / scale,
            "timesteps": np.arange(t, len(episode["actions"]))[:context],
        }
        count = len(real["actions"])
        padding = {n: np.zeros((context - count, *v.shape[1:]), v.dtype) for n, v in real.items()}
        padded = {name: np.concatenate([values, padding[name]]) for name, values in real.items()}
        return padded | {"actions_valid": np.arange(context) < count}

    return [partial(sample, e, t) for e in episodes for t in range(len(e["actions"]))]


def ogbench(flat, rng, discount=0.99, current_share=0.2):
    """From flat arrays, a function from a batch size to a random batch."""
    is_final = flat["terminals"] | flat["timeouts"]
    finals, anchors = np.flatnonzero(is_final), np.flatnonzero(~is_final)

    def batch(size):
        rows = anchors[rng.integers(len(anchors), size=size)]
        goals = np.minimum(
            rows + rng.geometric(1 - discount, size), finals[finals.searchsorted(rows)]
        )
        goals = np.where(rng.random(size) < current_share, rows, goals)
        return {
            "observations": flat["observations"][rows],
            "actions": flat["actions"][rows],
            "next_observations": flat["observations"][rows + 1],
            "goals": flat["observations"][goals],
            "masks": 1 - (goals == rows),
        }

    return batch


def control_episodes(count, steps, rng):
    """Episodes with D4RL's fields. The first dimension of a state counts through them all."""
    episodes = []
    for number in range(count):
        length = steps + number % 3
        states = rng.normal(size=(length + 1, 17)).astype("f4")
        states[:, 0] = 2 * steps * number + np.arange(length + 1)
        is_last = np.arange(length) == length - 1
        episodes.append(
            {
                "observations": states[:-1],
                "actions": rng.normal(size=(length, 6)).astype("f4"),
                "rewards": rng.random(length, "f4"),
                "next_observations": states[1:],
                "terminals": is_last & (number % 2 == 0),
                "timeouts": is_last & (number % 2 == 1),
            }
        )
    return episodes


def end_to_end(episodes):
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
