"""derive, keep_steps, resample and concat: what the model test of compositions does not cover."""

import pickle

import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import ArrayColumn, Spans
from rollreg.columns.cache import PROCESS_CACHE
from rollreg.steps import deriving
from rollreg.testing import assert_same
from rollreg.transforms import RandomCrop
from tests.helpers import episodes

NAMES = {"x": ["time"], "y": ["other"]}


def counting(*lengths, **meta):
    steps = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    return rr.from_episodes([{"x": x, "y": -x} for x in steps], meta=meta)


def values(dataset, field="x"):
    return [episode[field].tolist() for episode in dataset.episodes]


def test_a_derived_field_is_computed_once_for_each_episode_that_is_needed():
    calls = []
    view = counting(3, 2, 4).derive({"sum": lambda e: calls.append(e.id) or e["x"].cumsum()})
    assert calls == ["0"]
    assert view.select("x")[:]["x"].tolist() == list(range(9))
    assert view.take([8, 5, 8])["sum"].tolist() == [26, 5, 26]
    assert view.take([6, 3])["sum"].tolist() == [11, 3]
    assert calls == ["0", "2", "1"]


def test_derived_values_stay_right_when_the_cache_cannot_hold_them(monkeypatch):
    monkeypatch.setattr(deriving, "_PAGE_BYTES", 64)
    monkeypatch.setattr(PROCESS_CACHE, "limit", 0)
    view = counting(*[5] * 20).derive({"first": lambda episode: episode["x"][0]})
    rows = np.random.default_rng(0).permutation(100)
    for _ in range(2):
        assert_same(view.take(rows)["first"], rows // 5 * 5)


def test_one_value_stands_for_every_step():
    view = counting(2, 1).derive({"name": lambda e: f"run {e.id}", "long": lambda e: len(e) > 1})
    assert view[:]["name"].tolist() == ["run 0", "run 0", "run 1"]
    assert_same(view[:]["long"], np.array([True, True, False]))


def test_a_later_episode_may_give_an_int_for_a_float_but_not_the_reverse():
    halves = counting(2, 1).derive({"z": lambda episode: 0.5 if episode.id == "0" else 1})
    assert halves[:]["z"].tolist() == [0.5, 0.5, 1]
    with pytest.raises(rr.UsageError, match=r"'z'.*int64.*float64.*'1'"):
        counting(2, 1).derive({"z": lambda episode: 1 if episode.id == "0" else 0.5})[:]


def test_a_later_episode_of_the_wrong_length_is_named():
    view = counting(2, 3).derive({"z": lambda episode: np.zeros(2)})
    with pytest.raises(rr.UsageError, match=r"'z' for episode '1'.*3 steps.*\(2,\)"):
        view[:]


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda ds: ds.derive({"z": lambda e: np.diff(e["x"])}), "'z'.*3 steps"),
        (lambda ds: ds.derive({"z": lambda e: e["w"]}), "unknown field 'w'"),
        (lambda ds: ds.derive({"z": lambda e: None}), "'z'.*None"),
        (lambda ds: ds.derive({"z": 3}), "'z'.*function"),
        (lambda ds: ds.derive(len), "field: function"),
        (lambda ds: ds.keep_steps(lambda e: [True]), "mask of length 3.*'0'"),
        (lambda ds: ds.keep_steps(lambda e: [1, 0]), "rising"),
        (lambda ds: ds.keep_steps(lambda e: [0, 0]), "rising"),
        (lambda ds: ds.keep_steps(lambda e: [3]), "below 3"),
        (lambda ds: ds.keep_steps(lambda e: slice(None, None, -1)), "rising"),
        (lambda ds: ds.keep_steps(lambda e: e["x"] * 0.5), "float64"),
        (lambda ds: ds.keep_steps(lambda e: True), "True"),
        (lambda ds: ds.resample(5), "with_meta"),
        (lambda ds: ds.with_meta(fps=10).resample(0), "above 0"),
        (lambda ds: ds.with_meta(fps=10).resample(1e12), "too many"),
        (lambda ds: ds.windows({}).derive({"z": len}), "call derive first"),
        (lambda ds: ds.windows({}).keep_steps(len), "call keep_steps first"),
        (lambda ds: rr.concat({"a": ds}, label="x"), "exists"),
        (lambda ds: rr.concat({"a": ds, "b": ds.select("x")}), "'a' and 'b' differ"),
    ],
)
def test_a_mistake_is_explained_when_the_view_is_made(use, cause):
    with pytest.raises(rr.UsageError, match=cause):
        use(counting(3, 2))


@pytest.mark.parametrize(
    ("fps", "wanted"),
    [(10, [0, 3, 6]), (20, [0, 2, 3, 5, 6]), (60, [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6])],
)
def test_resampling_takes_the_nearest_step(fps, wanted):
    view = counting(7, fps=30).resample(fps)
    assert (values(view), view.meta["fps"]) == ([wanted], fps)


def test_parts_of_different_rates_give_no_windows_until_they_are_resampled():
    both = rr.concat({"slow": counting(3, fps=10), "fast": counting(6, fps=20)})
    with pytest.raises(rr.UsageError, match=r"differ in fps, from 10 to 20.*resample"):
        both.windows({"x": [0, 1]})
    assert "fps" not in both.meta
    assert [episode.meta["fps"] for episode in both.episodes] == [10, 20]
    assert values(both.resample(10)) == [[0, 1, 2], [0, 2, 4]]
    assert rr.concat([counting(1, fps=30), counting(1, fps=30.0)]).meta["fps"] == 30


def test_the_names_of_dimensions_follow_the_fields_that_are_left_alone():
    data = counting(4, fps=10, names=NAMES)
    assert data.keep_steps(lambda e: [1]).resample(5).meta["names"] == NAMES
    assert data.derive({"y": lambda e: e["x"]}).meta["names"] == {"x": ["time"]}
    assert data.rename({"x": "y", "y": "z"}).meta["names"] == {"y": ["time"], "z": ["other"]}


def test_a_label_names_each_steps_part():
    parts = {"a": counting(2, 3).subset([1]), "b": counting(1)}
    assert rr.concat(parts, label="lab")[:]["lab"].tolist() == ["a", "a", "a", "b"]
    assert rr.concat(list(parts.values()), label="lab")[:]["lab"].tolist() == ["0", "0", "0", "1"]


@pytest.fixture
def overlapping():
    starts, lengths = [0, 8, 20, 28, 40], [10] * 5
    steps = Spans(ArrayColumn(np.arange(50)), starts, lengths)
    return rr.Dataset({"x": steps}, lengths, stored_at=starts, meta={"fps": 10})


@pytest.mark.parametrize("by", ["episode", "step"])
@pytest.mark.parametrize("fraction", [0.15, 0.2, 0.5, 0.6])
@pytest.mark.parametrize(
    "thin",
    [
        lambda ds: ds.resample(5),
        lambda ds: ds.resample(25),
        lambda ds: ds.keep_steps(lambda e: e["x"] % 4 < 2).resample(20),
    ],
)
def test_a_split_after_thinning_shares_no_stored_step(overlapping, thin, fraction, by):
    view = thin(overlapping)
    first, second = (side[:]["x"].tolist() for side in view.split(fraction, by=by))
    assert first
    assert set(first).isdisjoint(second)
    assert sorted(first + second) == sorted(view[:]["x"].tolist())


def test_a_store_of_thinned_episodes_remembers_which_overlap(overlapping, tmp_path):
    rr.convert(overlapping.resample(5), tmp_path / "store", "packed")
    first, _ = rr.open(tmp_path / "store").split(0.2)
    assert len(first.episodes) == 2


def test_an_unreadable_episode_stays_unreadable():
    damaged = rr.Dataset({"x": ArrayColumn([1, 2])}, [rr.DataError("torn", "a.npz"), 2])
    view = damaged.with_meta(fps=1).keep_steps(lambda e: [1]).resample(2).derive({"n": len})
    assert values(view.subset([1]), "n") == [[1]]
    with pytest.raises(rr.DataError, match="torn"):
        len(view)


def test_views_with_lambdas_pickle_and_convert(tmp_path):
    view = counting(4, 3, fps=10).keep_steps(lambda e: e["x"] != 1)
    view = view.derive({"left": lambda e: np.arange(len(e))[::-1]}).resample(5)
    rr.convert(pickle.loads(pickle.dumps(view)), tmp_path / "out", "packed", verify=True)
    assert values(rr.open(tmp_path / "out"), "left") == [[2, 0], [2, 0]]
    assert_same(episodes(rr.open(tmp_path / "out")), episodes(view))


def test_encoded_images_pass_through_views_that_leave_them_alone(tmp_path):
    rr.convert(rr.from_episodes(rr.support.toy_episodes(2, size=8)), tmp_path / "out", "rlds")
    stored = rr.open(tmp_path / "out").with_meta(fps=10).with_roles({"action": "action:delta"})
    view = rr.concat({"a": stored}).keep_steps(lambda e: slice(2, 6)).derive({"n": len}).resample(5)
    wanted = stored.episodes[1].encoded("image")
    assert list(map(bytes, view.episodes[1].encoded("image"))) == [bytes(wanted[i]) for i in (2, 4)]


def test_a_random_view_is_not_converted(tmp_path):
    frames = rr.from_episodes([{"image": np.zeros((2, 4, 4, 3), "u1")}])
    with pytest.raises(rr.UsageError, match=r"'image'.*random"):
        rr.convert(frames.map({"image": RandomCrop(2)}), tmp_path / "out", "packed")


def test_fields_derived_from_nothing_join_in_their_places():
    view = counting(2, 3).select().derive({"x": len})
    assert rr.concat([view, view.subset([1])])[:]["x"].tolist() == [2, 2] + [3] * 6


def test_an_episode_of_padded_windows_has_every_field_of_the_samples():
    view = counting(2, 3).windows({"x": [0, 1]}, pad="zero")
    assert list(view.episodes[1]) == list(view.specs)
    assert view.episodes[1]["x_valid"].tolist() == [True] * 3
