"""A field of a view: its column, its role, and how it is made of stored fields."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rollreg.columns.base import Column
from rollreg.steps.meaning import Claimant


class Recipe(NamedTuple):
    """How a field is made, whatever it is called now.

    A conversion tells views apart by it, and a pipeline repeats it on live steps.

    Attributes:
        operation: "stored" and "derived" fields have no inputs. "adjusted" is a field whose
            values `resample` or `keep_steps` had to change, such as summed rewards. "made" is one
            that rollreg adds, such as a window's `_valid`.
        argument: The name under which it was stored or derived; for "map", the `Transform`;
            for "concat", the options with which each part was opened.
        inputs: The recipes of the fields that it is made of.
    """

    operation: Literal["stored", "derived", "map", "join", "concat", "adjusted", "made"]
    argument: object = None
    inputs: tuple[Recipe, ...] = ()

    def walk(self) -> Iterator[Recipe]:
        """Yield this recipe and all that it is made of."""
        yield self
        for part in self.inputs:
            yield from part.walk()

    def outline(self) -> list[object]:
        """Return the recipe as plain data, without its transforms, which columns describe."""
        argument = None if self.operation == "map" else self.argument
        return [self.operation, argument, *(part.outline() for part in self.inputs)]


MADE = Recipe("made")


@dataclass(frozen=True)
class Field(Claimant):
    """A field of a view.

    Attributes:
        column: Its steps.
        recipe: How it is made.
        draws_as: The name that keys its random draws, if not its own. Fields with the same one
            are cropped at the same place.
    """

    column: Column
    recipe: Recipe = MADE
    draws_as: str | None = None
