"""What the commands print, and where."""

import json
import os
import re
import subprocess
import sys

import click
import numpy as np
import pytest
import tomli
from ruamel.yaml import YAML

import rollreg as rr
from rollreg.cli.main import main
from tests.helpers import ROOT, cli, truncate


@pytest.fixture(autouse=True)
def _stores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    episodes = [{"x": np.arange(2.0 * n).reshape(n, 2), "won": n > 3} for n in (3, 5)]
    dataset = rr.from_episodes(episodes, meta={"fps": 30})
    rr.convert(dataset, "one", "npz")
    rr.convert({"train": dataset, "val": dataset.subset([0])}, "two", "packed")


def every_command(group=main, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        yield (*words, name), (command := group.get_command(context, name))
        if isinstance(command, click.Group):
            yield from every_command(command, (*words, name))


COMMANDS = {" ".join(words): command for words, command in every_command()}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_and_option_has_help_and_is_in_the_manual(name):
    pages = ["command-line", *["converting"] * (name in ("convert", "pool", "lerobot-link"))]
    pages += ["trainers"] * (name == "lerobot-link")
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    assert cli(*name.split(), "-h").stdout.startswith("Usage: ")
    assert f"rollreg {name}" in manual
    for option in (p for p in COMMANDS[name].params if isinstance(p, click.Option)):
        assert option.help
        flags = [*option.opts, *option.secondary_opts]
        assert any(re.search(rf"[ `]{flag}\b", manual) for flag in flags), flags


def test_version():
    assert rr.__version__ in cli("--version").stdout


def test_formats():
    listed = json.loads(cli("formats", "--json").stdout)
    assert (list(listed["formats"]), listed["problems"]) == (list(rr.formats()), [])
    assert "view" in listed["formats"]["calvin"]["reader_options"]
    rows = [re.split(r"  +", line)[:3] for line in cli("formats").stdout.splitlines()]
    assert ["pong", "read", "rollreg"] in rows
    assert ["packed", "read, write", "rollreg"] in rows


def test_one_formats_options():
    assert list(json.loads(cli("formats", "npz", "--json").stdout)["formats"]) == ["npz"]
    reading, writing = cli("formats", "npz").stdout.split("Writing (-w): ")
    assert "void_dtype=None" in reading
    assert "compress=False" in writing
    assert "\n  compress: " in writing
    assert "source:" not in reading


def test_info(tmp_path):
    result = cli("info", "one")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[:2] == [
        f"source {tmp_path}/one",
        f"format npz (found {rr.formats()['npz'].layout})",
    ]
    assert lines[3] == "2 episodes of 3 to 5 steps; 8 steps in all, 128 B decoded"
    assert {"x float64 (2,)", "fps 30", "won False"} <= set(lines)
    assert not result.stderr
    assert "split val: 1 episode of 3 steps" in cli("info", "two").stdout


def test_info_as_json():
    facts = json.loads(cli("info", "two", "--format=packed", "--json").stdout)
    assert (facts["format"], facts["why"]) == ("packed", "chosen by name")
    assert {name: split["steps"] for name, split in facts["splits"].items()} == {
        "train": 8,
        "val": 3,
    }
    facts = json.loads(cli("info", "two", "-osplit=train", "--json").stdout)
    assert [facts[key] for key in ("episodes", "shortest", "longest", "bytes")] == [2, 3, 5, 128]
    assert facts["fields"] == {"x": {"shape": [2], "dtype": "float64", "kind": "array"}}


def test_info_and_check_on_a_damaged_episode(tmp_path):
    (tmp_path / "loose").mkdir()
    for name in "ab":
        np.savez(f"loose/{name}.npz", x=np.zeros(3))
    assert cli("check", "loose").stdout.startswith("No faults.")
    truncate(tmp_path / "loose/b.npz")
    result = cli("info", "loose", "--json", code=1)
    assert json.loads(result.stdout)["unreadable"] == ["b"]
    assert "rollreg check" in result.stderr
    assert cli("check", "loose", code=1).stdout.endswith("1 fault in 1 file.\n")
    (fault,) = json.loads(cli("check", "loose", "--json", code=1).stdout)
    assert (fault["file"], fault["episode"]) == (str(tmp_path / "loose/b.npz"), "b")


def test_stats():
    values = rr.open("one")[:]["x"]
    found = json.loads(cli("stats", "one", "-q0.5", "--json").stdout)["x"]
    assert found["mean"] == pytest.approx(values.mean(axis=0))
    assert found["q0.5"] == pytest.approx(np.median(values, axis=0))
    assert ["max", "8", "9"] in [line.split() for line in cli("stats", "one").stdout.splitlines()]


@pytest.mark.filterwarnings("default")
def test_json_is_strict_and_warnings_stay_out_of_it():
    rr.convert(rr.from_episodes([{"x": [np.nan]}], meta={"gain": np.inf}), "nan", "packed")
    for command in ("info", "stats"):
        result = cli(command, "nan", "--json")
        assert json.loads(result.stdout, parse_constant=pytest.fail)
    assert result.stderr.startswith("Warning: 'x' has 1 NaN")


@pytest.mark.parametrize("format", ["pong", "d4rl"])
def test_sample_prints_only_the_path_to_open(format):
    path = cli("sample", format, "a/b c").stdout.removesuffix("\n")
    assert rr.open(path).origin.format == format


@pytest.mark.slow
def test_new_plugin_writes_a_package_whose_tests_pass(tmp_path):
    assert "pip install -e" in cli("new-plugin", "my-lab").stdout
    package = tmp_path / "rollreg-my-lab"
    project = tomli.loads((package / "pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["rollreg"].items()
    # What pip would add. `.ci/check-new-plugin` has pip do it.
    (about := package / "src/rollreg_my_lab-0.1.0.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: {project['name']}\n")
    (about / "entry_points.txt").write_text(f"[rollreg]\n{name} = {module}\n")
    environment = os.environ | {"PYTHONPATH": str(package / "src")}
    environment.pop("PYTEST_XDIST_WORKER", None)  # pytest-benchmark turns itself off in a worker.
    command = [sys.executable, "-m", "pytest", "-q"]
    result = subprocess.run(command, cwd=package, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 10
    assert "benchmark 'deadzone': 2 tests" in result.stdout
    workflow = YAML(typ="safe").load(package / ".github/workflows/ci.yml")
    steps = workflow["jobs"]["test"]["steps"]
    assert {"run": "pytest tests"} in steps
    assert {"ROLLREG_SOURCE": "${{ vars.ROLLREG_SOURCE }}"} in [step.get("env") for step in steps]


def test_a_closed_pipe_ends_quietly():
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "rollreg", "formats"]
    result = subprocess.run(command, stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (result.returncode, result.stderr) == (1, b"")


def test_info_gives_each_entry_of_a_listing_a_row_of_its_own():
    topics = {f"/camera_{n}/image": f"sensor_msgs/msg/Image, {n} Hz" for n in range(30)}
    rr.convert(rr.from_episodes([{"x": np.zeros(2)}], meta={"topics": topics}), "bag", "npz")
    rows = cli("info", "bag").stdout.partition("metadata: topics\n")[2].splitlines()
    assert dict(row.split(maxsplit=1) for row in rows) == topics


def test_transforms():
    listed = json.loads(cli("transforms", "--json").stdout)["transforms"]
    assert listed["pool"]["options"] == ["method", "mask"]
    rows = [line.split()[:2] for line in cli("transforms").stdout.splitlines()[1:]]
    assert rows == [[name, "rollreg"] for name in listed]
    assert "Options: method='mean', mask=None" in cli("transforms", "pool").stdout
    assert "Did you mean 'pool'?" in cli("transforms", "pol", code=2).stderr


def test_what_a_reader_prints_does_not_spoil_json(monkeypatch, capfd):
    def open_loudly(source):
        print("Python says hello")
        os.write(1, b"C says hello")
        return rr.open("one")

    monkeypatch.setattr(rr.api.default_registry, "_registered", {})
    rr.register(rr.Format("loud", "", 1, open=open_loudly))
    result = cli("info", "one", "--format=loud", "--json")
    assert (json.loads(result.stdout)["episodes"], result.stderr) == (2, "Python says hello\n")
    os.write(1, b"afterwards")
    assert capfd.readouterr() == ("afterwards", "C says hello")
