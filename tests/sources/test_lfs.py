"""A clone that was made without Git LFS has pointers in place of its data."""

import hashlib
import zipfile

import pytest

import rollreg as rr
from tests.helpers import episodes, sample

ADVICE = r"is a Git LFS pointer, not the data.*git lfs pull"
KEPT_IN_GIT = {".json", ".jsonl", ".csv", ".txt", ".yaml", ".zarray", ".zattrs", ".zgroup"}


def pointer_to(content, newline="\n"):
    oid = hashlib.sha256(content).hexdigest()
    lines = ["version https://git-lfs.github.com/spec/v1", f"oid sha256:{oid}"]
    return newline.join([*lines, f"size {len(content)}", ""]).encode()


def read_everything(path, format):
    opened = rr.open_splits(path, format)
    return list(map(episodes, opened.values() if isinstance(opened, dict) else [opened]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*rollreg-.*index. is a Git LFS pointer")
@pytest.mark.parametrize("format", rr.formats())
def test_every_format_says_so(tmp_path, format):
    path = sample(format, tmp_path)
    for file in tmp_path.rglob("*"):
        if file.is_file() and (file.suffix or file.name) not in KEPT_IN_GIT:
            file.write_bytes(pointer_to(file.read_bytes()))
    for name in (format, None):
        with pytest.raises(rr.DataError, match=ADVICE):
            read_everything(path, name)


@pytest.mark.parametrize("name", ["data.zip", "data.unknown"])
def test_a_lone_pointer_of_any_name(tmp_path, name):
    (tmp_path / name).write_bytes(pointer_to(b"", "\r\n"))
    with pytest.raises(rr.DataError, match=f"{name}: {ADVICE}"):
        rr.open(tmp_path / name)


@pytest.mark.parametrize("method", ["reader", "open", "read_bytes", "map", "local_path"])
def test_every_way_to_read_says_so_also_in_the_zip_of_a_repository(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "main.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.bin", pointer_to(b"a"))
        archive.writestr("notes.md", notes := b"A pointer looks like this:\n" + pointer_to(b"a"))
    root = rr.locate(tmp_path / "main.zip")
    with pytest.raises(rr.DataError, match=rf"a\.bin: {ADVICE}"):
        getattr(root / "a.bin", method)()
    assert (root / "notes.md").read_bytes() == notes
