"""Train a next-frame model on Pong clips, stop and resume it mid-epoch, and draw its predictions.

Needs the `torch` extra.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import rollreg as rr
from rollreg.transforms import NormalizePixels

CONTEXT, STEPS_PER_RUN = 2, 150
PIXELS = NormalizePixels(mean=0.1, std=0.25, channels_first=True)


def predict(model, batch):
    """The frame that follows the context, given the action that was taken."""
    frames = batch["frames"].flatten(1, 2)
    action = batch["actions"].float().view(-1, 1, 1, 1).expand(-1, 1, *frames.shape[2:])
    return model(torch.cat([frames, action], dim=1))


def train(clips, checkpoint):
    """One run, as a new process would make it: it goes on from the checkpoint, if there is one."""
    model = nn.Sequential(
        nn.Conv2d(3 * CONTEXT + 1, 24, 5, padding=2), nn.GELU(), nn.Conv2d(24, 3, 3, padding=1)
    )
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    loader = clips.batches(32, shuffle=True).to_torch()
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
        print(f"resumed at batch {loader.state_dict()['batch']} of {len(loader)}")

    losses = []
    while len(losses) < STEPS_PER_RUN:
        for batch in loader:
            loss = nn.functional.mse_loss(predict(model, batch), batch["next"][:, 0])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if len(losses) == STEPS_PER_RUN:
                break
    torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
    return model, losses


def main(source, checkpoint, picture):
    """Train in two runs. The picture has true frames above, and predicted ones below."""
    torch.manual_seed(0)
    stream = rr.open(source, "pong").map({"frames": PIXELS})
    window = {"frames": range(1 - CONTEXT, 1), "next": ("frames", [1])}
    clips, held_out = (side.windows(window) for side in stream.split(0.9, by="step"))

    _, before = train(clips, checkpoint)
    model, after = train(clips, checkpoint)
    print(f"first loss {before[0]:.4f}, last loss {after[-1]:.4f}")

    batch = next(iter(held_out.batches(8, shuffle=True).to_torch()))
    rows = batch["next"][:, 0], predict(model, batch).detach()
    sheet = np.vstack([np.hstack(PIXELS.inverse(row)) for row in rows])
    Image.fromarray(sheet.repeat(4, axis=0).repeat(4, axis=1)).save(picture)
    print(f"saved {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pong", nargs="?", help="a folder with frames.npy; else a sample")
    parser.add_argument("--picture", default="predictions.png", help="default: %(default)s")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        source = args.pong or rr.sample("pong", Path(temporary, "sample"))
        main(source, Path(temporary, "checkpoint.pt"), args.picture)
