"""The kernels for whole batches of frames: streamed pixels, and YUV."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.kernels import normalize_pixels, pixels, reference, yuv
from rollreg.support.recycling import Recycler
from rollreg.testing import assert_same

SCALINGS = {"halves": (0.5, 0.5), "by channel": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize(("width", "is_streamed"), [(16, True), (17, False)])
def test_streamed_pixels_equal_numpys(monkeypatch, channels_first, scaling, width, is_streamed):
    monkeypatch.setattr(pixels, "_STREAMED_BYTES", 0)
    data = np.random.default_rng(0).integers(0, 256, (5, 2, 130, width, 3), np.uint8)
    options = {"channels_first": channels_first}
    expected = reference.normalize_pixels(data, *SCALINGS[scaling], **options)
    out = Recycler(0)((8, *expected.shape[1:]), expected.dtype)
    out[:] = 7
    assert pixels._is_worth_streaming(out, 130 * width) == is_streamed
    normalize_pixels(data, *SCALINGS[scaling], **options, take=[4, 0, 4], out=out, put=[7, 2, 0])
    assert_same(out[[7, 2, 0]], expected[[4, 0, 4]])
    assert (out[[1, 3, 4, 5, 6]] == 7).all()


@pytest.mark.parametrize("size", [(2, 32), (6, 34), (20, 126), (64, 64)])
def test_yuv_equals_its_twin(size):
    data = np.random.default_rng(0).integers(0, 256, (3, yuv.packed_size(*size)), np.uint8)
    for row, (red, blue, is_full) in zip(
        data, [(0.3, 0.1, 0), (0.3, 0.1, 1), (0.2, 0.07, 0)], strict=True
    ):
        row[-yuv.COEFFICIENT_BYTES :] = yuv.coefficients(red, blue, full_range=is_full)
    out = np.full((4, *size, 3), 7, np.uint8)
    yuv.yuv_to_rgb(data, size, np.array([2, 0, 1]), out, np.array([0, 3, 2]))
    assert_same(out[[3, 2, 0]], yuv.yuv_to_rgb_in_numpy(data, size))
    assert (out[1] == 7).all()


@pytest.mark.parametrize(
    ("size", "stored"), [((2, 30), (2, 30)), ((3, 32), (3, 32)), ((4, 32), (2, 32))]
)
def test_yuv_refuses_what_it_would_read_past(size, stored):
    with pytest.raises(rr.UsageError, match="cannot unpack"):
        yuv.yuv_to_rgb(np.zeros((1, yuv.packed_size(*stored)), np.uint8), size)
