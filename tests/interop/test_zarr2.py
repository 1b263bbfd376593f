"""rollreg and zarr 2, which Diffusion Policy and UMI pin, read each other's stores.

`ROLLREG_ZARR2_PYTHON` names a Python that has zarr 2. By default it is that of `.venv-oldest`.
"""

import os
import subprocess

import numpy as np
import pytest

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg.testing import assert_same
from tests.helpers import ROOT

READ = """
root = zarr.open(sys.argv[1], "r")
arrays = {name: array[:] for name, array in root["data"].items()}
assert {len(array) for array in arrays.values()} == {root["meta"]["episode_ends"][-1]}
arrays = {name: a.astype(str) if a.dtype == object else a for name, a in arrays.items()}
np.savez(sys.argv[2], episode_ends=root["meta"]["episode_ends"][:], **arrays)
"""
APPEND = """
root = zarr.open(sys.argv[1], "w")
ends = root.require_group("meta").zeros("episode_ends", shape=(0,), dtype="i8", compressor=None)
img = root.zeros("data/img", shape=(0, 256, 256, 3), chunks=(16, 256, 256, 3), dtype="f4")
for length in (70, 1, 129):
    first = ends[-1] if len(ends) else 0
    img.append(np.arange(first, first + length).reshape(-1, 1, 1, 1) + np.zeros(img.shape[1:]))
    ends.append([first + length])
"""


def with_zarr_2(code, *arguments):
    python = os.environ.get("ROLLREG_ZARR2_PYTHON", ROOT / ".venv-oldest/bin/python")
    program = f"import sys, zarr, numpy as np\nassert zarr.__version__[0] == '2'\n{code}"
    result = subprocess.run([python, "-c", program, *arguments], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("name", ["out.zarr", "out.zarr.zip"])
def test_zarr_2_reads_what_rollreg_writes(tmp_path, name):
    data = rr.from_episodes([e | {"done": e["reward"] > -0.1} for e in toy_episodes(size=128)])
    rr.convert(data, tmp_path / name, "replay-buffer")
    with_zarr_2(READ, tmp_path / name, tmp_path / "read.npz")
    found = dict(np.load(tmp_path / "read.npz"))
    assert found.pop("episode_ends").tolist() == [12, 25, 39, 51, 64, 78]
    assert_same(found | {"instruction": found["instruction"].astype(object)}, data[:])


def test_rollreg_reads_what_zarr_2_appends(tmp_path):
    """zarr 2 compresses on several threads, which leaves a chunk's blocks out of order."""
    with_zarr_2(APPEND, tmp_path)
    data, rows = rr.open(tmp_path), [199, 3, 70, 15, 16, 128]
    assert list(map(len, data.episodes)) == [70, 1, 129]
    assert (data.take(rows)["img"] == np.reshape(rows, (-1, 1, 1, 1))).all()
