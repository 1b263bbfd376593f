"""Use edited datasets with LeRobot 0.7.1: `python edit_with_lerobot.py FOLDER`.

`FOLDER/original` and `FOLDER/trimmed` are merged into `FOLDER/merged`. The last line of output has
the scores, the subtasks and the events that LeRobot reads from `FOLDER/annotated`.
"""

import json
import sys
from pathlib import Path

from lerobot.datasets.dataset_tools import merge_datasets
from lerobot.datasets.language_render import active_at
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.scores import load_scores


def subtask(step):
    time, rows = float(step["timestamp"]), step["language_persistent"]
    return active_at(time, persistent=rows, style="subtask")["content"]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    parts = [LeRobotDataset("local/test", folder / name) for name in ("original", "trimmed")]
    merge_datasets(parts, "local/merged", folder / "merged")
    data = LeRobotDataset("local/test", folder / "annotated")
    steps = [data[index] for index in range(len(data))]
    found = {
        "scores": list(load_scores(data, "progress", download=False)["value"]),
        "subtasks": list(map(subtask, steps)),
        "calls": [row["tool_calls"] for step in steps for row in step["language_events"]],
    }
    print(json.dumps(found))
