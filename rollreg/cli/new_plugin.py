"""`rollreg new-plugin`."""

import re
import shlex
from importlib import resources
from pathlib import Path
from string import Template

import click

from rollreg.api import default_registry
from rollreg.cli.output import say
from rollreg.errors import UsageError
from rollreg.formats.registry import loaded_plugins
from rollreg.support.folders import new_folder

_FILES = {
    "plugin_project": "pyproject.toml",
    "plugin_readme": "README.md",
    "plugin_module": "src/$module/__init__.py",
    "plugin_transform": "src/$module/deadzone.py",
    "plugin_speed": "benchmarks/test_speed.py",
    "plugin_tests": "tests/test_$module.py",
    "plugin_workflow": ".github/workflows/ci.yml",
}


@click.command("new-plugin")
@click.argument("name")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
def new_plugin(name: str, folder: Path | None) -> None:
    """Start a package for a format of your own.

    It can be installed at once, and has a working format called NAME, a transform, tests, a
    benchmark and a CI workflow. DIR is rollreg-NAME by default.
    """
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise UsageError(f"a plugin's name is like my-lab, in lower case, not {name!r}")
    module = f"rollreg_{name.replace('-', '_')}"
    if name in default_registry.formats() or any(
        p.name == name for p in loaded_plugins(default_registry)
    ):
        raise UsageError(f"an installed plugin or format is called {name!r}: choose another name")
    folder = folder or Path(f"rollreg-{name}")
    with new_folder(folder) as draft:
        for template, target in _FILES.items():
            text = (resources.files("rollreg.cli") / f"{template}.template").read_text("utf-8")
            path = draft / Template(target).substitute(module=module)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(text).substitute(name=name, module=module), "utf-8")
    say(f"Wrote {folder}. Next:")
    say(f"  pip install -e {shlex.quote(f'{folder.absolute()}[test]')}")
    say(f"  pytest {shlex.quote(str(folder.absolute()))}")
    say(f"Then put your own parser into {folder}/src/{module}/__init__.py")
