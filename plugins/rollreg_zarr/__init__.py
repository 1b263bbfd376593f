"""Zarr stores: the layout of Diffusion Policy and UMI, and any other."""

from pathlib import Path

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg_zarr import generic, reader, writer


def _write_sample(folder: Path) -> None:
    episodes = rr.from_episodes(toy_episodes(), kinds={"depth": "image"}, meta={"fps": 10})
    rr.convert(episodes.with_roles({"action": "action:delta"}), folder, "replay-buffer")


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Return the formats `replay-buffer` and `zarr`."""
    return [
        rr.Format(
            name="replay-buffer",
            summary="The Zarr store of Diffusion Policy and UMI",
            api=1,
            layout="a Zarr folder or .zarr.zip with data/ and meta/episode_ends",
            sniff=reader.is_replay_buffer,
            splits=reader.list_splits,
            open=reader.open_replay_buffer,
            check=reader.check_replay_buffer,
            writer=writer.ReplayBufferWriter,
            sample=_write_sample,
        ),
        rr.Format(
            name="zarr",
            summary="Zarr stores of any other layout, such as one for each episode",
            api=1,
            layout=generic.LAYOUT,
            generic=True,
            sniff=generic.is_zarr,
            splits=generic.list_splits,
            open=generic.open_zarr,
            sample=generic.write_sample,
        ),
    ]
