"""A new user's slips. Each gets its exit code, and a message on stderr that says what to do."""

import shlex
import sys

import click
import pytest

import rollreg as rr
import rollreg_hdf5
from rollreg.cli import info
from tests.helpers import cli, contents, sample

CLICK_SUGGESTS_COMMANDS = hasattr(click.exceptions, "NoSuchCommand")  # From click 8.4.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("mistakes")
    sample("rollouts", root / "high" / "rollouts")
    dataset = rr.from_episodes([{"state": [1.0, 2.0]}])
    rr.convert(dataset, root / "one", "packed")
    rr.convert({"train": dataset, "val": dataset}, root / "two", "packed")
    (root / "notes.txt").write_text("mine")
    (root / "cut.zip").write_bytes(b"PK\3\4 and no more")
    (root / "empty").mkdir()
    return root


@pytest.fixture(autouse=True)
def _nothing_is_changed(folder, monkeypatch):
    monkeypatch.chdir(folder)
    before = contents(folder), sorted(folder.iterdir())
    yield
    assert (contents(folder), sorted(folder.iterdir())) == before


MISTAKES = {
    "inof one": (2, "Did you mean 'info'?"),
    "info": (2, "Missing argument 'SOURCE'"),
    "info one --fromat packed": (2, "--format"),
    "info one --format pakced": (2, "Did you mean 'packed'?"),
    "info one -o split": (2, "expected key=value"),
    "info one -o format=packed": (2, "not an option of the reader"),
    "info one -o split=train": (2, "leave out split"),
    "info two -o spilt=train": (2, "Did you mean 'split'?"),
    "info two -o split=trian": (2, "Did you mean 'train'?"),
    "info onee": (1, "Did you mean 'one'?"),
    "info ''": (2, "empty"),
    "info high": (1, "high/rollouts (rollouts)?"),
    "info one/packed.json": (1, "one (packed)?"),
    "info cut.zip": (1, "cut.zip: truncated, or not a zip"),
    "info empty --format pong": (1, "frames.npy: missing"),
    "check one -o deep=true": (2, "not an option of the reader"),
    "check high": (1, "high/rollouts (rollouts)?"),
    "stats two": (2, "-o split=train"),
    "stats one --fields stat": (2, "Did you mean 'state'?"),
    "pool high out.npz": (1, "high/rollouts (rollouts)?"),
    "convert one out": (2, "Missing option '--to'"),
    "convert one out --to pakced": (2, "Did you mean 'packed'?"),
    "convert one out --to pong": (2, "These can: "),
    "convert one out --to npz -w compres=true": (2, "Did you mean 'compress'?"),
    "convert one two --to npz": (1, "--overwrite"),
    "convert one high --to npz --overwrite": (1, "choose another folder"),
    "convert one out --to npz -w compress=no": (2, "true or false"),
    "convert one out --to npz -w single_file=no": (2, "true or false"),
    "convert one out --to npz -o compress=true": (2, "pass it with -w"),
    "convert two out --to npz -w split=val": (2, "pass it with -o"),
    "convert two out --to npz --split val": (2, "-o split=VALUE or -w split=VALUE"),
    "convert one out --to npz --rename state=a,stat=b": (2, "Did you mean 'state'?"),
    "convert one out --to npz --rename state": (2, "OLD=NEW"),
    "convert one out --to npz --fields ''": (2, "empty"),
    "convert one out --to npz --episodes 5:9": (2, "none of the 1 episodes"),
    "convert onee out --to pakced": (2, "Did you mean 'packed'?"),
    "show one --out x.jpg": (2, ".png or .gif"),
    "show one --out x.png --fields stat": (2, "Did you mean 'state'?"),
    "show one --out notes.txt/x.png": (1, "x.png: Not a directory. Choose another"),
    "sample pnog new": (2, "Did you mean 'pong'?"),
    "sample pong one": (1, "choose a new one"),
    "formats pnog": (2, "Did you mean 'pong'?"),
    "datasets ad": (2, "Did you mean 'add'?" if CLICK_SUGGESTS_COMMANDS else "No such command"),
    "new-plugin 'My Lab'": (2, "like my-lab"),
    "new-plugin pong": (2, "choose another name"),
    "new-plugin pooling": (2, "choose another name"),
    "new-plugin lab one": (1, "choose a new one"),
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake(line):
    code, advice = MISTAKES[line]
    result = cli(*shlex.split(line), code=code)
    assert advice in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("s3fs", "info s3://lab/data", "s3"),
        ("huggingface_hub", "info hf://datasets/lab/data", "hub"),
        ("h5py", "sample robomimic new", "hdf5"),
        ("pyarrow", "convert one out --to lerobot -w fps=10", "lerobot"),
    ],
)
def test_a_missing_extra(monkeypatch, module, line, extra):
    for name in [module, *(name for name in sys.modules if name.startswith(f"{module}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    assert f'pip install "rollreg[{extra}]"' in cli(*line.split(), code=1).stderr


@pytest.mark.parametrize("format", [format.name for format in rollreg_hdf5.rollreg_formats()])
def test_data_whose_extra_is_missing(monkeypatch, tmp_path, format):
    source = sample(format, tmp_path / "data")
    monkeypatch.setitem(sys.modules, "h5py", None)
    error = cli("info", source, code=1).stderr
    assert 'pip install "rollreg[hdf5]"' in error.splitlines()[0]


@pytest.mark.parametrize("format", ["packed", "npz", "lerobot", "rlds", "calvin-tfrecord"])
def test_a_folder_of_unrelated_datasets_is_not_taken_for_one_of_them(tmp_path, format):
    sample(format, tmp_path / "first")
    assert rr.open(tmp_path).origin.format == format
    sample("pong", tmp_path / "second")
    assert f"first ({format}), {tmp_path}/second (pong)?" in cli("info", tmp_path, code=1).stderr


def test_a_folder_within_a_dataset(tmp_path):
    rr.convert({"train": rr.open("one")}, tmp_path / "out", "lerobot", fps=10)
    assert "out (lerobot)?" in cli("info", tmp_path / "out" / "meta", code=1).stderr


@pytest.mark.parametrize(
    "line", ["info one URL", "convert one URL --to npz", "info one -o URL", "URL"]
)
def test_a_mistake_does_not_show_a_password(line):
    output = cli(*line.replace("URL", "http://me:hunter2@127.0.0.1/x").split(), code=2).output
    assert "127.0.0.1/x" in output
    assert "hunter2" not in output


def test_an_interrupt(monkeypatch):
    def interrupt(dataset):
        raise KeyboardInterrupt

    monkeypatch.setattr(info, "_describe", interrupt)
    assert cli("info", "one", code=130).stderr == "Interrupted.\n"
