"""A program that was written against a release keeps working.

`interface.txt` has every public name, with its signature, and every command, with its options.
A change may add lines, and may add optional parameters to a line. To record that:

    python -m tests.compatibility.test_interface > tests/compatibility/interface.txt
"""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import click
import numpy as np

import rollreg as rr
from rollreg.cli.main import main
from rollreg.registry import hooks

MODULES = (
    "rollreg", "rollreg.cli", "rollreg.codecs", "rollreg.columns", "rollreg.kernels",
    "rollreg.kernels.reference", "rollreg.support", "rollreg.testing", "rollreg.transforms",
    "rollreg_atari", "rollreg_calvin", "rollreg_pong", "rollreg_pooling",
)  # fmt: skip
ONLY_RETURNED = ("Episode", "Feature", "Loader", "NpzMember", "Source", "Stats")
OPERATORS = ("__call__", "__getitem__", "__iter__", "__len__", "__truediv__")


def signature(function, skip=0):
    """Without annotations, which may be spelt another way without breaking anything."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return re.sub(r" at 0x\w+", "", str(bare))


def instance_attributes(kind):
    """The public attributes that a class's own `__init__` sets."""
    init = vars(kind).get("__init__")
    if inspect.isfunction(init) and init.__code__.co_filename.endswith(".py"):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init)))):
            is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_set and ast.unparse(node.value) == "self" and not node.attr.startswith("_"):
                yield node.attr


def members(name, kind):
    """Those of the class itself, and those that it has from a base that is not public."""
    private = (base for base in kind.__mro__ if base.__name__.startswith("_"))
    own = [kind, *(base for base in private if base.__module__.startswith("rollreg"))]
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    for field in {field.name for field in fields} | set(getattr(kind, "_fields", ())):
        if not field.startswith("_"):
            yield f"{name}.{field}"
    for attribute in {attribute for base in own for attribute in instance_attributes(base)}:
        yield f"{name}.{attribute}"
    for member in {member for base in own for member in vars(base)}:
        value = inspect.getattr_static(kind, member)
        if member.startswith(("_", "test_")) and member not in OPERATORS:
            continue
        if isinstance(value, property | cached_property):
            yield f"{name}.{member}"
        elif inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
            yield f"{name}.{member}{signature(getattr(kind, member))}"


def describe(name, value):
    if inspect.isclass(value) and value.__module__.startswith("rollreg"):
        built = inspect.isfunction(value.__init__) or hasattr(value, "_fields")
        yield name + (signature(value) if built and value.__name__ not in ONLY_RETURNED else "")
        yield from members(name, value)
    else:
        yield name + (signature(value) if inspect.isroutine(value) else "")


def commands(name, command):
    parameters = ("/".join([*p.opts, *p.secondary_opts]) for p in command.params)
    yield f"$ {name}: {' '.join(parameters)}".strip()
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from commands(f"{name} {child}", command.get_command(context, child))


def interface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    data = rr.from_episodes([{"x": np.zeros(1)}])
    for returned in (data.episodes, data.batches(1).to_torch()):
        yield from members(f"returned {type(returned).__name__}", type(returned))
    for name, hook in vars(hooks).items():
        if name.startswith("rollreg_"):
            yield f"hook {name}{signature(hook)}"
    for name, format in rr.formats().items():
        if format.open:
            yield f"format {name} reads with {signature(format.open, skip=1)}"
        if format.writer:
            yield f"format {name} writes with {signature(format.writer)}"
    yield from commands("rollreg", main)


def test_the_interface_is_as_recorded():
    recorded = set(Path(__file__).with_name("interface.txt").read_text().splitlines())
    current = set(interface())
    assert sorted(recorded - current) == [], "gone or changed"
    assert sorted(current - recorded) == [], "new, so permanent once it is recorded"


if __name__ == "__main__":
    print(*sorted(set(interface())), sep="\n")
