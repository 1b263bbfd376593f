"""Record and pool a policy's rollouts, and train a probe that predicts failure from one step.

Needs scikit-learn.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

import rollreg as rr
from rollreg.transforms import Normalize
from rollreg_pooling import pool_features


def toy_policy(offset, weights, rng):
    """Return an action towards the goal, and noisy token features of what two cameras see."""
    seen = np.tanh(np.append(offset, np.linalg.norm(offset) - 1) @ weights)
    tokens = (seen + rng.normal(0, 0.5, (2, 16, len(seen)))).astype(np.float32)
    action = -offset * min(1, 0.05 / np.linalg.norm(offset))
    return {"action": action, "base_image": tokens[0], "wrist_image": tokens[1]}


def record_rollouts(folder, episodes=24, steps=12):
    """Evaluate the policy on a reaching task, in which it is too slow for distant goals."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(3, 32))
    with rr.Recorder(folder, fps=10, roles={"action": "action:delta"}) as recorder:
        for number in range(episodes):
            direction = rng.normal(size=2)
            offset = direction / np.linalg.norm(direction) * (0.5 + 1.5 * (number % 2))
            for _ in range(steps):
                recorder.add(step := toy_policy(offset, weights, rng))
                offset = offset + step["action"]
                if success := bool(np.linalg.norm(offset) < 0.02):
                    break
            recorder.end_episode(success=success)
    return folder


def failed(episodes):
    """Each step's label, from its episode's `success`."""
    return np.concatenate([np.full(len(e), not e.meta["success"]) for e in episodes])


def main(rollouts, work):
    """Pool into `work`, and train on the result."""
    pool_features(rollouts, work / "features.npz")
    train, test = rr.open(work / "features.npz").split(0.75, shuffle=True)
    scale = Normalize.from_stats(rr.stats(train)["features"])
    features, held_out = (side.map({"features": scale})[:]["features"] for side in (train, test))
    labels = failed(train.episodes)

    probe = SGDClassifier("log_loss", learning_rate="constant", eta0=1e-3, random_state=0)
    losses = []
    for _ in range(30):
        probe.partial_fit(features, labels, classes=[False, True])
        losses.append(log_loss(labels, probe.predict_proba(features), labels=[False, True]))
    print(f"first loss {losses[0]:.4f}, last loss {losses[-1]:.4f}")
    print(f"accuracy on held-out episodes {probe.score(held_out, failed(test.episodes)):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rollouts", nargs="?", help="rollouts with tokens; else it records some")
    parser.add_argument("--work", type=Path, help="a folder to keep the features in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        rollouts = args.rollouts or record_rollouts(Path(temporary, "rollouts"))
        main(rollouts, args.work or Path(temporary))
