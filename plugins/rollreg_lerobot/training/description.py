"""What LeRobot would know about a dataset's converted copy, worked out without converting it."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import read_json
from rollreg.columns import ArrayColumn
from rollreg.support import progress_bar
from rollreg_lerobot.batching import groups, locate_steps
from rollreg_lerobot.info import TIMESTAMP
from rollreg_lerobot.schema import Schema
from rollreg_lerobot.statistics import MOMENTS, QUANTILES, feature_statistics
from rollreg_lerobot.texts import SUBTASK_INDEX
from rollreg_lerobot.timing import one_rate, timestamps

TASK_INDEX = "task_index"

_ROUNDING = 1e-4  # As a share of a dimension's scale.
_NOISE = 0.005  # Summing squares in float32 gives a constant a spread of this share of its value.


@dataclass(frozen=True)
class Description:
    """All that making items takes, apart from the steps. It is plain data, which a link stores.

    Attributes:
        fps: The rate.
        features: `features` in `info.json`.
        fields: The field that has each feature's values. Counters have none.
        numbered: The text field that each column of task or subtask numbers stands for.
        tasks: The texts that those columns number.
        subtasks: The same, for `subtask_index`.
        episode_tasks: The numbers of each episode's tasks. Without a field, its first is the task.
        lengths: The steps of each episode.
        always_float: The cameras that a LeRobot source keeps as image files, which LeRobot never
            returns as uint8.
        is_retimed: Whether the times in `language_persistent` have to follow new timestamps.
    """

    fps: float
    features: dict[str, dict[str, Any]]
    fields: dict[str, str]
    numbered: dict[str, str]
    tasks: list[str]
    subtasks: list[str]
    episode_tasks: list[list[int]]
    lengths: list[int]
    always_float: list[str]
    is_retimed: bool

    def episode_table(self) -> dict[str, list[Any]]:
        """Return the columns of `meta/episodes` that do not name files."""
        ends = np.cumsum(self.lengths)
        return {
            "episode_index": list(range(len(self.lengths))),
            "tasks": [[self.tasks[number] for number in own] for own in self.episode_tasks],
            "length": self.lengths,
            "dataset_from_index": (ends - self.lengths).tolist(),
            "dataset_to_index": ends.tolist(),
        }

    def counters(self, indices: rr.Rows, episodes: rr.Rows, steps: rr.Rows) -> dict[str, rr.Array]:
        """Return the features that only count, for these steps of these episodes."""
        times = timestamps(steps, self.fps, self.features[TIMESTAMP]["dtype"])
        return {TIMESTAMP: times, "frame_index": steps, "episode_index": episodes, "index": indices}


class Described:
    """A view with its description. Making one reads the tasks, and none of the cameras.

    Args:
        data: What `policy_view` returned.
        task: The text field or key of metadata that has the task. By default it is looked for.

    Attributes:
        data: As given.
        description: Its description.

    Raises:
        UsageError: LeRobot cannot hold it.
    """

    def __init__(self, data: rr.Dataset, task: str | None = None) -> None:
        self.data = data
        self._schema = schema = Schema(data, one_rate(data, None), task)
        if schema.refusals:
            raise rr.UsageError("\n".join(schema.refusals))
        numbered = {TASK_INDEX: schema.task_field} if schema.task_field else {}
        numbered |= schema.numbered
        tasks, subtasks, self._numbers = dict[str, int](), dict[str, int](), {}
        for column in dict.fromkeys([TASK_INDEX, *numbered]):
            known = subtasks if column == SUBTASK_INDEX else tasks
            self._numbers[column] = self._number_texts(
                numbered.get(column), known, skip_empty=known is subtasks
            )
        lengths = [len(episode) for episode in data.episodes]
        of_tasks = np.stack([own for name, own in self._numbers.items() if name != SUBTASK_INDEX])
        by_episode = np.split(of_tasks, np.cumsum(lengths)[:-1], axis=1)
        as_images = [schema.columns[name] for name in schema.stored("image")]
        self.description = Description(
            fps=schema.fps,
            features=json.loads(json.dumps(schema.entries)),
            fields={
                column: name for name, column in schema.columns.items() if column in schema.entries
            },
            numbered=numbered,
            tasks=list(tasks),
            subtasks=list(subtasks),
            episode_tasks=[list(dict.fromkeys(own.ravel().tolist())) for own in by_episode],
            lengths=lengths,
            always_float=as_images if schema.originals else [],
            is_retimed=schema.is_retimed,
        )

    def _number_texts(
        self, field: str | None, known: dict[str, int], *, skip_empty: bool
    ) -> rr.Array:
        """Return the number of each step's text, or of its episode's task if there is no field.

        New texts are added to `known` as they first occur. With `skip_empty`, "" is -1.
        """
        numbers, fields = [], [field] if field else []
        for group in groups(self.data, fields):
            for batch, steps in group.batches(self.data, fields):
                if field:
                    texts = batch[field]
                else:
                    own = [
                        self._schema.episode_task(self.data.episodes[at]) for at in group.episodes
                    ]
                    texts = np.array(own, object)[locate_steps(group.lengths, steps)[0]]
                for text in dict.fromkeys(texts):
                    if text or not skip_empty:
                        known.setdefault(text, len(known))
                numbers.append(np.array([known.get(text, -1) for text in texts], np.int64))
        return np.concatenate(numbers)

    def statistics(self, *, cameras: bool = True) -> dict[str, dict[str, Any]]:
        """Return `meta/stats.json`, from every step. For `cameras`, that decodes every frame."""
        schema, lengths = self._schema, np.array(self.description.lengths)
        counted = self.description.counters(
            np.arange(len(self.data)), *locate_steps(lengths, range(len(self.data)))
        )
        columns = {name: ArrayColumn(values) for name, values in (counted | self._numbers).items()}
        counters = rr.Dataset(columns, lengths.tolist())
        wanted = {
            column: feature
            for column, feature in schema.written().items()
            if feature.spec.kind != "text" and (cameras or not feature.is_camera)
        }
        stats, stated = {}, self._stated_statistics()
        with progress_bar("Computing statistics", len(wanted)) as advance:
            for column, feature in wanted.items():
                field = self.description.fields.get(column)
                exact = feature_statistics(
                    self.data if field else counters, field or column, feature
                )
                exact = {key: row for key, row in exact.items() if field or key not in QUANTILES}
                stats[column] = exact | _if_equal_but_for_rounding(stated.get(column), exact)
                advance(1)
        return stats

    def _stated_statistics(self) -> dict[str, Any]:
        """Return the statistics that a lone LeRobot source has."""
        files = [root / "meta/stats.json" for root in self._schema.originals]
        with rr.FaultList().catch():
            if (
                len(files) == 1
                and files[0].exists()
                and isinstance(stats := read_json(files[0]), dict)
            ):
                return stats
        return {}


def _if_equal_but_for_rounding(stated: Any, exact: dict[str, Any]) -> dict[str, Any]:
    """Return a source's own moments if they are right. Training then repeats its losses exactly."""
    try:
        theirs, ours = (
            np.array([entry[key] for key in MOMENTS], float) for entry in (stated, exact)
        )
    except (TypeError, KeyError, ValueError):
        return {}
    if theirs.shape != ours.shape:
        return {}
    spread, magnitude = ours[MOMENTS.index("std")], abs(ours).max(axis=0)
    allowed = np.broadcast_to(_ROUNDING * (spread + 0.1 * magnitude), ours.shape).copy()
    allowed[MOMENTS.index("std")] = np.where(spread > 0, _ROUNDING * spread, _NOISE * magnitude)
    return {key: stated[key] for key in MOMENTS} if (abs(theirs - ours) <= allowed).all() else {}
