"""numba checks nothing, so the wrappers have to refuse whatever would be a stray access."""

import numpy as np
import pytest

import rollreg as rr
from rollreg import kernels

DATA = np.zeros((4, 2, 2, 3), "u1")
ROUTED = {
    "gather": (lambda **route: kernels.gather(DATA, **route), DATA.shape, "u1"),
    "pool": (lambda **route: kernels.pool(DATA, **route), (4, 2, 3), "f4"),
    "pixels": (lambda **route: kernels.normalize_pixels(DATA, 0, 1, **route), DATA.shape, "f4"),
    "normalize": (lambda **route: kernels.normalize(DATA, 0, 1, **route), DATA.shape, "f4"),
}
routed = pytest.mark.parametrize(("run", "shape", "dtype"), ROUTED.values(), ids=ROUTED)


@routed
@pytest.mark.parametrize("rows", [[4], [-1], [2**62], [2**64 - 1], [2**70], [0.5], [True]], ids=str)
def test_a_row_out_of_range_is_an_index_error(run, shape, dtype, rows):
    out = np.ones(shape, dtype)
    for route in ({"take": rows, "put": [0]}, {"take": [0], "put": rows}):
        with pytest.raises(IndexError):
            run(out=out, **route)
    assert out.all()


@routed
def test_an_output_that_does_not_fit_is_refused(run, shape, dtype):
    fitting = np.ones(shape, dtype)
    for out in (fitting[..., :2].copy(), fitting[::-1], np.broadcast_to(fitting, shape)):
        with pytest.raises(rr.UsageError, match="out must"):
            run(take=[0], out=out)
    with pytest.raises(IndexError):
        run(take=[0] * 5, out=fitting)
    with pytest.raises(rr.UsageError, match="take has 2 rows, but put has 1"):
        run(take=[0, 1], out=fitting, put=[0])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: kernels.gather(DATA, [0], out=DATA), "overlap"),
        (lambda: kernels.pool(DATA, mask=np.ones((4, 1))), "mask has shape"),
        (lambda: kernels.pool(DATA, mask=np.ones((4, 2)), take=[0]), "mask has shape"),
        (lambda: kernels.pool(np.zeros(3)), "steps, tokens"),
        (lambda: kernels.pool(np.full((1, 1), "a")), "real numbers"),
        (lambda: kernels.normalize_pixels(DATA, [0, 0], 1), "3 channels"),
        (lambda: kernels.normalize_pixels(DATA, 0, 1, key_color=[1, 2]), "3 channels"),
        (lambda: kernels.normalize_pixels(DATA.astype("f4"), 0, 1), "uint8"),
        (lambda: kernels.normalize_pixels(DATA, 0, 1, dtype="i2"), "bfloat16"),
        (lambda: kernels.denormalize_pixels(np.zeros((2, 2)), [0, 0, 0], 1), "2 channels"),
        (lambda: kernels.normalize(DATA, [0, 0], 1), "do not fit"),
        (lambda: kernels.moments(DATA), "steps, dimensions"),
        (lambda: kernels.count_digits(DATA[0, 0], np.zeros((1, 2)), 0, 8), "prefixes"),
        (lambda: kernels.count_digits(DATA[0, 0], np.zeros((1, 3)), 0, 17), "17 bits"),
    ],
)
def test_arguments_that_do_not_fit_are_explained(call, cause):
    with pytest.raises(rr.UsageError, match=cause):
        call()
