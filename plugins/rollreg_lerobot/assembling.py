"""Making a dataset of one split's parts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rollreg as rr
from rollreg.support import ordered_map
from rollreg_lerobot.encoding import Codec
from rollreg_lerobot.info import CAMERA_AXES, INFO, Feature
from rollreg_lerobot.layouts import Layout, Written
from rollreg_lerobot.numbering import COUNTED, Numbering
from rollreg_lerobot.reader import open_lerobot
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.sidecar import SIDECAR, sidecar_lines
from rollreg_lerobot.statistics import Summary, merge_into, quantiles
from rollreg_lerobot.values import stored_spec


@dataclass(frozen=True)
class Assembly:
    """One split's parts, and the writer's decisions about it."""

    parts: Sequence[rr.Part]
    schema: Schema
    layout: Layout
    codec: Codec | None
    robot_type: str | None

    def run(self, scratch: Path) -> dict[str, Path]:
        """Write into an empty folder, and return the file for each path in the dataset."""
        root, data = scratch / "dataset", rr.concat(part.dataset for part in self.parts)
        (root / "meta").mkdir(parents=True)
        tasks = list(dict.fromkeys(text for part in self.parts for text in part.summary))

        def number(job: Numbering) -> Numbering:
            job.run(root)
            return job

        totals: dict[str, Summary] = {}
        files: dict[str, Path] = {}
        listings = []
        for job in ordered_map(number, self._jobs(tasks, scratch)):
            merge_into(totals, job.totals)
            files |= job.videos
            listings.append(job.listing)
        self.layout.write_lists(root, _listed(listings), tasks)
        _write_json(root / INFO, self._info(data, len(tasks)))
        _write_json(root / "meta/stats.json", self._statistics(totals, root))
        specs = {self.schema.names[name]: f.spec for name, f in self.schema.features.items()}
        with (root / SIDECAR).open("w") as file:
            file.writelines(sidecar_lines(self.parts[0].split, data, specs))
        return files | {str(f.relative_to(root)): f for f in sorted(root.rglob("*")) if f.is_file()}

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
            self.schema.names[name]: self._describe(feature, labels.get(name))
            for name, feature in self.schema.features.items()
            if feature.spec.nbytes
        }
        robot = self.robot_type or data.meta.get("robot_type")
        return self.layout.info(episodes) | {
            "robot_type": robot if isinstance(robot, str) else None,
            "fps": self.schema.fps,
            "total_episodes": episodes,
            "total_frames": len(data),
            "total_tasks": tasks,
            "splits": {self.parts[0].split or "train": f"0:{episodes}"},
            "features": features | {name: self._describe(f, None) for name, f in COUNTED.items()},
        }

    def _describe(self, feature: Feature, labels: Any) -> dict[str, Any]:
        stored = stored_spec(feature.spec)
        shape = stored.shape or (1,)
        if feature.storage == "values":
            dtype = "string" if stored.kind == "text" else stored.dtype.name
            # A transform may have changed the field since its elements were named.
            names = labels if _count_names(labels) in (len(shape), shape[-1]) else None
            return {"dtype": dtype, "shape": shape, "names": names}
        entry: dict[str, Any] = {"dtype": feature.storage, "shape": shape, "names": CAMERA_AXES}
        if feature.storage == "video" and self.codec:
            entry["info"] = self.codec.describe(feature.spec, self.schema.fps)
        return entry

    def _statistics(self, totals: Mapping[str, Summary], root: Path) -> dict[str, Any]:
        """Quantiles take several passes, so they are made from the tables that were written."""
        written = open_lerobot(rr.locate(root))
        stats = {name: summary.entry() for name, summary in totals.items()}
        for name in stats.keys() - COUNTED.keys():
            spec = written.specs[name]
            if spec.kind == "array" and totals[name].shape == (spec.shape or (1,)):
                stats[name] |= quantiles(written, name)
        return stats


def _listed(listings: Sequence[Path]) -> Iterator[Written]:
    for path in listings:
        with path.open() as lines:
            yield from (Written(*json.loads(line)) for line in lines)


def _count_names(labels: Any) -> float:
    """The texts in any lists and dicts. It is NaN if they hold anything else."""
    if isinstance(labels, list | dict):
        return sum(map(_count_names, labels.values() if isinstance(labels, dict) else labels))
    return 1 if isinstance(labels, str) else float("nan")


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
