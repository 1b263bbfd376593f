"""The time that `lerobot-train` waits for data, with LeRobot 0.7.1's own reader and with a link.

    tests/environments.sh lerobot-v3
    python -m benchmarks.peers.lerobot_train PATH_TO_A_LEROBOT_V3_DATASET

The trainer loads data as it always does, with ACT's windows. What it then does with a batch is left
out, since on a CPU that would hide all loading: this is the case of a GPU that is waiting. The time
is the trainer's own `data_s`, added up for each epoch. The first batch, which waits for the workers
to start, is given apart. The cache starts empty.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEER = ROOT / ".venv-lerobot-v3/bin/python"
BATCH, WORKERS = 32, 2


def waits_in_the_trainer():
    """Run the trainer on this process's arguments, and print how long each step waited."""
    from lerobot.scripts import lerobot_train

    waits = []

    def skip_update(metrics, *arguments, **options):
        waits.append(metrics.dataloading_s.val)
        return metrics, None

    lerobot_train.update_policy = skip_update
    lerobot_train._preprocess_dataset_batch = lambda batch, *arguments: batch
    lerobot_train.main()
    print(json.dumps(waits))


def seconds_by_epoch(dataset, epochs, scratch, *flags):
    steps = math.ceil(json.loads((dataset / "meta/info.json").read_text())["total_frames"] / BATCH)
    command = [
        PEER,
        "-c",
        f"from {__spec__.name} import waits_in_the_trainer as run; run()",
        *flags,
    ]
    command += ["--dataset.repo_id=local/race", f"--dataset.root={dataset}", "--policy.type=act"]
    command += ["--trackio.enable=false", "--policy.push_to_hub=false", "--save_checkpoint=false"]
    command += ["--policy.pretrained_backbone_weights=null", "--policy.device=cpu", "--log_freq=0"]
    command += [f"--batch_size={BATCH}", f"--num_workers={WORKERS}", f"--steps={epochs * steps}"]
    settings = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": scratch / "hf",
        "ROLLREG_CACHE": scratch / "cache",
    }
    command.append(f"--output_dir={scratch / f'run-{dataset.name}'}")
    result = subprocess.run(
        command, env=os.environ | settings, cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr[-4000:]
    start, *waits = json.loads(result.stdout.splitlines()[-1])
    seconds = [sum([0, *waits][at : at + steps]) for at in range(0, epochs * steps, steps)]
    listed = ", ".join(f"{each:.2f}" for each in seconds)
    print(f"{dataset.name}: start {start:.1f} s, then {listed} s", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    dataset, epochs = arguments.dataset.absolute(), arguments.epochs
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        link = [sys.executable, "-m", "rollreg", "lerobot-link", dataset, scratch / "link"]
        subprocess.run([*link, "--no-camera-stats"], check=True, stdout=subprocess.DEVNULL)
        flag = "--dataset.discover_packages_path=rollreg_lerobot"
        ours = seconds_by_epoch(scratch / "link", epochs, scratch, flag)
        theirs = seconds_by_epoch(dataset, epochs, scratch, "--dataset.video_backend=torchcodec")
    print(
        f"first epoch {theirs[0] / ours[0]:.1f}x, later ones {sum(theirs[1:]) / sum(ours[1:]):.1f}x"
    )


if __name__ == "__main__":
    main()
