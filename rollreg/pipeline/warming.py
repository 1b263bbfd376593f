"""Compiling a pipeline's kernels before the robot's first step."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from rollreg.pipeline.nodes import Moment, Node, Steps, in_order
from rollreg.pipeline.sample_nodes import Written
from rollreg.pipeline.step_nodes import Map
from rollreg.spec import Array

_VARYING_SIDE = 512


def warm(observed: Iterable[Node], actions: Iterable[Node]) -> None:
    """Run each node on made-up values of its own, so that one that refuses them stops no other.

    An error only means that the values are unlike real ones, so it is ignored.
    """
    with np.errstate(all="ignore"):
        for node in in_order(observed):
            if isinstance(node, Map | Written):
                with suppress(Exception):
                    node.compute(_moment_with(node.sources))
        for action in actions:
            now = _moment_with(action.anchors())
            for node in in_order([action]):
                for dtype in (np.float32, np.float64) if node.step.kind == "array" else ():
                    values = _made_up(node).astype(dtype)
                    with suppress(Exception):
                        node.undo(values[0] if node.offsets is None else values, None, now)


def _moment_with(nodes: Iterable[Node]) -> Moment:
    moment = Moment({})
    moment.values = {node: Steps(_made_up(node)) for node in nodes}
    return moment


def _made_up(node: Node) -> Array:
    shape = [
        len(node.offsets or [0]),
        *(_VARYING_SIDE if n is None else n for n in node.step.shape),
    ]
    if node.step.kind == "text":
        return np.full(shape, "", object)
    return np.random.default_rng(0).random(shape, np.float32).astype(node.step.dtype)
