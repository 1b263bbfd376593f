"""Saving a transform as its registered name and its options, and making it again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

from rollreg.errors import UsageError
from rollreg.transforms.base import Transform
from rollreg.transforms.names import BUILT_IN
from rollreg.transforms.options import from_json, to_json
from rollreg.transforms.relative import Relative
from rollreg.transforms.relative_pose import RelativePose
from rollreg.transforms.samples import SampleTransform
from rollreg.transforms.selecting import SelectDims

# These need no plugin to be loaded, and no plugin can take their names.
_OWN: dict[str, Callable[..., Any]] = {
    **{name: make for name, (make, _) in BUILT_IN.items()},
    "relative": Relative,
    "relative-pose": RelativePose,
    "select-dims": SelectDims,
}


class NamedTransforms(Protocol):
    """What a pipeline needs of a `Registry`."""

    def transforms(self) -> Mapping[str, Any]:
        """Return the `NamedTransform` for each name."""


def record_of(transform: object, field: str, registry: NamedTransforms) -> dict[str, Any]:
    """Return a name and options that make the same transform again, or raise `UsageError`."""
    if isinstance(transform, Transform | SampleTransform):
        for name, make in _makers(type(transform), registry):
            with suppress(TypeError, ValueError):  # A function may make other transforms.
                options = to_json(transform.options())
                again = make(**from_json(options))
                if type(again) is type(transform) and to_json(again.options()) == options:
                    return {"name": name, "options": options}
            if make is type(transform):
                raise UsageError(
                    f"cannot save the pipeline of {field!r}: {name} has to be a dataclass, or to "
                    "define options(), with plain values that make the same transform again"
                )
    raise UsageError(
        f"cannot save the pipeline of {field!r}: {transform!r} has no registered name, and the "
        "file holds no code. Register its class as a NamedTransform, or derive the field instead"
    )


def _makers(kind: type, registry: NamedTransforms) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Yield the names that may make such a transform: those of its class, and then functions'."""
    yield from ((name, make) for name, make in _OWN.items() if make is kind)
    others = {_qualified(name): named.make for name, named in registry.transforms().items()}
    yield from ((name, make) for name, make in others.items() if make is kind)
    yield from ((name, make) for name, make in others.items() if not isinstance(make, type))


def _qualified(name: str) -> str:
    """Return a plugin's name for a transform, marked if a pipeline has one of its own by it."""
    return f":{name}" if name in _OWN else name


def made_from(record: Mapping[str, Any], kind: type, registry: NamedTransforms) -> Any:
    """Return the transform of this kind that a record describes, or raise `UsageError`."""
    name = record["name"]
    try:
        make = _OWN.get(name) or registry.transforms()[name.removeprefix(":")].make
    except LookupError as error:
        raise UsageError(f"install or register the plugin with the transform {name!r}") from error
    if not isinstance(made := make(**record["options"]), kind):
        raise UsageError(f"{name} is no {kind.__name__}")
    return made
