"""`NormalizePixels`, `Pool`, `Reshape` and `Apply`, on datasets and on plain arrays."""

import pickle

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Apply, Normalize, NormalizePixels, Pool, Reshape

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 3, 4, 3), "u1")
MEAN, STD = np.array([0.1, 0.2, 0.3], "f4"), np.array([0.4, 0.5, 0.6], "f4")


def mapped(transform, steps=IMAGES):
    view = rr.from_episodes([{"x": steps}]).map({"x": pickle.loads(pickle.dumps(transform))})
    assert_same(view[:]["x"], transform(steps))
    return view[:]["x"], view.specs["x"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f4", "f2", "bfloat16"])
@pytest.mark.parametrize("channels_first", [False, True])
def test_pixels_are_scaled_keyed_and_transposed(channels_first, dtype):
    pixels = NormalizePixels(MEAN, STD, 0.25, IMAGES[1, 2, 3], channels_first, dtype)
    wanted = (IMAGES.astype("f4") / 255 - MEAN) / (STD + 0.25)
    wanted[1, 2, 3] = 0
    wanted = (wanted.transpose(0, 3, 1, 2) if channels_first else wanted).astype(dtype)
    found, spec = mapped(pixels)
    assert_same(found, wanted)
    assert spec == rr.Spec(wanted.shape[1:], dtype, "image", channels_first)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("eps", [0, 0.25])
def test_the_inverse_restores_every_level(channels_first, eps):
    levels = np.arange(256, dtype="u1").repeat(3).reshape(2, 4, 4, 8, 3)
    pixels = NormalizePixels(MEAN, STD, eps, channels_first=channels_first)
    assert_same(pixels.inverse(pixels(levels)), levels)
    assert_same(pixels.inverse(pixels(levels)[1, 2]), levels[1, 2])


def test_images_without_a_channel_axis_keep_their_shape():
    pixels, grey = NormalizePixels(0, 1, channels_first=True), IMAGES[..., 0]
    found, _ = mapped(pixels, grey)
    assert_same(found, grey.astype("f4") / 255)
    assert_same(pixels.inverse(found, has_channels=False), grey)


@pytest.mark.parametrize(
    ("method", "wanted"), [("mean", 3), ("first", 2), ("last", 1), ("max", 6)], ids=str
)
def test_pooling_sees_only_the_real_tokens(method, wanted):
    tokens = np.array([[np.nan, 2, 6, 99, 1, np.inf]] * 2, "f2")[..., None]
    mask = np.array([[0, 1, 1, 0, 1, 0], [0] * 6], bool)
    view = rr.from_episodes([{"x": tokens, "real": mask}]).map({"x": Pool(method, "real")})
    result = np.array([[wanted], [0]], "f4")
    assert_same([view.select("x")[:]["x"], Pool(method, "real")(tokens, mask)], [result] * 2)


@pytest.mark.parametrize("shape", [-1, (36,), (4, -1), (2, 1, 18)], ids=str)
def test_reshape_goes_in_c_order(shape):
    found, spec = mapped(Reshape(shape), np.asfortranarray(IMAGES))
    assert_same(found, np.stack([image.reshape(shape) for image in IMAGES]))
    assert spec.kind == "array"


def test_apply_learns_the_spec_and_cannot_change_the_data():
    def halve_in_place(steps):
        steps //= 2
        return steps[:, :2]

    view = rr.from_episodes([{"x": (steps := IMAGES.copy())}]).map({"x": Apply(halve_in_place)})
    assert view.specs["x"] == rr.Spec((2, 4, 3), "u1", "image")
    assert_same([view[:]["x"], steps], [IMAGES[:, :2] // 2, IMAGES])


def test_apply_maps_text():
    found, spec = mapped(Apply(np.vectorize(str.upper)), np.array(["go", "", "stop"], object))
    assert (found.tolist(), spec.kind) == (["GO", "", "STOP"], "text")


def test_a_transform_of_the_users_own_can_read_another_field():
    class Relative(rr.Transform):
        reads = ("state",)

        def spec(self, step):
            return step

        def apply(self, data, take, out, put, state):
            out[put] = data[take] - state

    steps = rr.from_episodes([{"goal": [10, 20, 30], "state": [1, 2, 3]}])
    windows = steps.windows({"goal": [0, 1]}, pad="zero").map({"goal": Relative()})
    assert windows.take([2, 0])["goal"].tolist() == [[27, 0], [9, 18]]


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: NormalizePixels(0, 0), "must not be 0"),
        (lambda: NormalizePixels(np.nan, 1), "finite"),
        (lambda: NormalizePixels(0, 1, key_color=(0, 0, 256)), "0 to 255"),
        (lambda: NormalizePixels(0, 1, key_color=(0.1, 0, 0)), "0 to 255"),
        (lambda: mapped(NormalizePixels([0, 0], 1)), "'x'.*2 values.*3 channels"),
        (lambda: mapped(NormalizePixels(0, 1), IMAGES / 255), "needs uint8"),
        (lambda: Pool("sum"), "mean, first, last, max"),
        (lambda: mapped(Pool(), np.zeros(3)), "tokens"),
        (lambda: Pool(mask="real")(IMAGES), "pass the mask"),
        (lambda: Reshape((-1, -1)), "only one"),
        (lambda: mapped(Reshape((5, -1))), "cannot reshape"),
        (lambda: Apply(lambda steps: steps.sum(0))(IMAGES), "turned 5 steps"),
    ],
)
def test_what_does_not_fit_is_explained(use, cause):
    with pytest.raises(rr.UsageError, match=cause):
        use()


def test_reshaping_a_shape_that_varies_fails_at_the_episode_that_does_not_fit():
    ragged = rr.from_episodes([{"x": np.ones((1, n))} for n in (4, 3)]).map({"x": Reshape((2, -1))})
    assert ragged[0]["x"].shape == (2, 2)
    with pytest.raises(rr.UsageError, match="cannot reshape"):
        ragged[1]


def action_stats():
    return rr.stats(rr.from_episodes([{"action": [1.0, 2.0]}]))["action"]


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: Normalize({"mean": 0}, 1), "from_stats"),
        (lambda: Normalize(action_stats(), 1), "from_stats"),
        (lambda: Normalize.from_stats(action_stats(), None), "mean_std, min_max"),
        (lambda: Normalize.from_stats(action_stats(), clip=None), "clip must be a number"),
        (lambda: Normalize(0, 1).save(None), "path"),
        (lambda: NormalizePixels(0, 1, eps=None), "eps must be a number"),
        (lambda: NormalizePixels(None, 1), "mean is a number"),
        (lambda: Apply(3), "needs a function"),
    ],
)
def test_an_argument_of_the_wrong_type_is_explained(use, cause):
    with pytest.raises(rr.UsageError, match=cause) as caught:
        use()
    assert isinstance(caught.value, TypeError)


def test_one_frame_is_normalised_as_a_frame():
    pixels = NormalizePixels(0.5, 0.5, channels_first=True)
    assert_same(pixels(IMAGES[0]), pixels(IMAGES)[0])


@pytest.mark.parametrize("mean", [0.5, MEAN])
@pytest.mark.parametrize("channels_first", [False, True])
def test_frames_whose_channels_are_first_stay_so(mean, channels_first):
    frames = np.random.default_rng(0).integers(0, 256, (2, 6, 7, 3), "u1")
    found, spec = mapped(
        NormalizePixels(mean, 0.2, 0, None, channels_first), np.moveaxis(frames, 3, 1)
    )
    assert_same(found, NormalizePixels(mean, 0.2, channels_first=True)(frames))
    assert spec.channels_first
