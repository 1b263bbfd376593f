"""Each recipe of the manual gives what a plain loop gives."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import ColorJitter, Resize
from tests import recipes

# Random crops and colours have tests of their own. Without them, every pixel can be compared.
MANUAL = recipes.from_the_manual(
    RandomResizedCrop=lambda size, **_: Resize(size), ColorJitter=lambda **_: ColorJitter()
)
A_LEVEL = 1.01 / 127.5


def robot_episodes(seed, lengths=(9, 20, 12), shape=(12, 16, 3)):
    rng, episodes = np.random.default_rng(seed), []
    for length in lengths:
        action = rng.normal(seed, 1, (length, 4)).astype("f4")
        action[:, -1] = np.arange(length) // 3 % 2
        action[2:5, :-1] = 0
        image, state = rng.integers(0, 256, (length, *shape), "u1"), rng.normal(size=(length, 4))
        episodes.append({"image": image, "state": state.astype("f4"), "action": action})
    return episodes


def assert_matches(sample, wanted):
    for name, values in wanted.items():
        is_picture = name in ("image", "goal")
        assert_same(sample[name], values, rtol=1e-4, atol=A_LEVEL if is_picture else 1e-4)


def test_octo(tmp_path):
    sources = {"a": robot_episodes(1), "b": robot_episodes(2, (7, 6), (20, 20, 3))}
    for name, episodes in sources.items():
        steps = rr.from_episodes(episodes).derive({"language_instruction": lambda e: "push"})
        rr.convert({"train": steps.rename({"image": "observation/image"})}, tmp_path / name, "rlds")
    mixture = MANUAL["octo"]({name: tmp_path / name for name in sources}, None, size=8)
    batch = mixture[:]
    for number, episodes in enumerate(sources.values()):
        plain, places = recipes.octo(episodes, 8), np.flatnonzero(batch["dataset"] == number)
        assert len(plain) == len(places) == sum(len(e["action"]) - 2 for e in episodes)
        for sample, place in zip(plain, places, strict=True):
            found = {name: values[place] for name, values in batch.items()}
            assert_matches(found, sample(found["goal_offset"]))


def test_openpi(tmp_path):
    episodes = robot_episodes(3)
    steps = rr.from_episodes(episodes).rename({"image": "top", "state": "observation.state"})
    rr.convert(steps, tmp_path / "arm", "lerobot", fps=10)
    samples, to_robot = MANUAL["openpi"](tmp_path / "arm", "top", horizon=5, size=8)
    for number, sample in enumerate(plain := recipes.openpi(episodes, 5, 8)):
        assert_matches(samples[number], sample())
    assert len(samples) == len(plain)
    targets = to_robot(samples[:2]["action"], episodes[0]["state"][:2])
    assert_same(targets[1], episodes[0]["action"][1:6], atol=1e-5)


def test_diffusion_policy():
    episodes = robot_episodes(4, (7, 8, 20), (6, 6, 3))
    episodes = [{"img": e.pop("image").astype("f4"), **e} for e in episodes]
    samples = MANUAL["diffusion_policy"](rr.from_episodes(episodes), crop=6)
    for number, sample in enumerate(plain := recipes.diffusion_policy(episodes, 6)):
        assert_matches(samples[number], sample())
    assert len(samples) == len(plain) == 14


def test_diffusion_policy_on_push_t(real_data):
    demos = rr.open(real_data / "pusht.zarr.zip")
    assert len(MANUAL["diffusion_policy"](demos)) == 24_208
    few = demos.subset([0, 205])
    samples = MANUAL["diffusion_policy"](few, crop=96)
    plain = recipes.diffusion_policy([episode.read() for episode in few.episodes], 96)
    for number in (0, 1, 100, -8, -1):
        assert_matches(samples[number], plain[number]())


@pytest.fixture(scope="module")
def control():
    return recipes.control_episodes(5, 30, np.random.default_rng(0))


def test_iql(control):
    wanted = recipes.iql(recipes.end_to_end(control))(slice(None))
    assert_matches(MANUAL["iql"](rr.from_episodes(control))[:], wanted)
    assert np.count_nonzero(wanted["discount"] == 0) == 3


def test_decision_transformer(control):
    samples = MANUAL["decision_transformer"](rr.from_episodes(control))
    for number, sample in enumerate(plain := recipes.decision_transformer(control)):
        assert_matches(samples[number], sample())
    assert len(samples) == len(plain)


def test_ogbench(control):
    size, flat = 40_000, recipes.end_to_end(control)
    samples = MANUAL["ogbench"](rr.from_episodes(control), discount=0.9)
    (found,) = samples.batches(size, shuffle=True, steps=1)
    wanted = recipes.ogbench(flat, np.random.default_rng(0), discount=0.9)(size)
    shares = []
    for batch in (found, wanted):
        now, goal = batch["observations"][:, 0], batch["goals"][:, 0]
        assert_same(batch["next_observations"][:, 0], now + 1)
        assert_same(goal // 60, now // 60)
        assert_same(batch["masks"], 1 - (goal == now))
        shares.append(np.bincount((goal - now).astype(int), minlength=32) / size)
    assert_same(*shares, atol=0.01)
    assert found.keys() == wanted.keys()
