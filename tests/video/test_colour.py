"""Video gives the same pixels under every version of PyAV. CI runs this under the oldest too."""

import hashlib

import av
import numpy as np
import pytest

import rollreg as rr
from rollreg.codecs.video import colour

HEIGHT, WIDTH = 32, 48
# For each matrix, the weights of red and of blue in luma.
WEIGHTS = {"unknown": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020nc": (0.2627, 0.0593)}
# Of the pixels that PyAV 18 gives, where it reads the tags by itself.
DIGESTS = {
    ("unknown", "tv"): "2e7e326ae42d",
    ("unknown", "pc"): "17e1a82eefef",
    ("bt709", "tv"): "223109ee291a",
    ("bt709", "pc"): "e4034c6a5276",
    ("bt2020nc", "tv"): "c90324250507",
    ("bt2020nc", "pc"): "6b0691f29d78",
}


def lossless_video(path, planes, pixel_format="yuv420p", **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0"} | tags)
        stream.height, stream.width, stream.pix_fmt = HEIGHT, WIDTH, pixel_format
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return rr.columns.VideoFiles([path])


@pytest.mark.parametrize("matrix", WEIGHTS)
@pytest.mark.parametrize("levels", ["tv", "pc"])
def test_the_matrix_and_the_range_are_those_of_the_tags(tmp_path, matrix, levels):
    planes = np.random.RandomState(0).randint(16, 236, (HEIGHT * 3 // 2, WIDTH)).astype(np.uint8)
    video = lossless_video(tmp_path / "a.mp4", planes, colorspace=matrix, color_range=levels)
    (pixels,) = video.read([0])

    chroma = planes[HEIGHT:].reshape(2, HEIGHT // 2, WIDTH // 2).repeat(2, 1).repeat(2, 2) - 128.0
    luma = planes[:HEIGHT].astype(float)
    if levels == "tv":
        luma, chroma = (luma - 16) * 255 / 219, chroma * 255 / 224
    red_weight, blue_weight = WEIGHTS[matrix]
    blue, red = luma + 2 * (1 - blue_weight) * chroma[0], luma + 2 * (1 - red_weight) * chroma[1]
    green = (luma - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight)
    assert abs(pixels - np.dstack([red, green, blue]).clip(0, 255)).max() < 3.5
    assert hashlib.sha256(pixels).hexdigest()[:12] == DIGESTS[matrix, levels]


def test_what_pyav_15_converts_otherwise_is_refused_in_its_name(tmp_path, monkeypatch):
    planes = np.zeros((HEIGHT * 3 // 2, WIDTH), np.uint8)
    video = lossless_video(tmp_path / "a.mp4", planes, "yuv420p10le")
    monkeypatch.setattr(colour, "_pyav_version", lambda: 15)
    with pytest.raises(rr.MissingExtraError, match=r"PyAV \d+.* yuv420p10le.*av>=16"):
        video.read([0])
