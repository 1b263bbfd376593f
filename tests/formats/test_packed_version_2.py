"""`packed` with image files and compressed rows, each under a checksum."""

import json
import shutil
import zlib

import lz4.frame
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg import codecs
from rollreg.columns import ArrayColumn
from rollreg.testing import FormatContract, assert_same
from tests.damage import mutations, refusal_under_a_memory_cap, rewrite
from tests.formats.cameras import Files, gradients, jpeg_dataset, noise
from tests.formats.test_packed import assert_identical, everything
from tests.helpers import cli, contents, episodes, flip_bit, truncate

CAMERA = jpeg_dataset([3, 0, 4, 2], side=8)
DATA = rr.Dataset(
    {
        "image": Files(CAMERA.episodes[2].encoded("image")),
        "map": ArrayColumn(np.arange(4 * 200).reshape(4, 200) // 50),
        "time": ArrayColumn(np.arange(4)),
    },
    [3, 1],
)
ENCODED = ["0-image.image.npy", "0-image.index.npy", "1-map.lz4.npy", "1-map.index.npy"]


def manifest(folder):
    return json.loads((folder / "packed.json").read_text())


def encodings(folder):
    fields = manifest(folder)["fields"]
    return {name: entry["encoding"] for name, entry in fields.items() if "encoding" in entry}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    rr.convert(
        DATA, folder := tmp_path_factory.mktemp("v2"), "packed", images="keep", compress="lz4"
    )
    return folder


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original, tmp_path / "store")


@pytest.mark.slow
class TestContractOnVersion2(FormatContract):
    @pytest.fixture
    def source(self, original):
        return original


def test_kept_files_are_the_sources_and_raw_frames_stay_raw(tmp_path):
    depth = [codecs.encode_png(frame) for frame in noise(9, 4, 4, 1, dtype="u2")]
    sizes = [codecs.encode_png(noise(1, n, 2, 3)[0]) for n in [1] * 3 + [2] * 4 + [3] * 2]
    columns = {
        "jpeg": Files([file for e in CAMERA.episodes for file in e.encoded("image")]),
        "depth": Files(depth),
        "sizes": Files(sizes, (None, 2, 3)),
        "raw": ArrayColumn(gradients(9)),
    }
    data = rr.Dataset(columns, [3, 0, 4, 2])
    report = rr.convert(data, tmp_path, "packed", images="keep", verify=True)
    assert (report.notes, manifest(tmp_path)["version"]) == ([], 2)
    assert encodings(tmp_path) == dict.fromkeys(["jpeg", "depth", "sizes"], "image")
    assert_identical(copy := rr.open(tmp_path), data)
    for name in encodings(tmp_path):
        assert [file for e in copy.episodes for file in e.encoded(name)] == columns[name].images
    rows = [8, 0, 4, 4, 1]
    assert_same(copy.select("jpeg", "depth").take(rows), data.select("jpeg", "depth").take(rows))


def test_jpeg_replaces_other_colour_frames_and_is_reported(tmp_path):
    frames = gradients(4)
    columns = {
        "jpeg": Files(CAMERA.episodes[2].encoded("image")),
        "png": Files(list(map(codecs.encode_png, frames))),
        "raw": ArrayColumn(frames),
        "grey": ArrayColumn(frames[..., :1]),
    }
    data = rr.Dataset(columns)
    (note,) = rr.convert(data, tmp_path / "a", "packed", images="jpeg", verify=True).notes
    assert note == "lossy: JPEG at quality 95 changes the pixels of 'png', 'raw'"
    (copy,) = rr.open(tmp_path / "a").episodes
    assert copy.encoded("jpeg") == columns["jpeg"].images
    assert_same(copy["grey"], frames[..., :1])
    for name in ("png", "raw"):
        assert set(map(codecs.image_format, copy.encoded(name))) == {"jpeg"}
        assert abs(copy[name].astype(int) - frames).max() <= 6
    cli("convert", tmp_path / "a", tmp_path / "b", "--to=packed", "-w", "images=jpeg")
    assert rr.open(tmp_path / "b").episodes[0].encoded("raw") == copy.encoded("raw")
    rr.convert(data, tmp_path / "c", "packed", images="jpeg", quality=10)
    assert len(rr.open(tmp_path / "c").episodes[0].encoded("raw")[0]) < len(copy.encoded("raw")[0])


def test_keeping_loses_nothing_where_only_some_episodes_have_files(tmp_path):
    data = rr.concat([CAMERA.select("image"), rr.from_episodes([{"image": noise(2, 8, 8, 3)}])])
    rr.convert(data, tmp_path, "packed", images="keep", verify=True)
    assert_same(episodes(rr.open(tmp_path)), episodes(data))
    assert rr.open(tmp_path).episodes[0].encoded("image") == CAMERA.episodes[0].encoded("image")


def test_a_kept_file_of_another_size_makes_a_bad_episode(tmp_path):
    files = [codecs.encode_png(noise(1, side, side, 3)[0]) for side in (2, 2, 3)]
    data = rr.Dataset({"image": Files(files)}, [1, 2])
    report = rr.convert(data, tmp_path, "packed", images="keep", on_error="skip")
    assert [(fault.episode, fault.field) for fault in report.faults] == [("1", "image")]


@pytest.mark.parametrize("lengths", [(3, 0, 1, 6, 2), (0, 0)], ids=str)
def test_lz4_keeps_everything(tmp_path, lengths):
    rr.convert(everything(lengths), tmp_path, "packed", compress="lz4")
    assert encodings(tmp_path) == dict.fromkeys(["ragged", "image", "depth"], "lz4")
    assert_identical(rr.open(tmp_path), everything(lengths))


def test_lz4_rows_of_many_blocks_are_read_in_any_order(tmp_path):
    steps = {"noise": noise(9, 300, 300), "flat": np.arange(9).repeat(50_000).reshape(9, -1)}
    steps["half"] = steps["flat"][:, :300].astype("bfloat16")
    rr.convert(data := rr.from_episodes([steps]), tmp_path, "packed", compress="lz4")
    rows = np.random.default_rng(0).integers(9, size=30)
    assert_same(rr.open(tmp_path).take(rows), data.take(rows))
    assert (tmp_path / "1-flat.lz4.npy").stat().st_size < steps["flat"].nbytes / 50


def test_other_programs_can_read_a_row(original):
    values, index = (np.load(original / name) for name in ENCODED[2:])
    row = values[index[2, 0] : index[3, 0]].tobytes()
    assert (zlib.crc32(row), index[-1, 0]) == (index[2, 1], len(values))
    assert lz4.frame.decompress(b"\x04\x22\x4d\x18\x60\x40\x82" + row + bytes(4)) == (
        DATA[2]["map"].tobytes()
    )


def test_the_bytes_do_not_depend_on_the_workers(original, tmp_path):
    rr.convert(rr.open(original), tmp_path, "packed", images="keep", compress="lz4", workers=0)
    a, b = (contents(folder) | {".rollreg.json": None} for folder in (original, tmp_path))
    assert a == b


@pytest.mark.parametrize(
    "options",
    [{"images": "png"}, {"compress": True}, {"quality": 90}, {"images": "jpeg", "quality": 101}],
    ids=str,
)
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(rr.UsageError, match=[*options][-1]):
        rr.convert(DATA, tmp_path, "packed", **options)


@pytest.mark.parametrize("name", ENCODED)
def test_a_flipped_bit_costs_only_its_row(store, name):
    flip_bit(store / name, -24 if "index" in name else -3)  # The last row's checksum, or its end.
    data = rr.open(store)
    assert_same(data[:3], DATA[:3])
    with pytest.raises(rr.DataError, match=rf"{name[:5]}.*corrupt: row 3 .*CRC"):
        data[3]
    assert "1" in [fault.episode for fault in rr.check(store, deep=True)]


def test_a_damaged_first_row_does_not_stop_the_store_from_opening(store):
    flip_bit(store / ENCODED[0], 140)
    assert_same(rr.open(store)[1:], DATA[1:])


@pytest.mark.parametrize("name", ENCODED)
def test_a_short_file_is_named(store, name):
    truncate(store / name, 0.9)
    with pytest.raises(rr.DataError, match=name):
        rr.open(store)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ENCODED, "packed.json"])
@settings(max_examples=40)
@given(st.data())
def test_damage_gives_right_values_or_an_error(store, original, name, data):
    rewrite(store / name, data.draw(mutations((original / name).read_bytes())))
    try:
        found = list(rr.open(store, "packed")[:].values())
    except rr.DataError as error:
        message = str(error)
    else:
        assert_same(found, list(DATA[:].values()))
        return
    assert str(store) in message
    assert "cannot be read as" not in message  # The registry says so of any other exception.


def test_huge_claims_allocate_nothing(original, tmp_path):
    text = (original / "packed.json").read_text()
    claims = [
        ("[8, 8, 3]", "[8000, 8000, 3]"),
        ("[200]", "[2000000000]"),
        ("[200]", f"[{10**30}]"),
        ('"length": 3', f'"length": {10**11}'),
        ('"length": 3', f'"length": {2**63}'),
        ('"stored_at": 3', f'"stored_at": {2**70}'),
    ]
    for number, (old, new) in enumerate(claims):
        assert old in text
        folder = shutil.copytree(original, tmp_path / str(number))
        (folder / "packed.json").write_text(text.replace(old, new))
    statement = (
        "[rr.open(store) for store in path.glob('*') if not rr.check(store)] or rr.open(path / '0')"
    )
    assert "expected an image of" in refusal_under_a_memory_cap(statement, tmp_path)
