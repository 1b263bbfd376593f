"""Pong's two normalisations, and the way back to frames."""

import sys
from typing import Any

import numpy as np

import rollreg as rr
from rollreg import kernels
from rollreg.transforms import NormalizePixels

MEAN = (0.0352, 0.1046, 0.1046)
STD = (0.1066, 0.0995, 0.0995)
BACKGROUND = (6, 24, 24)
_STD_EPSILON = 1e-6


def normalizer(mode: str, mean: Any, std: Any) -> NormalizePixels:
    """Return the transform that turns stored frames into a model's input, in a `mode`."""
    if mode == "-1,1":
        return NormalizePixels(0.5, 0.5, key_color=BACKGROUND, channels_first=True)
    if mode == "z":
        return NormalizePixels(_as_array(mean), _as_array(std), _STD_EPSILON, channels_first=True)
    raise rr.UsageError(f"mode must be '-1,1' or 'z', not {mode!r}")


def fixed2frame(y: Any, lam: float = 1e-6) -> Any:
    """Turn values from -1 to 1 into uint8 of the same shape.

    Args:
        y: A numpy array, or a torch tensor on any device. Values out of range are clamped.
        lam: Unused.

    Returns:
        An array for an array. For a tensor, a tensor that was computed on the same device.
    """
    return _to_frames(y, 0.5, 0.5)


def z2frame(y: Any, lam: float = 1e-6, mean: Any = MEAN, std: Any = STD) -> Any:
    """Turn standardised values (..., 3, H, W) into uint8 of the same shape.

    Args:
        y: A numpy array, or a torch tensor on any device. Values out of range are clamped.
        lam: Unused.
        mean: Each channel's mean: a sequence, or a tensor shaped (1, 1, 3, 1, 1).
        std: Each channel's standard deviation, in the same form.

    Returns:
        An array for an array. For a tensor, a tensor that was computed on the same device.
    """
    return _to_frames(y, mean, std)


def _to_frames(y: Any, mean: Any, std: Any) -> Any:
    if _is_tensor(y) and y.device.type != "cpu":
        return _to_frames_in_torch(y, mean, std)
    frames = kernels.denormalize_pixels(
        _as_array(y), _as_array(mean), _as_array(std), channel_axis=-3
    )
    return sys.modules["torch"].from_numpy(frames) if _is_tensor(y) else frames


def _to_frames_in_torch(y: Any, mean: Any, std: Any) -> Any:
    """Do the kernel's arithmetic on a tensor's own device, which saves two copies and a wait."""
    torch = sys.modules["torch"]

    def per_channel(values: Any) -> Any:
        tensor = torch.as_tensor(values, dtype=torch.float32, device=y.device).detach()
        return tensor.reshape((-1, 1, 1) if tensor.numel() > 1 else ())

    unit = y.detach().float() * per_channel(std) + per_channel(mean)
    return unit.clamp_(0, 1).nan_to_num_().mul_(255).round_().to(torch.uint8)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _as_array(value: Any) -> rr.Array:
    return np.asarray(value.detach().cpu().float().numpy() if _is_tensor(value) else value)
