"""Run `lerobot-train` several times: `python train_on_links.py FOLDER POLICY:DATASET:WORKERS...`.

It runs in LeRobot's environment, and prints the loss of each step of each run as JSON. One process
serves them all, since importing the trainer takes longer than these runs do.
"""

import json
import sys

from lerobot.scripts import lerobot_train

FLAGS = [
    "--dataset.repo_id=local/test",
    "--dataset.video_backend=pyav",
    "--dataset.image_transforms.enable=true",
    "--trackio.enable=false",
    "--policy.push_to_hub=false",
    "--policy.pretrained_backbone_weights=null",
    "--policy.device=cpu",
    "--save_checkpoint=false",
    "--batch_size=4",
    "--steps=3",
]
SMALL = {
    "act": "chunk_size=4 n_action_steps=4 dim_model=32 dim_feedforward=64 n_encoder_layers=1 "
    "n_vae_encoder_layers=1",
    "diffusion": "horizon=4 n_action_steps=2 drop_n_last_frames=1 down_dims=[16,32]",
}


def losses(folder, number, policy, dataset, workers):
    found, update = [], lerobot_train.update_policy

    def update_and_note(*arguments, **options):
        metrics, outputs = update(*arguments, **options)
        found.append(metrics.loss.val)
        return metrics, outputs

    sys.argv[1:] = [
        *FLAGS,
        *(f"--policy.{option}" for option in [f"type={policy}", *SMALL[policy].split()]),
        *["--dataset.discover_packages_path=rollreg_lerobot"] * dataset.endswith("link"),
        f"--dataset.root={folder}/{dataset}",
        f"--num_workers={workers}",
        f"--output_dir={folder}/run{number}",
    ]
    lerobot_train.update_policy = update_and_note
    lerobot_train.main()
    lerobot_train.update_policy = update
    return found


if __name__ == "__main__":
    folder, *runs = sys.argv[1:]
    print(json.dumps([losses(folder, n, *run.split(":")) for n, run in enumerate(runs)]))
