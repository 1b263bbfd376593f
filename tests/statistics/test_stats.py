"""Statistics equal numpy's in float64 over all the samples, however they are streamed."""

import json
import tracemalloc
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg import kernels
from rollreg.inspection.statistics import selection, stats, streaming
from rollreg.support import threads
from rollreg.testing import assert_same
from rollreg.transforms import Apply, Normalize, NormalizePixels, Pool
from tests.dataset import model
from tests.helpers import cli

LEVELS = [0, 0.01, 0.25, 0.5, 0.731, 0.99, 1]
DTYPES = ["bool", "u1", "i1", "u2", "i2", "i4", "i8", "u8", "f2", "bfloat16", "f4", ">f4", "f8"]


def stats_of(*arrays, **options):
    return rr.stats(rr.from_episodes([{"x": array} for array in arrays], **options))["x"]


@contextmanager
def as_if_huge(counters=1 << 21):
    """Take the paths of data that memory cannot hold: many chunks, and radix selection."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "_CHUNK_BYTES", 700)
        patch.setattr(stats, "_SORTED_IN_MEMORY", 0)
        patch.setattr(selection, "_MAX_COUNTERS", counters)
        yield


def assert_describes(found, values):
    values = values.astype("f8")
    values[np.isinf(values)] = np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_same([found.min, found.max], [np.nanmin(values, 0), np.nanmax(values, 0)])
        assert_same(found.quantile(LEVELS), np.nanquantile(values, LEVELS, axis=0))
        rounding = 1e-13 * np.nanmax(np.abs(values), initial=0)
        wanted = [np.nanmean(values, 0), np.nanstd(values, 0)]
    assert_same([found.mean, found.std], wanted, rtol=1e-10, atol=rounding)
    assert_same(found.nonfinite, np.isnan(values).sum(0))


def test_values_far_from_zero_keep_their_spread():
    found = stats_of(np.array([10000, 10001, 10002], "f4"))
    assert (found.count, found.mean, found.std.round(4)) == (3, 10001, 0.8165)
    assert stats_of(1e15 + np.arange(3), 1e15 + np.arange(3)).std.round(4) == 0.8165


def test_pixels_do_not_overflow():
    found = stats_of(np.zeros((1, 300, 300, 3), "u1"), np.full((1, 300, 300, 3), 255, "u1"))
    assert found.mean.tolist() == found.std.tolist() == [127.5] * 3


def test_quantiles_are_over_all_steps_not_averaged_over_episodes():
    assert stats_of(np.full(900, 10.0), np.full(100, 50.0)).quantile(0.99) == 50
    with as_if_huge():
        assert stats_of(np.full(900, 10.0), np.full(100, 50.0)).quantile(0.99) == 50


def test_a_constant_has_no_spread_at_all():
    with as_if_huge():
        found = stats_of(np.full((1000, 3), 0.1))
    assert (found.mean.tolist(), found.std.tolist()) == ([0.1] * 3, [0] * 3)


@st.composite
def fields(draw, dtype):
    """Episodes with ties, both signs and any scale. Floats may have holes."""
    rng, dtype = np.random.default_rng(draw(st.integers(0, 999))), np.dtype(dtype)
    lengths = [*draw(st.lists(st.integers(0, 40), max_size=3)), draw(st.integers(1, 9))]
    shape = (sum(lengths), *draw(st.sampled_from([(), (1,), (3,), (2, 2)])))
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = rng.integers(low, draw(st.sampled_from([low + 1, high])), shape, dtype, True)
    else:
        values = rng.normal(
            draw(st.sampled_from([0, 1000])), 10.0 ** draw(st.integers(-6, 3)), shape
        )
        odd = rng.random(shape) < draw(st.sampled_from([0, 0.2, 0.95]))
        values[odd] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1], odd.sum())
    return np.split(values.astype(dtype), np.cumsum(lengths)[:-1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*NaN or infinite")
@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=15)
@given(data=st.data(), counters=st.sampled_from([500, 3000, 1 << 14]))
def test_any_field_in_memory_and_streamed(dtype, data, counters):
    arrays = data.draw(fields(dtype))
    assert_describes(stats_of(*arrays), np.concatenate(arrays))
    with as_if_huge(counters):
        found = stats_of(*arrays, load=dict if counters == 500 else None)
        assert_describes(found, np.concatenate(arrays))
    assert found.count == sum(map(len, arrays))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_quantiles_stay_exact_beyond_what_is_sorted_in_memory(dtype):
    values = (
        np.random.default_rng(0).standard_cauchy((stats._SORTED_IN_MEMORY // 2, 3)).astype(dtype)
    )
    assert_describes(stats_of(values), values)


def repeated(shape, count):
    """An episode that takes no memory, however long it is."""
    step = np.random.default_rng(0).integers(0, 256, shape, "u1")
    return {"x": np.broadcast_to(step, (count, *shape))}


def vectors(count):
    steps = np.random.default_rng(0).normal(size=(2048, 8)).astype("f4")
    return rr.from_episodes([{"x": steps}]).subset([0] * count)


def reduced_images(count):
    images = rr.from_episodes([repeated((200, 200, 3), count)])
    return images.map({"x": Apply(lambda steps: steps[:, 0, 0].copy())})


def images_of_two_sizes(count):
    return rr.from_episodes([repeated((200, 200, 3), count), repeated((8, 8, 3), 1)])


@pytest.mark.slow
@pytest.mark.parametrize("make", [vectors, reduced_images, images_of_two_sizes])
def test_memory_does_not_grow_with_the_data(monkeypatch, make):
    def peak(dataset):
        tracemalloc.start()
        try:
            rr.stats(dataset)["x"].quantile(0.5)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(threads, "usable_cpus", lambda: 1)
    peak(make(150))  # Compiles the kernels.
    assert peak(make(1000)) < peak(make(150)) + (4 << 20)


@pytest.fixture
def made():
    return [model.episode(number, length) for number, length in enumerate([9, 1, 14, 6])]


@pytest.fixture
def dataset(made):
    return rr.from_episodes([episode.fields for episode in made])


def joined(made, field):
    return np.concatenate([episode.fields[field] for episode in made])


def test_by_default_every_field_that_can_have_them_does(dataset):
    assert list(rr.stats(dataset)) == ["serial", "state", "image"]
    assert list(rr.stats(dataset, "state")) == ["state"]


def test_images_have_them_for_each_channel(dataset, made):
    pixels = joined(made, "image").reshape(-1, 3)
    assert_describes(rr.stats(dataset)["image"], pixels)
    planar = dataset.map({"image": NormalizePixels(0, 1, channels_first=True)})
    assert_describes(rr.stats(planar)["image"], pixels.astype("f4") / 255)
    stacks = rr.stats(planar.windows({"image": [0, 0]}))["image"]
    assert_describes(stacks, (pixels.astype("f4") / 255).repeat(2, 0))
    assert stacks.count == len(dataset)


def test_images_of_one_channel_or_of_several_sizes(made):
    depth = rr.from_episodes([{"x": joined(made, "image")[..., 0]}], kinds={"x": "image"})
    found = rr.stats(depth.windows({"x": [0]}))["x"]
    assert_describes(found, joined(made, "image")[..., 0].reshape(-1, 1))
    crops = [episode.fields["image"][:, :, : 1 + i] for i, episode in enumerate(made)]
    assert_describes(stats_of(*crops), np.concatenate([crop.reshape(-1, 3) for crop in crops]))


def test_they_describe_the_view_as_it_is(dataset, made):
    view = dataset.subset([2, 0, 2]).map({"tokens": Pool("first"), "state": Normalize(3, 1)})
    chosen = [made[2], made[0], made[2]]
    first_tokens = np.concatenate([episode.fields["tokens"][:, 0] for episode in chosen])
    assert_describes(rr.stats(view)["tokens"], first_tokens)
    assert_describes(
        rr.stats(view)["state"], (joined(chosen, "state").astype("f8") - 3).astype("f4")
    )
    assert_describes(
        rr.stats(dataset.split(0.5, by="step")[1])["state"], joined(made, "state")[15:]
    )
    found = rr.stats(dataset.windows({"state": [-1, 2]}, stride=2, pad="zero"))
    windows = model.samples(made, {"state": ("state", [-1, 2])}, 2, "zero")
    for name in ("state", "state_valid", "serial"):
        assert_describes(found[name], np.stack([window[name] for window in windows]))


def test_nan_is_reported_and_left_out():
    with pytest.warns(rr.RollregWarning, match="'x' has 4 NaN or infinite values"):
        found = stats_of([[np.nan, 1, np.nan], [2, 3, np.nan]], [[4, 5, np.inf]])
    assert found.nonfinite.tolist() == [1, 0, 3]
    assert_same([found.mean, found.quantile(0.5)], [np.array([3, 3, np.nan])] * 2)


def test_a_field_without_dimensions_has_empty_statistics():
    found = stats_of(np.zeros((4, 0)))
    assert found.mean.shape == found.quantile(0.5).shape == (0,)


def test_the_result_does_not_depend_on_the_number_of_cpus(monkeypatch):
    values, results = np.random.default_rng(0).normal(size=(3000, 3)), []
    for cpus in (1, 5):
        monkeypatch.setattr(threads, "usable_cpus", lambda cpus=cpus: cpus)
        with as_if_huge():
            found = stats_of(values)
        results.append([found.mean, found.std])
    assert_same(*results)


@pytest.mark.parametrize("cpus", [1, 2])
def test_an_error_never_passes_for_the_end_of_the_data(monkeypatch, cpus):
    def stop_at_500(steps):
        return next(iter([] if 500 in steps else [steps]))

    monkeypatch.setattr(threads, "usable_cpus", lambda: cpus)
    dataset = rr.from_episodes([{"x": np.arange(999)}]).map({"x": Apply(stop_at_500)})
    with as_if_huge(), pytest.raises(RuntimeError, match="StopIteration"):
        rr.stats(dataset)


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda ds: rr.stats(ds, ["text"]), "not real numbers"),
        (lambda ds: rr.stats(ds, ["tokens"]), "differs between episodes"),
        (lambda ds: rr.stats(ds.subset([])), "empty"),
        (lambda ds: rr.stats(ds)["state"].quantile(99), "from 0 to 1"),
        (lambda ds: rr.stats(ds)["state"].quantile(np.nan), "from 0 to 1"),
    ],
)
def test_what_has_no_statistics_is_explained(dataset, use, cause):
    with pytest.raises(rr.UsageError, match=cause):
        use(dataset)


def test_the_command(tmp_path, dataset, made):
    rr.convert(dataset, tmp_path, "packed")
    values = joined(made, "state").astype("f8")
    found = json.loads(cli("stats", tmp_path, "--fields", "state", "-q", 0.99, "--json").stdout)
    wanted = {"mean": values.mean(0), "std": values.std(0), "q0.99": np.quantile(values, 0.99, 0)}
    assert (list(found), found["state"]["count"]) == (["state"], 30)
    assert_same({key: np.array(found["state"][key]) for key in wanted}, wanted, rtol=1e-12)
    assert f"{values.mean(0)[1]:.5g}" in cli("stats", tmp_path).stdout
    assert "serial, state" in cli("stats", tmp_path, "--fields", "stat", code=2).stderr


@pytest.mark.filterwarnings("error")
def test_values_near_the_limit_of_float64_keep_their_mean():
    values = np.array([[-1.5e308, 1e308, 1], [1.5e308, 1e308, 2], [1.5e308, 1e308, 3]])
    merged = kernels.moments(values[:1]).merge(kernels.moments(values[1:]))
    for found in (kernels.moments(values), merged):
        np.testing.assert_allclose(found.mean, [0.5e308, 1e308, 2], rtol=1e-15)
        assert found.squares.tolist() == [np.inf, 0, 2]


def test_an_image_without_pixels_gives_nan():
    found = rr.stats(rr.from_episodes([{"x": np.zeros((2, 0, 4, 3), np.uint8)}]))["x"]
    assert np.isnan([found.mean, found.quantile(0.5)]).all()


def test_only_the_fields_that_are_asked_for_come_with_their_names():
    data = rr.from_episodes([{"action": np.eye(2)}], meta={"names": {"action": ["elbow", "grip"]}})
    found = rr.stats(data.windows({"action": [0, 1]}, pad="edge"), ["action"])
    assert {name: each.names for name, each in found.items()} == {"action": ("elbow", "grip")}
