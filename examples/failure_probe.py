"""Pool a policy's rollouts, and train a probe that tells from one step whether it will fail.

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


def failed(episodes):
    """Each step's label, from the manifest's `success` column."""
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
    parser.add_argument("rollouts", nargs="?", help="a folder with manifest.csv; else a sample")
    parser.add_argument("--work", type=Path, help="a folder to keep the features in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        rollouts = args.rollouts or rr.sample("rollouts", Path(temporary, "sample"))
        main(rollouts, args.work or Path(temporary))
