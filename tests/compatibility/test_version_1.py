"""Every release has to open what version 1 stored. Never rewrite the files in `v1`."""

import json
from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Normalize
from tests.helpers import episodes

V1 = Path(__file__).parent / "v1"
META = {"fps": 10, "calibration": np.eye(2, dtype="f4"), "note": (b"\xff", float("inf"), None)}
EPISODE_META = [{"success": True}, {"success": False, "reward": np.float32(0.5)}]


def episode(first, steps):
    time = first + np.arange(steps)
    return {
        "time": time,
        "action": np.stack([time / 4, -time, time % 2], 1).astype("f4"),
        "image": (time[:, None] + np.arange(12)).reshape(steps, 2, 2, 3).astype("u1"),
        "tokens": time.repeat(2 * steps).reshape(steps, steps, 2).astype("bfloat16"),
        "instruction": np.array([f"öffne {t}" for t in time], object),
    }


def test_a_packed_store():
    store = rr.open(V1 / "packed")
    assert_same(episodes(store), [episode(0, 5), episode(3, 4)])
    assert [store.specs[name].kind for name in ("image", "instruction")] == ["image", "text"]
    assert [e.id for e in store.episodes] == ["drawer/1", "drawer/2"]
    assert repr([dict(e.meta) for e in store.episodes]) == repr(EPISODE_META)
    assert repr(dict(store.meta)) == repr(META)
    assert store.episodes.stored_at.tolist() == [0, 3]
    assert rr.check(V1 / "packed", deep=True) == []


def test_a_normaliser():
    normalize = Normalize.load(V1 / "normalizer.json")
    values = np.array([[0, 0, 5], [3, -3, 0]], "f4")
    assert_same(normalize(values), np.array([[-1, 1, 5], [1, 0, 0]], "f2"))
    assert_same(normalize.inverse([[1, -1, 5]]), np.array([[1.5, -6, 5]], "f4"))


def test_a_loader_state():
    steps = rr.open(V1 / "packed").select("time", "action", "instruction")
    loader = steps.windows({"action": range(2)}, pad="edge").batches(2, shuffle=True)
    loader.load_state_dict(json.loads((V1 / "loader-state.json").read_text()))
    epochs = [[batch["time"].tolist() for batch in loader] for _ in range(2)]
    assert epochs == [[[4, 1], [5, 0], [6]], [[2, 5], [0, 1], [3, 4], [3, 6], [4]]]
