"""A link: a LeRobot dataset that has only `meta/`, and names the sources that have its steps."""

import dataclasses
import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.cli import Selection
from rollreg.codecs import blaming, read_json
from rollreg.support import abridged, ordered_map
from rollreg_lerobot.files import parquet, pyarrow
from rollreg_lerobot.layout_v3 import task_table
from rollreg_lerobot.task_choice import first_text
from rollreg_lerobot.texts import SUBTASK
from rollreg_lerobot.training.description import Described, Description
from rollreg_lerobot.training.view import policy_view

STORAGE_FORMAT = "rollreg"
LINK_FILE = "meta/rollreg-link.json"

_VERSION = 1


@dataclass(frozen=True)
class Link:
    """How to open a link's steps, and what they were when it was made.

    Attributes:
        sources: Absolute paths, URLs or names of datasets.
        selection: The options for choosing and renaming.
        split: Which split of the selection, if it has splits.
        keep_names: Whether fields keep their names, whatever their roles are.
        description: The description of the view.
        stamps: The version of each file that has steps.
        outline: A hash of the rest: the episodes, the fields and what is not read from files.
    """

    sources: list[str]
    selection: Selection
    split: str | None
    keep_names: bool
    description: Description
    stamps: dict[str, str]
    outline: str

    @classmethod
    def read(cls, root: Path) -> "Link":
        """Return the link in a folder, or raise a `DataError` if it is damaged or too new."""
        content = read_json(file := rr.locate(root / LINK_FILE))
        with blaming(file, "expected what `rollreg lerobot-link` writes"):
            if (version := content.pop("version")) != _VERSION:
                raise rr.DataError(f"has version {version!r}: upgrade rollreg to read it", file)
            content["selection"] = Selection(**content["selection"])
            content["description"] = Description(**content["description"])
            return cls(**content)

    def open(self, root: Path) -> rr.Dataset:
        """Open the sources, and return the view that the link in `root` describes.

        Raises:
            DataError: A source is no longer what the link's statistics and episodes are of.
        """
        remedy = "Run `rollreg lerobot-link` again"
        try:
            opened = self.selection.open(self.sources)
            chosen = opened if isinstance(opened, rr.Dataset) else opened.get(str(self.split))
            data = chosen and policy_view(chosen, keep_names=self.keep_names)
            stamps, outline = current_state(data) if data else ({}, "")
        except (rr.DataError, rr.UsageError) as error:
            problem = f"its source has changed or moved since it was linked: {error}. {remedy}"
            raise rr.DataError(problem, root) from error
        changed = [
            file for file in {**self.stamps, **stamps} if stamps.get(file) != self.stamps.get(file)
        ]
        if not data or changed or outline != self.outline:
            what = abridged(changed) if changed else "its episodes, fields or tasks"
            raise rr.DataError(
                f"its source has changed since it was linked: {what}. {remedy}", root
            )
        return data


def current_state(data: rr.Dataset) -> tuple[dict[str, str], str]:
    """Return a view's `Link.stamps` and `Link.outline`."""
    episodes, files, outline = data.episodes, dict[rr.Source, None](), hashlib.sha256()
    rows = np.concatenate([episode.rows() for episode in episodes])
    for name, spec in data.specs.items():
        outline.update(
            repr((name, spec.shape, spec.dtype.name, data.meta.get("names", {}).get(name))).encode()
        )
        files |= (own := dict.fromkeys(episodes[0].column(name).files(rows)))
        for episode in () if own else episodes:
            for chunk in episode.chunks([name]):
                values = chunk[name]
                outline.update(
                    repr(values.tolist()).encode() if spec.kind == "text" else values.tobytes()
                )
    for episode in episodes:
        texts = sorted(
            (str(key), text) for key, value in episode.meta.items() if (text := first_text(value))
        )
        outline.update(repr((episode.id, len(episode), data.meta.get("fps"), texts)).encode())
    stamps = ordered_map(lambda file: (str(file), file.stamp()), files)
    return dict(stamps), outline.hexdigest()


def require_free(root: Path) -> None:
    """Raise an `OutputError` unless a link may be written there: it is new, empty or a link."""
    is_taken = root.exists() and (not root.is_dir() or any(root.iterdir()))
    if is_taken and not (root / LINK_FILE).is_file():
        raise rr.OutputError(f"{root} exists and is not a link: choose a new folder")


def write_link(root: Path, link: Link, described: Described, stats: Mapping[str, Any]) -> None:
    """Write `meta/` into a folder, whole or not at all. It replaces that of an earlier link."""
    require_free(root)
    root.parent.mkdir(parents=True, exist_ok=True)
    description, meta = link.description, described.data.meta
    info = {
        "codebase_version": "v3.0",
        "storage_format": STORAGE_FORMAT,
        "robot_type": meta.get("robot_type"),
        "total_episodes": len(description.lengths),
        "total_frames": sum(description.lengths),
        "total_tasks": len(description.tasks),
        "fps": description.fps,
        "splits": {"train": f"0:{len(description.lengths)}"},
        "features": description.features,
    } | ({"tools": meta["tools"]} if "tools" in meta else {})
    with tempfile.TemporaryDirectory(dir=root.parent, prefix=f".{root.name}.") as scratch:
        draft = Path(scratch, "meta")
        (episodes := draft / "episodes/chunk-000/file-000.parquet").parent.mkdir(parents=True)
        parquet().write_table(pyarrow().table(description.episode_table()), episodes)
        parquet().write_table(task_table(description.tasks), draft / "tasks.parquet")
        if description.subtasks:
            parquet().write_table(
                task_table(description.subtasks, SUBTASK), draft / "subtasks.parquet"
            )
        (draft / "info.json").write_text(json.dumps(info, indent=4))
        (draft / "stats.json").write_text(json.dumps(stats, indent=4))
        Path(scratch, LINK_FILE).write_text(
            json.dumps({"version": _VERSION} | dataclasses.asdict(link))
        )
        root.mkdir(exist_ok=True)
        if (root / "meta").exists():
            shutil.move(root / "meta", Path(scratch, "replaced"))
        shutil.move(draft, root / "meta")
