"""A pipeline's file: JSON with a list of nodes, which refer to earlier ones by position."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rollreg.codecs.json_values import interpreting, read_json, require_version
from rollreg.errors import DataError, UsageError, WrongTypeError
from rollreg.pipeline import nodes
from rollreg.pipeline.naming import NamedTransforms, made_from, record_of
from rollreg.pipeline.nodes import Node, in_order
from rollreg.pipeline.sample_nodes import Written
from rollreg.pipeline.step_nodes import Join, Map
from rollreg.roles.vocabulary import Meaning
from rollreg.sources.locating import Location, locate
from rollreg.spec import Spec
from rollreg.support.durable import write_atomically
from rollreg.support.values import whole_number
from rollreg.transforms.base import Transform
from rollreg.transforms.options import from_json, to_json
from rollreg.transforms.samples import SampleTransform, Window

FILE_VERSION = 1
_FILE_KIND = "rollreg-pipeline"
_MOST_BYTES = 1 << 30  # Of one field of a sample. Loading makes up such a value.


class Graph(NamedTuple):
    """All that a pipeline does.

    Attributes:
        fields: What `observe` gives.
        optional: Those of them that it leaves out if the step lacks their inputs.
        actions: What `act` undoes.
        fps: The rate of training's steps.
    """

    fields: Mapping[str, Node]
    optional: frozenset[str]
    actions: Mapping[str, Node]
    fps: float | None


def save(graph: Graph, file: str | os.PathLike[str], registry: NamedTransforms) -> None:
    """Write a pipeline's file, or raise `UsageError` and write nothing."""
    if not isinstance(file, str | os.PathLike):
        raise WrongTypeError(f"expected the path of a file, not {type(file).__name__}")
    ordered = in_order([*graph.fields.values(), *graph.actions.values()])
    numbers = {node: number for number, node in enumerate(ordered)}
    content = {
        "format": _FILE_KIND,
        "version": FILE_VERSION,
        "fps": graph.fps,
        "fields": {name: numbers[node] for name, node in graph.fields.items()},
        "optional": sorted(graph.optional),
        "actions": {name: numbers[node] for name, node in graph.actions.items()},
        "nodes": [_record(node, numbers, registry) for node in ordered],
    }
    text = json.dumps(to_json(content), indent=1, allow_nan=False)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(Path(file), text + "\n")


def load(file: Location, registry: NamedTransforms) -> Graph:
    """Read a pipeline's file, or raise `DataError`."""
    source = locate(file)
    content = read_json(source)
    if not isinstance(content, dict) or content.get("format") != _FILE_KIND:
        raise DataError("expected a file written by Pipeline.save", source)
    require_version(content.get("version"), FILE_VERSION, source)
    with interpreting(source):
        content, made = from_json(content), list[Node]()
        try:
            for record in content["nodes"]:
                made.append(_within_limits(_node(record, made, registry)))
            fields, actions = (_by_name(content[key], made) for key in ("fields", "actions"))
        except UsageError as error:
            raise DataError(f"cannot make this pipeline: {error}", source) from error
        fps = None if content["fps"] is None else float(content["fps"])
        return Graph(fields, frozenset(content["optional"]), actions, fps)


def _record(node: Node, numbers: Mapping[Node, int], registry: NamedTransforms) -> dict[str, Any]:
    sources = [numbers[source] for source in node.sources]
    match node:
        case nodes.Input():
            return {"op": "input", "name": node.name, "step": _spec_record(node.step)}
        case nodes.Constant():
            return {"op": "constant", "value": node.value, "step": _spec_record(node.step)}
        case nodes.AtOffsets():
            return {"op": "window", "of": sources, "offsets": node.chosen, "pad": node.pad}
        case nodes.Goal():
            return {"op": "goal", "of": sources}
        case Map():
            chain = [record_of(each, node.field, registry) for each in node.transforms]
            return {"op": "map", "of": sources, "field": node.field, "transforms": chain}
        case Written():
            return {
                "op": "map_samples",
                "transform": record_of(node.function, node.field, registry),
                "field": node.field,
                "reads": {name: numbers[each] for name, each in node.reads.items()},
                "replaces": None if node.replaces is None else numbers[node.replaces],
                "fitted_to": {name: _window_record(w) for name, w in node.fitted_to.items()},
                "result": _window_record(Window(node.step, node.offsets, pad=node.pad)),
            }
    operation = "join" if isinstance(node, Join) else "later"
    return {"op": operation, "of": sources, "step": _spec_record(node.step)}


def _node(record: Mapping[str, Any], made: Sequence[Node], registry: NamedTransforms) -> Node:
    sources = [_earlier(number, made) for number in record.get("of", ())]
    match record["op"]:
        case "input":
            return nodes.Input(str(record["name"]), _spec(record["step"]))
        case "constant":
            return nodes.Constant(record["value"], _spec(record["step"]))
        case "window":
            return nodes.AtOffsets(sources[0], record["offsets"], record["pad"])
        case "goal":
            return nodes.Goal(sources[0])
        case "join":
            return Join(_spec(record["step"]), *sources)
        case "later":
            return nodes.Later(_spec(record["step"]), *sources)
        case "map":
            chain = [made_from(each, Transform, registry) for each in record["transforms"]]
            return Map(record["field"], chain, *sources)
        case "map_samples":
            windows = {name: _window(each) for name, each in record["fitted_to"].items()}
            transform = made_from(record["transform"], SampleTransform, registry).fitted_to(windows)
            reads, result = _by_name(record["reads"], made), _window(record["result"])
            replaces = None if record["replaces"] is None else _earlier(record["replaces"], made)
            return Written(transform, record["field"], reads, result, windows, replaces)
    raise UsageError(f"there is no operation {record['op']!r}")


def _earlier(number: object, made: Sequence[Node]) -> Node:
    return made[whole_number("a node's number", number)]


def _by_name(numbers: Mapping[str, object], made: Sequence[Node]) -> dict[str, Node]:
    return {name: _earlier(number, made) for name, number in numbers.items()}


def _within_limits(node: Node) -> Node:
    _require_small(node.step, len(node.offsets or [0]))
    return node


def _require_small(step: Spec, steps: int = 1) -> None:
    if min((*step.fixed_shape, 0)) < 0 or steps * step.nbytes > _MOST_BYTES:
        raise UsageError(f"a field of a sample can have at most 1 GiB, not {steps} of {step}")


def _spec_record(step: Spec) -> dict[str, Any]:
    return {key: getattr(step, key) for key in ("shape", "dtype", "kind", "channels_first")}


def _spec(record: Mapping[str, Any]) -> Spec:
    _require_small(step := Spec(**record))
    return step


def _window_record(window: Window) -> dict[str, Any]:
    described = {"step": _spec_record(window.step), "offsets": window.offsets, "pad": window.pad}
    return described | window.meaning._asdict()


def _window(record: Mapping[str, Any]) -> Window:
    offsets, names = (record[key] and tuple(record[key]) for key in ("offsets", "names"))
    return Window(_spec(record["step"]), offsets, Meaning(record["role"], names), record["pad"])
