"""A chain gives the same values fused as one transform at a time, in any layout."""

import itertools
import pickle

import numpy as np
import pytest

import rollreg as rr
from rollreg.support.digest import digest
from rollreg.support.randomness import derive_keys
from rollreg.testing import assert_same
from rollreg.transforms import (
    Apply,
    Cast,
    CenterCrop,
    Clip,
    ColorJitter,
    Normalize,
    NormalizePixels,
    PadTo,
    RandomCrop,
    RandomResizedCrop,
    Resize,
)
from rollreg.transforms.fusing import costs_about_a_copy, fuse
from rollreg.transforms.geometry import Flip

IMAGES = np.random.default_rng(0).integers(0, 256, (7, 20, 24, 3), "u1")
JITTER = ColorJitter(0.3, 0.3, 0.3, 0.1)
OF_IMAGES = [
    Resize((14, 18), fit="pad"),
    RandomCrop(12, padding=3),
    RandomResizedCrop(16),
    JITTER,
    Flip(horizontal=True),
]


def run(passes, data, step=None):
    """Run passes as a read does: shuffled, and with a key of its own for each random stage."""
    step, stage = step or rr.Spec(data.shape[1:], data.dtype), 0
    rows = np.random.default_rng(len(passes)).permutation(len(data))
    for each in passes:
        step, count = each.spec(step), each.key_count
        out = np.empty((len(data), *step.shape), step.dtype)
        if count:
            keys = derive_keys(rows[:, None], stage + np.arange(count))
            each.apply(data, rows, out, rows, keys)
        else:
            each.apply(data, rows, out, rows)
        data, stage = out, stage + count
    return data


def test_any_order_is_one_pass_with_the_same_values():
    for chain in itertools.permutations([*OF_IMAGES, NormalizePixels(0, 1)], 3):
        passes = fuse(chain)
        assert len(passes) == 1
        assert_same(run(passes, IMAGES), run(chain, IMAGES))


@pytest.mark.slow
@pytest.mark.parametrize("resize", [Resize(17, antialias=False), *OF_IMAGES[0:3:2]], ids=str)
def test_normalising_within_the_resizing_loop_changes_no_bit(resize):
    layouts = IMAGES, IMAGES[..., 0], np.moveaxis(IMAGES, -1, 1), np.stack([IMAGES] * 2, 1)
    for images, mean in zip(layouts, ([0.4, 0.5, 0.6], 0.3, 0.3, [0.1, 0.2, 0.3]), strict=True):
        chain = [resize, NormalizePixels(mean, 0.23, eps=1e-6)]
        assert_same(run(fuse(chain), images), run(chain, images))


def test_more_steps_than_fit_the_cache_go_through_in_chunks():
    chain = [Resize(170), JITTER, RandomCrop(9), NormalizePixels(0.5, 0.5)]
    assert_same(run(fuse(chain), IMAGES), run(chain, IMAGES))


def test_stages_that_read_another_dtype_than_the_one_before_writes():
    chain = [Cast("u2"), Resize(9), Normalize(3, 2), Cast("f2"), Resize(7), Clip(0, 50), PadTo(4)]
    assert_same(run(fuse(chain), IMAGES), run(chain, IMAGES))


def test_other_transforms_part_the_passes():
    class Inverted(NormalizePixels):
        def apply(self, data, take, out, put):
            super().apply(255 - data, take, out, put)

    chain = [Resize(16), JITTER, Apply(np.invert), CenterCrop(8), Inverted(0, 1), Flip()]
    passes = fuse(chain)
    assert [each.key_count for each in passes] == [1, 0, 0, 0, 0]
    assert_same(run(passes, IMAGES), run(chain, IMAGES))


@pytest.mark.parametrize("transform", OF_IMAGES, ids=lambda each: type(each).__name__)
def test_every_layout_gives_the_same_pixels(transform):
    wanted, planes = run([transform], IMAGES), np.moveaxis(IMAGES, -1, 1)
    assert_same(np.moveaxis(run([transform], planes), 1, -1), wanted)
    stacks = run([transform], np.stack([IMAGES[::-1], IMAGES], 1))
    assert_same(stacks[:, 1], wanted)
    if transform is not JITTER:
        assert_same(run([transform], IMAGES[..., 1]), wanted[..., 1])
        assert_same(run([transform], np.tile(planes, (1, 3, 1, 1)))[:, 7], wanted[..., 1])
        assert_same(run([transform], np.tile(IMAGES, 3))[..., 7], wanted[..., 1])


def test_declared_channels_first_hold_where_the_shape_cannot_tell():
    cubes, step = IMAGES[:, :3, :3], rr.Spec((3, 3, 3), "u1", "image", channels_first=True)
    assert_same(run(fuse([Flip()], step), cubes, step), cubes[:, :, ::-1])
    planar = NormalizePixels(0, 1, channels_first=True)
    view = rr.from_episodes([{"x": cubes}]).map({"x": [planar, Apply(np.copy)]}).map({"x": Flip()})
    assert_same(view[:]["x"], planar(cubes)[:, :, ::-1])


@pytest.mark.parametrize(
    ("shape", "resized"),
    [((None, None, 3), (8, 8, 3)), ((3, None, None), (3, 8, 8)), ((None, None), (8, 8))],
)
def test_resizing_gives_sizes_that_vary_one_shape(shape, resized):
    assert Resize(8).spec(rr.Spec(shape, "u1")).shape == resized


def test_episodes_of_different_sizes_share_a_batch_once_resized():
    parts = [IMAGES[:2], IMAGES[2:, :9, :13]]
    cameras = rr.from_episodes([{"x": part} for part in parts])
    wanted = np.concatenate([Resize(8)(part) for part in parts])
    assert_same(cameras.map({"x": Resize(8)})[:]["x"], wanted)
    with pytest.raises(rr.UsageError, match="larger than the frames"):
        cameras.map({"x": CenterCrop(10)})[2]


def test_a_pass_is_a_value_that_use_does_not_change():
    chain = [Resize(8), JITTER, NormalizePixels(0.5, 0.5), Clip(-1, [0, 1, 1])]
    (used,), (fresh,) = fuse(chain), fuse([*fuse(chain[:2]), *chain[2:]])
    run([used], IMAGES)
    assert {used, pickle.loads(pickle.dumps(used))} == {fresh}
    assert digest(used) == digest(fresh) != digest(*fuse([Resize(9), *chain[1:]]))


def test_jitter_after_normalising_is_refused_when_the_chain_is_made():
    with pytest.raises(rr.UsageError, match="before normalising"):
        fuse([NormalizePixels(0.5, 0.5), Resize(8), JITTER])


def test_only_light_passes_are_worth_running_twice():
    assert costs_about_a_copy(*fuse([CenterCrop(8), NormalizePixels(0, 1)]))
    assert not costs_about_a_copy(*fuse([Resize(8), NormalizePixels(0, 1)]))
    assert not costs_about_a_copy(Apply(np.negative))
