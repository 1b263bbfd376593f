"""setup.cfg lists packages by hand, and one that it misses would silently miss the wheel."""

import configparser
import re

import pytest

from tests.helpers import ROOT, cli

config = configparser.ConfigParser()
config.read(ROOT / "setup.cfg")
PLUGINS = sorted(path.parent.name for path in ROOT.glob("plugins/*/__init__.py"))


def pairs(text):
    return dict(line.split(" = ") for line in text.strip().splitlines())


def test_every_folder_of_code_is_a_listed_package():
    folders = {path.parent.relative_to(ROOT) for path in ROOT.glob("rollreg/**/*.py")}
    folders |= {path.parent.relative_to(ROOT / "plugins") for path in ROOT.glob("plugins/**/*.py")}
    assert sorted(".".join(folder.parts) for folder in folders) == sorted(
        config["options"]["packages"].split()
    )


def test_every_plugin_has_its_folder_its_entry_point_and_its_types():
    folders = {"rollreg": "rollreg"} | {name: f"plugins/{name}" for name in PLUGINS}
    assert pairs(config["options"]["package_dir"]) == folders
    assert sorted(pairs(config["options.entry_points"]["rollreg"]).values()) == PLUGINS
    assert all((ROOT / folder / "py.typed").exists() for folder in folders.values())


def test_every_extra_that_an_error_names_exists():
    sources = (
        path.read_text() for top in ("rollreg", "plugins") for path in (ROOT / top).rglob("*.py")
    )
    named = {extra for text in sources for extra in re.findall(r'require\("[\w.]+", "(\w+)"', text)}
    assert {"torch", "lerobot", "hdf5"} <= named <= set(config["options.extras_require"])


@pytest.mark.slow
def test_the_demo_runs_every_job_and_leaves_nothing_behind(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = cli("demo").stdout
    for format in ("rollouts", "calvin", "pong", "dqn-replay", "atari-sequences"):
        assert f" {format} " in output
    assert not cache.exists()
    assert not list(tmp_path.iterdir())


def test_the_demo_fails_on_a_wrong_result(monkeypatch):
    from rollreg.kernels import reference

    right = reference.pool
    monkeypatch.setattr(reference, "pool", lambda *given, **named: right(*given, **named) + 1)
    assert "differs from numpy" in cli("demo", code=1).stderr
