"""A conversion loses nothing unasked, passes on no damage, and publishes nothing private."""

import json
from dataclasses import replace

import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import ArrayColumn
from rollreg.conversion.receipt import NAME, shareable
from tests.helpers import cli, flip_bit, truncate


def partly_read(source=None, **options):
    columns = {name: ArrayColumn(np.arange(4.0)) for name in ("x", "y")}
    gaps = {"unread": {"log, left": "has no steps"}, "unread_episodes": {"ep7": "is misnamed"}}
    return rr.Dataset(columns, [2, 2], **gaps | options)


@pytest.mark.parametrize(
    ("fields", "leave_out", "lost"),
    [
        ((), (), ["log, left", "ep7"]),
        ((), ["ep7"], ["log, left"]),
        ((), ["ep7", "log, left"], []),
        ((), "all", []),
        (("x",), (), ["ep7"]),
        (("x",), ["ep7"], []),
    ],
)
def test_what_is_unread_stops_a_conversion_until_it_is_left_out(place, fields, leave_out, lost):
    data = partly_read().select(*fields) if fields else partly_read()
    refusals = rr.convert(data, place / "out", "packed", leave_out=leave_out, dry_run=True).refusals
    assert [refusal.partition(" is unread")[0] for refusal in refusals[:-1]] == lost
    if lost:
        with pytest.raises(rr.OutputError, match="--leave-out"):
            rr.convert(data, place / "out", "packed", leave_out=leave_out)
        assert not any(place.iterdir())
    else:
        assert "ep7" in rr.convert(data, place / "out", "packed", leave_out=leave_out).notes[-1]


def test_what_the_writer_carries_over_is_no_loss(place):
    packed = rr.formats()["packed"]

    class Carrying(packed.writer):
        def plan(self, splits, dest):
            return replace(super().plan(splits, dest), carried=["log, left"])

        def final_notes(self, parts, files):
            return [f"{len(parts)} parts"]

    format = replace(packed, writer=Carrying)
    for _ in range(2):
        report = rr.convert(partly_read(), place / "out", format, leave_out=["ep7"])
        assert report.notes == ["left out, as asked: ep7", "2 parts"]


def test_a_field_is_not_left_out_in_this_way(place):
    with pytest.raises(rr.UsageError, match="--fields"):
        rr.convert(partly_read(), place / "out", "packed", leave_out=["x"])


def test_the_commands_show_what_is_unread(place, monkeypatch):
    registry = rr.Registry()
    registry.register(rr.Format("partly", "For tests", 1, open=lambda source: partly_read()))
    for module in ("rollreg.api", "rollreg.cli.merging"):
        monkeypatch.setattr(f"{module}.default_registry", registry)
    (source := place / "source").mkdir()
    for command in ("info", "check"):
        assert "is misnamed" in cli(command, source, "--format=partly").stdout
    convert = ("convert", source, place / "out", "--format=partly", "--to=packed")
    assert "has no steps" in cli(*convert, "--leave-out=ep7", code=1).stderr
    cli(*convert, "--leave-out=ep7,other", "--leave-out=log, left")


def test_a_readers_refusal_stops_a_conversion(place):
    refusal = rr.Refusal("it is upside down", ["convert"], field="y", unless_to=["npz"])
    data = partly_read(unread={}, unread_episodes={}, refusals=[refusal])
    assert rr.convert(data, place / "a", "packed", dry_run=True).refusals == ["it is upside down"]
    with pytest.raises(rr.UsageError, match="upside down"):
        rr.convert(data, place / "a", "packed")
    assert rr.convert(data, place / "b", "npz").written == 2
    assert rr.convert(data.select("x"), place / "c", "packed").written == 2


class Summed(ArrayColumn):
    def verify_checksums(self, rows):
        if 3 in rows:
            raise rr.DataError("corrupt: it fails its CRC", "x.bin")


def test_checksums_that_reading_skips_are_verified(place):
    data = rr.Dataset({"x": Summed(np.arange(4.0))}, [2, 2]).map({"x": rr.transforms.Cast("f4")})
    with pytest.raises(rr.DataError, match=r"fails its CRC.*episode '1', field 'x'"):
        rr.convert(data, place / "out", "packed")
    assert rr.convert(data, place / "out", "packed", on_error="skip").skipped == 1


def test_a_flipped_bit_in_a_packed_store_is_not_passed_on(place):
    rr.convert(rr.from_episodes([{"x": np.zeros(500)}] * 3), place / "store", "packed")
    flip_bit(place / "store/0-x.npy", 6000)
    with pytest.raises(rr.DataError, match=r"0-x\.npy: corrupt"):
        rr.convert(rr.open(place / "store"), place / "out", "npz")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda copy: copy.with_roles(alignment="arrival"), "alignment"),
        (lambda copy: copy.with_roles({"u": "action:target"}), "role"),
        (lambda copy: copy.with_roles({"u": None}), "role"),
        (lambda copy: copy.with_meta(names={"u": ["grip", "elbow"]}), "dimensions"),
        (lambda copy: copy.drop_meta("names"), "dimensions"),
    ],
)
def test_verifying_compares_the_meaning(place, change, cause):
    packed, meta = rr.formats()["packed"], {"names": {"u": ["elbow", "grip"]}}
    data = rr.from_episodes([{"u": np.eye(2)}], roles={"u": "action:delta"}, meta=meta)
    format = replace(packed, open=lambda source, split=None: change(packed.open(source)))
    with pytest.raises(rr.DataError, match=f"reads back with the {cause}"):
        rr.convert(data, place / "out", format, verify=True)
    assert not any(place.iterdir())


@pytest.mark.parametrize("merged", [False, True])
def test_the_receipt_has_no_local_path(source, place, merged):
    truncate(source / "0000003.npz")
    data = rr.concat([rr.open(source)] * 2) if merged else rr.open(source)
    assert rr.convert(data, place / "out", "packed", on_error="skip").faults[0].file.startswith("/")
    text = (place / "out" / NAME).read_text()
    assert json.loads(text)["faults"][0]["file"] == "0000003.npz"
    assert source.parent.name not in text


def test_a_fault_is_stored_without_folders_or_credentials(tmp_path):
    (root := tmp_path / "my data").mkdir()
    message = f"/cam/left in {root}/a/b.bag differs from '{tmp_path}/c' and http://me:pw@host/d?k=1"
    assert shareable(rr.Fault(f"{root}/a/x", "7", None, message), [rr.locate(root)]) == rr.Fault(
        "a/x", "7", None, "/cam/left in a/b.bag differs from 'c' and http://host/d"
    )
