"""Work that was done with other code is never resumed, or called finished."""

import sys
import types
from functools import cache
from pathlib import Path

import numba
import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import Block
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


def test_an_edit_that_no_sampled_step_shows_is_found_in_what_the_function_holds():
    def relabelled(labels):
        return rr.open("source").derive({"label": lambda episode: labels.get(episode.id, 0)})

    def patched(code):
        exec(code, namespace := {"__name__": "notebook", "np": np})
        return mapped(namespace["f"])()

    pairs = [
        [relabelled({"2": n}) for n in (1, 2)],
        [patched(f"f = lambda x: np.where(x == 0.5, {n}, x)") for n in (1, 2)],
        [patched(f"k = [{n}]\nf = lambda x: np.where(x == 0.5, k, x)") for n in (1, 2)],
        [patched(f"g = lambda: {n}\nf = lambda x: np.where(x == 0.5, g(), x)") for n in (1, 2)],
        [
            patched(f"class C:\n def __call__(s, x): return np.where(x == 0.5, {n}, x)\nf = C()")
            for n in (1, 2)
        ],
    ]
    for number, (first, second) in enumerate(pairs):
        rr.convert(first, f"out{number}", "packed")
        with pytest.raises(rr.OutputError, match="--overwrite"):
            rr.convert(second, f"out{number}", "packed")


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


@pytest.mark.parametrize("compress", [False, True], ids=["by step", "by episode"])
def test_the_check_reads_a_hundredth_of_the_steps(compress):
    episodes = [{"x": np.zeros((100, 256), np.float32)}] * 100
    rr.convert(rr.from_episodes(episodes), "large", "npz", compress=compress)
    counts = []
    data = rr.open("large").map({"x": Apply(lambda x: (counts.append(len(x)), x)[1])})
    rr.convert(data, "out", "packed")
    counts.clear()
    assert rr.convert(data, "out", "packed").resumed == 100
    assert 0 < sum(counts) <= 100
    assert not compress or len(counts) == 1  # Each call stands for a whole episode inflated.


def test_parts_that_no_sample_vouches_for_are_written_again(monkeypatch):
    monkeypatch.setattr(sys.modules["rollreg.conversion.sampling"], "_ALWAYS_AFFORDABLE", 0)
    view = VIEWS["a module's constant"]
    interrupt(rr.convert, view(), "out", "packed", after=6)
    next(Path().glob(".out.rollreg/parts-*/000000/part.json")).unlink()
    edit(3)
    assert rr.convert(view(), "out", "packed", verify=True).resumed == 0


def test_output_of_the_first_release_is_replaced_only_when_asked():
    release = Path(__file__).parent.parent / "compatibility/v1/packed"
    Path("out").mkdir()
    for file in release.iterdir():
        Path("out", file.name).write_bytes(file.read_bytes())
    with pytest.raises(rr.OutputError, match="not the finished result"):
        rr.convert(rr.open(release), "out", "packed")
    rr.convert(rr.open("source"), "out", "packed", overwrite=True)
    assert sorted(contents(Path("out"))) == [".rollreg.json", "0-x.npy", "packed.json"]
