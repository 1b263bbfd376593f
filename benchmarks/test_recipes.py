"""The recipes of the manual beside plain loops, and what mixing, joining and small rows cost."""

from collections import deque
from itertools import chain

import numpy as np
import pytest

import rollreg as rr
from tests import recipes

MANUAL = recipes.from_the_manual()
SIDES = pytest.mark.parametrize("side", ["rollreg", "script"])
RNG = np.random.default_rng(0)


def epochs_of(loader):
    return lambda out: deque(loader, maxlen=0)


def plain_batches(samples, size, count):
    def run(out):
        for _ in range(count):
            chosen = [samples[i]() for i in RNG.integers(len(samples), size=size)]
            {name: np.stack([sample[name] for sample in chosen]) for name in chosen[0]}

    return run


def camera_episodes(count, steps, height, width):
    """Episodes in which every frame differs, and compresses about as a camera's does."""
    coarse = RNG.integers(30, 220, (height // 4 + steps, width // 4 + count, 3), "u1")
    scene = coarse.repeat(4, 0).repeat(4, 1) // 2 + RNG.integers(
        0, 8, (1, coarse.shape[1] * 4, 3), "u1"
    )
    return [
        {
            "image": np.stack([scene[t : t + height, e : e + width] for t in range(steps)]),
            "state": RNG.normal(size=(steps, 7)).astype("f4"),
            "action": RNG.normal(size=(steps, 7)).astype("f4"),
        }
        for e in range(count)
    ]


def with_stored_images(episodes, path, field):
    stored = (list(map(bytes, episode.encoded(field))) for episode in rr.open(path).episodes)
    return [e | {"image": images} for e, images in zip(episodes, stored, strict=True)]


@pytest.fixture(scope="module")
def two_rlds_sets(tmp_path_factory):
    paths, plain = {name: tmp_path_factory.mktemp(name) for name in "ab"}, []
    for path in paths.values():
        episodes = camera_episodes(4, 40, 256, 256)
        steps = rr.from_episodes(episodes).derive({"language_instruction": lambda e: "push"})
        steps = steps.rename({"image": "observation/image"})
        rr.convert({"train": steps}, path, "rlds", images="jpeg")
        plain += recipes.octo(with_stored_images(episodes, path, "observation/image"), 224, RNG)
    return paths, plain


@SIDES
def test_octo(measure, two_rlds_sets, side):
    paths, plain = two_rlds_sets
    loader = MANUAL["octo"](paths, None).batches(16, shuffle=True, steps=8)
    measure(
        "recipes/octo",
        side,
        epochs_of(loader) if side == "rollreg" else plain_batches(plain, 16, 8),
    )


@pytest.fixture(scope="module")
def lerobot_set(tmp_path_factory):
    path, episodes = tmp_path_factory.mktemp("arm"), camera_episodes(4, 40, 480, 640)
    steps = rr.from_episodes(episodes).rename({"image": "top", "state": "observation.state"})
    rr.convert(steps, path, "lerobot", fps=30, images="jpeg")
    return path, recipes.openpi(with_stored_images(episodes, path, "top"), 50, 224)


@SIDES
def test_openpi(measure, lerobot_set, side):
    path, plain = lerobot_set
    loader = MANUAL["openpi"](path, "top").batches(16, shuffle=True, steps=8)
    measure(
        "recipes/openpi",
        side,
        epochs_of(loader) if side == "rollreg" else plain_batches(plain, 16, 8),
    )


@SIDES
def test_diffusion_policy(measure, side):
    episodes = [{"img": e.pop("image").astype("f4"), **e} for e in camera_episodes(12, 100, 96, 96)]
    loader = MANUAL["diffusion_policy"](rr.from_episodes(episodes)).batches(
        64, shuffle=True, steps=24
    )
    plain = plain_batches(recipes.diffusion_policy(episodes, 84, RNG), 64, 24)
    measure("recipes/diffusion-policy", side, epochs_of(loader) if side == "rollreg" else plain)


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    """A million steps: as episodes, as flat arrays, and as a store."""
    episodes, path = recipes.control_episodes(1000, 999, RNG), tmp_path_factory.mktemp("control")
    rr.convert(rr.from_episodes(episodes), path, "packed")
    return episodes, recipes.end_to_end(episodes), rr.open(path)


def repeated(function, count):
    return lambda out: deque((function() for _ in range(count)), maxlen=0)


@SIDES
def test_iql(measure, control, side):
    _, flat, store = control
    loader, batch = MANUAL["iql"](store).batches(256, shuffle=True), recipes.iql(flat)
    plain = repeated(lambda: batch(RNG.integers(len(store), size=256)), len(loader))
    measure("recipes/iql", side, epochs_of(loader) if side == "rollreg" else plain)


@SIDES
def test_decision_transformer(measure, control, side):
    episodes, _, store = control
    loader = MANUAL["decision_transformer"](store.subset(slice(100))).batches(
        64, shuffle=True, steps=200
    )
    plain = plain_batches(recipes.decision_transformer(episodes[:100]), 64, 200)
    measure("recipes/decision-transformer", side, epochs_of(loader) if side == "rollreg" else plain)


@SIDES
def test_ogbench(measure, control, side):
    _, flat, store = control
    loader, batch = MANUAL["ogbench"](store).batches(1024, shuffle=True), recipes.ogbench(flat, RNG)
    plain = repeated(lambda: batch(1024), len(loader))
    measure("recipes/ogbench", side, epochs_of(loader) if side == "rollreg" else plain)


@pytest.mark.parametrize("side", ["rollreg", "numpy"])
def test_small_rows(measure, control, side):
    _, flat, store = control
    loader = store.batches(256, shuffle=True)

    def take():
        rows = RNG.integers(len(store), size=256)
        return {name: values.take(rows, 0) for name, values in flat.items()}

    run = epochs_of(loader) if side == "rollreg" else repeated(take, len(loader))
    measure("training/small-rows", side, run)


@pytest.mark.parametrize("side", ["rollreg", "numpy"])
def test_stacks_of_frames(measure, side):
    frames = RNG.integers(0, 256, (20_000, 84, 84), "u1")
    steps = rr.Dataset({"frame": rr.columns.ArrayColumn(frames)}, [1000] * 20)
    loader = steps.windows({"frame": range(4), "next": ("frame", range(1, 5))}).batches(
        32, shuffle=True
    )

    def take():
        rows = RNG.integers(len(frames) - 5, size=(32, 1)) + np.arange(4)
        return frames.take(rows, 0), frames.take(rows + 1, 0)

    run = epochs_of(loader) if side == "rollreg" else repeated(take, len(loader))
    measure("training/frame-stacks", side, run)


@pytest.mark.parametrize("side", ["rollreg", "one part"])
def test_fifty_parts(measure, control, side):
    store = control[2]
    parts = rr.concat(store.subset(slice(first, first + 20)) for first in range(0, 1000, 20))
    loader = (parts if side == "rollreg" else store).batches(256, shuffle=True)
    measure("training/fifty-parts", side, epochs_of(loader))


@pytest.mark.parametrize("side", ["rollreg", "its parts"])
def test_a_mixture_of_cameras(measure, two_rlds_sets, side):
    pixels = [rr.transforms.Resize(224), rr.transforms.NormalizePixels(0.5, 0.5)]
    parts = {
        name: rr.open(path).select("observation/image", "action").map({"observation/image": pixels})
        for name, path in two_rlds_sets[0].items()
    }
    views = [rr.mix(parts)] if side == "rollreg" else list(parts.values())
    loaders = [view.batches(32, shuffle=True, steps=24 // len(views)) for view in views]
    measure("training/mixture-cameras", side, lambda out: deque(chain(*loaders), maxlen=0))


@pytest.mark.parametrize("side", ["rollreg", "its parts"])
def test_a_mixture_of_small_rows(measure, control, side):
    parts = dict(zip("ab", map(rr.transitions, control[2].split(0.5)), strict=True))
    views = [rr.mix(parts)] if side == "rollreg" else list(parts.values())
    loaders = [view.batches(256, shuffle=True) for view in views]
    measure("training/mixture-small-rows", side, lambda out: deque(chain(*loaders), maxlen=0))
