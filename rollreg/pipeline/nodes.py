"""The graph that a pipeline is made of: its protocol, its leaves and its windows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollreg.errors import UsageError
from rollreg.pipeline.live import checked_value
from rollreg.spec import Array, Spec, padding_value


class Steps(NamedTuple):
    """A node's value.

    Attributes:
        values: Its steps along the first axis. A field without a window has one.
        is_padding: For each of them, whether it is zero padding, or None if none is.
    """

    values: Array
    is_padding: Array | None = None


class MissingInputError(UsageError):
    """A live step lacks an input."""


class Moment:
    """One live step, with the values that have been computed for it.

    Args:
        step: The live values, by the inputs' names.
        history: For the steps before it, oldest first, the values that windows need.
        goal: The moment of the goal, if one was given.

    Attributes:
        values: The nodes that have been computed so far.
    """

    def __init__(
        self,
        step: Mapping[str, object],
        history: Sequence[Mapping[Node, Steps]] = (),
        goal: Moment | None = None,
    ) -> None:
        self.step, self.history, self.goal = step, history, goal
        self.values: dict[Node, Steps] = {}

    def __getitem__(self, node: Node) -> Steps:
        if node not in self.values:
            self.values[node] = node.compute(self)
        return self.values[node]


class Node(ABC):
    """One operation on a field. It never changes.

    Attributes:
        sources: The nodes that it is computed from.
        step: The spec of one step of its result.
        offsets: Its window's steps, counted from the live one, or None if it has no window axis.
        pad: "zero" if steps outside the episode are zeros, and otherwise "edge".
        needs_later: Whether it depends on steps that have not happened yet.
    """

    def __init__(self, step: Spec, *sources: Node) -> None:
        self.step, self.sources = step, sources
        self.offsets: tuple[int, ...] | None = sources[0].offsets if sources else None
        self.pad: str = sources[0].pad if sources else "edge"
        self.needs_later: bool = any(source.needs_later for source in sources)

    @abstractmethod
    def compute(self, now: Moment) -> Steps:
        """Return its value at a live step."""

    def undo(self, values: Array, known: Array | None, now: Moment) -> Array:
        """Return what the stored field held, for steps of this node under any leading axes.

        Args:
            values: The steps.
            known: Where the last axis holds real values, if `select_dims` has dropped some.
            now: The last observed step.
        """
        return self.sources[0].undo(values, known, now)

    def anchors(self) -> Iterator[Node]:
        """Yield the nodes whose values at the last observed step `undo` needs."""
        for source in self.sources[:1]:
            yield from source.anchors()


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Return these nodes and all that they are made of, each after its sources."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in found:
            for source in node.sources:
                visit(source)
            found[node] = None

    for root in roots:
        visit(root)
    return list(found)


class Input(Node):
    """A stored or derived field, which the live step has to supply."""

    def __init__(self, name: str, step: Spec) -> None:
        super().__init__(step)
        self.name = name

    def compute(self, now: Moment) -> Steps:
        if self.name not in now.step:
            raise MissingInputError(f"the step lacks the input {self.name!r}, {self.step}")
        return Steps(checked_value(self.name, now.step[self.name], self.step)[None])

    def undo(self, values: Array, known: Array | None, now: Moment) -> Array:
        if known is None:
            return values
        if np.isnan(values[..., known]).any():
            raise UsageError(
                f"{self.name!r} came out as NaN: either the policy gave that, or select_dims has "
                "dropped a part of a pose"
            )
        return values[..., known]


class Constant(Node):
    """A field that has one value at every step."""

    def __init__(self, value: object, step: Spec) -> None:
        super().__init__(step)
        self.value = np.full(step.fixed_shape, value, step.dtype)

    def compute(self, now: Moment) -> Steps:
        return Steps(self.value[None])

    def undo(self, values: Array, known: Array | None, now: Moment) -> Array:
        raise UsageError("this part of the mixture has no such action")


class Later(Node):
    """A field that only a whole episode gives, such as a sum of rewards.

    It may have a source, whose units it keeps.
    """

    def __init__(self, step: Spec, *sources: Node) -> None:
        super().__init__(step, *sources)
        self.needs_later = True

    def compute(self, now: Moment) -> Steps:
        raise UsageError("a field that a live step needs is computed from later steps")

    def undo(self, values: Array, known: Array | None, now: Moment) -> Array:
        return super().undo(values, known, now) if self.sources else values


class Goal(Node):
    """A field at the goal, which is a live step of its own."""

    def __init__(self, source: Node) -> None:
        super().__init__(source.step, source)

    def compute(self, now: Moment) -> Steps:
        if now.goal is None:
            raise MissingInputError("pass the goal, as in observe(step, goal=)")
        try:
            return now.goal[self.sources[0]]
        except UsageError as error:
            raise UsageError(f"in the goal: {error}") from error


class AtOffsets(Node):
    """A field's steps at fixed offsets from the live one. A bare number gives no window axis.

    A later step is given as the live one. Only its anchor is then of any use.
    """

    def __init__(self, source: Node, offsets: Sequence[int] | int, pad: str) -> None:
        super().__init__(source.step, source)
        self.chosen, self.pad = np.array(offsets, np.int64), pad
        self.offsets = tuple(self.chosen.tolist()) if self.chosen.ndim else None
        self.needs_later |= bool(self.chosen.max() > 0)

    def compute(self, now: Moment) -> Steps:
        offsets = self.chosen.ravel()
        is_padding = (offsets < -len(now.history)) & (self.pad == "zero")
        real = [self._at(offset, now) for offset in offsets[~is_padding].tolist()]
        if len({step.shape for step in real}) > 1:
            raise UsageError("the shape of an input has changed within the episode")
        if not is_padding.any():
            return Steps(np.concatenate(real))
        shape = real[0].shape[1:] if real else self.step.fixed_shape
        values = np.full((len(offsets), *shape), padding_value(self.step.dtype), self.step.dtype)
        if real:
            values[~is_padding] = np.concatenate(real)
        return Steps(values, is_padding)

    def _at(self, offset: int, now: Moment) -> Array:
        source, offset = self.sources[0], max(offset, -len(now.history))
        if offset >= 0:
            return now[source].values
        if source not in now.history[offset]:
            names = [node.name for node in in_order([source]) if isinstance(node, Input)]
            raise MissingInputError(
                f"an earlier step lacked one of the inputs {names}. Pass what is known only after "
                "a step with the next one, as in observe(step, previous=)"
            )
        return now.history[offset][source].values


class IsReal(AtOffsets):
    """Whether each step of a window lies within the episode."""

    def __init__(self, offsets: Sequence[int] | int) -> None:
        super().__init__(Constant(True, Spec((), bool)), offsets, "zero")
