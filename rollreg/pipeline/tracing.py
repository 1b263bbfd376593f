"""Making a pipeline from a dataset's samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from rollreg.errors import UsageError
from rollreg.pipeline import nodes
from rollreg.pipeline.nodes import Node, in_order
from rollreg.pipeline.pipeline import Pipeline
from rollreg.pipeline.sample_nodes import Written
from rollreg.pipeline.step_nodes import Join, Map, without_randomness
from rollreg.pipeline.summing import nonlinear_transforms, undoes_a_sum
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import ACTIONS, ENDS, twin_of
from rollreg.samples import goals, windows
from rollreg.samples.anchored import AnchoredSamples
from rollreg.samples.base import Samples
from rollreg.samples.constants import WithConstants
from rollreg.samples.mapped import MappedSamples
from rollreg.samples.mixture import Mixture
from rollreg.samples.operations import MappedSteps, Projected
from rollreg.spec import Spec, common_spec, padding_value
from rollreg.steps.fields import Recipe
from rollreg.support.names import abridged, unknown_name
from rollreg.support.values import whole_number
from rollreg.transforms.base import Transform
from rollreg.transforms.samples import SampleTransform, Window
from rollreg.transforms.selecting import SelectDims
from rollreg.transforms.staged import StagedTransform
from rollreg.transforms.values import Cast

Part: TypeAlias = str | int | Sequence[str | int]
Choices: TypeAlias = tuple[str | int, ...]

_OUTCOMES = (*ACTIONS, *ENDS, "reward", "discount", "success", "last")
_BOOKKEEPING = ("time", "counter", "first")


def pipeline_of(
    samples: Samples, roles: Roles, meta: Mapping[str, Any], part: Part | None
) -> Pipeline:
    """Return the pipeline of `Dataset.pipeline`."""
    choices = () if part is None else tuple(part) if isinstance(part, list | tuple) else (part,)
    tracer = _Tracer(roles, meta.get("datasets", ()), meta.get("fps"))
    fields = tracer.trace(samples, choices)
    if len(choices) > tracer.choices_used:
        raise UsageError(f"part={part!r} chooses among the parts of a mixture, but there is none")
    observed = {
        name: node
        for name, node in fields.items()
        if not node.needs_later and not twin_of(roles.get(name))
    }
    optional = {name for name, node in observed.items() if tracer.is_optional(name, node)}
    for name, node in list(observed.items()):
        if problem := tracer.randomness_of(node):
            if name not in optional:
                raise UsageError(f"cannot make a pipeline for {name!r}: {problem}")
            del observed[name]
    actions = _actions(fields, roles)
    for name, node in fields.items():
        tracer.require_repeatable_sums(name, node, is_action=name in actions)
    tracer.require_distinct_inputs(
        [*observed.values(), *(anchor for node in actions.values() for anchor in node.anchors())]
    )
    return Pipeline(observed, optional & observed.keys(), actions, tracer.fps)


def _actions(fields: Mapping[str, Node], roles: Roles) -> dict[str, Node]:
    """Return the fields that a policy predicts: the actions, or else the windows of later steps."""
    actions = {
        name: node
        for name, node in fields.items()
        if roles.get(name) in ACTIONS or Roles.usual(name) == "action"
        if not _is_past(node) and node.step.kind == "array"
    }
    return actions or {
        name: node
        for name, node in fields.items()
        if node.needs_later and node.offsets and node.step.kind == "array" and name in roles
    }


def _is_past(node: Node) -> bool:
    """Return whether a field is made only of steps before the live one."""
    if isinstance(node, nodes.AtOffsets):
        return bool(node.chosen.max() < 0)
    return bool(node.sources) and all(map(_is_past, node.sources))


class _Tracer:
    """Turns samples into nodes.

    Attributes:
        fps: The rate of the chosen part's steps.
        choices_used: How many of the choices of a part it has needed.
    """

    def __init__(self, roles: Roles, part_names: Sequence[str], fps: float | None) -> None:
        self.fps, self.choices_used, self._part_names = fps, 0, list(part_names)
        self._roles = roles
        self._depth = 0  # How many mixtures lie above the samples that are being traced.
        self._of_recipes: dict[int, Node] = {}
        self._derived: set[Node] = set()
        self._random: dict[Node, str] = {}
        self._summed_after: dict[Node, list[Transform]] = {}  # The nonlinear transforms before.

    def is_optional(self, name: str, node: Node) -> bool:
        """Return whether a robot may lack a field, such as the action that it is about to take."""
        if any(isinstance(part, nodes.Goal) for part in in_order([node])):
            return True
        if (role := self._roles.get(name)) in _BOOKKEEPING:
            return isinstance(node, nodes.Input) and node not in self._derived
        return role in _OUTCOMES and not _is_past(node)

    def randomness_of(self, node: Node) -> str | None:
        """Return why a field stays random on a robot, or None if it does not."""
        return next(filter(None, map(self._random.get, in_order([node]))), None)

    def require_repeatable_sums(self, name: str, node: Node, *, is_action: bool) -> None:
        """Refuse a sum of mapped steps that a robot would have to compute or undo, and cannot."""
        for part in in_order([node]):
            for transform in self._summed_after.get(part, ()):
                if _is_past(node) or (is_action and not undoes_a_sum(transform)):
                    raise UsageError(
                        f"cannot make a pipeline for {name!r}: it is mapped by {transform!r} "
                        "and then summed, but a robot has only the sum: call resample before map"
                    )

    def require_distinct_inputs(self, roots: Sequence[Node]) -> None:
        """Refuse a derived field that has the name of another input, which a step cannot hold."""
        seen: dict[str, Node] = {}
        for node in in_order(roots):
            if not isinstance(node, nodes.Input):
                continue
            other = seen.setdefault(node.name, node)
            if other is not node and (self._derived & {node, other} or node.step != other.step):
                raise UsageError(
                    f"two different inputs would be named {node.name!r}: derive that field under a "
                    "new name, and rename it afterwards"
                )

    def trace(self, samples: Samples, choices: Choices) -> dict[str, Node]:
        """Return a node for each field of the samples."""
        if isinstance(samples, AnchoredSamples):
            self.fps = samples.view.plain_meta.get("fps", self.fps)
            return {name: self._anchored(samples, name, choices) for name in samples.fields}
        if isinstance(samples, Mixture):
            number = self._chosen(choices, len(samples.parts), "this dataset is a mixture")
            self._depth += 1
            fields = self.trace(samples.parts[number], choices)
            return {name: fields[name] for name in samples.fields}
        if not isinstance(samples, Projected | MappedSteps | MappedSamples | WithConstants):
            raise UsageError(f"a pipeline cannot repeat {type(samples).__name__}")
        fields = self.trace(samples.parent, choices)
        if isinstance(samples, Projected):
            return {name: fields[source] for name, source in samples.sources.items()}
        if isinstance(samples, MappedSamples):
            return self._mapped_samples(samples, fields)
        if isinstance(samples, MappedSteps):
            for stage in samples.stages:
                sources = (fields[name] for name in (samples.name, *stage.reads))
                fields[samples.name] = self._mapped(samples.name, stage, *sources)
            return fields
        for name, (field, value) in samples.constants.items():
            given = padding_value(field.step.dtype) if value is None else value
            fields[name] = nodes.Constant(given, field.step)
            if field.offsets is not None:
                offsets = [offset or 0 for offset in field.offsets]
                fields[name] = nodes.AtOffsets(fields[name], offsets, "edge")
        return fields

    def _chosen(self, choices: Choices, count: int, reason: str) -> int:
        """Return the position of the part to follow, among so many."""
        names = self._part_names if not self._depth and len(self._part_names) == count else []
        if len(choices) <= self._depth:
            if count == 1:
                return 0
            wanted = f"one of {abridged(names)}" if names else "the position of one"
            nested = ", after the outer part in a list" if self._depth else ""
            raise UsageError(f"{reason}: pass {wanted} as part={nested}")
        self.choices_used, choice = self._depth + 1, choices[self._depth]
        if isinstance(choice, str) and names:
            if choice not in names:
                raise unknown_name("part", choice, names)
            return names.index(choice)
        if (number := whole_number("part", choice)) >= count:
            raise UsageError(f"part={number} is out of range for {count} parts")
        return number

    def _anchored(self, samples: AnchoredSamples, name: str, choices: Choices) -> Node:
        field, selector = samples.view.fields[name], samples.selectors.get(name)
        if isinstance(selector, windows.IsReal):
            return nodes.IsReal(selector.array.tolist())
        node = self._of_recipe(name, field.recipe, field.column.spec, choices)
        if isinstance(selector, windows.AtOffsets):
            pad = "zero" if selector.pad == "zero" else "edge"
            return nodes.AtOffsets(node, selector.array.tolist(), pad)
        if isinstance(selector, goals.Goal):
            return nodes.Goal(node)
        return node if selector is None else nodes.Later(field.column.spec)

    def _of_recipe(self, name: str, recipe: Recipe, spec: Spec, choices: Choices) -> Node:
        """Return the node of a field of steps. `spec` serves where the recipe does not say it."""
        if id(recipe) not in self._of_recipes:
            self._of_recipes[id(recipe)] = self._new_node(name, recipe, spec, choices)
        return self._of_recipes[id(recipe)]

    def _new_node(self, name: str, recipe: Recipe, spec: Spec, choices: Choices) -> Node:
        operation, argument, step = recipe.operation, recipe.argument, recipe.step or spec
        if any(part.operation == "made" for part in recipe.walk()):
            return nodes.Later(spec)
        sources = [self._of_recipe(name, each, spec, choices) for each in recipe.inputs]
        if operation in ("stored", "derived"):
            node = nodes.Input(str(argument), step)
            self._derived |= {node} if operation == "derived" else set()
            return node
        if operation == "constant":
            return nodes.Constant(argument, step)
        if operation == "join":
            return Join(step, *sources)
        if operation == "concat":
            return self._one_of(name, sources, choices)
        if isinstance(argument, Transform):
            return self._mapped(name, argument, *sources)
        return self._summed(name, sources[0], step) if argument == "reduced" else sources[0]

    def _summed(self, name: str, source: Node, step: Spec) -> Node:
        """Return a field that `resample` has summed. A live step has that sum as its own value."""
        if transforms := nonlinear_transforms(source):
            self._summed_after[node := nodes.Later(step, source)] = transforms
            return node
        is_widened = step.dtype != source.step.dtype
        return self._mapped(name, Cast(step.dtype), source) if is_widened else source

    def _one_of(self, name: str, parts: Sequence[Node], choices: Choices) -> Node:
        """Return the node of one of the parts of `concat`: by default the first, if all agree."""
        chosen = parts[0]
        if len(choices) > self._depth or any(_changes(p) != _changes(chosen) for p in parts):
            reason = f"the parts of concat map {name!r} differently"
            chosen = parts[self._chosen(choices, len(parts), reason)]
        common = common_spec(part.step for part in parts) or chosen.step
        if common.dtype == chosen.step.dtype:
            return chosen
        return self._mapped(name, Cast(common.dtype), chosen)

    def _mapped(self, name: str, transform: Transform, source: Node, *others: Node) -> Node:
        """Return a field under one more transform. Kernels that can share a pass share a node."""
        chain, problem = [transform], None
        try:
            if not source.step.varies:  # Otherwise a central crop depends on the live size.
                chain = without_randomness(chain, source.step)
            elif not isinstance(transform, StagedTransform):
                without_randomness(chain, source.step)
        except UsageError as error:
            problem = str(error)
        if not chain:
            return source
        if isinstance(source, Map) and source not in self._random:
            both = [*source.transforms, *chain]
            if all(isinstance(each, StagedTransform) for each in both):
                chain, source = both, source.sources[0]
        node = Map(name, chain, source, *others)
        self._random |= {node: problem} if problem else {}
        return node

    def _mapped_samples(self, samples: MappedSamples, fields: dict[str, Node]) -> dict[str, Node]:
        function: Callable[..., Any] | None = samples.function.function
        problem = None
        if samples.takes_rng:
            try:
                function = _without_randomness(function, samples.windows or {})
            except UsageError as error:
                problem = str(error)
        if function is None:
            return fields
        live = [
            n for n, node in fields.items() if not (node.needs_later or self.is_optional(n, node))
        ]
        reads = {name: fields[name] for name in (live if samples.reads is None else samples.reads)}
        result, written = {}, samples.written_fields()
        for name, field in samples.fields.items():
            before = fields.get(name)
            is_kept = name not in written
            if before is not None and is_kept and not (problem and samples.writes is None):
                result[name] = before
                continue
            described = Window(field.step, field.offsets, pad=field.pad)
            result[name] = Written(function, name, reads, described, samples.windows or {}, before)
            self._random |= {result[name]: problem} if problem else {}
        return result


def _without_randomness(function: Any, fields: Mapping[str, Window]) -> SampleTransform | None:
    if not isinstance(function, SampleTransform):
        raise UsageError(f"{function!r} is random. Take the pipeline from the same view without it")
    other = function.without_randomness()
    return other and other.fitted_to(fields)


def _changes(node: Node) -> list[object]:
    """Return what is done to a field's values, apart from putting its dimensions in order."""
    changes: list[object] = []
    for part in in_order([node]):
        if isinstance(part, Map):
            changes += [each for each in part.transforms if not _only_reorders(each)]
        elif isinstance(part, Join):
            changes.append(len(part.sources))
    return changes


def _only_reorders(transform: Transform) -> bool:
    if not isinstance(transform, SelectDims):
        return False
    return len(transform.sources) == transform.width == len(set(transform.sources) - {None})
