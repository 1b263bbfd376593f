"""Making a dataset of one split's parts, or the files that add them to a dataset."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import rollreg as rr
from rollreg.codecs import to_json
from rollreg.support import ordered_map
from rollreg_lerobot.card import write_card
from rollreg_lerobot.contents import Contents
from rollreg_lerobot.copying import video_edit
from rollreg_lerobot.drafts import video_file
from rollreg_lerobot.files import parquet
from rollreg_lerobot.info import COUNTERS, INFO, TASK
from rollreg_lerobot.joining import EpisodeVideo
from rollreg_lerobot.layout import Layout, PartVideo
from rollreg_lerobot.layout_v2 import V21
from rollreg_lerobot.layout_v3 import V30, task_table
from rollreg_lerobot.modality import MODALITY, MODALITY_KEY, ORIGINAL_NAMES_KEY
from rollreg_lerobot.numbering import Numbering
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.scores import write_scores
from rollreg_lerobot.sidecar import ADDED, SIDECAR, appended, read_sidecar, renumber, write_sidecar
from rollreg_lerobot.statistics import is_listed
from rollreg_lerobot.texts import SUBTASK, SUBTASK_INDEX, SUBTASKS, TextList, tasks_file
from rollreg_lerobot.totals import STATISTICS, Totals

LAYOUTS: Mapping[str, type[Layout]] = {V30.version: V30, V21.version: V21}


class Assembly:
    """Turns one split's parts into files.

    Args:
        parts: The parts.
        data: All their episodes, as they read back.
        schema: The writer's decisions about them.
        existing: The dataset that they are appended to.
    """

    def __init__(
        self, parts: Sequence[rr.Part], data: rr.Dataset, schema: Schema, existing: Contents | None
    ) -> None:
        self._parts, self._data, self._schema, self._existing = parts, data, schema, existing
        cameras = [schema.columns[name] for name in schema.stored("video")]
        self._layout = (V30 if schema.is_v3 else V21)(
            schema.fps, cameras, existing.info if existing else None
        )
        entries = existing.episodes.entries if existing else []
        self._first_episode, self._first_step = len(entries), sum(e.length for e in entries)

    def run(self, scratch: Path, robot_type: str | None, scores: Sequence[str]) -> dict[str, Path]:
        """Write into an empty folder, and return the file for each new or changed path.

        Args:
            scratch: The folder.
            robot_type: The robot's name, if the user gave one.
            scores: The paths of the sources' files of scores that are carried over.
        """
        root, layout, existing = scratch / "dataset", self._layout, self._existing
        (root / "meta").mkdir(parents=True)
        tasks, subtasks = self._texts(TASK), self._texts(SUBTASK)
        jobs = list(self._jobs(tasks, subtasks, scratch))
        # Joining videos mostly waits for the disk, so the tables are numbered meanwhile.
        with ThreadPoolExecutor(1) as background:
            videos = background.submit(self._place_videos, root)
            results = list(ordered_map(lambda job: job.run(root), jobs))
        files, totals = videos.result(), Totals(self._schema)
        listed = (some for job, own in zip(jobs, results, strict=True) for some in job.listed(own))
        features = [name for name, f in totals.features.items() if is_listed(name, f)]
        layout.write_episodes(root, map(totals.counting, listed), features)
        layout.write_tasks(root, tasks)
        if SUBTASK_INDEX in self._schema.numbered:
            parquet().write_table(task_table(subtasks, SUBTASK), root / SUBTASKS)
        _write_json(root / INFO, info := self._info(len(tasks), robot_type))
        if statistics := totals.entries(rr.locate(root), existing):
            _write_json(root / STATISTICS, statistics)
        layout.add_existing_episodes(root)
        if self._schema.modality and not existing:
            _write_json(root / MODALITY, self._schema.modality)
        old = existing.info.root if existing else None
        for name in scores:
            write_scores(
                root / name, name, self._data, (self._first_episode, self._first_step), old
            )
        write_card(root, info, tasks, [old] if old else self._schema.originals)
        episode_tasks = [own for result in results for own in result.tasks]
        write_sidecar(root / SIDECAR, self._description(episode_tasks, info))
        return files | {str(f.relative_to(root)): f for f in sorted(root.rglob("*")) if f.is_file()}

    def _texts(self, kind: str) -> list[str]:
        """Return all the tasks or subtasks, in the order of their numbers."""
        known: list[str] = []
        if self._existing and (kind == TASK or SUBTASK_INDEX in self._schema.numbered):
            info = self._existing.info
            file = tasks_file(info) if kind == TASK else info.root / SUBTASKS
            known = [text for at, text in TextList(file, kind).by_index().items() if at >= 0]
        new = dict.fromkeys(text for part in self._parts for text in part.summary[kind])
        for text in [*known, ""] if kind == SUBTASK else known:  # No subtask is -1.
            new.pop(text, None)
        return [*known, *new]

    def _jobs(
        self, tasks: Sequence[str], subtasks: Sequence[str], scratch: Path
    ) -> Iterator[Numbering]:
        schema, episode, step = self._schema, self._first_episode, self._first_step
        by_text = {text: number for number, text in enumerate(tasks)}
        numbers = dict.fromkeys(["task_index", *schema.numbered], by_text)
        if SUBTASK_INDEX in numbers:
            numbers[SUBTASK_INDEX] = {"": -1} | {text: n for n, text in enumerate(subtasks)}
        for at, part in enumerate(self._parts):
            statistics = scratch / f"{at}.part"
            yield Numbering(
                part.folder, at, episode, step, numbers, schema, self._layout, statistics
            )
            episode, step = episode + len(part.positions), step + len(part.dataset)

    def _place_videos(self, root: Path) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for name in self._schema.stored("video"):
            camera, first = self._schema.columns[name], self._first_episode
            files |= self._layout.place_videos(camera, first, self._videos(name), root)
        return files

    def _videos(self, name: str) -> Iterator[PartVideo]:
        schema = self._schema

        def find(episode: rr.Episode, draft: Path) -> EpisodeVideo:
            if not schema.cameras[name].is_copied:
                return EpisodeVideo.of_draft(draft)
            edit = video_edit(episode, name, schema.features[name], schema.is_v3)
            return EpisodeVideo(edit.clips(draft), edit.lead, len(episode))

        for part in self._parts:
            for position, episode in enumerate(part.dataset.episodes):
                draft = video_file(part.folder, schema, position, name)
                yield draft, partial(find, episode, draft)

    def _info(self, tasks: int, robot_type: str | None) -> dict[str, Any]:
        meta, episodes = self._data.meta, self._first_episode + len(self._data.episodes)
        old = self._existing.info.content if self._existing else {}
        robot, tools = robot_type or meta.get("robot_type"), meta.get("tools")
        new = {
            "robot_type": robot if isinstance(robot, str) else None,
            "fps": self._schema.fps,
            "features": self._schema.entries,
        }
        split = next(iter(old.get("splits") or ()), self._parts[0].split or "train")
        totals = {
            "total_episodes": episodes,
            "total_frames": self._first_step + len(self._data),
            "total_tasks": tasks,
            "splits": {split: f"0:{episodes}"},
        }
        layout = self._layout.info(episodes)
        info = layout | totals | new | ({"tools": tools} if _is_json_list(tools) else {})
        return info | old | layout | totals

    def _description(self, tasks: Sequence[list[str]], info: Mapping[str, Any]) -> dict[str, Any]:
        """Return the content of the sidecar, given each new episode's tasks."""
        schema, data = self._schema, self._data
        description = rr.Sidecar.describe(data, schema.names)
        description["split"] = self._parts[0].split
        in_other_files = [key for key in ("robot_type", "tools") if info.get(key)]
        for key in in_other_files + [MODALITY_KEY, ORIGINAL_NAMES_KEY] * bool(schema.modality):
            description["meta"].pop(key, None)
        lacking = [name for name in COUNTERS if name not in data.specs]
        if schema.originals and len(lacking) == 1:  # Then the copy still merges with its original.
            description[ADDED] = lacking
        is_from_lerobot = schema.originals or len(lacking) <= 1
        for episode, own in zip(description["episodes"], tasks, strict=True):
            episode["tasks"] = own
            if "tasks" in episode["meta"] and is_from_lerobot:
                episode["meta"]["tasks"] = own
        if is_from_lerobot and not self._existing:
            renumber(description["episodes"], 0)
        if not (existing := self._existing):
            return description
        if sidecar := read_sidecar(existing.info.root, existing.episodes.entries):
            return appended(sidecar.description, description)
        # Roles that nobody declared stay open to guessing.
        blank = {"split": next(iter(info["splits"])), "meta": {}, "roles": {}}
        return appended(rr.Sidecar.describe(existing.dataset()) | blank, description)


def _is_json_list(value: object) -> bool:
    """Return whether a value is a list of dicts that plain JSON holds."""
    is_list = isinstance(value, list) and all(isinstance(item, dict) for item in value)
    return is_list and json.dumps(to_json(value)) == json.dumps(value, default=str)


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
