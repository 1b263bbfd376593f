"""Every public name explains itself to `help()`, and the examples in docstrings run."""

import doctest
import importlib
import inspect

import numpy as np
import pytest

import rollreg as rr
from tests.helpers import PUBLIC_MODULES, ROOT


def modules_with_examples():
    for top, root in (("rollreg", ROOT), ("plugins", ROOT / "plugins")):
        for path in sorted((ROOT / top).rglob("*.py")):
            if ">>> " in path.read_text():
                yield ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(
                    ".__init__"
                )


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_examples_run(name, tmp_path, monkeypatch):
    found = doctest.DocTestFinder().find(
        importlib.import_module(name), extraglobs={"np": np, "rr": rr}
    )
    examples, runner = [test for test in found if test.examples], doctest.DocTestRunner()
    assert examples
    for number, test in enumerate(examples):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        assert not runner.run(test).failed, test.name


@pytest.mark.parametrize(
    "entrance",
    [
        *(rr.open, rr.convert, rr.stats, rr.concat, rr.from_episodes, rr.mix, rr.transitions),
        *(rr.Dataset.windows, rr.Dataset.batches, rr.Dataset.map, rr.Dataset.derive),
    ],
    ids=lambda function: function.__name__,
)
def test_a_main_entrance_has_an_example(entrance):
    assert ">>> " in entrance.__doc__


def public_things():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            value = inspect.getattr_static(module, name, None)
            if not getattr(value, "__module__", "").startswith("rollreg") or not callable(value):
                continue
            yield f"{module.__name__}.{name}", value
            for member in vars(value) if inspect.isclass(value) else ():
                own = inspect.getattr_static(value, member)
                is_code = inspect.isfunction(own) or isinstance(own, property | classmethod)
                if is_code and not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def test_every_public_name_has_a_docstring_that_is_a_sentence():
    docstrings = {name: inspect.getdoc(value) or "" for name, value in public_things()}
    assert len(docstrings) > 200
    assert [name for name, text in docstrings.items() if len(text.split()) < 4] == []
