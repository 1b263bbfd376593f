"""Rotations and poses, beside scipy's and the numpy twins."""

import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation as Scipy

import rollreg as rr
from rollreg.kernels import rotation_twins as twins
from rollreg.kernels.rotations import WIDTHS, compose_poses, convert_rotations
from rollreg.testing import assert_same
from rollreg.transforms import Meaning, RelativePose, Rotation
from rollreg.transforms.fitting import fit

rng = np.random.default_rng(0)
AXES = np.concatenate([np.eye(3), Scipy.from_quat(rng.normal(size=(4, 4))).apply([1, 0, 0])])
ANGLES = np.array([0, 1e-12, 1e-5, 1, 2.5, np.pi - 1e-5, np.pi - 1e-9])
ROTATIONS = Scipy.from_rotvec((AXES[:, None] * ANGLES[:, None]).reshape(-1, 3))
ORDINARY = Scipy.from_quat(rng.normal(size=(24, 4)))
POSE = ["x", "y", "z", "qx", "qy", "qz", "qw"]


def in_form(rotations, form):
    matrices = rotations.as_matrix()
    return {
        "quat_xyzw": rotations.as_quat,
        "quat_wxyz": lambda: np.roll(rotations.as_quat(), 1, -1),
        "euler_xyz": lambda: rotations.as_euler("xyz"),
        "rotvec": rotations.as_rotvec,
        "matrix": lambda: matrices.reshape(-1, 9),
        "rot6d_rows": lambda: np.hstack([matrices[:, 0], matrices[:, 1]]),
        "rot6d_columns": lambda: np.hstack([matrices[:, :, 0], matrices[:, :, 1]]),
    }[form]()


def assert_same_rotations(found, wanted, form, atol=1e-9):
    if form.startswith("quat"):
        found = found * np.sign((found * wanted).sum(-1, keepdims=True))
    assert_same(found, wanted, atol=atol)


@pytest.mark.slow
@pytest.mark.parametrize(("source", "target"), list(itertools.product(WIDTHS, WIDTHS)))
def test_every_conversion_agrees_with_scipy_and_the_twin(source, target):
    rotations = Scipy.concatenate([ROTATIONS, ORDINARY])
    rest = rng.normal(size=(len(rotations), 3))
    steps = np.hstack([rest[:, :2], in_form(rotations, source), rest[:, 2:]])
    found = Rotation(source, target, start=2)(steps)
    assert_same(found[:, [0, 1, -1]], rest)
    # At a half turn, an Euler angle of π and one of -π are the same.
    chosen = slice(len(ROTATIONS), None) if target == "euler_xyz" else slice(None)
    for wanted in (
        in_form(rotations, target),
        twins.convert_rotations(steps, source, target, 2)[:, 2:-1],
    ):
        assert_same_rotations(found[chosen, 2:-1], wanted[chosen], target)
    assert_same(twins.to_matrices(found[:, 2:-1], target), rotations.as_matrix(), atol=1e-9)


@pytest.mark.parametrize("pitch", [np.pi / 2, -np.pi / 2, np.pi / 2 - 1e-6])
def test_euler_angles_at_gimbal_lock_are_the_same_rotation(pitch):
    rotation = Scipy.from_euler("xyz", [0.3, pitch, -1.1])
    angles = Rotation("quat_xyzw", "euler_xyz")(rotation.as_quat())
    assert_same(Scipy.from_euler("xyz", angles).as_matrix(), rotation.as_matrix(), atol=1e-9)


@pytest.mark.slow
def test_a_policys_rough_output_is_made_a_rotation():
    to_6d = Rotation("matrix", "rot6d_rows")
    assert_same(to_6d.inverse([[2.0, 0, 0, 0.5, 3, 0]]), np.eye(3).reshape(1, 9))
    assert Rotation("quat_xyzw", "quat_wxyz")([0, 0, 0, 2]).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("form", "values"),
    [
        ("quat_xyzw", [0, 0, 0, 0]),
        ("quat_wxyz", [1, np.nan, 0, 0]),
        ("euler_xyz", [0, np.inf, 0]),
        ("rotvec", [np.nan, 0, 0]),
        ("rot6d_rows", [1, 0, 0, 2, 0, 0]),
        ("matrix", [1, 0, 0, 0, 1, 0, 0, 0, -1]),
    ],
)
def test_what_is_no_rotation_is_an_error_that_names_the_field(form, values):
    steps = rr.from_episodes([{"wrist": np.array([values], "f4")}])
    with pytest.raises(rr.UsageError, match=r"'wrist'.*no rotation"):
        steps.map({"wrist": Rotation(form, "rotvec")})[0]


def test_new_dimensions_are_named_after_the_old():
    names = ("left_x", "left_roll", "left_pitch", "left_yaw", "grip")
    rotation = Rotation("euler_xyz", "quat_wxyz", start="left_roll")
    fitted, after = fit(rotation, rr.Spec((5,), "f4"), Meaning("action:delta", names))
    assert fitted.start == 1
    assert after == ("action", ("left_x", "left_qw", "left_qx", "left_qy", "left_qz", "grip"))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Rotation("rot6d", "matrix"), "rot6d_rows.*rot6d_columns"),
        (lambda: Rotation("matrix", "eular_xyz"), "euler_xyz"),
        (lambda: Rotation("matrix", "rotvec")(np.zeros((1, 7))), "takes 9 dimensions"),
        (lambda: Rotation("matrix", "rotvec").spec(rr.Spec((3, 3), "f4")), "Reshape"),
        (lambda: Rotation("quat_wxyz", "rotvec", start=3), "are a quat_xyzw"),
    ],
)
def test_mistakes_are_explained(make, cause):
    with pytest.raises(rr.UsageError, match=cause):
        fit(make(), rr.Spec((7,), "f4"), Meaning("state", tuple(POSE)))


def poses(form, count=12):
    rotations = Scipy.from_quat(rng.normal(size=(count, 4)))
    positions = rng.normal(size=(count, 3))
    return positions, rotations, np.hstack([positions, in_form(rotations, form)])


@pytest.mark.parametrize("form", WIDTHS)
def test_a_relative_pose_is_the_inverse_of_the_anchor_times_the_step(form):
    (origin, turn, state), (position, rotation, pose) = poses(form), poses(form)
    action = np.hstack([pose, np.ones((12, 1))])
    relative = RelativePose("action", to="state", rotation=form)
    steps = rr.from_episodes([{"state": state, "action": action}])
    batch = steps.windows({"action": [0, 1], "state": [-1, 0]}).map_samples(relative)[:]
    found, inverse = batch["action"][:, 1], turn[1:-1].inv()
    assert_same(found[:, :3], inverse.apply(position[2:] - origin[1:-1]), atol=1e-12)
    assert_same_rotations(found[:, 3:-1], in_form(inverse * rotation[2:], form), form)
    assert (found[:, -1] == 1).all()
    back = relative.inverse(batch["action"], batch["state"])[:, 1]
    assert_same(back[:, :3], position[2:], atol=1e-12)
    assert_same_rotations(back[:, 3:-1], pose[2:, 3:], form)


@pytest.mark.parametrize("undo", [False, True])
@pytest.mark.parametrize("form", WIDTHS)
def test_composing_agrees_with_the_twin(form, undo):
    values, anchors = poses(form)[2].reshape(4, 3, -1).astype("f4"), poses("quat_wxyz", 4)[2]
    arguments = values, anchors, form, "quat_wxyz", 0
    found, is_valid = compose_poses(*arguments, undo=undo)
    wanted = twins.compose_poses(*arguments, undo=undo)
    assert is_valid.all()
    assert_same(found[..., :3], wanted[..., :3], atol=1e-5)
    assert_same_rotations(found[..., 3:], wanted[..., 3:], form, 1e-5)


def test_the_kernels_refuse_rows_that_are_too_short():
    with pytest.raises(rr.UsageError):
        convert_rotations(np.zeros((1, 4)), "quat_xyzw", "matrix", 1)
    with pytest.raises(rr.UsageError):
        compose_poses(
            np.zeros((1, 1, 7)), np.zeros((1, 6)), "quat_xyzw", "quat_xyzw", 0, undo=False
        )


def test_the_sign_of_a_stored_quaternion_does_not_reach_the_target():
    pose = poses("quat_xyzw")[2]
    steps = rr.from_episodes([{"state": pose, "action": pose * [1, 1, 1, -1, -1, -1, -1]}])
    found = steps.map_samples(RelativePose("action", "state", "quat_xyzw"))[:]["action"]
    assert_same(found, np.tile(np.eye(7)[6], (12, 1)), atol=1e-12)


def test_the_anchors_pose_is_found_by_its_names():
    pose = poses("quat_xyzw")[2]
    names = {"action": POSE, "state": ["joint", *POSE[::-1]]}
    state = np.hstack([np.ones((12, 1)), pose[:, ::-1]])
    steps = rr.from_episodes([{"state": state, "action": pose}], meta={"names": names})
    found = steps.map_samples(RelativePose("action", "state", "quat_xyzw"))[:]["action"]
    assert_same(found, np.tile(np.eye(7)[6], (12, 1)), atol=1e-12)


def test_zero_padding_stays_zero_through_both():
    pose = poses("quat_xyzw", 3)[2]
    chunks = rr.from_episodes([{"state": pose, "action": pose}]).windows(
        {"action": range(3)}, pad="zero"
    )
    relative = chunks.map_samples(RelativePose("action", "state", "quat_xyzw"))
    for samples in (chunks, relative):
        batch = samples.map({"action": Rotation("quat_xyzw", "rot6d_rows", start=3)})[:]
        assert_same(batch["action"].any(-1), batch["action_valid"])


@pytest.mark.parametrize("field", ["state", "action"])
def test_a_stored_pose_of_zeros_is_not_taken_for_padding(field):
    episode = {name: poses("quat_xyzw", 3)[2] for name in ("state", "action")}
    episode[field][2] = 0
    chunks = rr.from_episodes([episode]).windows({"action": range(2)}, pad="zero")
    with pytest.raises(rr.UsageError, match=f"in '{field}'.*no rotation"):
        chunks.map_samples(RelativePose("action", "state", "quat_xyzw"))[:]


@pytest.mark.parametrize("offsets", [{}, {"action": range(2), "state": [-1, 0]}])
def test_relative_poses_of_an_empty_dataset_have_the_usual_specs(offsets):
    pose = np.array([[0, 0, 0, 0, 0, 0, 1]] * 3, "f4")
    steps = rr.from_episodes([{"state": pose, "action": pose}])
    relative = RelativePose("action", "state", "quat_xyzw")
    full, empty = (ds.windows(offsets).map_samples(relative) for ds in (steps, steps.subset([])))
    assert (len(empty), empty.specs) == (0, full.specs)
    assert_same(empty[:], full[:0])
