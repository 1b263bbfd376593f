"""Clone an Atari policy: from frame stacks in torch, and from flat states with scikit-learn.

Needs the `torch` extra and scikit-learn.
"""

import argparse
import tempfile
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from torch import nn

import rollreg as rr
from rollreg.transforms import NormalizePixels, Reshape

STACK, STEPS = 4, 150


def batches(loader):
    """`STEPS` batches, through as many epochs as that takes."""
    return islice(chain.from_iterable(repeat(loader)), STEPS)


def clone_from_stacks(steps, actions):
    """A small convolutional network, on the last four frames."""
    torch.manual_seed(0)
    stacks = steps.windows({"observation": range(1 - STACK, 1)}, pad="edge")
    model = nn.Sequential(
        nn.Conv2d(STACK, 16, 8, stride=4), nn.ReLU(), nn.Flatten(), nn.LazyLinear(actions)
    )
    model(torch.zeros(1, *stacks.specs["observation"].shape))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for batch in batches(stacks.batches(64, shuffle=True).to_torch()):
        loss = nn.functional.cross_entropy(model(batch["observation"]), batch["action"].long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def clone_from_flat_states(steps, actions):
    """A perceptron, on one frame as a vector."""
    model, classes = MLPClassifier([32], random_state=0), np.arange(actions)
    for batch in batches(steps.map({"observation": Reshape(-1)}).batches(64, shuffle=True)):
        model.partial_fit(batch["observation"], batch["action"], classes=classes)
        yield log_loss(batch["action"], model.predict_proba(batch["observation"]), labels=classes)


def main(source):
    """Train both on one checkpoint."""
    replay = rr.open(source, "dqn-replay").select("observation", "action")
    stats = rr.stats(replay)
    pixels = NormalizePixels(stats["observation"].mean / 255, stats["observation"].std / 255)
    steps, actions = replay.map({"observation": pixels}), int(stats["action"].max) + 1
    for name, clone in ("frame stacks", clone_from_stacks), ("flat states", clone_from_flat_states):
        losses = list(clone(steps, actions))
        print(f"{name}: first loss {losses[0]:.4f}, last loss {losses[-1]:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("replay", nargs="?", help="a game's folder of DQN Replay; else a sample")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(args.replay or rr.sample("dqn-replay", Path(temporary, "sample")))
