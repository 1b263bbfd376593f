"""Combinations of views in which a wrong batch would look like a right one."""

import pickle

import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import ArrayColumn
from rollreg.testing import assert_same
from rollreg.transforms import Apply, Cast, Normalize, RandomCrop, Relative

STATE = np.arange(10.0, 60, 10)[:, None]
ARM = rr.from_episodes([{"state": STATE, "action": STATE + 1}])
RELATIVE = Relative("action", to="state")


def of_part(mixture, number, field):
    batch = mixture[:]
    return batch[field][batch["dataset"] == number]


def test_a_filled_field_stays_zero_and_out_of_pooled_statistics_after_functions():
    mixture = rr.mix({"a": ARM, "b": ARM.select("state")}, fill="zero")
    same = mixture.map_samples(dict)
    for view in (mixture.map_samples(RELATIVE), same.map({"action": Normalize(5, 1)})):
        assert (of_part(view, 0, "action").all(), of_part(view, 1, "action").any()) == (True, False)
    assert rr.stats(same, ["action"], pooled=True)["action"].mean.tolist() == [31]


def test_each_part_keeps_its_own_kind_of_padding():
    parts = {pad: ARM.windows({"action": range(2)}, pad=pad) for pad in ("zero", "edge")}
    deltas = rr.mix(parts).map_samples(RELATIVE)
    assert [of_part(deltas, part, "action")[-1, :, 0].tolist() for part in (0, 1)] == [
        [1, 0],
        [1, 1],
    ]


def test_the_steps_of_a_part_without_padding_are_all_valid():
    parts = {pad: ARM.windows({"action": range(2)}, pad=pad) for pad in ("zero", "drop")}
    assert of_part(rr.mix(parts, fill="zero"), 1, "action_valid").all()


def test_relative_refuses_an_anchor_that_moves_between_parts():
    parts = {"past": ARM.windows({"state": [-1, 0]}), "future": ARM.windows({"state": [0, 1]})}
    with pytest.raises(rr.UsageError, match="anchor"):
        rr.mix(parts).map_samples(RELATIVE)


def test_a_transform_after_a_function_never_zeroes_real_values():
    pairs = rr.from_episodes([{"x": [1.0, 2, 3]}]).windows({"x": [0, 1]}, pad="zero")
    turned = pairs.map_samples(lambda batch: {"x": batch["x"][:, ::-1]})
    assert turned.map({"x": Cast("float32")})[-1]["x"].tolist() == [0, 3]
    square = rr.from_episodes([{"x": np.ones((3, 2))}]).windows({"x": [0, 1]}, pad="zero")
    summed = square.map_samples(lambda batch: {"x": batch["x"].sum(1)})
    assert rr.stats(summed, pooled=True)["x"].mean.shape == (2,)


def test_a_new_field_of_a_windows_shape_is_a_window():
    pairs = ARM.windows({"action": range(2)}, pad="zero")
    view = pairs.map_samples(lambda batch: {"twice": 2 * batch["action"]})
    assert view.map({"twice": Normalize(2, 1)})[-1]["twice"].tolist() == [[100], [0]]
    assert rr.stats(view, pooled=True)["twice"].count == 9


def test_an_episode_that_is_cut_short_does_not_end_in_its_terminal():
    steps = np.arange(4)
    data = rr.from_episodes(
        [{"obs": steps, "next_obs": steps + 1, "acts": steps, "terminal": True}]
    )
    front, back = data.split(0.5, by="step")
    views = [front, data.keep_steps(lambda e: slice(3)), back, data.keep_steps(lambda e: [0, 3])]
    assert [rr.transitions(view)[:]["terminal"].sum() for view in views] == [0, 0, 1, 1]


def test_how_an_episode_ends_is_not_lost_by_renaming_or_joining():
    rlds = rr.from_episodes([{"obs": [1, 2, 3], "action": [0, 0, 0], "is_terminal": [0, 0, 1]}])
    renamed = rlds.rename({"is_terminal": "terminal"})
    assert rr.transitions(renamed)[:]["terminal"].tolist() == [False, True]
    assert rr.transitions(rr.concat([renamed] * 2))[:]["terminal"].tolist() == [False, True] * 2


def test_a_column_that_changes_its_rows_harms_no_other_field():
    class Shifted(ArrayColumn):
        def blocks(self, rows):
            rows += 1
            return super().blocks(rows % 4)

    data = rr.Dataset({"a": Shifted(np.arange(4)), "b": ArrayColumn(np.arange(4))})
    assert_same(data.take([0, 2]), {"a": np.array([1, 3]), "b": np.array([0, 2])})


class Stateful(ArrayColumn):
    def __getstate__(self):
        return dict(vars(self))


def test_a_copy_never_reads_the_originals_memory():
    values, rows = np.arange(5000.0), np.arange(5000)[::-1]
    data = rr.Dataset({"x": Stateful(values)})
    data.take(rows)
    copy = pickle.loads(pickle.dumps(data))
    values[:] = 0
    assert_same(copy.take(rows)["x"], rows.astype(float))


def test_a_random_function_draws_for_each_copy_of_a_step():
    noisy = ARM.map({"state": Apply(lambda x, rng: x + rng.random(x.shape))})
    batch = noisy.windows({"again": ("state", 0)}).take([0, 0])
    assert len(np.unique([batch["state"], batch["again"]])) == 4


def test_a_subclass_of_a_random_transform_runs_its_own_code():
    class Blank(RandomCrop):
        def apply(self, data, take, out, put, *others):
            out[put] = 7

    frames = rr.from_episodes([{"image": np.zeros((1, 4, 4, 3), "u1")}])
    assert (frames.map({"image": Blank(2)})[0]["image"] == 7).all()


def test_names_of_dimensions_follow_a_rename_after_windows():
    pairs = ARM.with_meta(names={"state": ["s"], "action": ["a"]}).windows({"action": [0]})
    swapped = pairs.rename({"state": "action", "action": "state"})
    assert swapped.meta["names"] == {"action": ["s"], "state": ["a"]}


def test_a_loader_can_still_be_made_by_its_class():
    options = {"shuffle": False, "seed": 0, "shard": (0, 1), "drop_last": False, "workers": None}
    assert_same(list(rr.Loader(ARM, 2, **options)), list(ARM.batches(2)))
