"""A pipeline's file: a stored sample of each version, damage, and what loading prepares."""

import json
from pathlib import Path

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from tests.helpers import python

# Written once by the release that brought version 1. It is never written again.
STORED = Path(__file__).with_name("version-1.json")
STEP = {
    "image": np.arange(8 * 8 * 3, dtype="u1").reshape(8, 8, 3),
    "pose": np.array([1, 0, 0, 0, 0, np.pi / 2], "f4"),
    "grip": np.float32(0.75),
    "task": "push",
}


def test_the_stored_sample_does_what_it_did():
    pipeline = rr.Pipeline.load(STORED)
    observed = pipeline.observe(STEP, goal=STEP)
    pixels = (STEP["image"][2:6, 2:6].transpose(2, 0, 1).astype("f4") / 255 - 0.5) * 2
    wanted = {
        "image": np.stack([0 * pixels, pixels]),
        "image_valid": np.array([False, True]),
        "goal": STEP["image"],
        "state": np.array([1, 0, 0, 0, -1, 0, 1, 0, 0, 1], "f4"),
        "task": "push",
    }
    assert_same({name: observed[name] for name in wanted}, wanted, atol=1e-6)
    assert observed["action_present"].tolist() == [True] * 10 + [False]
    ahead = np.array([0.5, 2, 0, 0, 1, 0, 0, 0, 1, 0, 9, 9], "f4")  # The gripper comes first.
    found = pipeline.act((ahead - 1) / 2)
    assert_same(found, np.array([1, 2, 0, 0, 0, np.pi / 2, 0.5], "f4"), atol=1e-6)


def with_change(content, path, value):
    *parents, last = path
    for key in parents:
        content = content[key]
    content[last] = value


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (["format"], "other", "written by Pipeline.save"),
        (["version"], 2, "upgrade rollreg"),
        (["nodes"], None, "damaged"),
        (["nodes", 0, "op"], "exec", "no operation 'exec'"),
        (["nodes", 0, "of"], [5], "damaged"),
        (["nodes", 0, "step", "shape"], [1 << 20, 1 << 20], "at most 1 GiB"),
        (["fields", "image"], -1, "whole number"),
    ],
)
def test_a_damaged_file_is_named(path, value, cause, tmp_path):
    with_change(content := json.loads(STORED.read_text()), path, value)
    (tmp_path / "bad.json").write_text(json.dumps(content))
    with pytest.raises(rr.DataError, match=cause) as caught:
        rr.Pipeline.load(tmp_path / "bad.json")
    assert "bad.json" in str(caught.value)


@pytest.mark.slow
def test_loading_compiles_every_kernel_and_imports_no_framework():
    code = """
import gc, sys, numba, numpy as np, rollreg as rr
pipeline = rr.Pipeline.load(sys.argv[1])
kind = numba.core.dispatcher.Dispatcher
kernels = lambda: sum(len(k.signatures) for k in gc.get_objects() if isinstance(k, kind))
before = kernels()
step = {"image": np.ones((8, 8, 3), "u1"), "pose": np.ones(6, "f4"), "grip": 1.0, "task": ""}
pipeline.observe(step, goal=step)
for dtype in ("f2", "f4", "f8"):
    pipeline.act(np.random.default_rng(0).random((2, 12)).astype(dtype))
print(before > 3, kernels() - before, {"torch", "av", "h5py", "pyarrow", "zarr"} & set(sys.modules))
"""
    assert python(code, STORED) == "True 0 set()\n"
