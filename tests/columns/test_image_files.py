"""A folder of images is a column that reads, passes through conversions and reports its faults."""

import io

import numpy as np
import pytest
from PIL import Image

import rollreg as rr
from rollreg.columns import ImageFiles
from rollreg.testing import assert_same
from tests.helpers import truncate

LENGTHS = [12, 40]


@pytest.fixture(params=["jpg", "png"])
def folders(request, tmp_path):
    frames = iter(np.random.default_rng(0).integers(0, 256, (sum(LENGTHS), 8, 12, 3), "u1"))
    for episode, length in enumerate(LENGTHS):
        (tmp_path / f"run{episode}").mkdir()
        for step in range(length):
            Image.fromarray(next(frames)).save(tmp_path / f"run{episode}/{step}.{request.param}")
    return [[*rr.locate(tmp_path / f"run{episode}").glob("*")] for episode in range(2)]


def pixels(files):
    return np.stack([np.asarray(Image.open(io.BytesIO(file.read_bytes()))) for file in files])


def dataset(files):
    return rr.Dataset({"image": ImageFiles(files, LENGTHS)}, LENGTHS)


@pytest.mark.parametrize("flat", [False, True])
def test_rows_in_any_order_are_pillows_pixels(folders, flat):
    files = [file for own in folders for file in own]
    assert [file.stem for file in folders[0]] == list(map(str, range(12)))
    rows = np.random.default_rng(1).integers(0, 52, 120)
    assert_same(dataset(files if flat else folders).take(rows)["image"], pixels(files)[rows])


def test_a_conversion_keeps_the_files_bytes_and_notices_a_new_file(folders, tmp_path):
    rr.convert(dataset(folders), tmp_path / "out", "packed", images="keep", verify=True)
    kept = rr.open(tmp_path / "out").episodes[1].encoded("image")
    assert list(map(bytes, kept)) == [file.read_bytes() for file in folders[1]]
    folders[1][7].local_path().write_bytes(folders[0][0].read_bytes())
    with pytest.raises(rr.OutputError, match="overwrite"):
        rr.convert(dataset(folders), tmp_path / "out", "packed", images="keep")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: truncate(path, 0.9), r"run0/0\.\w+: cannot decode"),
        (lambda path: path.write_text("hello"), r"run0/0\.\w+: expected a PNG or JPEG"),
        (lambda path: Image.new("RGB", (5, 5)).save(path), r"run0/0\.\w+: .*found \(5, 5, 3\)"),
        (lambda path: path.unlink(), r"run0/0\.\w+: missing"),
    ],
)
def test_a_bad_file_is_named_and_spoils_only_its_episode(folders, spoil, cause):
    spoil(folders[0][0].local_path())
    data = dataset(folders)
    assert_same(data.episodes[1]["image"], pixels(folders[1]))
    for use in (lambda: data[:12], lambda: data.episodes[0].encoded("image")):
        with pytest.raises(rr.DataError, match=cause):
            use()
    with pytest.raises(rr.DataError, match=cause):
        ImageFiles(folders).check(np.arange(12), deep=False)


def test_an_episode_that_lacks_a_frame_is_never_read_out_of_step(folders):
    data = dataset([folders[0][:5] + folders[0][6:], folders[1]])
    assert_same(data[12]["image"], pixels(folders[1])[0])
    with pytest.raises(rr.DataError, match="run0: has 11 images for an episode of 12 steps"):
        data[0]
    with pytest.raises(rr.DataError, match="51 images for 52 steps"):
        dataset([*folders[0][1:], *folders[1]])
