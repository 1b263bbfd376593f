"""What belongs together stays together under `map`: next observations, and cropped pictures."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Apply, Normalize, RandomCrop

ROWS = {"obs": [2.0, 4], "next_obs": [4.0, 8], "action": [0, 0], "done": [0, 1]}
HALVE, SHIFT, CROP = Normalize(0, 2), Normalize(-1, 1), RandomCrop(3)


def halved():
    return Apply(lambda values: values / 2)


@pytest.mark.parametrize("after_transitions", [False, True])
@pytest.mark.parametrize(
    ("calls", "wanted"),
    [
        ([{"o": HALVE}], [2, 4]),
        ([{"o": HALVE, "n": HALVE}], [2, 4]),
        ([{"o": HALVE}, {"n": HALVE}], [2, 4]),
        ([{"n": HALVE}, {"o": HALVE}], [2, 4]),
        ([{"o": halved()}, {"n": halved()}], [2, 4]),
        ([{"o": HALVE}, {"n": SHIFT}], [5, 9]),
        ([{"o": HALVE}, {"o": SHIFT}, {"n": HALVE}, {"n": SHIFT}], [3, 5]),
        ([{"o": halved()}, {"o": SHIFT}, {"n": halved()}, {"n": SHIFT}], [3, 5]),
        ([{"o": halved(), "n": halved()}, {"o": SHIFT}], [3, 5]),
        ([{"o": HALVE}, {"o": SHIFT, "n": SHIFT}], [3, 5]),
    ],
)
def test_no_transform_misses_the_twin_or_acts_on_it_twice(calls, wanted, after_transitions):
    data, name = rr.from_episodes([ROWS]), "obs"
    if after_transitions:
        data, name = rr.transitions(data), "observation"
    for call in calls:
        data = data.map({{"o": name, "n": f"next_{name}"}[key]: call[key] for key in call})
    assert data[:][f"next_{name}"].tolist() == wanted


def test_an_inherited_transform_that_cannot_be_taken_back_is_named():
    data = rr.from_episodes([ROWS]).map({"obs": HALVE}).subset([0])
    assert data.map({"next_obs": HALVE})[:]["next_obs"].tolist() == [2, 4]
    with pytest.raises(rr.UsageError, match="'next_obs' has already inherited"):
        data.map({"next_obs": SHIFT})


def test_a_renamed_observation_keeps_its_last_transition():
    data = rr.from_episodes([ROWS | {"done": [0, 0]}]).rename({"obs": "x"})
    assert rr.transitions(data)[:]["next_observation"].tolist() == [4, 8]


def test_deriving_only_one_of_the_two_is_refused():
    data = rr.from_episodes([ROWS]).derive({"obs": lambda episode: episode["obs"] + 1})
    with pytest.raises(rr.UsageError, match="derive both alike"):
        rr.transitions(data)


def pictures(*names):
    places = np.arange(100, dtype="u1").reshape(1, 10, 10).repeat(20, 0)
    colours = places[..., None].repeat(3, -1)
    return rr.from_episodes([{n: places if n in ("mask", "depth") else colours for n in names}])


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds.map({"image": CROP, "mask": CROP}),
        lambda ds: ds.map({"mask": RandomCrop(3), "image": RandomCrop(3)}),
        lambda ds: ds.map({("mask", "image"): CROP}),
        lambda ds: ds.map({"image": CROP}).windows({}).map({"mask": CROP}),
        lambda ds: ds.map({"image": [Apply(lambda frames, rng: frames), CROP], "mask": CROP}),
        lambda ds: (
            ds.map({"image": CROP, "mask": CROP}).rename({"image": "x"}).rename({"x": "image"})
        ),
        lambda ds: ds.map_samples(lambda batch: batch).map({"image": CROP, "mask": CROP}),
        lambda ds: rr.mix({"a": ds, "b": ds}).map({"image": CROP, "mask": CROP}),
    ],
)
def test_a_mask_is_cropped_where_its_camera_is(view):
    data = view(pictures("image", "mask"))
    for batch in (data[:], next(iter(data.batches(20))), data.rename({"image": "top"})[:]):
        assert_same(batch["top" if "top" in batch else "image"][..., 0], batch["mask"])
        assert len(np.unique(batch["mask"][:, 0, 0])) > 1


def test_cameras_are_cropped_apart_unless_they_are_in_a_tuple():
    data = pictures("left", "right", "depth")
    apart = data.map({("left", "depth"): CROP, "right": CROP})[:]
    assert_same(apart["left"][..., 0], apart["depth"])
    assert (apart["left"] != apart["right"]).any()
    together = data.map({("left", "right"): CROP, "depth": CROP})[:]
    assert_same([together["left"][..., 0], together["right"][..., 0]], [together["depth"]] * 2)


@pytest.mark.parametrize("order", [("left", "right", "depth"), ("left", "depth", "right")])
def test_a_depth_that_could_go_with_two_cameras_is_refused(order):
    with pytest.raises(rr.UsageError, match=r"'depth'.*'left'.*'right'.*tuple"):
        pictures(*order).map(dict.fromkeys(order, CROP))
