"""Names for sources, and the files that hold them."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tomli

import rollreg as rr
from rollreg.formats import catalogue
from tests.helpers import cli, python
from tests.registry.lab import lab, write_lab

VERSION_1 = Path(__file__).with_name("catalogue-v1.toml")


@pytest.fixture(autouse=True)
def data(_fresh_start, tmp_path):
    rr.register(lab())
    return write_lab(tmp_path / "data")


def scale(name, **options):
    return rr.open(name, **options)[1]["x"]


def test_a_name_opens_from_any_folder_in_a_new_process():
    splits = {"training": [{"x": [1, 2]}], "validation": [{"x": [3]}]}
    rr.convert({name: rr.from_episodes(split) for name, split in splits.items()}, "store", "packed")
    cli("datasets", "add", "calvin-abc", "store", "-o", "split=validation")
    assert python("import rollreg as rr; print(rr.open('calvin-abc')[:]['x'])", cwd="/") == "[3]\n"


def test_options_given_when_opening_win():
    cli("datasets", "add", "ours", "data", "-oscale=2", "--format=lab")
    assert (scale("ours"), scale("ours", scale=5)) == (2, 5)
    assert f"lab (set by {catalogue.user_catalogue()})" in cli("info", "ours").stdout


def test_which_name_wins(data, tmp_path):
    class Offering:
        @rr.hookimpl
        def rollreg_datasets(self):
            return [rr.NamedDataset("ours", data, options={"scale": 1})]

    def winner():
        listed = json.loads(cli("datasets", "--json").stdout)["ours"]
        assert listed["origin"] in cli("datasets").stdout
        return scale("ours"), listed["origin"]

    rr.register(Offering())
    assert winner() == (1, "plugin Offering")
    cli("datasets", "add", "ours", "data", "-oscale=2")
    assert winner() == (2, str(catalogue.user_catalogue()))
    cli("datasets", "add", "ours", "data", "-oscale=3", "--project")
    assert winner() == (3, str(tmp_path / "rollreg.toml"))
    assert "wins" in cli("datasets", "add", "ours", "data", "--overwrite").stderr
    rr.register_dataset("ours", "data", scale=4)
    assert winner() == (4, "register_dataset")


def test_a_name_that_is_also_a_folder_has_to_be_told_apart(tmp_path):
    rr.register_dataset("ours", "data", scale=2)
    write_lab(tmp_path / "ours")
    with pytest.raises(rr.UsageError, match=r"\./ours for the path, or name:ours"):
        scale("ours")
    assert scale("name:ours") == 2
    assert scale("./ours") == scale(Path("ours")) == 1


def test_an_empty_source_does_not_mean_the_catalogues_folder(tmp_path):
    (tmp_path / "rollreg.toml").write_text('[datasets.ours]\nsource = ""')
    with pytest.raises(rr.DataError, match="'ours' has no source"):
        rr.open("ours")


def test_a_folder_may_be_given_its_own_name():
    rr.register_dataset("data", "data", scale=2)
    assert scale("data") == 2


def test_a_registered_path_outlasts_a_change_of_folder(monkeypatch):
    rr.register_dataset("ours", "data")
    monkeypatch.chdir("/")
    assert scale("ours") == 1


def test_a_project_can_move(tmp_path, monkeypatch):
    write_lab(tmp_path / "project" / "logs")
    monkeypatch.chdir("project")
    cli("datasets", "add", "ours", "logs", "--project")
    moved = (tmp_path / "project").rename(tmp_path / "clone")
    (moved / "deep" / "down").mkdir(parents=True)
    monkeypatch.chdir(moved / "deep" / "down")
    assert rr.open("ours").origin.source == rr.locate(moved / "logs")
    assert "--project" in cli("datasets", "remove", "ours", code=2).stderr
    cli("datasets", "remove", "ours", "--project")
    assert not rr.datasets()
    assert sorted(os.listdir(moved)) == ["deep", "logs", "rollreg.toml"]


def test_data_that_has_gone_is_traced_to_its_catalogue(data):
    cli("datasets", "add", "ours", "data")
    shutil.rmtree(data)
    with pytest.raises(rr.DataError, match=r"data: no such .*datasets.toml gives it for 'ours'"):
        rr.open("ours")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["add", "new", "dtaa"], 1, "Did you mean 'data'"),
        (["add", "new", "data", "-oscael=1"], 2, "Did you mean 'scale'"),
        (["add", "new", "data", "-oscale=[null]"], 1, "edit it by hand"),
        (["add", "new", "s3://bucket/data", "--format=lob"], 2, "Did you mean 'lab'"),
        (["add", "a/b", "data"], 2, "only letters"),
        (["add", "ours", "data"], 2, "--overwrite"),
        (["remove", "our"], 2, "Did you mean 'ours'"),
    ],
)
def test_a_refused_edit_changes_nothing(arguments, code, message):
    cli("datasets", "add", "ours", "data")
    before = catalogue.user_catalogue().read_bytes()
    assert message in cli("datasets", *arguments, code=code).stderr
    assert catalogue.user_catalogue().read_bytes() == before


def test_version_1_is_read(tmp_path):
    shutil.copy(VERSION_1, "rollreg.toml")
    assert {d.name: (d.source, d.format, d.options) for d in rr.datasets().values()} == {
        "plain": (f"{tmp_path}/data", None, {}),
        "v1.0": (f"{tmp_path}/../elsewhere/data.zip", "lab", {"scale": 2, "split": "training"}),
        "remote": ("hf://datasets/lab/pushing", None, {"split": "train"}),
        "home": (f"{Path.home()}/data", None, {}),
    }


def test_a_new_file_has_a_version(data):
    cli("datasets", "add", "ours", "data")
    written = tomli.loads(catalogue.user_catalogue().read_text())
    assert written == {"version": 1, "datasets": {"ours": {"source": str(data)}}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "upgrade rollreg"),
        ("[datasets.a", "not a valid catalogue"),
        ("[dataset.a]", "Did you mean 'datasets'"),
        ("datasets = 3", "[datasets.NAME]"),
        ("datasets.a = 'data'", "[datasets.a]"),
        ("datasets.a.sorce = 'data'", "Did you mean 'source'"),
        ("datasets.a.source = 3", "must be a str"),
        ("datasets.a.format = 'lab'", "has no source"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(tmp_path, text, message):
    (file := tmp_path / "rollreg.toml").write_text(text)
    for arguments in ([], ["add", "new", "./data", "--project"]):
        error = cli("datasets", *arguments, code=1).stderr
        assert str(file) in error
        assert message in error
    assert file.read_text() == text
    assert scale("./data") == 1


LAYOUTS = {
    "tables": VERSION_1.read_text(),
    "windows": VERSION_1.read_text().replace("\n", "\r\n"),
    "inline": '# one\n[datasets]\n# two\na = {source = "x#y"} # three\nb = {source = "y"}\n# four',
    "dotted": 'datasets.a.source = "x" # one\n# two\ndatasets.b.source = "y"\n'
    'datasets.a.format = "z"',
    "scattered": '[datasets.a]\nsource = """x\n[datasets.b]\n"""\n# one\n[datasets.b] # two\n'
    'source = "y"\n# three\n[datasets.a.options]\nlist = [\n[1],\n] # four\n',
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_edits_keep_every_comment_and_every_other_entry(tmp_path, text):
    file, before = tmp_path / "rollreg.toml", tomli.loads(text)["datasets"]
    options = {"a b": {"c": [1, "#"]}, "text": 'a\n"\\\x1b', "on": False}
    for name in [*before, "new.one"]:
        others = {key: entry for key, entry in before.items() if key != name}
        file.write_bytes(text.encode())
        catalogue.add_entry(file, rr.NamedDataset(name, "new", None, options), overwrite=True)
        added = file.read_bytes().decode()
        file.write_bytes((text if name in before else added).encode())
        catalogue.remove_entry(file, name)
        removed = file.read_bytes().decode()
        entry = {"source": "new", "options": options}
        assert tomli.loads(added)["datasets"] == others | {name: entry}
        assert tomli.loads(removed)["datasets"] == others
        for edited in (added, removed):
            assert re.findall("# .*", edited) == re.findall("# .*", text)
            assert edited.count("\r\n") == (edited.count("\n") if "\r" in text else 0)


def test_a_layout_that_cannot_be_edited_is_refused(tmp_path):
    (file := tmp_path / "rollreg.toml").write_text(
        text := "datasets = {a = {source = 'x'}, b = {source = 'y'}}"
    )
    for arguments in (["remove", "a"], ["add", "c", "data"]):
        assert "by hand" in cli("datasets", *arguments, "--project", code=1).stderr
    assert file.read_text() == text


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    cli("datasets", "add", "ours", "data")
    file = catalogue.user_catalogue()
    before = file.read_bytes()

    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    assert "No space left" in cli("datasets", "add", "new", "data", code=1).stderr
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])


def test_a_linked_file_stays_a_link_with_its_mode(tmp_path):
    (shared := tmp_path / "shared.toml").write_text("version = 1\n")
    shared.chmod(0o660)
    (tmp_path / "rollreg.toml").symlink_to(shared)
    cli("datasets", "add", "ours", "data", "--project")
    assert "ours" in shared.read_text()
    assert shared.stat().st_mode & 0o777 == 0o660


@pytest.mark.slow
def test_edits_from_several_processes_are_all_kept():
    code = """
import sys, rollreg as rr
from rollreg.formats.catalogue import add_entry, user_catalogue
for n in range(20):
    add_entry(user_catalogue(), rr.NamedDataset(f"{sys.argv[1]}{n}", "data"), overwrite=False)
"""
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda prefix: python(code, prefix), "abc"))
    assert len(rr.datasets()) == 60
