import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image

import rollreg as rr
from rollreg import codecs
from rollreg.codecs import images as media
from rollreg.codecs import jpeg
from rollreg.testing import assert_same
from tests.damage import mutations, refusal_under_a_memory_cap, rewrite

RGB = np.random.default_rng(0).integers(256, size=(19, 26, 3), dtype=np.uint8)


def saved(image, format, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream := io.BytesIO(), format, **options
    )
    return stream.getvalue()


def by_pillow(data, mode=None):
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(data)).convert(mode)))


PNG, JPEG = codecs.encode_png(RGB), saved(RGB, "JPEG")


@pytest.fixture(autouse=True, scope="module", params=["as installed", "without simplejpeg"])
def _decoder(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "without simplejpeg":
            patch.setattr(jpeg, "_simplejpeg", lambda: None)
        yield


@pytest.mark.parametrize(
    ("dtype", "channels"), [("u1", 1), ("u1", 2), ("u1", 3), ("u1", 4), ("u2", 1)]
)
def test_a_png_loses_nothing(dtype, channels):
    pixels = np.random.default_rng(0).integers(
        np.iinfo(dtype).max, size=(5, 7, channels), dtype=dtype
    )
    data = codecs.encode_png(pixels)
    assert (codecs.image_format(data), codecs.image_shape(data, "file")) == ("png", pixels.shape)
    assert_same(codecs.decode_image(data, "file"), pixels)
    assert_same(codecs.decode_images([data], pixels.shape, dtype, "file"), pixels[None])


@pytest.mark.parametrize(
    "pixels", [RGB.astype("u2"), RGB.astype("f4"), np.zeros((2, 2, 6), "u1"), RGB[:0]]
)
def test_what_a_png_cannot_hold_is_refused(pixels):
    with pytest.raises(rr.UsageError, match="cannot hold"):
        codecs.encode_png(pixels)


@pytest.mark.parametrize("pixels", [RGB, RGB[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize(
    "options", [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}]
)
def test_jpeg_pixels_equal_pillows(pixels, options):
    data = saved(pixels, "JPEG", **options)
    assert_same(codecs.decode_image(data, "file"), by_pillow(data))
    assert_same(codecs.decode_images([data], RGB.shape, "u1", "file")[0], by_pillow(data, "RGB"))


def test_a_jpeg_gives_its_luma_as_grey_and_an_opaque_alpha():
    (image := Image.open(io.BytesIO(JPEG))).draft("YCbCr", None)
    assert_same(codecs.decode_image(JPEG, "file", 1), np.asarray(image)[..., :1])
    assert_same(codecs.decode_image(JPEG, "file", 4), by_pillow(JPEG, "RGBA"))


def test_many_images_may_mix_formats_and_repeat():
    palette = saved(Image.fromarray(RGB).quantize(), "PNG")
    images = [JPEG, JPEG, JPEG, PNG, palette, JPEG, PNG, PNG]
    found = codecs.decode_images(list(map(memoryview, images)), RGB.shape, "u1", "file")
    assert_same(found, np.stack([by_pillow(data, "RGB") for data in images]))
    assert codecs.decode_images([], RGB.shape, "u1", "file").shape == (0, *RGB.shape)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("other", [RGB[:5], RGB.swapaxes(0, 1), np.tile(RGB, (2, 1, 1))])
def test_an_image_of_another_size_is_refused(format, other):
    with pytest.raises(rr.DataError, match=r"shard: expected an image of \(19, 26, 3\)"):
        codecs.decode_images([JPEG, saved(other, format)], RGB.shape, "u1", "shard")


@pytest.mark.parametrize("per_block", [1, 2, 100])
def test_blocks_hold_each_image_once_and_decode_a_run_of_equals_once(monkeypatch, per_block):
    monkeypatch.setattr(media, "BLOCK_BYTES", per_block * RGB.nbytes)
    files = [JPEG, JPEG, PNG, saved(RGB[::-1], "JPEG"), JPEG, PNG, PNG, PNG]
    blocks = list(media.decode_blocks(files, RGB.shape, "u1", "file"))
    assert np.concatenate([put for _, _, put in blocks]).tolist() == list(range(len(files)))
    found = np.concatenate([data[take] for data, take, _ in blocks])
    assert_same(found, np.stack([by_pillow(data, "RGB") for data in files]))
    sizes = [len(data) for data, _, _ in blocks]
    assert (sum(sizes), max(sizes)) == (5, min(per_block, 5))
    assert not list(media.decode_blocks([], RGB.shape, "u1", "file"))


@pytest.mark.parametrize("quality", [30, 95])
def test_an_encoded_jpeg_is_as_large_and_as_faithful_as_pillows(quality):
    pixels = RGB[:, ::-1]
    ours, theirs = jpeg.encode_jpeg(pixels, quality), saved(pixels, "JPEG", quality=quality)
    errors = [abs(by_pillow(data).astype(int) - pixels).mean() for data in (ours, theirs)]
    assert [len(ours), errors[0]] == pytest.approx([len(theirs), errors[1]], rel=0.02)


@pytest.mark.parametrize("pixels", [RGB.astype("u2"), RGB[..., 0], RGB[..., :1], RGB[:0]])
def test_what_a_colour_jpeg_cannot_hold_is_refused(pixels):
    with pytest.raises(rr.UsageError, match="cannot hold"):
        jpeg.encode_jpeg(pixels)


def test_an_image_of_another_depth_is_refused():
    deep, shallow = (codecs.encode_png(RGB[..., 0].astype(dtype)) for dtype in ("u2", "u1"))
    for data, dtype in [(deep, "u1"), (shallow, "u2"), (JPEG, "u2")]:
        with pytest.raises(rr.DataError, match="expected an image of uint"):
            codecs.decode_images([data], (19, 26, 1), dtype, "shard")


def with_header(width, height, depth=8):
    header = b"IHDR" + struct.pack(">IIB", width, height, depth) + PNG[25:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "expected a PNG or JPEG"),
        (b"GIF89a", "expected a PNG or JPEG"),
        (PNG[:20], "header of a PNG"),
        (PNG[:-40], "cannot decode a PNG"),
        (JPEG[:20], "header of a JPEG"),
        (JPEG[:-40], "cannot decode a JPEG"),
        (with_header(26, 19, depth=16), "16-bit colour"),
        (with_header(1 << 20, 1 << 20), "pixels"),
    ],
    ids=range(8),
)
def test_a_bad_image_is_refused(data, problem):
    with pytest.raises(rr.DataError, match=f"shard: .*{problem}"):
        codecs.decode_image(data, "shard")
    with pytest.raises(rr.DataError, match=f"shard: .*{problem}"):
        codecs.decode_images([JPEG, data], RGB.shape, "u1", "shard")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "shape"),
    [(with_header(8000, 8000), RGB.shape), (PNG, (80000, 80000, 3))],
    ids=range(2),
)
def test_a_wrong_size_allocates_nothing(tmp_path, data, shape):
    statement = f"rr.codecs.decode_images([path.read_bytes()], {shape}, 'u1', path)"
    refusal = refusal_under_a_memory_cap(statement, rewrite(tmp_path / "image", data))
    assert "expected an image of" in refusal


@pytest.mark.slow
@settings(max_examples=300)
@given(mutations(PNG))
def test_a_damaged_png_is_right_or_refused(data):
    try:
        found = codecs.decode_images([data], RGB.shape, "u1", "file")
    except rr.DataError:
        return
    assert_same(found[0], RGB)


@settings(max_examples=300)
@given(mutations(JPEG))
def test_a_damaged_jpeg_gives_an_image_or_an_error(data):
    """JPEG has no checksum, so other pixels can be a valid reading."""
    try:
        found = codecs.decode_images([data], RGB.shape, "u1", "file")
    except rr.DataError:
        return
    assert_same(found[0], codecs.decode_image(data, "file", 3))
