"""A normaliser from a trainer's saved statistics gives that trainer's values."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Normalize

VALUES = np.random.default_rng(0).normal([1, 0, 5], [2, 1e-4, 0], (200, 3))
LOW, HIGH = np.quantile(VALUES, [0.01, 0.99], axis=0)
OPENPI = {"mean": VALUES.mean(0), "std": VALUES.std(0), "q01": LOW, "q99": HIGH}
LEROBOT = OPENPI | {"min": VALUES.min(0), "max": VALUES.max(0), "count": np.array([200])}


def to_unit(low, high, eps):
    return (VALUES - low) / (high - low + eps) * 2 - 1


@pytest.mark.parametrize(
    ("saved", "method", "wanted"),
    [
        (OPENPI, "mean_std", (VALUES - OPENPI["mean"]) / (OPENPI["std"] + 1e-6)),
        (OPENPI, "q01_q99", to_unit(LOW, HIGH, 1e-6)),
        (LEROBOT, "mean_std", (VALUES - OPENPI["mean"]) / (OPENPI["std"] + 1e-8)),
        (LEROBOT, "q01_q99", to_unit(LOW, HIGH, 1e-30)),
        (LEROBOT, "min_max", to_unit(LEROBOT["min"], LEROBOT["max"], 1e-30)),
    ],
)
def test_every_way_to_hand_them_over(saved, method, wanted, tmp_path):
    fields = {"a.b": {name: values.tolist() for name, values in saved.items()}}
    file = tmp_path / "stats.json"
    file.write_text(json.dumps({"norm_stats": fields} if saved is OPENPI else fields))
    checkpoint = {f"a.b.{name}": values for name, values in saved.items()}
    scales = [Normalize.from_stats(each, method) for each in (saved, SimpleNamespace(**saved))]
    scales += [
        Normalize.from_stats(each, method, field="a.b") for each in (file, fields, checkpoint)
    ]
    for scale in scales:
        assert_same(scale(VALUES), wanted.astype("f4"), atol=1e-6)


@pytest.mark.parametrize(
    ("stats", "options", "cause"),
    [
        ({"actions": OPENPI}, {}, "actions.*field="),
        ({"actions": OPENPI}, {"field": "action"}, "actions"),
        (OPENPI, {"method": "min_max"}, "min_max needs"),
        ({"mean": [0, 1], "std": [1, 1, 1]}, {}, "differ in shape"),
        ({"mean": np.ones((3, 1, 1)), "std": np.ones((3, 1, 1))}, {}, "NormalizePixels"),
    ],
)
def test_what_does_not_fit_is_explained(stats, options, cause):
    with pytest.raises(rr.UsageError, match=cause):
        Normalize.from_stats(stats, **options)


def named(values, names):
    return rr.from_episodes([{"action": values}], meta={"names": {"action": names}})


def test_a_name_to_skip_is_found_in_the_statistics_or_else_in_the_field():
    steps = named(VALUES, ["a", "b", "grip"])
    own = Normalize.from_stats(rr.stats(steps)["action"], skip="grip")
    assert own.inverse([0, 0, 5])[2] == 5
    saved = Normalize.from_stats(LEROBOT, skip="grip")
    assert (steps.map({"action": saved})[:]["action"][:, 2] == 5).all()
    with pytest.raises(rr.UsageError, match="give skip numbers"):
        saved.inverse([0, 0, 5])


def test_statistics_of_joints_in_another_order_are_refused(tmp_path):
    scale = Normalize.from_stats(rr.stats(named(VALUES[:, :2], ["a", "b"]))["action"])
    scale.save(tmp_path / "scale.json")
    with pytest.raises(rr.UsageError, match="select_dims"):
        named(VALUES[:, :2], ["b", "a"]).map({"action": Normalize.load(tmp_path / "scale.json")})


def test_a_gripper_that_rarely_moves_is_scaled_by_its_range():
    gripper = np.where(np.arange(1000) < 3, 40, 0).astype("f4")[:, None]
    scale = Normalize.from_stats(rr.stats(named(gripper, ["grip"]))["action"], "q01_q99")
    assert scale([[0], [40]]).tolist() == [[-1], [1]]
