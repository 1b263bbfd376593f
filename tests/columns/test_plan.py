"""A read decodes and transforms each distinct row once, and gives every row its place."""

from collections import Counter

import numpy as np
import pytest

import rollreg as rr
from rollreg.columns import ArrayColumn, Block, ColumnGroup
from rollreg.testing import assert_same
from rollreg.transforms import Apply, RandomCrop

FRAMES = np.random.default_rng(0).integers(0, 256, (20, 6, 6, 3), "u1")


class Camera(rr.Column):
    spec, access = rr.Spec((6, 6, 3), "u1", "image"), "step"

    def __init__(self):
        self.decoded, self.calls = Counter(), 0

    def __len__(self):
        return len(FRAMES)

    def blocks(self, rows):
        self.calls += 1
        for position, row in enumerate(rows.tolist()):
            self.decoded[row] += 1
            yield Block(FRAMES[row][None], np.array([0]), np.array([position]))


class Rig(ColumnGroup):
    def __init__(self):
        self.camera = Camera()
        self.specs = {"image": self.camera.spec}

    def __len__(self):
        return len(FRAMES)

    def blocks(self, wanted):
        return (("image", block) for block in self.camera.blocks(wanted["image"]))


class Invert(rr.Transform):
    def __init__(self):
        self.steps = 0

    def spec(self, step):
        return step

    def apply(self, data, take, out, put):
        self.steps += len(take)
        out[put] = 255 - data[take]


@pytest.fixture(params=["column", "group"])
def camera_and_steps(request):
    rig = Rig()
    columns = rig.columns() if request.param == "group" else {"image": rig.camera}
    return rig.camera, rr.Dataset(columns | {"action": ArrayColumn(np.arange(20.0))}, [12, 8])


def test_windows_that_overlap_decode_three_frames_and_not_four(camera_and_steps):
    camera, steps = camera_and_steps
    sample = steps.windows({"image": [-1, 0], "next": ("image", [0, 1])})[3]
    assert (camera.decoded, camera.calls) == ({3: 1, 4: 1, 5: 1}, 1)
    assert_same([sample["image"], sample["next"]], [FRAMES[3:5], FRAMES[4:6]])


def test_a_batch_decodes_each_frame_once_through_any_views(camera_and_steps):
    camera, steps = camera_and_steps
    twice = rr.concat([steps, steps.subset([1, 0])]).keep_steps(lambda episode: slice(None))
    batch = twice.windows({"image": range(-2, 1)}, pad="edge")[:]
    assert camera.decoded == dict.fromkeys(range(20), 1)
    assert_same(batch["image"][:, -1], FRAMES[[*range(20), *range(12, 20), *range(12)]])


def test_a_transform_runs_once_for_each_distinct_frame(camera_and_steps):
    camera, steps = camera_and_steps
    invert = Invert()
    windows = steps.windows({"image": [-1, 0], "next": ("image", [0, 1])})
    batch = windows.map({"image": invert, "next": [invert, Apply(np.float32)]}).take([3, 9, 4])
    assert (invert.steps, camera.decoded.total()) == (7, 7)
    assert_same(batch["image"], 255 - FRAMES[[[3, 4], [9, 10], [4, 5]]])
    assert_same(batch["next"], (255 - FRAMES[[[4, 5], [10, 11], [5, 6]]]).astype("f4"))


def test_transforms_are_shared_up_to_the_first_random_one(camera_and_steps):
    _, steps = camera_and_steps
    before, after = Invert(), Invert()
    cropped = steps.map({"image": [before, RandomCrop(2), after]})
    batch = cropped.windows({"again": ("image", 0)}).take([5] * 10)
    assert (before.steps, after.steps) == (1, 20)
    assert len({crop.tobytes() for crop in batch["image"]}) > 1
    assert (batch["image"] != batch["again"]).any()


def test_views_of_the_actions_decode_no_frame(camera_and_steps):
    camera, steps = camera_and_steps
    view = steps.keep_steps(lambda e: e["action"] > 2).derive({"twice": lambda e: 2 * e["action"]})
    relative = rr.transforms.Relative("twice", to="action")
    view = view.windows({"twice": range(2), "image": [0]}).map_samples(relative)
    mixture = rr.mix({"a": view, "b": view}).map({"image": Invert()})
    assert rr.stats(mixture, ["twice"], pooled=True)["twice"].max == 2 * 19 - 18
    assert not camera.decoded


class Compressed(ArrayColumn):
    """Hands over its whole array as one block, as a reader that has inflated it does."""

    def blocks(self, rows):
        yield from super().blocks(rows)


@pytest.mark.parametrize("column", [ArrayColumn, Compressed])
@pytest.mark.parametrize("count", [4, 40])  # A few large rows are copied in a way of their own.
def test_a_large_shuffled_read_whose_ends_span_a_run_keeps_its_order(column, count):
    values = np.arange(48, dtype="u1").repeat(1 << 15).reshape(48, -1)
    rows = [2, *range(count, 2, -1), count + 1]
    assert_same(rr.Dataset({"x": column(values)}).take(rows)["x"], values[rows])


def test_a_subclass_of_a_plain_column_is_read_through_its_own_blocks():
    class Negated(ArrayColumn):
        def blocks(self, rows):
            return (Block(-data, take, put) for data, take, put in super().blocks(rows))

    values, rows = np.arange(50_000.0), np.arange(50_000)[::-1]
    assert_same(rr.Dataset({"x": Negated(values)}).take(rows)["x"], -values[rows])


def test_a_mistake_that_only_reading_meets_names_its_field():
    ragged = rr.from_episodes(
        [{"top": FRAMES[:2], "n": [1, 300]}, {"top": FRAMES[:1, :3], "n": [1]}]
    )
    view = ragged.map({"top": RandomCrop(5), "n": rr.transforms.Cast("uint8")})
    assert view[0]["top"].shape == (5, 5, 3)
    for index, field in [(1, "n"), (2, "top")]:
        with pytest.raises(rr.UsageError, match=f"cannot map '{field}'"):
            view[index]
