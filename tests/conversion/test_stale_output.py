"""Work whose values a user's code no longer gives is never resumed, or called finished."""

import subprocess
import sys
import types
from functools import cache
from pathlib import Path

import numba
import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import Block
from rollreg.conversion.staging import Staging
from rollreg.steps import episodes as episodes_module
from rollreg.transforms import Apply
from tests.conversion.cases import interrupt
from tests.helpers import contents, python

lab = types.ModuleType("lab")  # Stands for a module that the user edits.


class Settings:
    factor = 2


class Scaled(rr.Column):
    """A plugin's column, which has not told its fingerprint of its parameter."""

    spec = rr.Spec((), np.float64)

    def __init__(self, file, factor):
        self.file, self.factor = rr.locate(file), factor

    def __len__(self):
        return 40

    def files(self, rows):
        return [self.file]

    def blocks(self, rows):
        yield Block(np.arange(40.0) * self.factor, rows, np.arange(len(rows)))


def mapped(function):
    return lambda: rr.open("source").map({"x": Apply(function)})


def load(path):
    return {"x": np.arange(5.0) * lab.factor}


VIEWS = {
    "an imported helper": mapped(lambda x: lab.helper(x)),
    "a module's constant": mapped(lambda x: x * lab.factor),
    "a class attribute": mapped(lambda x: x * Settings.factor),
    "a numba function": mapped(lambda x: x * lab.compiled()),
    "a file": mapped(lambda x: x * int(Path("factor.txt").read_text())),
    "a column's parameter": lambda: rr.Dataset({"x": Scaled("source", lab.factor)}, [5] * 8),
    "a derived field": lambda: rr.open("source").derive({"y": lambda e: lab.helper(e["x"])}),
    "a field below a derived one": lambda: (
        mapped(lambda x: x * lab.factor)().derive({"y": lambda e: e["x"].cumsum()}).select("y")
    ),
    "kept steps": lambda: rr.open("source").keep_steps(lambda e: [0, lab.factor]),
    "a loading function": lambda: rr.from_episodes(
        sorted(Path("source").glob("*.npz")), load=load, lengths=[5] * 8
    ),
}


@cache
def compiled(factor):
    return numba.njit(lambda: factor)


def edit(factor):
    lab.factor = Settings.factor = factor
    lab.helper = lambda x: x * factor
    lab.compiled = compiled(factor)
    Path("factor.txt").write_text(str(factor))


@pytest.fixture(autouse=True)
def _source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    episodes = [{"x": np.arange(5.0) + number} for number in range(8)]
    rr.convert(rr.from_episodes(episodes), "source", "npz", compress=True)
    edit(2)


@pytest.mark.slow
@pytest.mark.parametrize("view", VIEWS.values(), ids=list(VIEWS))
def test_an_edit_is_refused_and_no_edit_resumes(view):
    def assert_refused():
        before = contents(Path("place"))
        edit(3)
        with pytest.raises(rr.OutputError, match="--overwrite"):
            rr.convert(view(), "place/out", "packed")
        assert contents(Path("place")) == before
        edit(2)

    interrupt(rr.convert, view(), "place/out", "packed", after=4)
    assert_refused()
    assert rr.convert(view(), "place/out", "packed", verify=True).resumed == 4
    assert_refused()
    assert rr.convert(view(), "place/out", "packed").resumed == 8
    edit(3)
    assert rr.convert(view(), "place/out", "packed", overwrite=True, verify=True).written == 8


@pytest.mark.slow
@pytest.mark.parametrize("episode", "0257")
def test_one_label_in_a_file_or_a_list_is_noticed(episode):
    def from_file(each):
        return float(Path("labels.txt").read_text() == each.id)

    def from_list(each):
        [].append(each.id)
        return np.where(np.arange(5) == 3, labels[int(each.id)], 0)

    labels = [0] * 8
    Path("labels.txt").write_text("")
    views = [rr.open("source").derive({"label": f}) for f in (from_file, from_list)]
    for number, view in enumerate(views):
        rr.convert(view, f"out{number}", "packed")
    labels[int(episode)] = 1
    Path("labels.txt").write_text(episode)
    for number, view in enumerate(views):
        with pytest.raises(rr.OutputError, match=r"other values.*--overwrite"):
            rr.convert(view, f"out{number}", "packed")
        assert rr.convert(view, f"out{number}", "packed", recheck=False).resumed == 8


def test_other_code_that_gives_the_same_values_resumes():
    rr.convert(mapped(lambda x: x * 2)(), "out", "packed")
    assert rr.convert(mapped(lambda x: x + x)(), "out", "packed").resumed == 8


def test_text_is_compared_too():
    def worded(words):
        return rr.open("source").derive({"task": lambda episode: np.array(words, object)})

    rr.convert(worded(["a", "b", "", "", ""]), "out", "packed")
    with pytest.raises(rr.OutputError, match="other values"):
        rr.convert(worded(["ab", "", "", "", ""]), "out", "packed")


@pytest.mark.slow
def test_another_process_resumes_functions_that_fill_a_cache():
    program = """if True:
        import sys, numba, rollreg as rr
        seen = {}
        def total(episode):
            return seen.setdefault(episode.id, episode["x"].sum())
        data = rr.open("source").derive({"total": total, "first": lambda e: e["x"][0]})
        data = data.map({"x": rr.transforms.Apply(numba.njit(lambda x: x))})
        print(rr.convert(data, "out", "packed").written)
    """
    assert [python(program) for _ in range(2)] == ["8\n", "0\n"]


@pytest.mark.parametrize("chunk", [2, 100])
def test_a_costly_function_sees_each_step_once_in_a_run(chunk, monkeypatch):
    monkeypatch.setattr(episodes_module, "_MAX_CHUNK_STEPS", chunk)
    counts = []
    data = mapped(lambda x: (counts.append(len(x)), x)[1])()
    for options, steps in ({}, 40), ({}, 40), ({"recheck": False}, 0):
        counts.clear()
        rr.convert(data, "out", "packed", **options)
        assert sum(counts) == steps


def test_a_writer_that_reads_backwards_is_covered_too():
    class Backwards(rr.Writer):
        def write_part(self, part):
            np.save(
                part.folder / "x.npy", part.dataset.take(np.arange(len(part.dataset))[::-1])["x"]
            )

        def assemble(self, parts, scratch):
            return {f"{n}.npy": part.folder / "x.npy" for n, part in enumerate(parts)}

    format, view = rr.Format("backwards", "", 1, writer=Backwards), VIEWS["a module's constant"]
    assert [rr.convert(view(), "out", format).written for _ in range(2)] == [8, 0]
    edit(3)
    with pytest.raises(rr.OutputError, match="other values"):
        rr.convert(view(), "out", format)


class Edited(rr.Writer):
    """A plugin's writer, one piece of which depends on the module that the user edits."""

    __module__ = "lab"

    def __init__(self, piece):
        self.piece = piece

    def factor(self, piece):
        return lab.factor if piece == self.piece else 1

    def write_part(self, part):
        factor = self.factor("one part") if 2 in part.positions else 1
        np.save(part.folder / "x.npy", part.dataset[:]["x"] * factor)
        for number in range(4 - self.factor("files")):
            (part.folder / f"{number}.txt").touch()
        return {"factor": self.factor("summary")}

    def assemble(self, parts, scratch):
        (scratch / "index").write_text(f"{parts[0].summary} {self.factor('assembling')}")
        files = {f"{n}/{f.name}": f for n, p in enumerate(parts) for f in p.folder.iterdir()}
        return files | {"index": scratch / "index"}


@pytest.mark.parametrize("piece", ["one part", "files", "summary", "assembling"])
def test_nothing_from_before_an_edit_of_the_writer_is_kept(piece):
    def convert(dest="place/out", **settings):
        format = rr.Format("edited", "", 1, writer=Edited)
        return rr.convert(rr.open("source"), dest, format, piece=piece, **settings)

    def assert_refused():
        before = contents(Path("place"))
        edit(3)
        with pytest.raises(rr.OutputError, match=r"other values.*--overwrite"):
            convert()
        assert contents(Path("place")) == before
        edit(2)

    interrupt(convert, after=4)
    if piece != "assembling":
        assert_refused()
    assert convert().resumed == 4
    assert_refused()
    assert convert().resumed == 8
    edit(3)
    assert convert(recheck=False).resumed == 8
    interrupt(convert, "mixed", after=4)
    edit(2)
    convert("mixed", overwrite=True)
    assert contents(Path("mixed")) == contents(Path("place/out"))


def test_output_that_an_edited_writer_had_assembled_is_written_again(monkeypatch):
    def convert():
        format = rr.Format("edited", "", 1, writer=Edited)
        return rr.convert(rr.open("source"), "out", format, piece="assembling")

    with monkeypatch.context() as patch:
        patch.setattr(Staging, "publish", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            convert()
    edit(3)
    assert (convert().written, Path("out/index").read_text()) == (8, "{'factor': 1} 3")


@pytest.mark.slow
def test_a_writer_is_run_again_only_after_its_files_change():
    script = """
import sys, rollreg as rr
class Noting(rr.Writer):
    def write_part(self, part):
        print(end="w")
        (part.folder / "x").write_text("{}")
    def assemble(self, parts, scratch):
        return {{"x": parts[0].folder / "x"}}
try:
    rr.convert(rr.open("source").subset([0]), "out", rr.Format("noting", "", 1, writer=Noting))
except rr.OutputError:
    print(end=" refused")
"""

    def run(text=None):
        if text:
            Path("script.py").write_text(text)
        return subprocess.check_output([sys.executable, "script.py"], text=True)

    assert (run(script.format("old")), run()) == ("w", "")
    assert run(script.format("old") + "# Tidied.") == "w"
    assert run(script.format("newer")) == "w refused"


def test_output_of_the_first_release_is_replaced_only_when_asked():
    release = Path(__file__).parent.parent / "compatibility/v1/packed"
    Path("out").mkdir()
    for file in release.iterdir():
        Path("out", file.name).write_bytes(file.read_bytes())
    with pytest.raises(rr.OutputError, match="not the finished result"):
        rr.convert(rr.open(release), "out", "packed")
    rr.convert(rr.open("source"), "out", "packed", overwrite=True)
    assert sorted(contents(Path("out"))) == [".rollreg.json", "0-x.npy", "packed.json"]
