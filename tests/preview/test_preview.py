"""What a preview shows, and that it reaches the picture."""

import os

import ml_dtypes
import numpy as np
import pytest
from PIL import Image, ImageSequence

import rollreg as rr
from rollreg.inspection.preview import content, drawing
from rollreg.inspection.preview.content import read_content
from rollreg.inspection.preview.saving import save_preview
from rollreg.support import toy_episodes
from rollreg.transforms import NormalizePixels
from tests.helpers import cli, python

STEPS = 15
WAVE = np.sin(np.arange(STEPS))


def episode(kinds=None, meta=None, **fields):
    return rr.from_episodes([fields], kinds=kinds, meta=meta)


def flat_frames(*colours):
    return np.broadcast_to(np.array(colours, np.uint8)[:, None, None], (len(colours), 6, 8, 3))


def sheet(dataset):
    return np.asarray(drawing.contact_sheet(read_content(dataset, drawing.COLUMNS)))


def where(pixels, colour):
    return np.argwhere((pixels == colour).all(axis=-1))


@pytest.fixture
def store(tmp_path):
    dataset = rr.from_episodes(toy_episodes(3), ids=["first", "7", "0"], kinds={"depth": "image"})
    rr.convert(dataset, tmp_path / "store", "packed")
    return tmp_path / "store"


def test_each_camera_has_a_row_of_evenly_spaced_steps():
    front = flat_frames(*((250, 10 * step, 1) for step in range(STEPS)))
    wrist = flat_frames(*((1, 10 * step, 250) for step in range(STEPS)))
    pixels = sheet(episode(front=front, wrist=wrist))
    corners = np.array(
        [[where(pixels, f[0, 0])[0] for f in camera[::2]] for camera in (front, wrist)]
    )
    tops, lefts = corners[..., 0], corners[..., 1]
    assert len(set(tops[0])) == len(set(tops[1])) == 1
    assert tops[0, 0] < tops[1, 0]
    assert (np.diff(lefts) > 100).all()
    assert not len(where(pixels, front[1, 0, 0]))


@pytest.mark.parametrize(
    ("shape", "kind", "rows", "size"),
    [
        ((6, 8), "image", 1, (6, 8)),
        ((6, 8, 1), "image", 1, (6, 8)),
        ((6, 8, 4), "image", 4, (6, 8)),
        ((6, 8, 6), "image", 2, (6, 8)),
        ((2, 6, 8, 3), "image", 2, (6, 8)),
        ((20, 6, 8, 1), "image", 8, (6, 8)),
        ((480, 640), "array", 1, (480, 640)),
        ((12, 16, 3), "array", 1, (12, 16)),
        ((2, 16, 2048), "array", 1, (32, 1024)),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, ml_dtypes.bfloat16, bool])
def test_depth_stacks_and_large_arrays_become_pictures(shape, kind, rows, size, dtype):
    values = np.random.default_rng(0).integers(0, 200, (2, *shape)).astype(dtype)
    found = read_content(episode({"x": kind}, x=values), 8)
    assert [(c.shape, c.dtype) for c in found.cameras.values()] == [
        ((2, *size, 3), np.uint8)
    ] * rows


def test_a_stack_shows_each_frame_and_rgba_is_one_picture():
    stack = np.random.default_rng(0).integers(0, 255, (2, 6, 8, 4), np.uint8)
    for number, row in enumerate(read_content(episode(x=stack), 8).cameras.values()):
        assert (row == stack[..., number, None]).all()
    stack[..., 3] = 255
    assert (read_content(episode(x=stack), 8).cameras["x"] == stack[..., :3]).all()


def test_depth_has_one_scale_for_the_episode_and_holes_are_black():
    depth = np.ones((3, 6, 8), np.float32) * np.array([1, 2, 3], np.float32)[:, None, None]
    depth[1, 0, :2] = np.nan, np.inf
    colours = read_content(episode({"depth": "image"}, depth=depth), 8).cameras["depth"]
    assert (np.diff(colours[:, 3, 3].sum(axis=1, dtype=int)) > 0).all()
    assert not colours[1, 0, :2].any()


@pytest.mark.slow
def test_normalised_pixels_with_channels_first_keep_their_colours():
    frames = flat_frames((255, 0, 0), (0, 0, 255))
    dataset = episode(x=frames).map({"x": NormalizePixels(0.5, 0.5, channels_first=True)})
    assert (read_content(dataset, 8).cameras["x"] == frames).all()


def test_a_plot_follows_its_values():
    pixels = sheet(episode(x=np.array([0, 0, 0, 1, 0.0]))).astype(int)
    line = np.argwhere(pixels[..., 2] - pixels[..., 0] > 100)
    peak = line[line[:, 0].argmin(), 1]
    assert (peak - line[:, 1].min()) / np.ptp(line[:, 1]) == pytest.approx(0.75, abs=0.02)


def test_constants_and_counters_become_notes_unless_they_are_all_there_is():
    dull = {"done": np.zeros(STEPS, bool), "time": np.arange(STEPS, dtype=np.float32) / 10}
    found = read_content(episode(wave=WAVE, wide=np.ones((STEPS, 40)), **dull), 8)
    assert list(found.series) == ["wave", "wide (first 32 of 40)"]
    assert found.notes == ["done = False", "time = 0 to 1.4, evenly"]
    assert list(read_content(episode(**dull), 8).series) == list(dull)


def test_the_instruction_is_shown():
    def saying(*texts):
        return episode(meta={"task": "tidy", "fps": 5}, say=np.array(texts), success=True)

    found = read_content(saying("lift", "lift", "", "drop"), 8)
    assert found.captions == ["say: lift / drop", "task: tidy", "success: True"]
    assert (sheet(saying("lift")) != sheet(saying("drop"))).any()


AWKWARD = {
    "not finite": np.array([np.nan, 1, np.inf, -np.inf]),
    "all NaN": np.full((4, 2), np.nan),
    "huge": np.array([-1.7e308, 1.7e308, 0, 1]),
    "widest integers": np.array([0, 2**64 - 1, 5, 1], np.uint64),
    "bfloat16": np.array([0, 1, 0, 2], ml_dtypes.bfloat16),
    "complex": np.array([1j, 2, 1, 0]),
    "one step": np.ones((1, 3)),
    "no values": np.ones((4, 0)),
    "NaN picture": np.full((2, 20, 20), np.nan),
    "sliver": np.zeros((2, 1, 3000, 3), np.uint8),
    "text": np.array(["\0\x1b[31m\n<b>$x$\ud800 \U0001f916" * 500, ""], object),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "gif"])
@pytest.mark.parametrize("values", AWKWARD.values(), ids=AWKWARD)
def test_awkward_values_give_a_small_picture(tmp_path, values, suffix):
    save_preview(episode(**{"a\n" * 200: values}), out := tmp_path / f"preview.{suffix}")
    with Image.open(out) as image:
        assert (image.format, image.width) == (suffix.upper(), 1080)
        assert image.height < 500


def test_shapes_that_differ_between_episodes():
    dataset = rr.from_episodes([{"x": np.ones((2, n, n))} for n in (3, 30)])
    small, large = (read_content(dataset.subset([position]), 8) for position in (0, 1))
    assert (small.series["x"].shape, large.cameras["x"].shape) == ((2, 9), (2, 30, 30, 3))


def test_a_long_episode_says_that_it_is_cut():
    found = read_content(episode(x=np.sin(np.arange(content.MAX_STEPS + 1))), 8)
    assert found.title == "episode 0, the first 2,000 of 2,001 steps"
    assert len(found.series["x"]) == found.steps[-1] + 1 == content.MAX_STEPS


def test_a_gif_plays_the_steps_in_order_at_the_datasets_rate(tmp_path):
    colours = [(250, 50 * step, 0) for step in range(5)]
    save_preview(episode(meta={"fps": 20}, x=flat_frames(*colours)), tmp_path / "play.gif")
    with Image.open(tmp_path / "play.gif") as image:
        pages = [(p.convert("RGB"), p.info["duration"]) for p in ImageSequence.Iterator(image)]
    assert [duration for _, duration in pages] == [50] * 5
    assert np.abs([page.getpixel((100, 150)) for page, _ in pages] - np.array(colours)).max() < 8


def test_an_episode_is_chosen_by_position_or_else_by_id(store, tmp_path):
    def shown(choice):
        assert cli("show", store, "-e", choice, "--out", out).stdout == f"{out}\n"
        return out.read_bytes()

    out = tmp_path / "new" / "preview.png"
    assert shown(0) == shown("first") != shown(1) == shown(7) != shown(2) == shown(-1)
    assert "a position below 3" in cli("show", store, "-e3", "--out", out, code=2).stderr


@pytest.mark.parametrize("name", ["photo.png", "photo.gif"])
def test_only_an_earlier_preview_is_replaced_unasked(store, tmp_path, name):
    Image.new("RGB", (2, 2)).save(out := tmp_path / name)
    before = out.read_bytes()
    assert "--overwrite" in cli("show", store, "--out", out, code=1).stderr
    assert out.read_bytes() == before
    cli("show", store, "--out", out, "--overwrite")
    whole = out.read_bytes()
    cli("show", store, "--out", out, "--fields=state")
    assert len(out.read_bytes()) < len(whole)


@pytest.mark.slow
def test_it_needs_no_display_plotting_library_or_system_font(store, tmp_path):
    code = """
import sys
sys.modules.update(matplotlib=None, tkinter=None)
from rollreg.cli.main import main
main(sys.argv[1:])
"""
    nowhere = {"XDG_DATA_DIRS": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    nowhere["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    python(code, "show", store, "--out", tmp_path / "preview.png", env=nowhere)
    with Image.open(tmp_path / "preview.png") as image:
        assert len(where(np.asarray(image), (214, 69, 65)))  # The red block.


def test_curves_are_labelled_with_the_names_of_their_dimensions():
    data = episode(state=np.arange(12.0).reshape(4, 3) ** 2, other=np.eye(4))
    names = {"state": ["shoulder", "elbow", "wrist"]}
    named = data.with_meta(names=names)
    assert read_content(named, 1).line_names == {"state": ["shoulder", "elbow", "wrist"]}
    assert len(sheet(named)) > len(sheet(data))


def test_several_episodes_share_one_sheet(tmp_path):
    source = rr.sample("packed", tmp_path / "demos")

    def drawn(*episodes):
        cli("show", source, *(f"-e{e}" for e in episodes), "--out", tmp_path / "out.png")
        with Image.open(tmp_path / "out.png") as picture:
            return np.asarray(picture)

    assert np.array_equal(drawn(2, 0), np.concatenate([drawn(2), drawn(0)]))
    assert (
        "at most 1" in cli("show", source, "-e0", "-e1", "--out", tmp_path / "a.gif", code=2).stderr
    )
