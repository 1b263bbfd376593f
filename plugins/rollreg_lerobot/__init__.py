"""LeRobot's datasets, without torch. pyarrow and av are imported when they are first needed."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg_lerobot import checking, reader, writer
from rollreg_lerobot.training.adapter import as_lerobot

__all__ = ["as_lerobot"]

_SAMPLE_NAMES = {
    "image": "observation.images.top",
    "depth": "observation.depth",
    "state": "observation.state",
    "reward": "next.reward",
    "instruction": "task",
}


def _write_sample(folder: Path) -> None:
    data = rr.from_episodes(
        toy_episodes(), kinds={"depth": "image"}, roles={"action": "action:delta"}
    )
    rr.convert(data.rename(_SAMPLE_NAMES), folder, "lerobot", fps=10, robot_type="toy")


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Return the `lerobot` format, for the registry."""
    return [
        rr.Format(
            name="lerobot",
            summary="LeRobot v2.0, v2.1 and v3.0: parquet tables, with images or video",
            api=1,
            layout="meta/info.json, here or in a folder for each split",
            sniff=reader.is_lerobot,
            splits=reader.list_splits,
            open=reader.open_lerobot,
            check=checking.check_lerobot,
            writer=writer.LeRobotWriter,
            sample=_write_sample,
        )
    ]


@rr.hookimpl
def rollreg_commands() -> list[Any]:
    """Return `rollreg lerobot-link`."""
    from rollreg_lerobot.training.command import lerobot_link

    return [lerobot_link]


if "lerobot.datasets.storage" in sys.modules:  # Importing LeRobot just for this would take seconds.
    import_module("rollreg_lerobot.storage")
