"""Normalisers made from statistics, their inverses and their files."""

import json
import pickle

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Normalize, NormalizePixels

ACTIONS = np.random.default_rng(0).normal([0, 1e4, -3, 1], [1, 2, 1e-3, 9], (500, 4)).astype("f4")
WIDE = ACTIONS.astype("f8")
RANGES = {
    "mean_std": (WIDE.mean(0) - WIDE.std(0), WIDE.mean(0) + WIDE.std(0)),
    "min_max": (WIDE.min(0), WIDE.max(0)),
    "q01_q99": np.quantile(WIDE, [0.01, 0.99], axis=0),
}
methods = pytest.mark.parametrize("method", RANGES)


def dataset(values=ACTIONS, **options):
    return rr.from_episodes([{"action": part} for part in np.split(values, [2])], **options)


def fitted(*arguments, values=ACTIONS, **options):
    return Normalize.from_stats(rr.stats(dataset(values))["action"], *arguments, **options)


def plain(method):
    low, high = RANGES[method]
    return (2 * (WIDE - low) / (high - low) - 1).astype("f4")


@methods
def test_each_method_maps_its_range_to_plus_and_minus_one_without_clipping(method):
    normalize = fitted(method)
    found = dataset().map({"action": normalize})[:]["action"]
    assert_same(found, plain(method), rtol=2e-7, atol=1e-9)
    assert_same(normalize(ACTIONS), found)
    assert (np.abs(found).max() > 1) == (method != "min_max")


@pytest.mark.parametrize("spelling", ["mean/std", "meanstd", "min-max", "q01/q99"])
def test_a_method_may_be_spelt_with_any_separator(spelling):
    (name,) = (method for method in RANGES if method[:2] == spelling[:2])
    assert fitted(spelling) == fitted(name)


@pytest.mark.parametrize("skip", [3, -1, [3], (-1,), [False, False, False, True]], ids=str)
@pytest.mark.parametrize("clip", [True, 0.5])
def test_a_skipped_dimension_is_neither_scaled_nor_clipped(skip, clip):
    normalize = fitted("q01_q99", skip=skip, clip=clip)
    found = normalize(ACTIONS)
    assert_same(found[:, :3], plain("q01_q99")[:, :3].clip(-1 * clip, clip), rtol=2e-7, atol=1e-9)
    assert_same([found[:, 3], normalize.inverse(found)[:, 3]], [ACTIONS[:, 3]] * 2)


@methods
def test_the_inverse_is_right_to_float32_rounding(method):
    normalize = fitted(method)
    restored = normalize.inverse(normalize(ACTIONS))
    assert restored.dtype == np.float32
    largest = np.maximum(np.abs(ACTIONS), np.abs(ACTIONS - normalize.center).astype("f4"))
    assert (np.abs(restored - ACTIONS) <= np.spacing(largest)).all()


@pytest.mark.parametrize("shape", [(4,), (1, 4), (0, 4), (4, 4), (2, 5, 4)], ids=str)
def test_both_directions_take_any_leading_axes(shape):
    normalize, rows = fitted(), int(np.prod(shape[:-1]))
    found = normalize(ACTIONS[:rows].reshape(shape))
    assert_same(found, normalize(ACTIONS)[:rows].reshape(shape))
    assert_same(normalize.inverse(found), normalize.inverse(found.reshape(-1, 4)).reshape(shape))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_output(dtype):
    normalize = fitted(dtype=dtype)
    found = dataset().map({"action": normalize})[:]["action"]
    assert_same(found, fitted()(ACTIONS).astype(dtype))
    assert_same(normalize.inverse(found), fitted().inverse(found.astype("f4")))


@methods
def test_a_constant_dimension_stays_finite_and_is_named(method):
    values = ACTIONS.copy()
    values[:, [1, 2]] = 0.1, 0
    with pytest.warns(rr.RollregWarning, match="'action', dimension 1, 2: constant"):
        normalize = fitted(method, values=values)
    assert not normalize(values)[:, 1:3].any()
    assert_same(normalize.inverse(normalize(values))[:, 1:3], values[:, 1:3])
    assert_same(normalize(values + 2)[0, 1:3], np.full(2, 2, "f4"), rtol=1e-6)
    assert fitted(method, values=values, skip=[1, 2]).scale[1:3].tolist() == [1, 1]


def test_a_field_of_single_numbers():
    normalize = fitted("min_max", values=np.arange(5))
    assert normalize([[0, 1], [2, 4]]).tolist() == [[-1, -0.5], [0, 1]]
    assert normalize.inverse(0.5) == 3


@pytest.mark.parametrize("channels_first", [False, True])
def test_images_are_normalised_by_channel(channels_first):
    images = np.random.default_rng(0).integers(0, [50, 100, 250], (9, 3, 3, 3)).astype("u1")
    view = dataset(images).map({"action": NormalizePixels(0, 1, channels_first=channels_first)})
    normalize = Normalize.from_stats(rr.stats(view)["action"])
    wanted = ((images - images.mean((0, 1, 2))) / images.std((0, 1, 2))).astype("f4")
    found = view.map({"action": normalize})[:]["action"]
    assert_same(np.moveaxis(found, 1, 3) if channels_first else found, wanted, atol=1e-5)


def test_nan_stays_where_it_is():
    values = ACTIONS.copy()
    values[7, 0], values[:, 3] = np.nan, np.nan
    with pytest.warns(rr.RollregWarning, match="501 NaN"):
        found = rr.stats(dataset(values))["action"]
    with pytest.raises(rr.UsageError, match="dimension 3: no finite value"):
        Normalize.from_stats(found)
    assert_same(np.isnan(Normalize.from_stats(found, skip=3, clip=True)(values)), np.isnan(values))


@pytest.mark.parametrize(
    "make",
    [
        fitted,
        lambda: fitted("q01_q99", skip=[3], clip=True, dtype="bfloat16"),
        lambda: Normalize(1, 3),
    ],
)
def test_a_saved_or_pickled_normaliser_is_the_same(tmp_path, make):
    normalize = make()
    normalize.save(tmp_path / "action.json")
    for copy in (Normalize.load(tmp_path / "action.json"), pickle.loads(pickle.dumps(normalize))):
        assert copy == normalize != Normalize(0, 1)
        assert_same(copy(ACTIONS), normalize(ACTIONS))
        assert_same(copy.inverse(ACTIONS), normalize.inverse(ACTIONS))


def test_the_file_can_be_used_without_rollreg(tmp_path):
    (normalize := fitted()).save(tmp_path / "action.json")
    record = json.loads((tmp_path / "action.json").read_text(), parse_constant=pytest.fail)
    assert_same(
        (WIDE * record["scale"] + record["center"]).astype("f4"), normalize.inverse(ACTIONS)
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": None}, "written by Normalize.save"),
        ({"version": 2}, "upgrade"),
        ({"scale": [1, 1, 0, 1]}, "damaged"),
        ({"scale": [1, 1]}, "damaged"),
        ({"scale": [1]}, "damaged"),
        ({"center": [0, None, 0, 0]}, "damaged"),
        ({"dtype": "int8"}, "damaged"),
    ],
    ids=str,
)
def test_a_bad_file_is_named(tmp_path, change, cause):
    fitted().save(file := tmp_path / "action.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(rr.DataError, match=rf"action\.json.*{cause}"):
        Normalize.load(file)


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: fitted("robust"), "mean_std, min_max, q01_q99"),
        (lambda: fitted(skip=[4]), "does not fit"),
        (lambda: fitted(clip=-1), "limit above 0"),
        (lambda: fitted(dtype="f8"), "float32, float16 or bfloat16"),
        (lambda: Normalize.from_stats(rr.stats(dataset())), "one field"),
        (lambda: Normalize([0, 0], [1, 1, 1]), "do not fit"),
        (lambda: fitted().inverse(np.zeros((4, 3))), r"dimensions \(4,\)"),
        (lambda: dataset(ACTIONS[:, :3]).map({"action": fitted()}), r"dimensions \(4,\)"),
        (lambda: dataset(np.full(4, "a")).map({"action": Normalize(0, 1)}), "numbers"),
    ],
)
def test_what_does_not_fit_is_explained(use, cause):
    with pytest.raises(rr.UsageError, match=cause):
        use()
