"""Work on a dataset with LeRobot 0.7.1's own tools: `python use_with_lerobot.py FOLDER`.

`FOLDER/written` has four episodes, with a camera of 64 x 64 pixels, a state, an action and text.
It is merged with itself into `FOLDER/merged`, split into `FOLDER/split/*`, and trained on. Then a
copy, `FOLDER/extended`, gets one more episode, whose three frames are white, and is loaded again.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.dataset_tools import merge_datasets, split_dataset
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.scripts import lerobot_train
from lerobot.utils.constants import DEFAULT_FEATURES

# VQ-BeT asks for a window of every observation. These options make it tiny, and keep it offline.
TRAINING = """
    --policy.type=vqbet --policy.device=cpu --policy.push_to_hub=false
    --policy.pretrained_backbone_weights=null --policy.crop_shape=[56,56] --policy.n_obs_steps=2
    --policy.gpt_n_layer=1 --policy.n_vqvae_training_steps=1 --dataset.repo_id=local/test
    --steps=3 --batch_size=2 --num_workers=0 --trackio.enable=false --save_checkpoint=false
"""


def record_one_more(root):
    data = LeRobotDataset.resume("local/test", root)
    frame = {}
    for name, feature in data.meta.features.items():
        if feature["dtype"] in ("video", "image"):
            frame[name] = np.full(feature["shape"], 255, np.uint8)
        elif name not in DEFAULT_FEATURES:
            is_text = feature["dtype"] == "string"
            frame[name] = "new" if is_text else np.ones(feature["shape"], feature["dtype"])
    for _ in range(3):
        data.add_frame(frame | {"task": "rest"})
    data.save_episode()
    data.finalize()
    data = LeRobotDataset("local/test", root)
    assert data[len(data) - 1]["task"] == "rest"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    written = LeRobotDataset("local/test", folder / "written")
    merge_datasets([written, written], "local/merged", folder / "merged")
    split_dataset(written, {"first": [0, 2], "second": [1, 3]}, folder / "split")
    sys.argv[1:] = [
        *TRAINING.split(),
        f"--dataset.root={written.root}",
        f"--output_dir={folder}/run",
    ]
    lerobot_train.main()
    record_one_more(shutil.copytree(written.root, folder / "extended"))
