"""A pipeline that uses every kind of view, with random goals and random transforms."""

import numpy as np

import rollreg as rr
from rollreg.transforms import ColorJitter, PadTo, RandomCrop, Relative


def recordings(seed):
    rng = np.random.RandomState(seed)  # Its stream is frozen, and stored states depend on it.
    return rr.from_episodes(
        [
            {
                "image": rng.randint(0, 256, (steps, 8, 8, 3)).astype("u1"),
                "state": rng.randint(0, 64, (steps, 2)).astype("f4"),
            }
            for steps in (5, 9)
        ]
    )


def random_pipeline(size=None):
    """A mixture of 24 samples by default. From 48, each pass has all those of its parts."""

    def prepared(demos):
        steps = demos.keep_steps(lambda episode: slice(1, None))
        steps = steps.derive({"action": lambda episode: episode["state"].cumsum(0)})
        offsets = {"image": [-1, 0], "action": range(3), "goal": ("image", rr.Future())}
        chunks = steps.windows(offsets, pad="edge").map_samples(Relative("action", to="state"))
        pixels = [RandomCrop(4), ColorJitter(brightness=0.2)]
        return chunks.map({"image": pixels, "goal": pixels, "action": PadTo(3)})

    parts = {"a": prepared(recordings(0)), "b": prepared(recordings(1))}
    return rr.mix(parts, {"a": 3, "b": 1}, size=size)
