"""Recording beside Minari's `DataCollector` and a bare copy, and training from the result."""

import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest

import rollreg as rr
from benchmarks.recording import SMALL_STEP, short_episodes
from rollreg.gym import Record


@pytest.mark.parametrize("side", ["rollreg", "minari"])
def test_recording_an_environment(measure, side, monkeypatch):
    def play(env):
        env.reset(seed=0)
        for step in range(2000):
            if any(env.step(step % 2)[2:4]):
                env.reset()

    def in_rollreg(out):
        with Record(gym.make("CartPole-v1"), out / "runs") as env:
            play(env)
        return len(rr.open(out / "runs"))

    def in_minari(out):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(out))
        play(env := minari.DataCollector(gym.make("CartPole-v1")))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It asks for an author and a description.
            steps = env.create_dataset("cartpole-v0").total_steps
        env.close()
        return steps

    assert (
        measure("recorder/cartpole", side, in_rollreg if side == "rollreg" else in_minari) == 2000
    )


@pytest.mark.parametrize("side", ["rollreg", "lists"])
def test_small_steps(measure, side):
    """The other side keeps copies in memory and saves them at the end, so a crash loses all."""

    def in_rollreg(out):
        with rr.Recorder(out / "runs") as recorder:
            for _ in range(20):
                for _ in range(1000):
                    recorder.add(SMALL_STEP)
                recorder.end_episode()

    def in_lists(out):
        steps = [
            {name: np.array(value) for name, value in SMALL_STEP.items()} for _ in range(20_000)
        ]
        np.savez(out / "runs", **{name: np.stack([s[name] for s in steps]) for name in SMALL_STEP})

    measure("recorder/small-steps", side, in_rollreg if side == "rollreg" else in_lists)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    short_episodes(folder / "rollreg", 2000)
    rr.convert(rr.open(folder / "rollreg"), folder / "packed", "packed")
    return folder


@pytest.mark.parametrize("side", ["rollreg", "packed"])
def test_shuffling_short_episodes(measure, stores, side):
    loader = rr.open(stores / side).batches(256, shuffle=True)
    count = measure("recorder/shuffled", side, lambda out: sum(len(b["action"]) for b in loader))
    assert count == 20_000
