"""A zip archive reads like the folder that it was made of."""

import pickle
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from tests.damage import (
    METHODS,
    bit_flips,
    identical,
    is_refused,
    mutations,
    npz_bytes,
    refusal_under_a_memory_cap,
    rewrite,
    with_declared_size,
    zip_bytes,
)

FILES = {"a/one.txt": b"one " * 9, "a/b/two [é].bin": bytes(range(40)), "a.txt": b"", "a0": b"0"}
each_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture
def fresh(tmp_path):
    """Saves each version under a new name, since a clock may not tell two quick writes apart."""
    names = map("{}.zip".format, range(10**6))
    return lambda data: rewrite(tmp_path / next(names), data)


def everything(path):
    root = rr.locate(path)
    return {f.relative_to(root): f.read_bytes() for f in root.glob("**/*") if f.is_file()}


def as_arrays(files):
    return {name: np.frombuffer(content, np.uint8) for name, content in files.items()}


def by_name(path):
    return as_arrays({name: (rr.locate(path) / name).read_bytes() for name in FILES})


@each_method
@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("comment", [b"", b"c" * 300], ids=["plain", "comment"])
def test_it_lists_and_reads_every_file(fresh, method, zip64, comment):
    assert everything(fresh(zip_bytes(FILES, method, zip64=zip64, comment=comment))) == FILES


def test_folders_are_listed_once_and_litter_never(fresh):
    extra = {"a/": b"", "empty/": b"", "__MACOSX/a/._one.txt": b"x", "a/.DS_Store": b"x"}
    root = rr.locate(fresh(zip_bytes(extra | FILES)))
    assert sorted(child.name for child in root.iterdir()) == ["a", "a.txt", "a0", "empty"]
    assert sorted(child.name for child in (root / "a").iterdir()) == ["b", "one.txt"]
    assert (root / "empty").is_dir()
    assert not (root / "a/one").exists()


def test_names_as_other_tools_write_them(fresh):
    data = zip_bytes({"./dot": b"1", "back\\slash": b"2", "cafX": b"3", "../out": b"4"})
    path = fresh(data.replace(b"cafX", "café".encode("cp437")))
    assert everything(path) == {"dot": b"1", "back/slash": b"2", "café": b"3"}


def test_two_members_of_one_name_are_refused(fresh):
    path = fresh(zip_bytes({"nameA": b"1", "nameB": b"2"}).replace(b"nameB", b"nameA"))
    with pytest.raises(rr.DataError, match="two members named 'nameA'"):
        (rr.locate(path) / "nameA").read_bytes()


@each_method
@pytest.mark.parametrize("size", [100_000, 9_000_000])
def test_ranges_in_any_order(fresh, method, size):
    content = (np.arange(size) % 251).astype(np.uint8).tobytes()
    member = rr.locate(fresh(zip_bytes({"big": content}, method))) / "big"
    with pickle.loads(pickle.dumps(member)).reader() as file:
        for offset, count in [(5000, 10), (0, 3), (size - 7, 7), (40_000, 50_000), (size, 0)]:
            assert file.read(offset, count) == content[offset : offset + count]
        with pytest.raises(rr.DataError, match="big"):
            file.read(size - 1, 2)
    assert member.local_path().read_bytes() == member.map() == content


@each_method
@pytest.mark.parametrize("inner", METHODS)
def test_an_npz_within_a_zip_within_a_zip(fresh, method, inner):
    arrays = {"x": np.arange(5000.0), "y": np.arange(5000)}
    nested = zip_bytes({"in.zip": zip_bytes({"d/0.npz": npz_bytes(arrays, inner)}, method)}, method)
    assert identical(rr.open(f"{fresh(nested)}/in.zip/d").episodes[0].read(), arrays)


@pytest.mark.slow
def test_more_members_than_the_end_record_can_count(fresh, cache):
    path = fresh(zip_bytes({f"d/{n}": b"%d" % n for n in range(66_000)}))
    folder = rr.locate(path) / "d"
    assert sum(1 for _ in folder.iterdir()) == 66_000
    assert [(folder / n).read_bytes() for n in ("0", "65999")] == [b"0", b"65999"]
    assert list(cache.iterdir())


def test_an_archive_beyond_4_gb(tmp_path):
    with (tmp_path / "sparse.zip").open("wb") as file:
        file.seek(5 << 30)
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("far", b"away")
    assert everything(tmp_path / "sparse.zip") == {"far": b"away"}


def test_a_replaced_archive_is_read_afresh(tmp_path):
    for files in (FILES, {"other": b"content"}):
        assert everything(rewrite(tmp_path / "data.zip", zip_bytes(files))) == files


@pytest.mark.slow
@each_method
@pytest.mark.parametrize("zip64", [False, True])
def test_one_flipped_bit_never_passes_for_data(fresh, method, zip64):
    refused = [
        is_refused(lambda path=path: by_name(path), as_arrays(FILES), path)
        for path in map(fresh, bit_flips(zip_bytes(FILES, method, zip64=zip64), every=5))
    ]
    assert np.mean(refused) > 0.4


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.one_of(
        mutations(zip_bytes(FILES, method, zip64=zip64))
        for method in METHODS
        for zip64 in (False, True)
    )
)
def test_any_damage_gives_the_right_data_or_an_error(fresh, data):
    path = fresh(data)
    is_refused(lambda: by_name(path), as_arrays(FILES), path)
    try:
        listed = everything(path)
    except rr.DataError:
        return
    assert listed.items() <= FILES.items()


@pytest.mark.slow
class TestLimits:
    READ = "(path / 'x').read_bytes()"

    @each_method
    def test_a_member_beyond_the_archive(self, fresh, method):
        path = fresh(with_declared_size(zip_bytes({"x": bytes(99)}, method), 3 << 30))
        assert "claims 3221225472 bytes" in refusal_under_a_memory_cap(self.READ, path)

    @pytest.mark.parametrize("declared", [10, 9_000_000])
    def test_a_member_that_inflates_past_its_size(self, fresh, declared):
        path = fresh(with_declared_size(zip_bytes({"x": bytes(150 << 20)}, "deflated"), declared))
        assert "inflates past" in refusal_under_a_memory_cap(self.READ, path)

    @pytest.mark.parametrize("offset", [32, 40], ids=["members", "size"])
    def test_a_directory_beyond_the_archive(self, fresh, offset):
        data = bytearray(zip_bytes({"x": b"1"}, zip64=True))
        struct.pack_into("<Q", data, data.index(b"PK\6\6") + offset, (1 << 40) + 7)
        assert "corrupt" in refusal_under_a_memory_cap(self.READ, fresh(data))

    @pytest.mark.parametrize(
        ("start", "size", "message"),
        [(b"PK\3\4", 3 << 30, "corrupt"), (b"PK\1\2", 5 << 30, "the limit is 4 GiB")],
    )
    def test_a_directory_that_takes_in_the_whole_archive(self, tmp_path, start, size, message):
        with (tmp_path / "sparse.zip").open("wb") as file:
            file.write(start)
            file.seek(size)
            file.write(struct.pack("<4s28xQQQ", b"PK\6\6", 1, size, 0))
            file.write(struct.pack("<4s4xQ4x", b"PK\6\7", size) + b"PK\5\6" + bytes(18))
        assert message in refusal_under_a_memory_cap(self.READ, tmp_path / "sparse.zip")
