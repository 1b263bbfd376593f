"""A file for each step: any rows of any fields, with each file opened once."""

from collections import Counter

import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import Spans, StepFiles, step_files
from rollreg.kernels import reading
from rollreg.testing import assert_same
from tests.helpers import episodes, flip_bit

STORED = {
    "image": np.random.default_rng(0).integers(0, 256, (30, 4, 5), "u1"),
    "reward": np.arange(30.0),
    "nothing": np.empty((30, 0), "f4"),
}


@pytest.fixture(params=[1, 100, 1 << 20], ids="runs of {} bytes".format)
def columns(request, tmp_path, monkeypatch):
    monkeypatch.setattr(step_files, "_RUN_BYTES", request.param)
    for row in range(30):
        np.savez_compressed(tmp_path / f"{row}.npz", **{n: v[row] for n, v in STORED.items()})
    specs = {name: rr.Spec(values.shape[1:], values.dtype) for name, values in STORED.items()}
    return StepFiles(rr.locate(tmp_path), "%d.npz", specs, 30).columns()


@pytest.fixture
def opened(monkeypatch):
    counts, reader = Counter(), rr.Source.reader

    def counting(source):
        counts[source.name] += 1
        return reader(source)

    monkeypatch.setattr(reading, "_WORTH_A_KERNEL", 1 << 30)  # Its opens could not be counted.
    monkeypatch.setattr(rr.Source, "reader", counting)
    return counts


def test_fields_that_want_other_rows_share_one_visit_to_each_file(columns, opened):
    anchors = np.array([20, 3, 3, 11, 4])
    batch = rr.Dataset(columns).windows({"reward": range(4)}).take(anchors)
    wanted = {name: values[anchors] for name, values in STORED.items()}
    assert_same(batch, wanted | {"reward": STORED["reward"][anchors[:, None] + np.arange(4)]})
    assert opened == {f"{row}.npz": 1 for anchor in anchors for row in range(anchor, anchor + 4)}


def test_a_conversion_reuses_the_steps_that_episodes_share(tmp_path, columns, opened):
    starts, lengths = np.arange(24), [7, 6] * 12
    spans = {name: Spans(columns[name], starts, lengths) for name in ("image", "reward")}
    rr.convert(rr.Dataset(spans, lengths), tmp_path / "out", "packed", workers=0)
    assert opened.total() < sum(lengths) / 2
    wanted = [
        {name: STORED[name][start : start + length] for name in spans}
        for start, length in zip(starts, lengths, strict=True)
    ]
    assert_same(episodes(rr.open(tmp_path / "out")), wanted)


def test_a_long_run_takes_unusual_files_and_names_a_damaged_one(tmp_path, columns):
    for row, save, order in [(0, np.savez, "<"), (9, np.savez_compressed, ">")]:
        arrays = {n: v[row].astype(v.dtype.newbyteorder(order)) for n, v in STORED.items()}
        save(tmp_path / f"{row}.npz", **arrays)
    steps = rr.Dataset(columns)
    assert_same(steps[:], STORED)
    assert_same(steps[1:], {name: values[1:] for name, values in STORED.items()})
    flip_bit(tmp_path / "17.npz", 140)
    with pytest.raises(rr.DataError, match=r"17\.npz.*corrupt"):
        steps[1:]
