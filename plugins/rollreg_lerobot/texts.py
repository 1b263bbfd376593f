"""The lists of tasks and subtasks, and the columns of numbers that refer to them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import rollreg as rr
from rollreg.codecs import interpreting
from rollreg.support import whole_number
from rollreg_lerobot.files import json_lines, parquet_rows
from rollreg_lerobot.index import Entry
from rollreg_lerobot.info import TASK, Info

V2_TASKS, V3_TASKS, SUBTASKS = "meta/tasks.jsonl", "meta/tasks.parquet", "meta/subtasks.parquet"
SUBTASK, SUBTASK_INDEX = "subtask", "subtask_index"
ANNOTATION_PREFIX, TEXT_SUFFIX = "annotation.", ".text"

_UNNAMED_INDEX = "__index_level_0__"  # Where pandas puts an index that has no name.


class TextList:
    """A list of numbered texts.

    Args:
        file: The parquet or JSON Lines file that has it.
        kind: "task" or "subtask", which names the file's columns.
    """

    def __init__(self, file: rr.Source, kind: str) -> None:
        self.file, self._kind = file, kind
        # -1 marks a step that has no subtask.
        texts: dict[int, str] = {-1: ""} if kind == SUBTASK else {}
        with interpreting(file):
            for row in parquet_rows(file, bool) if file.suffix == ".parquet" else json_lines(file):
                number = whole_number(f"{kind}_index", row[f"{kind}_index"])
                text = row[_UNNAMED_INDEX if kind not in row and _UNNAMED_INDEX in row else kind]
                if not isinstance(text, str):
                    raise rr.DataError(f"expected text for {kind} {number}, not {text!r}", file)
                if texts.setdefault(number, text) != text:
                    raise rr.DataError(f"has two texts for {kind} {number}", file)
            self._numbers = np.array(sorted(texts), np.int64)
        self._texts = np.array([texts[number] for number in sorted(texts)], object)

    def __len__(self) -> int:
        return len(self._numbers)

    def by_index(self) -> dict[int, str]:
        """Return the text of each index."""
        return dict(zip(self._numbers.tolist(), self._texts.tolist(), strict=True))

    def unknown(self, numbers: rr.Array) -> rr.Array:
        """Return the indices that the file lacks."""
        missing: rr.Array = numbers[~np.isin(numbers, self._numbers)]
        return missing

    def texts(self, numbers: rr.Array) -> rr.Array:
        """Return the text of each of these indices."""
        if len(unknown := self.unknown(numbers)):
            raise rr.DataError(
                f"lacks {self._kind} {unknown[0]}, which a step refers to", self.file
            )
        texts: rr.Array = self._texts[self._numbers.searchsorted(numbers)]
        return texts


class NumberedText(NamedTuple):
    """A text field that the tables keep as a column of numbers into a list."""

    column: str
    listed: TextList


def tasks_file(info: Info) -> rr.Source:
    """Return the file that lists a dataset's tasks."""
    return info.root / (V3_TASKS if info.is_v3 else V2_TASKS)


def annotation_column(field: str) -> str | None:
    """Return the column of GR00T's that a field is the text of, going by its name, or None."""
    column = field.removesuffix(TEXT_SUFFIX)
    return column if column != field and column.startswith(ANNOTATION_PREFIX) else None


def listed_tasks(info: Info, entries: Sequence[Entry]) -> list[str]:
    """Return each episode's task, for tables that have no `task_index`.

    That is the first that the list of episodes gives it, or else the dataset's only one.
    """
    file = tasks_file(info)
    known = list(TextList(file, TASK).by_index().values()) if file.exists() else []
    fallback = known[0] if len(known) == 1 else ""
    stated = (entry.meta.get("tasks") for entry in entries)
    firsts = (tasks[0] if isinstance(tasks, list) and tasks else tasks for tasks in stated)
    return [task if isinstance(task, str) else fallback for task in firsts]
