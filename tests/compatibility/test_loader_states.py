"""A saved state of a random mixture gives the same batches in every release.

`v2/loader-states.json` has states, each with the batches that follow it. Never rewrite that file.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.dataset.pipelines import random_pipeline

OPTIONS = {
    "epochs": {"shuffle": True},
    "steps": {"shuffle": True, "steps": 4, "shard": (1, 2)},
    "weights": {"weights": np.arange(24) % 3},
}


def described(batch):
    """Which samples a batch has, and what their goals, crops and colours were drawn to be."""
    pixels = {name: batch[name].reshape(len(batch[name]), -1)[:, :3] for name in ("image", "goal")}
    chosen = {name: batch[name] for name in ("dataset", "state", "goal_offset")}
    return {name: values.tolist() for name, values in (chosen | pixels).items()}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_state_goes_on_with_the_recorded_batches(name):
    stored = json.loads((Path(__file__).parent / "v2" / "loader-states.json").read_text())[name]
    loader = random_pipeline().batches(5, **OPTIONS[name])
    loader.load_state_dict(stored["state"])
    assert [described(batch) for _ in range(2) for batch in loader] == stored["batches"]
