"""A synthetic dataset, as a lab's own recording script would save it."""

import csv
from pathlib import Path

from rollreg.codecs import encode_png
from rollreg.support import toy_episodes

_FPS = 10
_COLUMNS = ["time", "state_0", "state_1", "action_0", "action_1", "reward", "image", "instruction"]


def write_sample(folder: Path) -> None:
    """Write a folder for each episode, with a `log.csv` and the PNG files that it names."""
    for number, episode in enumerate(toy_episodes()):
        own = folder / f"episode_{number}"
        (own / "images").mkdir(parents=True)
        with (own / "log.csv").open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(_COLUMNS)
            for step, image in enumerate(episode["image"]):
                (own / (path := f"images/{step}.png")).write_bytes(encode_png(image))
                numbers = *episode["state"][step], *episode["action"][step], episode["reward"][step]
                table.writerow([step / _FPS, *numbers, path, episode["instruction"][step]])
