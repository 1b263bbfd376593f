"""Each kernel beside its numpy twin and the fastest torch that we know, all on one CPU."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest
import torch

from rollreg import kernels
from rollreg.kernels import reference
from rollreg.kernels.shuffling import shuffled
from rollreg.support.randomness import permutation

rng = np.random.default_rng(0)


def tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def pool(dtype, masked=False):
    data = rng.standard_normal((16, 200, 2048), np.float32).astype(dtype)
    mask = np.arange(200) < rng.integers(10, 50, (16, 1)) if masked else None

    def in_torch():
        if mask is None:
            return tensor(data).mean(1, dtype=torch.float32)
        weights = tensor(mask).float()
        return (weights[:, None] @ tensor(data).float())[:, 0] / weights.sum(1, keepdim=True)

    return lambda module: module.pool(data, "mean", mask), in_torch


def normalize_pixels(shape, key=None, channels_first=True):
    data = rng.integers(0, 256, ((8 << 20) // np.prod(shape), *shape), np.uint8)
    take = rng.permutation(len(data))[: len(data) // 2]

    def in_torch():
        pixels = tensor(data).index_select(0, tensor(take))
        pixels = pixels.permute(0, 3, 1, 2).contiguous() if channels_first else pixels
        values = pixels.float().div_(255).sub_(0.5).div_(0.5)
        if key is not None:
            keyed = (pixels[:, 0] == key[0]) & (pixels[:, 1] == key[1]) & (pixels[:, 2] == key[2])
            values.masked_fill_(keyed[:, None], 0)
        return values

    options = {"key_color": key, "channels_first": channels_first, "take": take}
    return lambda module: module.normalize_pixels(data, 0.5, 0.5, **options), in_torch


def denormalize_pixels():
    values = rng.standard_normal((2400, 3, 24, 24), np.float32)
    return (
        lambda module: module.denormalize_pixels(values, 0.5, 0.5, channel_axis=-3),
        lambda: tensor(values).mul(0.5).add_(0.5).clamp_(0, 1).mul_(255).round_().byte(),
    )


def gather():
    data = rng.standard_normal((200_000, 14), np.float32)
    windows = rng.integers(0, len(data) - 16, (4096, 1)) + np.arange(16)
    return (
        lambda module: module.gather(data, windows),
        lambda: tensor(data).index_select(0, tensor(windows).view(-1)).view(4096, 16, 14),
    )


def affine(name):
    data, (center, scale) = rng.standard_normal((50_000, 32), np.float32), 1 + rng.random((2, 32))
    in_torch = {
        "normalize": lambda: tensor(data).double().sub_(tensor(center)).div_(tensor(scale)).float(),
        "denormalize": lambda: torch.addcmul(tensor(center), tensor(data), tensor(scale)).float(),
    }
    return lambda module: getattr(module, name)(data, center, scale), in_torch[name]


def moments():
    data = rng.standard_normal((100_000, 14), np.float32)

    def in_torch():
        variance, mean = torch.var_mean(tensor(data).double(), 0, correction=0)
        columns = np.full(14, len(data)), mean, variance * len(data), *tensor(data).aminmax(dim=0)
        return np.stack(columns)

    return lambda module: module.moments(data), in_torch


def count_digits():
    keys, prefixes = rng.integers(0, 1 << 12, (100_000, 14), np.uint16), np.full((1, 14), 3, "u8")

    def in_torch():
        wide = tensor(keys.view(np.int16))
        bins = (wide & 255) + 256 * torch.arange(14, dtype=torch.int16)
        return torch.bincount(bins[wide >> 8 == 3], minlength=14 * 256).view(1, 14, 256)

    return lambda module: module.count_digits(keys, prefixes, 0, 8), in_torch


CASES = {
    "pool-float16": lambda: pool(np.float16),
    "pool-bfloat16": lambda: pool(ml_dtypes.bfloat16),
    "pool-float32": lambda: pool(np.float32),
    "pool-masked": lambda: pool(np.float16, masked=True),
    "pixels-24x24x3-keyed": lambda: normalize_pixels((24, 24, 3), key=(6, 24, 24)),
    "pixels-84x84x4": lambda: normalize_pixels((84, 84, 4)),
    "pixels-200x200x3-interleaved": lambda: normalize_pixels((200, 200, 3), channels_first=False),
    "pixels-inverse": denormalize_pixels,
    "gather-windows": gather,
    "normalize": lambda: affine("normalize"),
    "denormalize": lambda: affine("denormalize"),
    "moments": moments,
    "count-digits": count_digits,
}


@cache
def sides(case):
    call, in_torch = CASES[case]()
    return {"rollreg": lambda: call(kernels), "numpy": lambda: call(reference), "torch": in_torch}


@pytest.mark.parametrize("side", ["rollreg", "numpy", "torch"])
@pytest.mark.parametrize("case", CASES)
def test_kernel(measure, case, side):
    run = sides(case)[side]
    result = measure(f"kernel/{case}", side, lambda out: run(), one_cpu=True)
    np.testing.assert_allclose(result, sides(case)["numpy"](), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("side", ["rollreg", "numpy"])
def test_the_shuffle_of_an_epoch(measure, side):
    shuffle = shuffled if side == "rollreg" else permutation
    measure("kernel/shuffle", side, lambda out: shuffle(2_000_000, 0, 0), one_cpu=True)
