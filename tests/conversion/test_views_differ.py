"""A finished conversion must not pass for that of another view of the same files."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import Block
from rollreg.transforms import Pool


class Constant(rr.Column):
    """Like the arrays of an HDF5 file, these columns differ in neither class nor file."""

    spec = rr.Spec((2,), np.float32)

    def __init__(self, file, value):
        self.file, self.value = file, value

    def __len__(self):
        return 3

    def files(self, rows):
        return [self.file]

    def blocks(self, rows):
        yield Block(np.full((3, 2), self.value, np.float32), rows, np.arange(len(rows)))


def open_constants(source, *, scale=1):
    return rr.Dataset({name: Constant(source, n * scale) for n, name in enumerate("abc")})


@pytest.fixture
def opened(tmp_path):
    (tmp_path / "source").touch()
    registry = rr.Registry()
    registry.register(rr.Format("constants", "For tests", 1, open=open_constants))
    return lambda **options: registry.open(tmp_path / "source", "constants", **options)


def assert_told_apart(first, second, dest):
    rr.convert(first, dest, "packed")
    assert rr.convert(first, dest, "packed").written == 0
    with pytest.raises(rr.OutputError, match="not the finished result"):
        rr.convert(second, dest, "packed")


@pytest.mark.parametrize(
    "view",
    [
        lambda data, name: data.rename({name: "x"}),
        lambda data, name: data.concat_fields(["c", name], into="x"),
        lambda data, name: data.rename({name: "m", "c": "x"}).map({"x": Pool(mask="m")}),
        lambda data, name: rr.concat([data.rename({name: "x"})]),
    ],
    ids=["renamed", "joined", "mask", "concat"],
)
def test_another_field_of_the_same_file(opened, view, tmp_path):
    first, second = (view(opened(), name).select("x") for name in "ab")
    assert_told_apart(first, second, tmp_path / "out")


def test_other_reader_options_under_concat(opened, tmp_path):
    first, second = (rr.concat([opened(scale=scale)]) for scale in (1, 2))
    assert_told_apart(first, second, tmp_path / "out")


def test_another_order_of_episodes_that_share_an_id(tmp_path):
    data = rr.concat(rr.from_episodes([{"x": np.full(2, n)}]) for n in range(8))
    assert_told_apart(data, data.subset([1, 0, *range(2, 8)]), tmp_path / "out")


@pytest.mark.parametrize("where", ["episode_meta", "meta"])
def test_other_metadata(where, tmp_path):
    def labelled(success):
        meta = {"success": success}
        given = {"meta": meta} if where == "meta" else {"episode_meta": [{"success": True}, meta]}
        return rr.from_episodes([{"x": np.zeros(2)}] * 2, **given)

    assert_told_apart(labelled(True), labelled(False), tmp_path / "out")


@pytest.mark.parametrize("change", [{"roles": {"x": "reward"}}, {"alignment": "arrival"}])
def test_another_meaning(change, tmp_path):
    data = rr.from_episodes([{"x": np.zeros(2)}])
    assert_told_apart(data, data.with_roles(**change), tmp_path / "out")
