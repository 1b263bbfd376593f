"""Manifests, arrays and folders as people and their tools save them give the same result."""

import shutil
import unicodedata

import numpy as np
import pytest

import rollreg as rr
from rollreg_pooling import pool_features, pool_rollout, pooled
from tests.damage import METHODS, identical, npy_bytes, npz_bytes, rewrite
from tests.helpers import cli, episodes, sample

MANIFEST = "task,dir,n_policy,success\ncafé,a/ep0,2,True\nwipe – fast,a/é [1],3,False\n"  # noqa: RUF001
EXPECTED = [
    {"task": "café", "dir": "a/ep0", "n_policy": 2, "success": True},
    {"task": "wipe – fast", "dir": "a/é [1]", "n_policy": 3, "success": False},  # noqa: RUF001
]
EDITS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.strip,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "header case": lambda text: text.replace("task,dir,n_policy", " Task,DIR ,N Policy"),
    "title": lambda text: "Rollouts; week 3, final\n,,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n  \n"),
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "12.0": lambda text: text.replace(",2,", ",2.0,").replace(",3,", ",3.000e+00,"),
    "12,0": lambda text: text.replace(",", ";").replace(";2;", ";2,0;"),
    "TRUE": lambda text: text.replace("True", "TRUE").replace("False", "false"),
    "backslashes": lambda text: text.replace("a/", ".\\a\\"),
    "trailing slash": lambda text: text.replace("ep0", "ep0/").replace("]", "]\\"),
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def rollout(steps):
    rng = np.random.default_rng(steps)
    names = "base_image", "wrist_image", "language"
    arrays = {name: rng.normal(size=(steps, 5, 8)).astype(np.float16) for name in names}
    return arrays | {"language_mask": rng.random((steps, 5)) < 0.6}


@pytest.fixture
def root(tmp_path):
    for row in EXPECTED:
        (folder := tmp_path / "root" / row["dir"]).mkdir(parents=True)
        np.savez(folder / "rollout.npz", **rollout(row["n_policy"]))
    (tmp_path / "root/manifest.csv").write_text(MANIFEST, "utf-8")
    return tmp_path / "root"


@pytest.mark.parametrize("edit", EDITS.values(), ids=list(EDITS))
def test_manifests(root, edit):
    for encoding in ENCODINGS:
        rewrite(root / "manifest.csv", edit(MANIFEST).encode(encoding))
        found = rr.open(root).episodes
        assert repr([dict(episode.meta) for episode in found]) == repr(EXPECTED)
        assert [(e.id, len(e["language"])) for e in found] == [("a/ep0", 2), ("a/é [1]", 3)]


def test_an_accent_that_macos_spelt_in_two_characters(root, tmp_path):
    (root / "a/é [1]").rename(root / unicodedata.normalize("NFD", "a/é [1]"))
    assert pool_features(root, tmp_path / "out.npz").written == 2
    assert rr.check(root, deep=True) == []


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a/ep0,2", "row 5 repeats the dir 'a/ep0' of row 3"),
        (".\\a\\ep0\\,2", "row 5 repeats the dir 'a/ep0' of row 3"),
        ("../other,2", "row 5: dir must name a folder below"),
        ("a/../../other,2", "row 5: dir must name a folder below"),
        ("..\\other,2", "row 5: dir must name a folder below"),
        ("/data/other,2", "row 5: dir must name a folder below"),
        ("C:\\data,2", "row 5: dir must name a folder below"),
        (",2", "row 5: dir must name a folder below"),
        *((f"b,{count}", "row 5: n_policy must be") for count in ("", "2.5", "-1", "two", "1e999")),
    ],
)
def test_a_bad_row_is_refused_with_its_number(root, tmp_path, row, cause):
    (root / "manifest.csv").write_text(f"Title\ndir,n_policy\na/ep0,2\n\n{row}\n")
    assert f"manifest.csv: {cause}" in cli("pool", root, tmp_path / "out.npz", code=1).stderr
    assert not (tmp_path / "out.npz").exists()


def test_check_lists_every_bad_row(root):
    (root / "manifest.csv").write_text("dir,n_policy\n..,2\na,x\nb,1\nb,1\n")
    assert [fault.message[:5] for fault in rr.check(root)] == ["row 2", "row 3", "row 5"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("order", "endian", "version", "zip64"),
    [("F", "<", (1, 0), False), ("C", ">", (2, 0), False), ("F", ">", (3, 0), True)],
)
def test_arrays_pool_to_the_same_bits(root, method, order, endian, version, zip64):
    expected = {"x": pool_rollout(file := root / "a/ep0/rollout.npz")}
    arrays = {k: a.astype(a.dtype.newbyteorder(endian), order) for k, a in rollout(2).items()}
    rewrite(file, npz_bytes(arrays, method, version=version, zip64=zip64))
    assert identical({"x": pool_rollout(file)}, expected)
    assert identical({"x": pooled(rr.open(root)).episodes[0]["features"]}, expected)


def test_a_stream_in_fortran_order_and_big_endian(tmp_path):
    def batch():
        pixels = rr.transforms.NormalizePixels(0.5, 0.5, channels_first=True)
        return rr.open(tmp_path).map({"frames": pixels}).take([7, 5000, 3])

    sample("pong", tmp_path)
    expected = batch()
    for file in list(tmp_path.iterdir()):
        array = np.load(file)
        rewrite(file, npy_bytes(array.astype(array.dtype.newbyteorder(">"), "F"), (2, 0)))
    assert identical(batch(), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "format", [name for name, f in rr.formats().items() if f.sample and f.open]
)
def test_litter_and_an_odd_path_change_nothing(tmp_path, format):
    def read(path):
        return episodes(rr.open(path, split=next(iter(rr.splits(path)), None)))

    inner = sample(format, plain := tmp_path / "plain").relative_to(plain)
    odd = shutil.copytree(plain, tmp_path / "my data [v2] (é) 100%s *?/plain")
    for path in [odd, *odd.rglob("*")]:
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")
        if path.is_dir():
            (path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    shutil.copytree(plain, odd / "__MACOSX")
    expected = read(plain / inner)
    assert len(found := read(odd / inner)) == len(expected)
    assert all(map(identical, found, expected))
    assert rr.check(odd / inner) == []
