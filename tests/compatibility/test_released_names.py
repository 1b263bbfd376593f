"""The names that the latest release's manual and API reference show still exist.

Each line of `released_names.txt` has a kind, a name, and the names of its parameters or flags.
Add the new ones at each release. Take one out only with an upgrade step in `CHANGELOG.md`.
"""

import importlib
import inspect
import re
from functools import reduce
from pathlib import Path

import click
import pytest

import rollreg as rr
from rollreg.cli.main import main
from rollreg.formats import hooks
from rollreg.loading.torch_data import TorchLoader
from rollreg.steps.episodes import Episodes

LINES = Path(__file__).with_name("released_names.txt").read_text().splitlines()
# The classes that users only get as results, by the call that gives them.
RESULTS = {"rollreg.Dataset.episodes": Episodes, "rollreg.Loader.to_torch": TorchLoader}


def parameters(function):
    return set(inspect.signature(function).parameters)


def is_set_on_instances(kind, attribute):
    """Whether a class annotates the attribute, or its own methods assign it."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("rollreg")]
    assignment = re.compile(rf"^ +{attribute}:|\bself\.{attribute}\b[^=(\n]*= ", re.MULTILINE)
    return any(assignment.search(inspect.getsource(base)) for base in bases)


def find(name):
    if "." not in name:
        return importlib.import_module(name)
    parent, _, last = name.rpartition(".")
    owner = RESULTS.get(parent) or find(parent)
    if hasattr(owner, last):
        return getattr(owner, last)
    if inspect.ismodule(owner):
        return importlib.import_module(name)
    if not is_set_on_instances(owner, last):
        raise AttributeError(name)
    return None


def flags(name):
    def child(group, word):
        return group.get_command(click.Context(group), word)

    command = reduce(child, name.split(".")[1:], main)
    return {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}


def missing(line):
    """The parameters or flags of a line that are gone. It raises if the name itself is."""
    kind, name, *wanted = line.split()
    if kind == "name":
        value = find(name)
        return set(wanted) - parameters(value) if wanted else set()
    present = {
        "command": lambda: flags(name),
        "hook": lambda: parameters(getattr(hooks, name)),
        "reader": lambda: parameters(rr.formats()[name].open),
        "writer": lambda: parameters(rr.formats()[name].writer),
    }
    return set(wanted) - present[kind]()


def test_every_released_name_exists():
    assert {line: gone for line in LINES if (gone := missing(line))} == {}


@pytest.mark.parametrize(
    "line",
    ["name rollreg.close", "name rollreg.Loader.gone", "command rollreg.upload", "hook rollreg_x"],
)
def test_a_name_that_is_gone_is_noticed(line):
    with pytest.raises((AttributeError, ImportError)):
        missing(line)


@pytest.mark.parametrize(
    "line", ["name rollreg.open gone", "command rollreg.info gone", "writer packed gone"]
)
def test_a_parameter_that_is_gone_is_noticed(line):
    assert missing(line) == {"gone"}
