"""Functions of whole samples, `Relative`, and what comes after them."""

import pickle

import numpy as np
import pytest

import rollreg as rr
from rollreg.dataset.state import State
from rollreg.samples.base import Wrapping
from rollreg.testing import assert_same
from rollreg.transforms import Normalize, NormalizePixels, PadTo, Pool, RandomCrop, Relative

RNG = np.random.default_rng(0)
STATE, ACTION = RNG.normal(3, 1, (2, 5, 3)).astype("f4")
IMAGE = RNG.integers(1, 256, (5, 6, 6, 3), "u1")
STEPS = rr.from_episodes([{"state": STATE, "action": ACTION, "image": IMAGE}])
ROWS = np.arange(5)[:, None] + np.arange(3)
REAL = ROWS < 5


@pytest.mark.parametrize("state_window", [{}, {"state": [-1, 0, 1]}])
@pytest.mark.parametrize("pad", ["edge", "zero"])
def test_relative_subtracts_the_anchor_and_keeps_zero_padding(pad, state_window):
    relative = Relative("action", to="state", skip=[-1])
    view = STEPS.windows({"action": range(3)} | state_window, pad=pad).map_samples(relative)
    absolute = ACTION[ROWS.clip(max=4)]
    wanted = absolute - (STATE * np.float32([1, 1, 0]))[:, None]
    wanted[~REAL & (pad == "zero")] = 0
    assert_same(view[:]["action"], wanted)
    assert_same(relative.inverse(wanted, STATE)[REAL], absolute[REAL], atol=1e-6)
    assert_same(relative.inverse(wanted[1], STATE[1]), absolute[1], atol=1e-6)

    scale = Normalize.from_stats(rr.stats(view, ["action"], pooled=True)["action"])
    assert_same(scale.center, wanted[REAL].astype("f8").mean(0), atol=1e-12)
    scaled = view.map({"action": [scale, PadTo(4)]}).select("action")[:]["action"]
    assert_same(scaled[REAL][:, :3], scale(wanted[REAL]))
    assert scaled[~REAL].any() == (pad == "edge")


def test_relative_without_a_window_on_unsigned_scalars_does_not_wrap():
    steps = rr.from_episodes([{"a": np.uint8([1, 5]), "b": np.uint8([2, 3])}])
    assert steps.map_samples(Relative("a", to="b"))[:]["a"].tolist() == [-1, 2]
    pairs = steps.windows({"a": [0, 1]}, pad="edge").map_samples(Relative("a", to="b"))
    assert pairs[:]["a"].tolist() == [[-1, 3], [2, 2]]


def test_a_function_may_add_rename_and_drop_fields():
    def reshape(batch):
        return {"chunk": batch["action"], "image": batch["image"], "size": batch["state"].sum(1)}

    view = STEPS.windows({"action": range(3), "image": [0]}, pad="zero").map_samples(reshape)
    assert [str(spec) for spec in view.specs.values()] == [
        "float32 (3, 3)",
        "uint8 (1, 6, 6, 3) image",
        "float32 ()",
    ]
    view = view.map(
        {"chunk": Normalize(-1, 1), "image": NormalizePixels(0, 1, channels_first=True)}
    )
    batch = pickle.loads(pickle.dumps(view))[:]
    assert_same(batch["chunk"], (ACTION[ROWS.clip(max=4)] + 1) * REAL[..., None])
    assert_same(batch["image"][:, 0], np.moveaxis(IMAGE, 3, 1) / np.float32(255))
    assert rr.stats(view, pooled=True)["chunk"].count == REAL.sum()
    assert {name: len(values) for name, values in view.take([]).items()} == dict.fromkeys(batch, 0)


def test_fields_that_a_function_returns_do_not_share_memory():
    batch = STEPS.map_samples(lambda b: {"a": b["state"], "b": b["state"], "c": b["state"][:, 0]})[
        :
    ]
    batch["a"][:] = 0
    assert_same([batch["b"], batch["c"]], [STATE, STATE[:, 0]])


def test_a_transform_that_reads_a_mask_sees_the_functions_result():
    tokens = rr.from_episodes([{"x": ACTION[..., None], "mask": np.ones((5, 3), bool)}])
    view = tokens.map_samples(lambda batch: batch | {"mask": batch["mask"] & [True, False, False]})
    assert_same(view.map({"x": Pool("max", "mask")}).select("x")[:]["x"], ACTION[:, :1])


def test_a_random_transform_after_a_function_moves_a_window_together():
    frames = STEPS.select("image").windows({"image": [0, 0]}).map_samples(dict)
    crops = frames.map({"image": RandomCrop(2)}).take([0] * 30)["image"]
    assert_same(crops[:, 0], crops[:, 1])
    assert len({crop.tobytes() for crop in crops}) > 5


def test_each_function_has_random_numbers_of_its_own():
    def noise(name):
        return lambda batch, rng: batch | {name: rng.random(len(batch["state"]))}

    loader = STEPS.map_samples(noise("a")).map_samples(noise("b")).batches(2)
    drawn = [batch[name] for _ in range(2) for batch in loader for name in "ab"]
    assert len(np.unique(np.concatenate(drawn))) == 20


def test_pooled_statistics_leave_padding_out_of_images_and_quantiles():
    view = STEPS.windows({"image": range(3), "action": range(3)}, pad="zero")
    found = rr.stats(view.select("image", "action"), pooled=True)
    assert_same(found["image"].mean, IMAGE[ROWS[REAL]].mean((0, 1, 2)), atol=1e-9)
    wanted = np.quantile(ACTION[ROWS[REAL]].astype("f8"), [0.1, 0.9], axis=0)
    assert_same(found["action"].quantile([0.1, 0.9]), wanted, atol=1e-12)
    assert rr.stats(view)["action"].mean.shape == (3, 3)


def test_a_new_kind_of_sample_needs_only_the_protocol():
    class Reversed(Wrapping):
        def read(self, indices, context):
            return self.parent.read(len(self) - 1 - indices, context)

    parent = STEPS.samples
    view = STEPS._with(State(STEPS.view, Reversed(parent, parent.fields)))
    view = view.rename({"state": "s"}).map({"s": Normalize(1, 1)}).select("s")
    loader = view.batches(5)
    loader.load_state_dict(loader.state_dict())
    assert_same(list(loader), [{"s": STATE[::-1] - 1}])
    assert_same(rr.stats(view)["s"].max, (STATE - 1).max(0).astype("f8"))


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (Relative("action", to="stat"), "unknown field 'stat'"),
        (Relative("action", to="image"), "'action' relative to 'image'"),
        (Relative("state", to="action"), "lacks the anchor"),
        (Relative("action", to="state", skip=[3]), r"skip=\[3\].*'action'"),
        (lambda batch: None, "has to return a dict"),
        (lambda batch: {"first": batch["state"][0, :2]}, "'first'"),
        (lambda batch: {"total": batch["state"].sum()}, "'total'"),
        (Normalize(0, 1), "pass it to map"),
        ("relative", "takes SampleTransforms and functions"),
    ],
)
def test_a_mistake_is_explained_when_the_view_is_made(transform, cause):
    with pytest.raises(rr.UsageError, match=cause):
        STEPS.windows({"action": [1, 2]}).map_samples(transform)


def test_a_function_whose_result_changes_its_shape_is_refused():
    view = STEPS.map_samples(lambda batch: {"square": np.eye(len(batch["state"]))})
    with pytest.raises(rr.UsageError, match=r"'square' at first, but now"):
        view[:]
