"""Train a small policy on a mixture of two robots, stop, resume, and run it in a closed loop.

Each stage runs in a process of its own, and they share only the files in a folder. Needs torch.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import rollreg as rr
from rollreg.transforms import Normalize, Relative

HORIZON, STEPS = 4, 300
SIZES = {"small": 1, "large": 50}  # The two robots work in other units.


def recordings(robot):
    """Episodes whose action is the next position, on the way to a goal."""
    steps = rr.from_episodes(rr.support.toy_episodes(30, size=8, seed=SIZES[robot]))
    return steps.derive(
        {
            "state": lambda episode: episode["state"] * SIZES[robot],
            "action": lambda episode: (episode["state"] + episode["action"]) * SIZES[robot],
        }
    ).select("state", "action")


def prepared(robot):
    """Normalised chunks of relative actions, with a goal."""
    offsets = {"action": range(HORIZON), "goal": ("state", rr.Last())}
    chunks = recordings(robot).windows(offsets, pad="edge")
    deltas = chunks.map_samples(Relative("action", to="state"))
    found = rr.stats(deltas, ["state", "action"], pooled=True)
    scales = {name: Normalize.from_stats(found[name]) for name in found}
    return deltas.map(scales | {"goal": scales["state"]})


def new_policy():
    """A network from a state and a goal to a chunk of actions."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 64), torch.nn.ReLU(), torch.nn.Linear(64, HORIZON * 2)
    return torch.nn.Sequential(*layers, torch.nn.Unflatten(-1, (HORIZON, 2)))


def train(work):
    """Train for half of the epoch, going on from the checkpoint in `work` if there is one."""
    mixture = rr.mix({robot: prepared(robot) for robot in SIZES}, {"small": 1, "large": 2})
    for robot in SIZES:
        mixture.pipeline(robot).save(work / f"{robot}.json")
    loader = mixture.batches(64, shuffle=True, steps=STEPS, shard="auto").to_torch()
    policy = new_policy()
    optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
    stateful = {"loader": loader, "policy": policy, "optimizer": optimizer}
    if (work / "checkpoint.pt").exists():
        for name, state in torch.load(work / "checkpoint.pt").items():
            stateful[name].load_state_dict(state)
        print(f"resumed at batch {loader.state_dict()['batch']} of {len(loader)}")
    losses = []
    for batch in islice(loader, STEPS // 2):
        errors = policy(torch.cat([batch["state"], batch["goal"]], 1)) - batch["action"]
        loss = errors.square().mean(-1)[batch["action_valid"]].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    torch.save({name: part.state_dict() for name, part in stateful.items()}, work / "checkpoint.pt")
    return losses


def deploy(work):
    """Drive the large robot to a goal, with nothing but the checkpoint and the saved pipeline."""
    policy, pipeline = new_policy(), rr.Pipeline.load(work / "large.json")
    policy.load_state_dict(torch.load(work / "checkpoint.pt")["policy"])
    position, goal = np.float32([40, 40]), np.float32([10, 12.5])
    start = np.linalg.norm(position - goal)
    for _ in range(20):
        seen = pipeline.observe({"state": position}, goal={"state": goal})
        targets = pipeline.act(policy(torch.from_numpy(np.append(seen["state"], seen["goal"]))))
        position = targets[0]  # This robot reaches each target within a step.
    distance = np.linalg.norm(position - goal)
    print(f"the robot started {start:.0f} from its goal, and ends within {distance:.2f} of it")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", nargs="?", choices=["train", "deploy"], help="by default, all")
    parser.add_argument(
        "--work", type=Path, default=Path(), help="the folder for one stage's files"
    )
    args = parser.parse_args()
    if args.stage == "train":
        losses = train(args.work)
        print(f"first loss {losses[0]:.4f}, last loss {losses[-1]:.4f}")
    elif args.stage == "deploy":
        deploy(args.work)
    else:
        with tempfile.TemporaryDirectory() as work:
            for stage in ("train", "train", "deploy"):
                subprocess.run([sys.executable, __file__, stage, "--work", work], check=True)
