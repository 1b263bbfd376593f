"""Making a dataset of one split's parts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rollreg as rr
from rollreg.support import ordered_map
from rollreg_lerobot.drafts import part_videos
from rollreg_lerobot.info import CAMERA_AXES, INFO, Feature
from rollreg_lerobot.layouts import Layout, Written
from rollreg_lerobot.modality import MODALITY
from rollreg_lerobot.numbering import Numbering, counted_features
from rollreg_lerobot.reader import Contents
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.sidecar import SIDECAR, sidecar_lines
from rollreg_lerobot.statistics import Summary, exact_quantiles, merge_into
from rollreg_lerobot.texts import TEXT
from rollreg_lerobot.values import stored_spec


@dataclass(frozen=True)
class Assembly:
    """One split's parts, and the writer's decisions about it."""

    parts: Sequence[rr.Part]
    schema: Schema
    layout: Layout
    robot_type: str | None

    def run(self, scratch: Path) -> dict[str, Path]:
        """Write into an empty folder, and return the file for each path in the dataset."""
        root, data = scratch / "dataset", rr.concat(part.dataset for part in self.parts)
        (root / "meta").mkdir(parents=True)
        tasks = list(dict.fromkeys(text for part in self.parts for text in part.summary))
        jobs = list(self._jobs(tasks, scratch))
        totals: dict[str, Summary] = {}
        # Joining videos mostly waits for the disk, so the tables are numbered meanwhile.
        with ThreadPoolExecutor(1) as background:
            videos = background.submit(self._place_videos, root)
            for summaries in ordered_map(lambda job: job.run(root), jobs):
                merge_into(totals, summaries)
        files = videos.result()
        self.layout.write_lists(root, _listed([job.listing for job in jobs]), tasks)
        _write_json(root / INFO, self._info(data, len(tasks)))
        _write_json(root / "meta/stats.json", self._statistics(totals, root))
        if self.schema.modality:
            _write_json(root / MODALITY, self.schema.modality)
        specs = {self.schema.names[name]: f.spec for name, f in self.schema.features.items()}
        specs |= dict.fromkeys(self.schema.annotations.values(), TEXT)
        with (root / SIDECAR).open("w") as file:
            file.writelines(sidecar_lines(self.parts[0].split, data, specs))
        return files | {str(f.relative_to(root)): f for f in sorted(root.rglob("*")) if f.is_file()}

    def _place_videos(self, root: Path) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for name in self.schema.stored("video"):
            videos = (
                v for part in self.parts for v in part_videos(part, self.schema, self.layout, name)
            )
            files |= self.layout.place_videos(self.schema.columns[name], videos, root)
        return files

    def _jobs(self, tasks: Sequence[str], scratch: Path) -> Iterator[Numbering]:
        numbers, episode, step = {text: number for number, text in enumerate(tasks)}, 0, 0
        for number, part in enumerate(self.parts):
            listing = scratch / f"{number}.part"
            yield Numbering(part, number, episode, step, numbers, self.schema, self.layout, listing)
            episode, step = episode + len(part.positions), step + len(part.dataset)

    def _info(self, data: rr.Dataset, tasks: int) -> dict[str, Any]:
        episodes, labels = len(data.episodes), data.meta.get("names")
        labels = labels if isinstance(labels, Mapping) else {}
        features = {
            self.schema.columns[name]: _describe(feature, labels.get(name))
            for name, feature in self.schema.features.items()
            if feature.spec.nbytes
        }
        features |= {n: _describe(f, None) for n, f in counted_features(self.schema).items()}
        robot = self.robot_type or data.meta.get("robot_type")
        return self.layout.info(episodes) | {
            "robot_type": robot if isinstance(robot, str) else None,
            "fps": self.schema.fps,
            "total_episodes": episodes,
            "total_frames": len(data),
            "total_tasks": tasks,
            "splits": {self.parts[0].split or "train": f"0:{episodes}"},
            "features": features,
        }

    def _statistics(self, totals: Mapping[str, Summary], root: Path) -> dict[str, Any]:
        """Return the dataset's statistics. Quantiles take several passes over the new tables."""
        written = Contents(rr.locate(root)).dataset()
        stats = {name: summary.entry() for name, summary in totals.items()}
        for name in stats.keys() & {self.schema.columns[n] for n in self.schema.stored("values")}:
            spec = written.specs[name]
            if spec.kind == "array" and totals[name].shape == (spec.shape or (1,)):
                stats[name] |= exact_quantiles(written, name)
        return stats


def _describe(feature: Feature, labels: Any) -> dict[str, Any]:
    """Return a feature's entry in `info.json`, with the names of its elements if they fit."""
    stored = stored_spec(feature.spec)
    shape = stored.shape or (1,)
    if feature.storage == "values":
        dtype = "string" if stored.kind == "text" else stored.dtype.name
        # A transform may have changed the field since its elements were named.
        names = labels if _count_names(labels) in (len(shape), shape[-1]) else None
        return {"dtype": dtype, "shape": shape, "names": names}
    entry = {"dtype": feature.storage, "shape": shape, "names": CAMERA_AXES}
    return entry | ({"info": feature.details} if feature.details else {})


def _listed(listings: Sequence[Path]) -> Iterator[Written]:
    for path in listings:
        with path.open() as lines:
            yield from (Written(*json.loads(line)) for line in lines)


def _count_names(labels: Any) -> float:
    """Count the texts in any lists and dicts. The count is NaN if they hold anything else."""
    if isinstance(labels, list | dict):
        return sum(map(_count_names, labels.values() if isinstance(labels, dict) else labels))
    return 1 if isinstance(labels, str) else float("nan")


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
