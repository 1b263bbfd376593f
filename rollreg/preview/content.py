"""Choosing and reading what a preview shows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError
from rollreg.spec import Array, Rows, Spec

MAX_STEPS = 2000  # Of a longer episode, only the start is shown.
MAX_LINES = 32
_MAX_PLOTTED_VALUES = 1 << 13
_DEPTH_COLOURS = np.array([(38, 24, 95), (33, 120, 150), (90, 200, 120), (253, 235, 90)])


@dataclass(frozen=True)
class Content:
    """An episode, ready to be drawn.

    Attributes:
        title: Which episode it is.
        captions: Its texts.
        length: How many of its steps are shown.
        steps: Those at which there are pictures.
        cameras: uint8 RGB (pictures, H, W, 3), by label.
        series: float64 (length, lines), by label.
    """

    title: str
    captions: list[str]
    length: int
    steps: Rows
    cameras: dict[str, Array]
    series: dict[str, Array]


def read_content(dataset: Dataset, pictures: int) -> Content:
    """Read a dataset of one episode, with at most so many evenly spaced pictures."""
    episode, specs = dataset.episodes[0], dataset.specs
    length = min(len(episode), MAX_STEPS)
    if not length:
        raise UsageError(f"episode {episode.id!r} has no steps to show")
    steps = np.linspace(0, length - 1, min(pictures, length)).round().astype(np.int64)
    images = [name for name, spec in specs.items() if spec.kind == "image"]
    small = [n for n, spec in specs.items() if n not in images and _is_small(spec)]
    frames = dataset.select(*images).take(steps)
    captions, series = [], {}
    for name, values in episode.read(small, stop=length).items():
        if specs[name].kind == "text":
            texts = [text for text in dict.fromkeys(values.flat) if text]
            captions += [f"{name}: {' / '.join(texts)}"] if texts else []
        else:
            table = values.real.astype(np.float64).reshape(length, -1)
            cut = f" (first {MAX_LINES} of {table.shape[1]})" if table.shape[1] > MAX_LINES else ""
            series[name + cut] = table[:, :MAX_LINES]
    for name in [name for name in specs if name not in images and name not in small]:
        # Token features and the like: each step is shown as a map of its values.
        values = dataset.select(name).take(steps)[name]
        if values.size and specs[name].kind != "text":
            frames[name] = values.real.reshape(len(steps), -1, values.shape[-1])[:, :256, :256]
    captions += [
        f"{k}: {v}" for k, v in episode.meta.items() if k in ("task", "prompt") and k not in specs
    ]
    cameras = {k: v for name in frames for k, v in _as_rgb(name, frames[name], specs[name])}
    shown = f"the first {length:,} of " if length < len(episode) else ""
    origin = f"{dataset.origin.format}: " if dataset.origin else ""
    title = f"{origin}episode {episode.id}, {shown}{len(episode):,} steps"
    return Content(title, captions, length, steps, cameras, series)


def _is_small(spec: Spec) -> bool:
    size = math.prod(n or 1 for n in spec.shape)
    return spec.kind == "text" or 0 < size <= (_MAX_PLOTTED_VALUES if len(spec.shape) < 2 else 64)


def _as_rgb(name: str, frames: Array, spec: Spec) -> Iterator[tuple[str, Array]]:
    """A row for each camera in a field: a stack of frames has several."""
    if spec.channels_first:
        frames = np.moveaxis(frames, -3, -1)
    if frames.ndim == 3:
        frames = frames[..., None]
    if not frames.size:
        return
    stack = frames.reshape(len(frames), -1, *frames.shape[-3:]).swapaxes(0, 1)
    channels = frames.shape[-1]
    opaque = channels == 4 and (frames[..., 3] == 255).all()
    width = 3 if channels % 3 == 0 or opaque else 1
    views = [
        images[..., c : c + width]
        for images in stack
        for c in range(0, channels - width + 1, width)
    ]
    for number, view in enumerate(views[:8]):
        yield (f"{name} [{number}]" if len(views) > 1 else name), _coloured(view)


def _coloured(view: Array) -> Array:
    """Bytes are shown as they are. Other values are stretched to their range over the episode."""
    if view.dtype == np.uint8:
        return np.broadcast_to(view, (*view.shape[:3], 3))
    values = view.astype(np.float32)
    finite = np.isfinite(values)
    low, high = np.quantile(values[finite], [0.005, 0.995]) if finite.any() else (0, 1)
    unit = np.where(finite, (values - low) / ((high - low) or 1), 0).clip(0, 1)
    if view.shape[-1] == 3:
        return (unit * 255).astype(np.uint8)
    stops = np.linspace(0, 1, len(_DEPTH_COLOURS))
    palette = np.stack([np.interp(np.arange(256) / 255, stops, c) for c in _DEPTH_COLOURS.T], -1)
    return np.where(finite, palette.astype(np.uint8)[(unit[..., 0] * 255).astype(np.uint8)], 0)
