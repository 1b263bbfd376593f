"""A pipeline on a robot: its inputs, its history, its parts, and what it refuses."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import rollreg as rr
from rollreg import transforms as tf
from rollreg.testing import assert_same

rng = np.random.default_rng(0)
EPISODE = {
    "image": rng.integers(0, 256, (5, 8, 8, 3), "u1"),
    "state": rng.random((5, 3), "f4"),
    "action": rng.random((5, 3), "f4"),
    "reward": rng.random(5, "f4"),
}
STEPS = rr.from_episodes([EPISODE], meta={"fps": 10, "names": {"action": list("abc")}})
RELATIVE = STEPS.windows({"state": [-1, 0], "action": range(2)}, pad="edge").map_samples(
    tf.Relative("action", "state")
)


def live(t, **changes):
    return {"image": EPISODE["image"][t], "state": EPISODE["state"][t]} | changes


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"image": EPISODE["image"][1]}, "lacks the input 'state'"),
        (live(1, state=np.zeros(3)), r"'state' was float32 \(3,\) in training, but is float64"),
        (live(1, state=[1, 2]), r"'state'.*but is float32 \(2,\)"),
        (live(1, image=EPISODE["image"][:1]), "'image'.*but is uint8 .1, 8"),
        (live(1, image=None), "'image'"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_by_name_and_does_not_count(step, cause):
    pipeline = RELATIVE.pipeline()
    pipeline.observe(live(0))
    with pytest.raises(rr.UsageError, match=cause):
        pipeline.observe(step)
    assert_same(pipeline.observe(live(2))["state"], EPISODE["state"][[0, 2]])


def test_neither_a_reused_buffer_nor_a_changed_result_reaches_the_history():
    pipeline, buffer = RELATIVE.pipeline(), EPISODE["state"][0].copy()
    first = pipeline.observe(live(0, state=buffer))
    buffer[:], first["state"][:] = 7, 8
    assert_same(pipeline.act(np.zeros(3, "f4")), EPISODE["state"][0])
    assert_same(pipeline.observe(live(1))["state"], EPISODE["state"][:2])
    assert not np.shares_memory(first["image"], EPISODE["image"])


def test_what_a_step_brings_about_is_no_input_but_is_passed_on():
    pipeline = STEPS.pipeline()
    assert (list(pipeline.inputs), pipeline.fps) == (["image", "state"], 10)
    assert_same(pipeline.observe({name: values[2] for name, values in EPISODE.items()}), STEPS[2])


def test_a_derived_field_is_an_input_and_nested_steps_are_flattened():
    steps = rr.from_episodes([{"obs/x": [1, 2]}]).derive({"time": lambda e: e["obs/x"] / 2})
    pipeline = steps.rename({"obs/x": "x"}).pipeline()
    assert pipeline.observe({"obs": {"x": 3}, "time": 0.5}) == {"x": 3, "time": 0.5}
    assert list(pipeline.inputs) == ["obs/x", "time"]


def test_an_earlier_action_comes_with_the_next_step():
    samples = STEPS.select("action").windows({"last": ("action", [-2, -1])}, pad="zero")
    pipeline = samples.pipeline()
    for t in range(4):
        observed = pipeline.observe({}, previous={"action": EPISODE["action"][t - 1]})
        assert_same(observed["last"], samples[t]["last"])
    with pytest.raises(rr.UsageError, match=r"'action'.*previous="):
        pipeline.observe({})


def test_a_goal_is_a_step_of_its_own():
    samples = STEPS.windows({"goal": ("image", rr.Last())}).map({"goal": tf.Resize(4)})
    pipeline = samples.pipeline()
    assert pipeline.observe(live(0)).keys() == {"image", "state"}
    assert_same(pipeline.observe(live(0), goal=live(4))["goal"], samples[0]["goal"])


def test_transitions_give_their_stacked_observation():
    samples = rr.transitions(
        STEPS.map({"state": tf.Normalize(1, 2)}), observation="state", stack=2, terminal=False
    )
    pipeline = samples.pipeline()
    for t in range(3):
        assert_same(pipeline.observe(live(t)), {"observation": samples[t]["observation"]})


@pytest.mark.parametrize("chosen", [(), (0,), (slice(1),), (None,)])
def test_act_takes_a_chunk_a_part_of_it_or_a_batch(chosen):
    pipeline = RELATIVE.pipeline()
    with pytest.raises(rr.UsageError, match="observe first"):
        pipeline.act(np.zeros((2, 3)))
    pipeline.observe(live(2))
    assert_same(
        pipeline.act(RELATIVE[2]["action"][chosen]), EPISODE["action"][2:4][chosen], atol=1e-6
    )
    with pytest.raises(rr.UsageError, match=r"values are \(3, 2\)"):
        pipeline.act(np.zeros((3, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_act_takes_torch(dtype):
    import torch

    output = torch.full((2, 3), 0.5, dtype=getattr(torch, dtype), requires_grad=True)
    found = STEPS.map({"action": tf.Normalize(1, 4)}).pipeline().act(output)
    assert_same(found, np.full((2, 3), 3, "f4"))


def test_act_gives_only_the_chosen_dimensions_in_the_sources_order():
    scaled = STEPS.map({"action": tf.Normalize([1, 2, 3], 2)})
    samples = scaled.select_dims({"action": ["c", "z", "a"]}, fill=0)
    assert_same(
        samples.pipeline().act(samples[1]["action"]), EPISODE["action"][1, [0, 2]], atol=1e-6
    )


def test_joined_fields_are_observed_and_undone_part_by_part():
    steps = rr.from_episodes(
        [{"q": [[1.0, 2]], "g": [3.0], "action/q": [[4.0, 5]], "action/g": [6.0]}]
    )
    steps = steps.map({"action/g": tf.Normalize(1, 2)}).concat_fields(["q", "g"], "state")
    samples = steps.concat_fields(["action/q", "action/g"], "action")
    pipeline = samples.pipeline()
    assert_same(pipeline.observe({"q": [1, 2], "g": 3})["state"], samples[0]["state"])
    assert pipeline.act(samples[0]["action"]).tolist() == [4, 5, 6]


def test_a_part_of_a_mixture_has_its_own_statistics_order_and_constants():
    other = STEPS.select("state", "action").with_meta(names={"action": list("cba")})
    mixture = rr.mix(
        {"own": STEPS, "other": other.map({"action": tf.Normalize(5, 2)})}, fill="zero"
    )
    with pytest.raises(rr.UsageError, match=r"own.*other.*part="):
        mixture.pipeline()
    pipeline, sample = mixture.pipeline("other"), mixture[int(mixture[:]["dataset"].argmax())]
    observed = pipeline.observe({"state": EPISODE["state"][0]})
    assert observed.keys() == sample.keys() - {"action"}
    assert_same(observed, {name: sample[name] for name in observed})
    batch = mixture[:]
    assert_same(pipeline.act(batch["action"][batch["dataset"] == 1]), EPISODE["action"], atol=1e-6)
    with pytest.raises(rr.UsageError, match="there is none"):
        STEPS.pipeline("own")


def test_concatenated_parts_have_to_agree_unless_one_is_chosen():
    reordered = rr.concat([STEPS, STEPS.with_meta(names={"action": list("cba")})])
    assert [reordered.pipeline(part).act([1, 2, 3]).tolist() for part in (None, 1)] == [
        [1, 2, 3],
        [3, 2, 1],
    ]
    both = rr.concat([STEPS.map({"action": tf.Normalize(center, 1)}) for center in (1, 2)])
    with pytest.raises(rr.UsageError, match=r"'action' differently.*part="):
        both.pipeline()
    assert both.pipeline(1).act([0, 0, 0]).tolist() == [2, 2, 2]


def test_frames_of_any_size_get_the_central_crop_of_their_own():
    steps = rr.from_episodes([{"image": EPISODE["image"]}, {"image": EPISODE["image"][:, :6]}])
    crop = tf.RandomResizedCrop(3, scale=(0.25, 0.25))
    found = steps.map({"image": [crop, tf.ColorJitter(0.5)]}).pipeline().observe(live(0))
    assert_same(found["image"], tf.Resize(3)(EPISODE["image"][:1, 2:6, 2:6])[0])


def test_a_users_function_runs_but_is_neither_saved_nor_undone(tmp_path):
    doubled = STEPS.map({"state": tf.Apply(lambda x: 2 * x), "action": tf.Apply(np.negative)})
    added = RELATIVE.map_samples(lambda batch: batch | {"sum": batch["state"].sum((1, 2))})
    for samples, name in ((doubled, "state"), (added, "sum")):
        assert_same(samples.pipeline().observe(live(0))[name], samples[0][name])
        with pytest.raises(rr.UsageError, match=f"'{name}'.*no registered name"):
            samples.pipeline().save(tmp_path / "pipeline.json")
    assert not list(tmp_path.iterdir())
    with pytest.raises(rr.UsageError, match=r"'action'.*cannot be undone"):
        doubled.pipeline().act([1, 2, 3])


def test_a_users_randomness_is_refused_unless_it_says_what_remains():
    class Dropout(tf.SampleTransform):
        reads = writes = ("state",)

        def __call__(self, batch, rng):
            return {"state": batch["state"] * (rng.random() < 0.5)}

    noisy = STEPS.map({"state": tf.Apply(lambda x, rng: x + rng.random())})
    for samples in (noisy, STEPS.map_samples(Dropout())):
        with pytest.raises(rr.UsageError, match=r"'state'.*is random"):
            samples.pipeline()
    Dropout.without_randomness = lambda self: None
    assert_same(STEPS.map_samples(Dropout()).pipeline().observe(live(0)), live(0))


@dataclass(frozen=True)
class Shift(rr.Transform):
    by: float

    def spec(self, step):
        return step

    def apply(self, data, take, out, put):
        out[put] = data[take] + self.by

    def undo(self, values, step):
        return values - self.by


@pytest.mark.parametrize("make", [Shift, lambda by: Shift(by)])
def test_a_plugins_transform_is_saved_by_its_name(make, tmp_path):
    registry, file = rr.Registry(discover=False), tmp_path / "new" / "pipeline.json"
    registry.register(rr.NamedTransform("shift", make, "Add a number"))
    STEPS.map({"action": Shift(2.0)}).pipeline().save(file, registry=registry)
    assert rr.Pipeline.load(file, registry=registry).act([2, 3, 4]).tolist() == [0, 1, 2]
    with pytest.raises(rr.DataError, match="plugin with the transform 'shift'"):
        rr.Pipeline.load(file, registry=rr.Registry(discover=False))


def test_it_pickles_with_its_history():
    pipeline = RELATIVE.pipeline()
    pipeline.observe(live(0))
    assert_same(
        pickle.loads(pickle.dumps(pipeline)).observe(live(1))["state"], EPISODE["state"][:2]
    )


def test_a_write_in_place_is_repeated_though_it_leaves_the_first_sample_alone():
    def double(batch):
        batch["state"] *= 2
        return batch

    data = rr.from_episodes([{"state": [[0.0], [1.0]], "action": [[0.0], [1.0]]}])
    pipeline = data.map_samples(double).pipeline()
    assert pipeline.observe({"state": [3.0]})["state"].tolist() == [6.0]
    assert pipeline.act([3.0]).tolist() == [3.0]


DELTAS = STEPS.select("state", "action", "reward").with_roles({"action": "action:delta"})


@pytest.mark.parametrize(
    "view",
    [
        lambda steps: steps.resample(5),
        lambda steps: steps.resample(5).map({"action": tf.Normalize(1, 2)}),
        lambda steps: steps.map({"action": [tf.Normalize(0, 2), tf.PadTo(4)]}).resample(5),
        lambda steps: rr.concat([steps.resample(5), steps.with_meta(fps=5)]),
    ],
)
def test_earlier_actions_and_rewards_are_those_of_resampled_steps(view, tmp_path):
    samples = view(DELTAS).windows({"action": [-2, -1], "reward": -1}, pad="zero")
    samples.pipeline().save(tmp_path / "pipeline.json")
    pipeline, steps = rr.Pipeline.load(tmp_path / "pipeline.json"), DELTAS.resample(5)
    for t in range(3):
        observed = pipeline.observe({"state": steps[t]["state"]}, previous=steps[t - 1])
        assert_same(observed, samples[t], atol=1e-6)


def test_an_earlier_sum_of_integers_has_trainings_dtype():
    steps = rr.from_episodes([{"reward": np.array([1, 2, 3], "i1")}], meta={"fps": 2})
    samples = steps.resample(1).windows({"reward": [-1]}, pad="zero")
    (pipeline := samples.pipeline()).observe({})
    assert_same(pipeline.observe({}, previous={"reward": 3}), samples[1])


def test_a_sum_of_mapped_steps_is_refused_where_mapping_the_sum_would_differ():
    clipped = DELTAS.map({"action": tf.Clip(0, 0.5)}).resample(5)
    assert_same(clipped.pipeline().act(clipped[0]["action"]), clipped[0]["action"])
    shifted = DELTAS.map({"action": tf.Normalize(1, 2)}).resample(5, hold=[])
    for samples in (clipped.windows({"before": ("action", -1)}), shifted):
        with pytest.raises(rr.UsageError, match="call resample before map"):
            samples.pipeline()
