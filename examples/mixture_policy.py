"""Train a small policy on a mixture of two robots, stop, resume, and deploy it.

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
RELATIVE = Relative("action", to="state")


def recordings(robot):
    """Episodes whose action is the next position, on the way to a goal."""
    steps = rr.from_episodes(rr.support.toy_episodes(30, size=8, seed=SIZES[robot]))
    return steps.derive(
        {
            "state": lambda episode: episode["state"] * SIZES[robot],
            "action": lambda episode: (episode["state"] + episode["action"]) * SIZES[robot],
        }
    ).select("state", "action")


def prepared(robot, work):
    """Normalised chunks of relative actions, with a goal. The normalisers are saved in `work`."""
    offsets = {"action": range(HORIZON), "goal": ("state", rr.Last())}
    deltas = recordings(robot).windows(offsets, pad="edge").map_samples(RELATIVE)
    found = rr.stats(deltas, ["state", "action"], pooled=True)
    scales = {name: Normalize.from_stats(found[name]) for name in found}
    for name, scale in scales.items():
        scale.save(work / f"{robot}-{name}.json")
    return deltas.map(scales | {"goal": scales["state"]})


def new_policy():
    """A network from a state and a goal to a chunk of actions."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 64), torch.nn.ReLU(), torch.nn.Linear(64, HORIZON * 2)
    return torch.nn.Sequential(*layers, torch.nn.Unflatten(-1, (HORIZON, 2)))


def train(work):
    """Train for half of the epoch, going on from the checkpoint in `work` if there is one."""
    mixture = rr.mix({robot: prepared(robot, work) for robot in SIZES}, {"small": 1, "large": 2})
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
    """Act on the large robot, with nothing but the checkpoint and its two normalisers."""
    policy = new_policy()
    policy.load_state_dict(torch.load(work / "checkpoint.pt")["policy"])
    states, actions = (Normalize.load(work / f"large-{name}.json") for name in ("state", "action"))
    demonstration = recordings("large").episodes[0].read()
    state, goal = demonstration["state"][[0, -1]]
    with torch.no_grad():
        predicted = policy(torch.from_numpy(np.concatenate([states(state), states(goal)])))
    targets = RELATIVE.inverse(actions.inverse(predicted.numpy()), state)
    error = abs(targets - demonstration["action"][:HORIZON]).max()
    print(f"the targets are within {error:.2f} of the demonstration's, in a room of 50")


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
