"""Each example runs from any folder, on its own sample or on a path, and its loss falls."""

import re
import subprocess
import sys

import pytest
from PIL import Image

from tests.helpers import ROOT

pytestmark = pytest.mark.slow

LOSSES = {"failure_probe": 1, "calvin_policy": 1, "pong_world_model": 1, "atari_cloning": 2}
IN_STAGES = {"mixture_policy": 2}


def run(name, folder, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    losses = re.findall(r"first loss (\S+), last loss (\S+)", result.stdout)
    assert len(losses) == (LOSSES | IN_STAGES)[name]
    return [float(last) / float(first) for first, last in losses], result.stdout


def test_every_example_is_tested():
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {*LOSSES, *IN_STAGES}


@pytest.mark.parametrize("name", LOSSES)
def test_the_loss_halves_on_the_sample(name, tmp_path):
    shares, output = run(name, tmp_path)
    assert max(shares) < 0.5
    if name == "pong_world_model":
        batch, batches = map(int, re.search(r"resumed at batch (\d+) of (\d+)", output).groups())
        assert 0 < batch < batches
        with Image.open(tmp_path / "predictions.png") as picture:
            assert picture.size == (8 * 96, 2 * 96)


def test_cloning_takes_a_path_to_real_frames(real_data, tmp_path):
    shares, _ = run("atari_cloning", tmp_path, real_data / "atari" / "Pong")
    assert max(shares) < 1


def test_a_policy_on_a_mixture_resumes_and_reaches_its_goal_in_a_closed_loop(tmp_path):
    (first_half, _), output = run("mixture_policy", tmp_path)
    assert first_half < 0.1
    assert "resumed at batch 150 of 300" in output
    assert float(re.search(r"within (\S+) of", output)[1]) < 2
