"""The `Pipeline`, which a robot runs on either side of its policy."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from rollreg.errors import UsageError
from rollreg.pipeline import saving
from rollreg.pipeline.live import flat_step, policy_output
from rollreg.pipeline.naming import NamedTransforms
from rollreg.pipeline.nodes import (
    AtOffsets,
    Input,
    MissingInputError,
    Moment,
    Node,
    Steps,
    in_order,
)
from rollreg.pipeline.step_nodes import Map
from rollreg.pipeline.warming import warm
from rollreg.sources.locating import Location
from rollreg.spec import Array, Spec
from rollreg.support.names import abridged, unknown_name


class Pipeline:
    """What a dataset's view does to a step, without the data. `Dataset.pipeline` makes one.

    On the robot, `observe` prepares each live step as training did, and `act` turns the policy's
    output back into commands. It keeps the episode's history, so use one for each robot.

    Attributes:
        inputs: The spec of each value that a live step has to have, by the source's name for it.
            A derived field is one of them.
        fps: The rate of training's steps, at which `observe` has to be called, or None.

    Example:
        >>> steps = rr.from_episodes([{"state": [[1.0], [2.0]], "action": [[2.0], [4.0]]}])
        >>> chunks = steps.windows({"state": [-1, 0], "action": [0, 1]}, pad="edge")
        >>> chunks.map_samples(rr.transforms.Relative("action", "state")).pipeline().save("p.json")
        >>> pipeline = rr.Pipeline.load("p.json")
        >>> pipeline.observe({"state": [10.0]})["state"].tolist()
        [[10.0], [10.0]]
        >>> pipeline.act([[1.0], [3.0]]).tolist()
        [[11.0], [13.0]]
    """

    default_registry: ClassVar[NamedTransforms]  # Set by `rollreg`, which has the plugins.

    def __init__(
        self,
        fields: Mapping[str, Node],
        optional: Collection[str],
        actions: Mapping[str, Node],
        fps: float | None,
    ) -> None:
        self._graph = saving.Graph(dict(fields), frozenset(optional), dict(actions), fps)
        self._anchors = [anchor for node in actions.values() for anchor in node.anchors()]
        needed = in_order([*(fields[n] for n in fields if n not in optional), *self._anchors])
        self.inputs: Mapping[str, Spec] = {n.name: n.step for n in needed if isinstance(n, Input)}
        self.fps = fps
        windows = [
            n for n in in_order([*fields.values(), *self._anchors]) if isinstance(n, AtOffsets)
        ]
        self._kept = {window.sources[0] for window in windows if window.chosen.min() < 0}
        length = max([0, *(-int(window.chosen.min()) for window in windows)])
        self._history: deque[dict[Node, Steps]] = deque(maxlen=length)
        self._last: Moment | None = None

    def reset(self) -> None:
        """Start an episode: forget the steps that were observed."""
        self._history.clear()
        self._last = None

    def observe(
        self,
        step: Mapping[str, Any],
        *,
        goal: Mapping[str, Any] | None = None,
        previous: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Return what training's sample at this step would hold, without the randomness.

        That is each field that needs no later step, with no batch axis. Random crops are central
        ones of the middle scale, and colour jitter is left out. Before the episode's start, a
        window has training's padding or, if that had none, the first step. The step's own action,
        reward, ends and counters are in the result only if the step has them.

        Args:
            step: The `inputs`, which are copied. Other entries are ignored.
            goal: The step that stands for `Future` and `Last`, under the same names. Without it,
                those fields are left out.
            previous: What became known of the previous step only afterwards, such as its action,
                for a window that reaches back to it.

        Raises:
            UsageError: An input is missing, or has another shape or dtype than in training. The
                step then does not count.
        """
        history = list(self._history)
        if previous is not None and history:
            history[-1] = history[-1] | self._for_history(Moment(flat_step(previous)))
        now = Moment(flat_step(step), history, None if goal is None else Moment(flat_step(goal)))
        result, handed_out = {}, {*self._kept, *self._anchors}
        for name, node in self._graph.fields.items():
            try:
                values = now[node].values
            except MissingInputError:
                if name not in self._graph.optional:
                    raise
                continue
            if node in handed_out or not isinstance(node, Map | AtOffsets):
                values = values.copy()  # The caller may change it, or reuse the step's buffer.
            handed_out.add(node)
            result[name] = values[0] if node.offsets is None else values
        last, kept = Moment({}), self._for_history(now)
        last.values = {node: Steps(now[node].values.copy()) for node in self._anchors}
        self._history, self._last = deque([*history, kept], self._history.maxlen), last
        return result

    def _for_history(self, moment: Moment) -> dict[Node, Steps]:
        """Return those of the values for later windows that a step has the inputs for."""
        kept = {}
        for node in self._kept:
            with suppress(MissingInputError):
                values = moment[node].values
                kept[node] = Steps(values if isinstance(node, Map) else values.copy())
        return kept

    def act(self, values: Any) -> Any:
        """Undo what training did to the action, given the last observed step.

        `Clip`, `Cast` and `Binarize` pass values through, padding is cut off, and `select_dims`
        gives the real dimensions back in the source's order. Fields that `concat_fields` joined
        stay side by side.

        Args:
            values: The policy's output, as numpy or torch in any float dtype: the action's steps
                under any leading axes. If the samples have several actions, a dict of them.

        Returns:
            A numpy array with the same leading axes, or a dict of those.

        Raises:
            UsageError: The shape does not fit, a transform cannot be undone, or the action is
                relative and no step has been observed.
        """
        if isinstance(values, Mapping):
            return {name: self._undone(name, each) for name, each in values.items()}
        actions = list(self._graph.actions)
        if not actions:
            raise UsageError("the samples have no action: name it with with_roles, before pipeline")
        if len(actions) > 1 and "action" not in actions:
            raise UsageError(f"the samples have the actions {abridged(actions)}: pass a dict")
        return self._undone(actions[0] if len(actions) == 1 else "action", values)

    def _undone(self, name: str, values: Any) -> Array:
        if name not in self._graph.actions:
            raise unknown_name("action", name, list(self._graph.actions))
        node, array = self._graph.actions[name], policy_output(values)
        if not node.step.admits(array.shape[max(0, array.ndim - len(node.step.shape)) :]):
            raise UsageError(f"a step of {name!r} is {node.step}, but the values are {array.shape}")
        if self._last is None and any(node.anchors()):
            raise UsageError(f"{name!r} is relative to the robot's state: call observe first")
        now = self._last or Moment({})
        try:
            return np.array(node.undo(array, None, now), order="C")
        except UsageError:
            is_zero = ~array.any(tuple(range(array.ndim - len(node.step.shape), array.ndim)))
            if node.pad != "zero" or is_zero.all() or not is_zero.any():
                raise
        # These steps are training's padding, which is no rotation, say. They stay zeros.
        array[is_zero] = array[~is_zero][0]
        result = np.array(node.undo(array, None, now), order="C")
        result[is_zero] = 0
        return result

    def save(
        self, file: str | os.PathLike[str], *, registry: NamedTransforms | None = None
    ) -> None:
        """Write the pipeline as versioned JSON, which holds names and numbers but no code.

        Args:
            file: The path to write. Its folder is made if it is missing.
            registry: The `Registry` that names plugins' transforms. By default, rollreg's own.

        Raises:
            UsageError: A transform has no registered name, as `Apply` has none.
        """
        saving.save(self._graph, file, registry or self.default_registry)

    @classmethod
    def load(cls, file: Location, *, registry: NamedTransforms | None = None) -> Pipeline:
        """Read a pipeline that `save` wrote, and compile its kernels so that no step has to wait.

        Args:
            file: Its path or URL.
            registry: The `Registry` that makes plugins' transforms. By default, rollreg's own.

        Raises:
            DataError: The file is missing, damaged, of another kind or of a newer version, or it
                needs a plugin's transform that is not installed.
        """
        graph = saving.load(file, registry or cls.default_registry)
        pipeline = cls(*graph)
        warm([*graph.fields.values(), *pipeline._anchors], graph.actions.values())
        return pipeline

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {spec}" for name, spec in self.inputs.items())
        fields, actions = list(self._graph.fields), list(self._graph.actions)
        return f"<Pipeline from {{{inputs}}} to {fields}, acting on {actions}>"
