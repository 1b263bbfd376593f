"""Each recipe of the manual gives what a plain loop gives."""

import os
from collections import Counter

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import ColorJitter, Resize
from tests import recipes
from tests.helpers import ROOT, python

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
    samples = MANUAL["openpi"](tmp_path / "arm", "top", horizon=5, size=8)
    for number, sample in enumerate(plain := recipes.openpi(episodes, 5, 8)):
        assert_matches(samples[number], sample())
    assert len(samples) == len(plain)
    robot = samples.pipeline()
    robot.observe(rr.open(tmp_path / "arm")[1])
    assert_same(robot.act(samples[1]["action"]), episodes[0]["action"][1:6], atol=1e-5)


@pytest.mark.parametrize(("name", "form", "width"), [("groot", "quat", 8), ("umi", "rotvec", 7)])
def test_relative_poses(name, form, width):
    state, action = np.random.default_rng(0).normal(size=(2, 6, width)).astype("f4")
    episode = {"state": state, "action": action}
    samples = MANUAL[name](rr.from_episodes([episode]), horizon=3)
    for t in range(6):
        wanted = {"action": recipes.relative_poses(episode, "action", range(t, t + 3), t, form)}
        if name == "umi":
            wanted["state"] = recipes.relative_poses(episode, "state", [t - 1, t], t, form)
        assert_matches(samples[t], wanted)


def test_two_robots_in_one_action_space():
    names = {"a": ["elbow", "grip"], "b": ["grip", "wrist", "elbow"]}
    actions = {k: np.random.default_rng(0).normal(3, 2, (5, len(v))) for k, v in names.items()}
    robots = {
        key: rr.from_episodes([{"action": actions[key]}], meta={"names": {"action": names[key]}})
        for key in names
    }
    mixture = MANUAL["one_action_space"](robots, horizon=2)
    batch = mixture[:]
    for number, key in enumerate(names):
        own = {name: values[batch["dataset"] == number] for name, values in batch.items()}
        joints = ["elbow", "grip", "wrist"]
        assert_matches(own, recipes.one_action_space(actions[key], names[key], joints, 2))
        assert_same(
            mixture.pipeline(key).act(own["action"])[:, 0], actions[key].astype("f4"), atol=1e-5
        )


def test_tokens_paraphrases_and_a_dropped_camera():
    episode = {"wrist": np.ones((901, 2, 2, 3), "u1"), "instruction": ["push"] * 901}
    pairs = rr.from_episodes([episode]).windows({"wrist": [-1, 0]})
    samples = MANUAL["with_language"](
        pairs, MANUAL["as_bytes"], {"push": ["shove", "move"]}, "wrist"
    )
    (batch,), (again,) = (samples.batches(900, shuffle=True, seed=0) for _ in range(2))
    assert_same(batch, again)
    texts = Counter(bytes(tokens.tolist()).rstrip(b"\0") for tokens in batch["instruction"])
    assert texts == pytest.approx(dict.fromkeys([b"push", b"shove", b"move"], 300), abs=50)
    lit = Counter(batch["wrist"].mean((1, 2, 3, 4)).tolist())
    assert lit == pytest.approx({0: 180, 1: 720}, abs=40)


@pytest.mark.slow
def test_jax():
    code = """
import numpy as np, rollreg as rr
from tests.recipes import from_the_manual
steps = rr.from_episodes([{"x": np.arange(24, dtype="f4")}])
found = [batch["x"] for batch in from_the_manual()["jax_batches"](steps, 8, 3)]
wanted = [batch["x"] for batch in steps.batches(8, shuffle=True, steps=3)]
print(np.array_equal(found, wanted), [shard.data.shape for shard in found[0].addressable_shards])
"""
    two_cpus = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert python(code, cwd=ROOT, env=os.environ | two_cpus) == "True [(4,), (4,)]\n"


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
