"""Finding the text that becomes a dataset's task."""

from typing import NamedTuple

import rollreg as rr
from rollreg.support import unknown_name
from rollreg_lerobot.batching import holds_everywhere
from rollreg_lerobot.info import TASK, TEXT


class TaskChoice(NamedTuple):
    """Where the task is. With neither, it is empty.

    Attributes:
        field: The text field that has it.
        key: The key of the episodes' metadata that has it.
    """

    field: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        if self.field:
            return f"the task is the field {self.field!r}"
        if self.key:
            return f"the task is the episodes' metadata {self.key!r}"
        return "the task is empty, since no text looks like one"


def find_task(data: rr.Dataset, chosen: str | None) -> TaskChoice:
    """Return the text that the user chose, or else the instruction, or else the only text field."""
    fields = [name for name, spec in data.specs.items() if spec == TEXT]
    if chosen in fields:
        return TaskChoice(chosen)
    if chosen is None and (field := _instruction_field(data, fields)):
        return TaskChoice(field)
    keys = dict.fromkeys(
        key
        for episode in data.episodes
        for key, value in episode.meta.items()
        if isinstance(key, str) and first_text(value) is not None
    )
    if chosen is not None and chosen not in keys:
        raise unknown_name("text for the task", chosen, [*fields, *keys])
    if key := chosen or _first_instruction(list(keys)):
        return TaskChoice(key=key)
    return TaskChoice(fields[0] if len(fields) == 1 else None)


def first_text(value: object) -> str | None:
    """Return a value of metadata if it is text, or its first item if that is."""
    text = value[0] if isinstance(value, list | tuple) and value else value
    return text if isinstance(text, str) else None


def _instruction_field(data: rr.Dataset, fields: list[str]) -> str | None:
    instruction = data.roles.one("instruction")
    if instruction is None or instruction not in fields:
        return _first_instruction(fields)
    if instruction == TASK or TASK not in fields:
        return instruction
    # A dataset that was converted before has its instruction in both.
    pair = [TASK, instruction]
    is_copy = holds_everywhere(data, pair, lambda steps, _: all(steps[TASK] == steps[instruction]))
    return TASK if is_copy else instruction


def _first_instruction(names: list[str]) -> str | None:
    usual = [name for name in names if rr.Roles.usual(name) == "instruction"]
    return TASK if TASK in usual else next(iter(usual), None)
