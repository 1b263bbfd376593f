"""Resizing, cropping and colour, against Pillow, OpenCV and torchvision's definitions."""

import colorsys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import rollreg as rr
from rollreg.kernels import twins
from rollreg.support.randomness import derive_keys
from rollreg.testing import assert_same
from rollreg.transforms import CenterCrop, ColorJitter, RandomCrop, RandomResizedCrop, Resize
from rollreg.transforms.geometry import Flip

IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), "u1")
SIZES = pytest.mark.parametrize("size", [(42, 56), (11, 9), (48, 64), (100, 71), (20, 90)], ids=str)
BILINEAR = Image.Resampling.BILINEAR


def levels_apart(found, wanted):
    assert found.shape == np.shape(wanted)
    return abs(found.astype(int) - np.asarray(wanted)).max()


def drawn(transform, image, count):
    """Return `count` independent draws of a random transform on one image, and their keys."""
    keys, result = (
        derive_keys(0, np.arange(count)),
        transform.spec(rr.Spec(image.shape, image.dtype)),
    )
    out, rows = np.empty((count, *result.shape), result.dtype), np.arange(count)
    transform.apply(image[None], rows * 0, out, rows, keys[:, None])
    return out, keys


def coordinates(height, width):
    """Return an image whose pixels hold their own row and column."""
    return np.stack(np.indices((height, width), "f4"), -1)


@pytest.mark.slow
@SIZES
@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0]], ids=["rgb", "gray"])
def test_resize_is_within_a_level_of_pillow(image, size):
    wanted = Image.fromarray(image).resize(size[::-1], BILINEAR)
    assert levels_apart(Resize(size)([image])[0], wanted) <= 1


@pytest.mark.slow
@SIZES
def test_resize_of_floats_is_pillows(size):
    depth = IMAGE[..., 0].astype("f4") / 50
    wanted = np.asarray(Image.fromarray(depth).resize(size[::-1], BILINEAR))
    assert_same(Resize(size)([depth])[0], wanted, atol=1e-5)


@SIZES
@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0].astype("u2") * 257], ids=["rgb", "depth"])
def test_resize_without_antialiasing_is_within_a_level_of_opencv(image, size):
    assert (
        levels_apart(Resize(size, antialias=False)([image])[0], cv2.resize(image, size[::-1])) <= 1
    )


@pytest.mark.parametrize("image", [IMAGE, IMAGE.transpose(1, 0, 2)], ids=["wide", "tall"])
@pytest.mark.parametrize(("fit", "in_pillow"), [("pad", ImageOps.pad), ("crop", ImageOps.fit)])
def test_resize_keeps_the_proportions_as_pillow_does(image, fit, in_pillow):
    wanted = in_pillow(Image.fromarray(image), (24, 24), BILINEAR)
    assert levels_apart(Resize(24, fit=fit)([image])[0], wanted) <= 1


def test_an_infinite_depth_stays_infinite_and_reaches_only_its_neighbours():
    depth = np.ones((1, 16, 16), "f4")
    depth[0, :, 8:] = np.inf
    resized = Resize(14)(depth)[0]
    assert np.isposinf(resized[:, 7:]).all()
    np.testing.assert_allclose(resized[:, :6], 1, rtol=1e-6)


@pytest.mark.parametrize(("size", "top", "left"), [((44, 60), 2, 2), ((47, 61), 0, 2), (43, 2, 10)])
def test_a_center_crop_rounds_its_corner_as_torchvision_does(size, top, left):
    cropped = CenterCrop(size)([IMAGE])[0]
    assert_same(cropped, IMAGE[top:, left:][: len(cropped), : cropped.shape[1]])


def test_a_random_crop_takes_every_place_equally_often():
    crops, _ = drawn(RandomCrop((3, 4)), coordinates(5, 7), 6000)
    corners, counts = np.unique(crops[:, 0, 0], axis=0, return_counts=True)
    assert corners.tolist() == [[top, left] for top in range(3) for left in range(4)]
    np.testing.assert_allclose(counts, 500, rtol=0.15)
    assert (crops - crops[:, :1, :1] == coordinates(3, 4)).all()


def test_a_padded_random_crop_is_a_shift_that_repeats_the_edge():
    image = IMAGE[:6, :6].copy()
    padded = cv2.copyMakeBorder(image, 2, 2, 2, 2, cv2.BORDER_REPLICATE)
    shifts = {padded[y : y + 6, x : x + 6].tobytes() for y in range(5) for x in range(5)}
    assert {crop.tobytes() for crop in drawn(RandomCrop(6, padding=2), image, 400)[0]} == shifts


def test_a_random_resized_crop_is_pillows_crop_and_then_resize():
    transform = RandomResizedCrop((20, 30))
    for found, key in zip(*drawn(transform, IMAGE, 20), strict=True):
        top, left, rows, columns = twins.random_box(key, 48, 64, transform.scale, transform.ratio)
        part = Image.fromarray(IMAGE).crop((left, top, left + columns, top + rows))
        assert levels_apart(found, part.resize((30, 20), BILINEAR)) <= 1


def boxes_of(transform, height, width, count):
    """Read each box off the corners of an enlarged crop, which show its first and last pixel."""
    crops, _ = drawn(transform, coordinates(height, width), count)
    first, last = crops[:, 0, 0].round(), crops[:, -1, -1].round()
    return (*first.T, *(last - first + 1).T)


def test_scale_is_a_uniform_share_of_the_area_and_ratio_is_log_uniform():
    transform = RandomResizedCrop(80, scale=(0.1, 0.4), ratio=(0.5, 2))
    top, left, rows, columns = boxes_of(transform, 80, 80, 600)
    fifths = np.linspace(0, 1, 6)
    for values, low, high in [
        (rows * columns / 80**2, 0.1, 0.4),
        (np.log2(columns / rows), -1, 1),
        (top / (80 - rows), 0, 1),
        (left / (80 - columns), 0, 1),
    ]:
        np.testing.assert_allclose(
            (np.quantile(values, fifths) - low) / (high - low), fifths, atol=0.06
        )


def test_a_box_that_never_fits_gives_way_to_the_largest_central_one():
    transform = RandomResizedCrop(40, scale=(0.9, 1), ratio=(1, 2))
    assert [set(values) for values in boxes_of(transform, 10, 40, 5)] == [{0}, {10}, {10}, {20}]


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0, 0.6, 1.7])
@pytest.mark.parametrize(
    ("option", "in_pillow"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_each_factor_does_what_pillows_does(option, in_pillow, factor):
    found = ColorJitter(**{option: (factor, factor)})([IMAGE])[0]
    assert levels_apart(found, in_pillow(Image.fromarray(IMAGE)).enhance(factor)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("turn", [-0.5, -0.1, 0.03, 1 / 3])
def test_hue_turns_the_hue_of_hsv(turn):
    pixels = np.concatenate([IMAGE[0] / 255, [[0.5] * 3, [0] * 3, [1, 1, 0], [0, 1, 1]]])
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in pixels)
    wanted = np.array([colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv])
    assert_same(ColorJitter(hue=(turn, turn))([[pixels]])[0, 0], wanted, atol=1e-5)


def test_a_number_means_a_uniform_factor_around_one():
    factors = drawn(ColorJitter(0.4), np.full((1, 1, 3), 0.5, "f4"), 2000)[0][:, 0, 0, 0] * 2
    np.testing.assert_allclose(
        np.quantile(factors, [0, 0.25, 0.5, 1]), [0.6, 0.8, 1, 1.4], atol=0.02
    )
    assert ColorJitter(2, hue=0.1) == ColorJitter((0, 3), hue=(-0.1, 0.1))


def test_the_adjustments_come_in_either_order():
    image = np.array([[0.0, 1.0]], "f4")  # Brightening does nothing until it has turned gray.
    grays = drawn(ColorJitter((2, 2), (0, 0)), image, 400)[0][:, 0, 0]
    assert set(grays) == {0.5, 1}
    assert 0.4 < (grays == 1).mean() < 0.6


def test_flip_turns_frames_as_opencv_does():
    assert_same(rr.Registry(discover=False).transform("flip")([IMAGE])[0], cv2.flip(IMAGE, 0))
    assert_same(Flip(horizontal=True)([IMAGE])[0], cv2.rotate(IMAGE, cv2.ROTATE_180))


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: Resize(0), "at least 1"),
        (lambda: Resize(0.5), "whole number"),
        (lambda: Resize((1, 2, 3)), "height, width"),
        (lambda: Resize("big"), "not 'big'"),
        (lambda: Resize(10**9), "at most"),
        (lambda: Resize(8, fit="padded"), "Did you mean 'pad'"),
        (lambda: Resize(8)(np.zeros((2, 7))), "needs images"),
        (lambda: Resize(8)(np.full((2, 7, 7), "a")), "needs images"),
        (lambda: Resize(8)(np.zeros((2, 0, 7))), "have pixels"),
        (lambda: Resize(8)(np.zeros((2, 7, 7), bool)), "Cast it first"),
        (lambda: Resize(8)(IMAGE), r"one image: pass image\[None\]"),
        (lambda: CenterCrop(49)([IMAGE]), r"\(49, 49\) is larger than .*\(48, 64, 3\)"),
        (lambda: RandomCrop(53, padding=2)([IMAGE]), "larger .* padding 2"),
        (lambda: RandomCrop(8, padding=-1), "padding"),
        (lambda: RandomResizedCrop(8, scale=0.8), r"range \(low, high\)"),
        (lambda: RandomResizedCrop(8, scale=(1, 0.8)), r"range \(low, high\)"),
        (lambda: RandomResizedCrop(8, scale=(80, 100)), "share of the area"),
        (lambda: RandomResizedCrop(8, ratio=(0, 1)), "ratio"),
        (lambda: ColorJitter(-0.1), "brightness must be 0 or more"),
        (lambda: ColorJitter(contrast=np.nan), "contrast"),
        (lambda: ColorJitter(hue=0.6), "hue must be from 0 to 0.5"),
        (lambda: ColorJitter(0.1)(np.zeros((1, 5, 5, 4), "u1")), "1 or 3 channels"),
        (lambda: ColorJitter(0.1)(np.zeros((1, 5, 5), "u2")), "needs uint8"),
        (lambda: ColorJitter(0.1)([IMAGE.astype("f4")]), "floats from 0 to 1"),
    ],
)
def test_a_mistake_is_explained(use, cause):
    with pytest.raises(rr.UsageError, match=cause):
        use()
