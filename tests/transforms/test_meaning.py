"""What built-in transforms do with roles and with the names of dimensions."""

import numpy as np
import pytest
from PIL import Image

import rollreg as rr
from rollreg import transforms as tf
from rollreg.testing import assert_same
from rollreg.transforms.fitting import fit
from rollreg.transforms.options import cache_key

NAMES = ("a", "b")
LABELS = np.random.default_rng(0).choice([0, 7, 1 << 20], (4, 20, 30)).astype("i4")


@pytest.mark.parametrize(
    ("transform", "role", "names"),
    [
        (tf.Cast("f2"), "action:delta", NAMES),
        (tf.Clip(-1, 1), "action:delta", NAMES),
        (tf.Normalize(0, 2), "action:delta", NAMES),
        (tf.Normalize([0, 1], 2), "action", NAMES),
        (tf.Binarize("b"), "action", NAMES),
        (tf.PadTo(3), "action:delta", ("a", "b", "pad_2")),
        (tf.Reshape((1, -1)), "action:delta", NAMES),
        (tf.Reshape((-1, 1)), "action:delta", None),
        (tf.Apply(np.negative), "action", None),
    ],
    ids=str,
)
def test_the_meaning_of_a_delta_afterwards(transform, role, names):
    assert fit(transform, rr.Spec((2,), "f4"), tf.Meaning("action:delta", NAMES))[1] == (
        role,
        names,
    )


@pytest.mark.parametrize("role", ["mask", "depth"])
def test_labels_and_depths_are_resized_by_the_nearest_pixel(role):
    steps = rr.from_episodes([{"x": LABELS}]).with_roles({"x": role})
    wanted = [Image.fromarray(labels).resize((7, 9), Image.Resampling.NEAREST) for labels in LABELS]
    assert_same(steps.map({"x": tf.Resize((9, 7))})[:]["x"], np.array(wanted))
    assert np.isin(steps.map({"x": tf.RandomResizedCrop(11)})[:]["x"], LABELS).all()
    with pytest.raises(rr.UsageError, match=f"corrupt a {role}"):
        steps.map({"x": tf.ColorJitter(0.1)})


@pytest.mark.parametrize(
    "crop", [tf.RandomCrop(8), tf.RandomResizedCrop(8, interpolation="nearest")]
)
def test_a_mask_is_cut_where_its_camera_is_whatever_else_is_random(crop):
    mask = LABELS.astype("u1")
    steps = rr.from_episodes([{"image": np.stack([mask] * 3, -1), "mask": mask}])
    steps = steps.with_roles({"image": "camera", "mask": "mask"})
    batch = steps.map({"image": [tf.ColorJitter(), crop], "mask": crop})[:]
    assert_same(batch["image"][..., 0], batch["mask"])


def test_a_gripper_is_binarised_by_name():
    values = np.array([[0.7, 0.7], [0.7, 0.5], [0.7, np.nan]], "f4")
    steps = rr.from_episodes([{"action": values}], meta={"names": {"action": list(NAMES)}})
    found = steps.map({"action": tf.Binarize("b")})[:]["action"]
    assert_same(found, np.array([[0.7, 1], [0.7, 0], [0.7, np.nan]], "f4"))


def test_only_transforms_that_give_the_same_values_share_a_cache_key():
    class Own(tf.Resize):
        pass

    def different():
        yield from (tf.Resize(8), tf.Resize(8, interpolation="nearest"), tf.CenterCrop(8))
        yield from (tf.Normalize(1, 2), tf.Normalize(1, 2 + 1e-15), tf.Normalize(1, 2, limit=1))
        yield from (tf.Clip(0), tf.Clip(None, 0), tf.Cast("f2"), tf.Cast("bfloat16"))

    keys = list(map(cache_key, different()))
    assert keys == list(map(cache_key, different()))
    assert len(set(keys) - {None}) == len(keys)
    assert not any(map(cache_key, [Own(8), tf.Apply(np.negative), tf.RandomCrop(8)]))
