"""The kernels under other settings of numba, each in a process of its own."""

import os

import pytest

from tests.helpers import ROOT, python

pytestmark = pytest.mark.slow

OF_KERNELS = "tests/kernels/test_parity.py"
OF_STAGES = [  # One dtype of each, since the indices are the same for all.
    f"tests/kernels/test_stage_parity.py::test_{case}"
    for case in (
        "flip[uint8]",
        "resize[uint8-1]",
        "random_resized_crop[uint8-1]",
        "color_jitter[uint8-1]",
        "pad_to[float32]",
        "clip[float32]",
        "nearest[uint16]",
        "binarize[float32]",
    )
]
OF_ACTIONS = [
    "tests/transforms/test_rotations.py::test_every_conversion_agrees_with_scipy_and_the_twin",
    "tests/transforms/test_rotations.py::test_composing_agrees_with_the_twin",
    "tests/transforms/test_relative.py::test_the_kernel_gives_what_its_twin_gives",
]
PARITY = """
import sys, numpy as np, pytest, rollreg as rr
{proof}
sys.exit(pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]]))
"""
BOUNDS_ARE_CHECKED = """
with pytest.raises(IndexError):
    rr.kernels.kernel(lambda array: array[1])(np.zeros(2)[:1])
"""
CPU_HAS_NO_HALVES = """
from numba.core.registry import cpu_target
assert "+f16c" not in cpu_target.target_context.codegen().magic_tuple()[2]
"""


@pytest.fixture
def run(tmp_path):
    def run(code, *arguments, **settings):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | settings
        return python(code, *arguments, cwd=ROOT, env=environment)

    return run


def test_no_kernel_leaves_its_arrays(run):
    code = PARITY.format(proof=BOUNDS_ARE_CHECKED)
    assert " passed" in run(code, OF_KERNELS, *OF_STAGES, *OF_ACTIONS, NUMBA_BOUNDSCHECK="1")


def test_halves_on_a_cpu_without_instructions_for_them(run):
    code = PARITY.format(proof=CPU_HAS_NO_HALVES)
    assert " passed" in run(code, OF_KERNELS, "-k", "float16", NUMBA_CPU_NAME="generic")


def test_kernels_run_where_no_cache_folder_is_writable(run):
    code = """
import numba.core.caching, numpy as np, rollreg as rr
numba.core.caching.CacheImpl._locator_classes.clear()
print(rr.kernels.gather(np.arange(5), [3, 1]))
"""
    assert run(code) == "[3 1]\n"


def test_a_kernel_compiles_as_the_first_of_a_process(run):
    code = "import numpy as np, rollreg as rr; print(rr.kernels.moments(np.ones((2, 1))).mean)"
    assert run(code) == "[1.]\n"
