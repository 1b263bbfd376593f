"""Train LeRobot's ACT on batches from rollreg, in one process: `python train_act.py DATASET`.

It runs in LeRobot's environment, and prints the loss of each step as a JSON list.
"""

import json
import sys

import numpy as np
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy

import rollreg as rr
from rollreg.transforms import Normalize, NormalizePixels, Resize

STATE, CHUNK = "observation.state", 8

demos = rr.open(sys.argv[1])
(camera,) = (name for name, spec in demos.specs.items() if spec.kind == "image")
theirs = LeRobotDataset("local/test", sys.argv[1], video_backend="pyav")
for step in (0, 17, len(demos) - 1):
    pixels = np.rint(theirs[step][camera].permute(1, 2, 0).numpy() * 255)
    np.testing.assert_array_equal(demos[step][camera], pixels)

stats = rr.stats(demos, [STATE, "action"])
transforms = {name: Normalize(own.mean, own.std + 1e-6) for name, own in stats.items()}
transforms[camera] = [Resize(64), NormalizePixels(0.5, 0.5, channels_first=True)]
chunks = demos.select(*transforms).windows({"action": range(CHUNK)}, pad="edge").map(transforms)

torch.manual_seed(0)
config = ACTConfig(
    input_features={
        camera: PolicyFeature(FeatureType.VISUAL, chunks.specs[camera].shape),
        STATE: PolicyFeature(FeatureType.STATE, demos.specs[STATE].shape),
    },
    output_features={"action": PolicyFeature(FeatureType.ACTION, demos.specs["action"].shape)},
    chunk_size=CHUNK,
    n_action_steps=CHUNK,
    dim_model=32,
    dim_feedforward=64,
    n_encoder_layers=1,
    n_vae_encoder_layers=1,
    pretrained_backbone_weights=None,
    device="cpu",
)
policy, losses = ACTPolicy(config).train(), []
optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-3)
for batch in chunks.batches(8, shuffle=True, steps=12).to_torch():
    loss, _ = policy(batch | {"action_is_pad": ~batch["action_valid"]})
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(json.dumps(losses))
