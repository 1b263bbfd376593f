"""A field of a view: its column, and how it is made of stored fields."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rollreg.columns.base import Column
from rollreg.spec import Spec


class Recipe(NamedTuple):
    """How a field is made, whatever it is called now.

    A conversion tells views apart by it, and a pipeline repeats it on live steps.

    Attributes:
        operation: "stored" and "derived" fields have no inputs, but for a replaced copy of the
            instruction. "adjusted" is a field whose values `resample` or `keep_steps` had to
            change, such as summed rewards. "made" is one that rollreg adds, such as a window's
            `_valid`.
        argument: The name under which it was stored or derived; for "map", the `Transform`;
            for "constant", the value of every step; for "concat", the options with which each
            part was opened; for "adjusted", "reduced" if a value sums up several stored ones.
        inputs: The recipes of the fields that it is made of.
        step: For a stored, derived, constant, joined or resampled field, the spec of one step.
    """

    operation: Literal["stored", "derived", "map", "join", "concat", "adjusted", "constant", "made"]
    argument: object = None
    inputs: tuple[Recipe, ...] = ()
    step: Spec | None = None

    def walk(self) -> Iterator[Recipe]:
        """Yield this recipe and all that it is made of."""
        yield self
        for part in self.inputs:
            yield from part.walk()

    def changes(self) -> set[object]:
        """Return the kinds of change that the stored values go through, to compare two fields."""
        parts = (part for part in self.walk() if part.operation in ("map", "derived"))
        return {type(part.argument) if part.operation == "map" else "derived" for part in parts}

    def outline(self) -> list[object]:
        """Return the recipe as plain data, without its transforms, which columns describe."""
        argument = None if self.operation == "map" else self.argument
        return [self.operation, argument, *(part.outline() for part in self.inputs)]


MADE = Recipe("made")


@dataclass(frozen=True)
class Field:
    """A field of a view.

    Attributes:
        column: Its steps.
        recipe: How it is made.
        drawn_by: The field whose random draws it shares, so that both are cropped at one place.
    """

    column: Column
    recipe: Recipe = MADE
    drawn_by: str | None = None
