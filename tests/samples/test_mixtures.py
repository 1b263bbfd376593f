"""A mixture gives each part its share, and goes through each without replacement."""

import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.kernels.mixing import place_in_parts
from rollreg.testing import assert_same
from rollreg.transforms import Normalize, PadTo, Relative


def part(size, first=0, **more):
    return rr.from_episodes([{"x": first + np.arange(size)} | more])


def drawn(batches):
    batches = list(batches)
    return [np.concatenate([batch[name] for batch in batches]) for name in ("dataset", "x")]


@settings(max_examples=60)
@given(
    parts=st.lists(st.tuples(st.integers(1, 40), st.integers(0, 5)), min_size=1, max_size=5),
    size=st.integers(1, 60),
    shuffle=st.booleans(),
)
def test_each_pass_has_the_shares_and_goes_on_where_the_last_stopped(parts, size, shuffle):
    sizes, weights = map(np.array, zip(*parts, strict=True))
    weights[0] += 1
    named = {str(i): part(n, 100 * i) for i, n in enumerate(sizes)}
    loader = rr.mix(named, weights.tolist(), size=size).batches(7, shuffle=shuffle)
    seen = Counter()
    for _ in range(4):
        labels, values = drawn(loader)
        assert_same(values // 100, labels)
        counts = np.bincount(labels, minlength=len(sizes))
        assert counts.sum() == size
        assert (abs(counts - size * weights / weights.sum()) < 1).all()
        seen.update(values.tolist())
        for i, n in enumerate(sizes):
            assert np.ptp([seen[100 * i + sample] for sample in range(n)]) <= 1


def test_by_default_a_pass_has_every_sample_once():
    both = rr.mix({"a": part(5), "b": part(20, 100)})
    assert sorted(both[:]["x"].tolist()) == [*range(5), *range(100, 120)]
    assert both[:]["dataset"].reshape(5, 5).sum(1).tolist() == [4] * 5
    assert both.meta["datasets"] == ["a", "b"]
    assert "25 samples" in repr(both)


def test_a_small_share_is_drawn_from_all_over_a_large_part_and_changes_with_the_seed():
    both = rr.mix({"large": part(100_000), "small": part(10)}, [1, 1], size=2000)
    (labels, first), (others, second) = (drawn(both.batches(500, seed=seed)) for seed in (0, 1))
    assert np.histogram(first[labels == 0], 10, (0, 100_000))[0].min() > 60
    assert len(np.intersect1d(first[labels == 0], second[others == 0])) < 50


def test_the_order_of_draws_is_fixed_for_good():
    keys, passes = np.array([1, 2], "u8"), np.array([0, 0, 0, 0, 0, 3], "u8")
    found = place_in_parts(np.arange(6), passes, np.array([4, 2]), np.array([1000, 2]), keys)
    assert [(part, places.tolist(), own.tolist()) for part, places, own in found] == [
        (0, [1, 2, 4, 5], [936, 534, 232, 542]),
        (1, [0, 3], [0, 1]),
    ]


def test_steps_run_through_passes_across_ranks_and_epochs():
    both = rr.mix({"large": part(60), "small": part(2, 100)}, [1, 1], size=10)
    loaders = [both.batches(4, shuffle=True, steps=3, shard=(rank, 2)) for rank in range(2)]
    values = np.concatenate([drawn(loader)[1] for _ in range(5) for loader in loaders])
    assert sorted(values[values < 100].tolist()) == list(range(60))


def test_parts_keep_their_own_windows_and_transforms():
    steps = part(4, 1, state=np.arange(4.0)).map({"x": Normalize(0, 1)})
    edge = steps.windows({"x": [0, 1]}, pad="edge").map_samples(Relative("x", to="state"))
    zero = steps.windows({"x": [-1, 0]}, pad="zero").map_samples(lambda b: b | {"x": b["x"] * 2.0})
    zero = zero.map_samples(lambda batch: batch | {"x": batch["x"].astype("f8")})
    both = rr.mix({"edge": edge, "zero": zero}).map({"x": Normalize(-1, 1)}).rename({"x": "y"})
    batch = pickle.loads(pickle.dumps(both))[:]
    assert batch["y"][batch["dataset"] == 0].tolist() == [[2, 3], [2, 3], [2, 3], [2, 2]]
    assert batch["y"][batch["dataset"] == 1].tolist() == [[0, 3], [3, 5], [5, 7], [7, 9]]
    assert rr.stats(both, ["y"], pooled=True)["y"].count == 14


def test_a_mixture_of_mixtures_needs_the_inner_label_renamed():
    inner = rr.mix({"a": part(2), "b": part(2, 10)})
    with pytest.raises(rr.UsageError, match="'dataset'"):
        rr.mix({"inner": inner})
    outer = rr.mix({"inner": inner.rename({"dataset": "lab"}), "c": part(4, 20)}, fill="zero")[:]
    assert sorted(outer["x"].tolist()) == [0, 1, 10, 11, 20, 21, 22, 23]
    assert_same(outer["lab"] == 1, outer["x"] // 10 == 1)


def test_a_field_that_a_part_lacks_is_zero_and_marked():
    rich = part(2, force=np.ones((2, 2)), note=["a", "b"])
    both = rr.mix({"poor": part(2, 10), "rich": rich}, fill="zero")
    batch = both.map({"force": [Normalize(-1, 1), PadTo(3)]})[:]
    present = batch["dataset"] == 1
    assert_same([batch["force_present"], batch["note_present"]], [present, present])
    assert batch["force"][present].tolist() == [[2, 2, 0]] * 2
    assert (batch["force"][~present].any(), batch["note"][~present].tolist()) == (False, ["", ""])
    assert "x_present" not in batch
    assert rr.stats(both, ["force"], pooled=True)["force"].mean.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [
        (part(2, y=[1, 2]), {}, "'y'.*'b' has.*'a' lacks"),
        (part(2).windows({"x": [0]}), {}, r"'x'.*\(\) in 'a'.*\(1,\) in 'b'"),
        (part(2).map({"x": Normalize(0, 1)}), {"fill": "zero"}, "'x'.*int64.*float32"),
        (part(2), {"weights": {"a": 1, "b": -1}}, "weight of 'b'"),
        (part(2), {"weights": {"a": 1, "b": float("nan")}}, "weight of 'b'"),
        (part(2), {"weights": {"a": 1, "b": float("inf")}}, "weight of 'b'"),
        (part(2), {"weights": {"a": 1}}, "'b' has no weight"),
        (part(2), {"weights": {"a": 1, "b": 1, "c": 1}}, "unknown part 'c'"),
        (part(2), {"weights": [1]}, "each of a, b"),
        (part(2), {"weights": [0, 0]}, "above 0"),
        (part(0), {"weights": [1, 1]}, "'b' has no samples"),
        (part(2), {"size": 0}, "size"),
        (part(2), {"size": 2**40}, "at most"),
        (part(2), {"fill": "edge"}, "unknown fill"),
        ("a path", {}, "name: dataset"),
    ],
)
def test_a_mistake_names_the_field_or_the_part(other, options, cause):
    with pytest.raises(rr.UsageError, match=cause):
        rr.mix({"a": part(3), "b": other}, **options)


def test_numbers_get_the_wider_dtype_but_pixels_do_not():
    narrow, wide = (part(2, y=np.array([0.5, 0.1], dtype)) for dtype in ("f4", "f8"))
    batch = rr.mix({"narrow": narrow, "wide": wide})[:]
    assert_same(np.sort(batch["y"]), np.array([0.1, np.float32(0.1), 0.5, 0.5]))
    raw = part(2, image=np.zeros((2, 4, 4, 3), "u1"))
    with pytest.raises(rr.UsageError, match=r"'image'.*other scales"):
        rr.mix({"raw": raw, "scaled": raw.map({"image": rr.transforms.NormalizePixels(0, 1)})})


def test_reads_by_index_cover_a_large_part_in_time_but_statistics_do_not_change():
    both = rr.mix({"large": part(40), "small": part(2, 100)}, [1, 1], size=10)
    seen = {x for _ in range(400) for x in both[:]["x"].tolist()}
    assert seen == {*range(40), 100, 101}
    assert len({float(rr.stats(both)["x"].mean) for _ in range(3)}) == 1
