"""`get_loader` and its inverses, against the same arithmetic in torch."""

import mmap
import sys

import numpy as np
import pytest
import torch

import rollreg as rr
import rollreg_pong
from rollreg.testing import assert_same
from rollreg_pong import MEAN, STD, fixed2frame, get_loader, z2frame
from rollreg_pong.pixels import _to_frames_in_torch
from tests.helpers import python, truncate

OWN = {"mean": (0.2, 0.4, 0.6), "std": (0.3, 0.5, 0.7)}
CLIPS, LENGTH = 11, 6


def per_channel(values):
    return torch.tensor(values).view(1, 1, 3, 1, 1)


@pytest.fixture
def root(tmp_path):
    """The stream has a tail, background, and pixels that miss it by one channel."""
    rng, count = np.random.default_rng(0), CLIPS * LENGTH + 4
    frames = rng.integers(0, 256, (count, 24, 24, 3), "u1")
    for colour in [(6, 24, 24), (7, 24, 24), (6, 25, 24), (6, 24, 25), (24, 24, 6)]:
        frames[rng.random(frames.shape[:3]) < 0.1] = colour
    np.save(tmp_path / "frames.npy", frames)
    np.save(tmp_path / "actions.npy", np.arange(1, count + 1, dtype="i4"))
    return tmp_path


def load(root, **options):
    return get_loader(**{"batch_size": 4, "fps": 3, "duration": 2, "root": root} | options)


def plain_clips(root, mode="-1,1", mean=MEAN, std=STD, debug=False, drop_duration=False):
    pixels, actions = (
        torch.from_numpy(np.load(root / name)[: CLIPS * LENGTH]).unflatten(0, (CLIPS, LENGTH))
        for name in ("frames.npy", "actions.npy")
    )
    unit = pixels.movedim(-1, 2).float() / 255
    if mode == "z":
        frames = (unit - per_channel(mean)) / (per_channel(std) + 1e-6)
    else:
        background = (pixels == torch.tensor([6, 24, 24])).all(-1)
        frames = ((unit - 0.5) * 2).masked_fill(background[:, :, None], 0)
    if debug:
        frames, actions = frames[:1, :1].expand_as(frames), actions[:1].expand_as(actions)
    return (frames[:, 0], actions[:, 0] * 0) if drop_duration else (frames, actions)


def plain_frames(y, mode="-1,1", mean=MEAN, std=STD):
    if mode == "z":
        unit = (y * per_channel(std) + per_channel(mean)).clamp(0, 1)
    else:
        unit = y.clamp(-1, 1) * 0.5 + 0.5
    return (unit * 255).round().byte()


def joined(loader):
    return [torch.cat(parts) for parts in zip(*loader, strict=True)]


def clip_order(loader):
    return (joined(loader)[1][:, 0] // LENGTH).tolist()


@pytest.mark.parametrize("drop_duration", [False, True])
@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("scaling", [{}, {"mode": "z"}, {"mode": "z", **OWN}], ids=str)
def test_every_option_gives_torchs_values(root, scaling, debug, drop_duration):
    options = scaling | {"debug": debug, "drop_duration": drop_duration}
    loader, _ = load(root, shuffle=False, **options)
    frames, actions = plain_clips(root, **options)
    assert (len(loader), len(loader.dataset), loader.batch_size) == (3, CLIPS, 4)
    assert [len(batch) for batch, _ in loader] == [4, 4, 3]
    assert_same(joined(loader), [frames, actions])
    assert_same(loader.dataset[-2], (frames[-2], actions[-2]))
    assert all(isinstance(part, torch.Tensor) for part in loader.dataset[0])


def test_the_defaults(tmp_path, monkeypatch):
    (root := tmp_path / "datasets/pong1M").mkdir(parents=True)
    rr.formats()["pong"].sample(root)
    monkeypatch.chdir(tmp_path)
    loader, pred2frame = get_loader()
    frames, actions = next(iter(loader))
    assert (frames.shape, actions.shape, loader.batch_size) == ((40, 150, 3, 24, 24), (40, 150), 64)
    assert pred2frame is fixed2frame
    assert (MEAN, STD) == ((0.0352, 0.1046, 0.1046), (0.1066, 0.0995, 0.0995))


def test_each_epoch_is_reshuffled_repeatably(root):
    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        loader, _ = load(root)
        runs.append([clip_order(loader), clip_order(loader)])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]
    assert sorted(runs[0][0]) == list(range(CLIPS))
    frames, actions = joined(loader)
    assert_same(frames, plain_clips(root)[0][actions[:, 0] // LENGTH])


@pytest.mark.parametrize(("dtype", "shape"), [("i4", (-1, 1)), ("i8", (-1,)), ("u1", (-1, 1))])
def test_actions_keep_their_dtype(root, dtype, shape):
    actions = np.load(root / "actions.npy").astype(dtype)
    np.save(root / "actions.npy", actions.reshape(shape))
    found = joined(load(root, shuffle=False)[0])[1]
    assert_same(found, actions[: CLIPS * LENGTH].reshape(CLIPS, LENGTH))


@pytest.fixture
def predictions():
    """Values beyond the range, and those on and around each tie of the rounding."""
    ties = (torch.arange(-1, 256) + 0.5) / 255 * 2 - 1
    values = torch.randn(2, 3, 3, 24, 24, generator=torch.Generator().manual_seed(0)) * 2
    near = torch.cat([ties, ties.nextafter(ties + 1), ties.nextafter(ties - 1), ties / 0])
    values.view(-1)[: len(near)] = near.nan_to_num(0, torch.inf, -torch.inf)
    return values


@pytest.mark.parametrize("wrap", [tuple, per_channel])
@pytest.mark.parametrize("mode", ["-1,1", "z"])
def test_pred2frame_uses_the_callers_mean_and_std(root, predictions, mode, wrap):
    loader, pred2frame = load(root, mode=mode, shuffle=False, **{k: wrap(OWN[k]) for k in OWN})
    assert_same(joined(loader), plain_clips(root, mode, **OWN))
    assert_same(pred2frame(predictions), plain_frames(predictions, mode, **OWN))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("inverse", "mode"), [(fixed2frame, "-1,1"), (z2frame, "z")])
def test_the_inverses_return_the_kind_that_they_get(predictions, inverse, mode, dtype):
    y = predictions.to(dtype).transpose(-1, -2).requires_grad_()
    wanted = plain_frames(y.detach().float(), mode)
    tensor, array = inverse(y, lam=5), inverse(y.detach().float().numpy()[1, 2])
    assert (type(tensor), type(array)) == (torch.Tensor, np.ndarray)
    assert_same([tensor, array], [wanted, wanted[1, 2]])


def test_the_inverses_restore_the_frames(root):
    pixels = np.load(root / "frames.npy")[: CLIPS * LENGTH]
    for mode, background in [("z", (6, 24, 24)), ("-1,1", 128)]:
        loader, pred2frame = load(root, mode=mode, shuffle=False)
        pixels[(pixels == (6, 24, 24)).all(-1)] = background
        assert_same(pred2frame(joined(loader)[0]).movedim(2, -1).flatten(0, 1), pixels)


def test_frames_can_be_paired_with_the_actions_before_them(root):
    np.save(root / "rewards.npy", rewards := np.arange(70, dtype="f4"))
    pairs = rr.open(root).windows({"frames": range(1, 7), "actions": range(6)}, stride=6)[2]
    assert_same(pairs["frames"], np.load(root / "frames.npy")[13:19])
    assert_same(pairs["actions"], np.load(root / "actions.npy")[12:18])
    assert pairs["rewards"] == rewards[12]


def test_the_file_is_mapped(root):
    loader, _ = load(root, shuffle=False)
    assert loader.dataset[0][1][0] == 1
    with (root / "actions.npy").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[-70 * 4] = 9
    assert loader.dataset[0][1][0] == 9


@pytest.mark.parametrize("options", [{"mode": "0,1"}, {"batch_size": 0}, {"duration": 0.5}])
def test_a_wrong_option_is_a_value_error(root, options):
    with pytest.raises(ValueError, match="must be"):
        load(root, **options)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("actions", lambda path: path.unlink(), ""),
        ("frames", lambda path: path.unlink(), ""),
        ("frames", truncate, "truncated"),
        ("frames", lambda path: np.save(path, np.zeros((70, 24, 24, 3), "f4")), "expected uint8"),
        ("frames", lambda path: np.save(path, np.zeros((70, 3, 24, 24), "u1")), r"\(H, W, 3\)"),
        ("actions", lambda path: np.save(path, np.zeros(69, "i4")), "each of 70 frames"),
        ("actions", lambda path: np.save(path, np.zeros((70, 2), "i4")), "each of 70 frames"),
    ],
)
def test_a_bad_file_is_named(root, name, damage, cause):
    damage(root / f"{name}.npy")
    with pytest.raises(rr.DataError, match=rf"{name}\.npy.*{cause}"):
        load(root)


def test_without_torch_it_names_the_install_command(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r'pip install "rollreg\[torch\]"'):
        load(root)


def test_mean_and_std_are_tensors_that_importing_does_not_make():
    assert_same((rollreg_pong.mean, rollreg_pong.std), (per_channel(MEAN), per_channel(STD)))
    assert torch.is_tensor(rollreg_pong.mean)
    assert rollreg_pong.std is rollreg_pong.std
    assert not hasattr(rollreg_pong, "variance")
    assert "torch" not in python("import sys, rollreg_pong; print(*sys.modules)").split()


def test_it_says_how_many_batches_are_full(root, capsys):
    assert len(load(root)[0]) == 3
    assert capsys.readouterr() == ("", "2 full batches of 4 clips\n")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-1,1", "z"])
def test_a_tensor_never_leaves_its_device(root, mode):
    """The meta device has no values, so copying from it to the CPU fails."""
    frames = load(root, mode=mode)[1](torch.empty(2, 5, 3, 4, 4, device="meta").half())
    assert (frames.device.type, frames.dtype, frames.shape) == (
        "meta",
        torch.uint8,
        (2, 5, 3, 4, 4),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_the_arithmetic_on_a_device_is_the_kernels(dtype):
    y = torch.linspace(-3, 3, 3 * 64 * 64).view(3, 64, 64).to(dtype)
    y[0, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    assert_same(_to_frames_in_torch(y, 0.5, 0.5), fixed2frame(y))
    own = per_channel(OWN["mean"]), OWN["std"]
    assert_same(_to_frames_in_torch(y, *own), z2frame(y, 0, *own))


def test_every_rank_gets_all_clips_and_an_epoch_left_early_starts_afresh(root, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")

    def firsts(loader):
        return [actions[:, 0].tolist() for _, actions in loader]

    shuffled, in_order = load(root)[0], load(root, shuffle=False)[0]
    for loader in (shuffled, in_order):
        torch.manual_seed(0)
        whole = firsts(loader)
        assert sum(map(len, whole)) == CLIPS
        for count in (1, 1, 2, 2):
            torch.manual_seed(0)
            batches = iter(loader)
            assert [next(batches)[1][:, 0].tolist() for _ in range(count)] == whole[:count]
    assert len({tuple(next(iter(shuffled))[1][:, 0].tolist()) for _ in range(4)}) == 4


def test_the_stream_has_roles_and_names_the_files_that_it_leaves(root):
    np.save(root / "dones.npy", np.zeros(3))
    stream = rr.open(root)
    assert stream.roles == {"frames": "camera", "actions": "action:target"}
    assert list(stream.unread) == ["dones.npy"]
