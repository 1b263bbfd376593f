"""For any chain of views, a saved pipeline observes what training saw, and undoes its actions."""

import numpy as np
import pytest

import rollreg as rr
from rollreg import transforms as tf
from rollreg.testing import assert_same

LENGTH = 6
POSE = ["x", "y", "z", "roll", "pitch", "yaw"]
NAMES = {"action": [*POSE, "grip"], "state": ["force", *POSE, "grip"]}
# Each random transform, and what is left of it without the randomness.
AUGMENTATIONS = [
    ([], []),
    ([tf.Resize(10), tf.RandomCrop(7)], [tf.Resize(10), tf.CenterCrop(7)]),
    ([tf.ColorJitter(0.4), tf.RandomCrop(12, padding=2)], [tf.CenterCrop(12)]),
    ([tf.RandomResizedCrop(5, scale=(0.2, 0.3), ratio=(0.5, 2))], [tf.CenterCrop(6), tf.Resize(5)]),
]


def recorded(rng):
    action, state = rng.uniform(-0.7, 0.7, (LENGTH, 7)), rng.uniform(-0.7, 0.7, (LENGTH, 8))
    action[:, -1] = rng.integers(2, size=LENGTH)
    return {
        "image": rng.integers(0, 256, (LENGTH, 12, 12, 3), "u1"),
        "state": state.astype("f4"),
        "speed": rng.random(LENGTH, "f4"),
        "task": np.array([f"step {t}" for t in range(LENGTH)], object),
        "action": action.astype("f4"),
    }


def chained(steps, rng, images):
    """Return a random chain of views, whose operations come before or after the windows."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def scaled(view, field):
        width = view.specs[field].shape[-1]
        return view.map({field: tf.Normalize(rng.normal(size=width), rng.uniform(1, 2, width))})

    def windowed(view):
        past = [0], [-1, 0], [-4, -2, 0], 0
        chunk = pick(range(3), range(-1, 2), [0])
        offsets = {"image": pick(*past), "state": pick(*past), "action": chunk, "task": pick(*past)}
        return view.windows(offsets | {"before": ("speed", -1)}, pad=pick("edge", "zero"))

    form = pick("euler_xyz", "rotvec", "quat_wxyz", "rot6d_columns", "matrix")
    rotation = {
        name: tf.Rotation("euler_xyz", form, start=NAMES[name].index("roll")) for name in NAMES
    }
    relative = pick(
        tf.Relative("action", "state", skip="grip", wrap="yaw" if form == "euler_xyz" else ()),
        tf.RelativePose("action", "state", form, "x"),
        None,
    )
    pixels = pick([], [tf.NormalizePixels(0.5, 0.25, channels_first=True)], [tf.Flip()])
    operations = [
        lambda view: view.map({"image": [*images, *pixels], "action": tf.Binarize("grip")}),
        lambda view: view.map(rotation),
        lambda view: view.map_samples(relative) if relative else view,
        lambda view: scaled(scaled(view, "action"), "state"),
        lambda view: view.select_dims({"action": ["none", *view.meta["names"]["action"][::-1]]}, 0),
        lambda view: view.map({"action": [tf.PadTo(20), tf.Clip(-99, 99)], "state": tf.Cast("f2")}),
    ]
    operations[3:] = [operation for operation in operations[3:] if rng.random() < 0.7]
    operations.insert(rng.integers(3 if relative else len(operations) + 1), windowed)
    for operation in operations:
        steps = operation(steps)
    return steps.rename(pick({}, {"image": "camera", "state": "proprio"}))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_observe_gives_trainings_sample_and_act_the_stored_actions(seed, tmp_path):
    episodes = [recorded(np.random.default_rng([seed, number])) for number in range(2)]
    steps = rr.from_episodes(episodes, meta={"names": NAMES})
    training, plain = (
        chained(steps, np.random.default_rng(seed), images) for images in AUGMENTATIONS[seed % 4]
    )
    training.pipeline().save(tmp_path / "pipeline.json")
    pipeline = rr.Pipeline.load(tmp_path / "pipeline.json") if seed % 3 else training.pipeline()
    assert set(pipeline.inputs) == {"image", "state", "speed", "task"}
    offsets = np.array(plain.samples.fields["action"].offsets)
    for number, episode in enumerate(episodes):
        pipeline.reset()
        for t in range(LENGTH):
            sample = plain[number * LENGTH + t]
            observed = pipeline.observe({name: episode[name][t] for name in pipeline.inputs})
            later = {"action", "action_valid"} if offsets.max() else {"action"}
            assert observed.keys() == sample.keys() - later
            assert_same(observed, {name: sample[name] for name in observed})
            real = sample["action_valid"]
            found = pipeline.act(sample["action"])[real]
            assert_same(found, episode["action"][t + offsets[real]], atol=1e-5)
