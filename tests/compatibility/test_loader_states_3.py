"""A saved loader state of version 3 gives the same batches in every release.

`v3/loader-states.json` has states, each with the batches that follow it. Never rewrite that file.
All but "buffer" were saved by a run that had itself resumed under another layout.
"""

import json
from pathlib import Path

import pytest

from tests.compatibility.test_loader_states import described
from tests.dataset.pipelines import random_pipeline

OPTIONS = {
    "buffer": {"shuffle_buffer": 8},
    "resumed": {},
    "resumed buffer": {"shuffle_buffer": 8, "shard": (1, 2)},
    "resumed steps": {"steps": 4, "shard": (1, 2)},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_state_goes_on_with_the_recorded_batches(name):
    stored = json.loads((Path(__file__).parent / "v3" / "loader-states.json").read_text())[name]
    assert stored["state"]["version"] == 3
    loader = random_pipeline().batches(3, shuffle=True, **OPTIONS[name])
    loader.load_state_dict(stored["state"])
    assert [described(batch) for _ in range(2) for batch in loader] == stored["batches"]
