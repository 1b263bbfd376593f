"""RLDS, the TFDS layout of Open X-Embodiment, read and written without TensorFlow."""

from pathlib import Path

import numpy as np

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg_rlds import info, reader, writer


def _write_sample(folder: Path) -> None:
    episodes = toy_episodes()
    for episode in episodes:
        steps = np.arange(len(episode["reward"]))
        episode |= {"is_first": steps == 0, "is_last": steps == steps[-1]}
    successes = [{"success": bool(episode["reward"][-1] > -0.03)} for episode in episodes]
    data = rr.from_episodes(
        episodes, episode_meta=successes, kinds={"depth": "image"}, roles={"action": "action:delta"}
    )
    names = {name: f"observation/{name}" for name in ("image", "depth", "state")}
    data = data.rename(names | {"instruction": "language_instruction"})
    rr.convert(data, folder, "rlds", name="toy")


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Return the `rlds` format."""
    return [
        rr.Format(
            name="rlds",
            summary="RLDS: a TFDS folder with a TFRecord for each episode",
            api=1,
            layout=info.LAYOUT,
            sniff=info.is_rlds,
            splits=reader.list_splits,
            open=reader.open_rlds,
            check=reader.check_rlds,
            writer=writer.RldsWriter,
            sample=_write_sample,
        )
    ]
