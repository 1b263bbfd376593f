"""Choosing and reading what a preview shows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rollreg.dataset.dataset import Dataset
from rollreg.errors import UsageError
from rollreg.roles.dimensions import names_in
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import PICTURES
from rollreg.spec import Array, Rows, Spec, is_float

MAX_STEPS = 2000  # Of a longer episode, only the start is shown.
MAX_LINES = 32
_MAX_PLOTTED_VALUES, _MAX_PLOTTED_CELLS = 1 << 13, 64  # Of a vector, and of a matrix.
_MAX_ROWS, _MAX_PIXELS = 8, 1024
_CAPTIONED_ROLES = ("instruction", "success")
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
        series: Numbers (length, lines), by label.
        line_names: The name of each line of a series, where the dataset names its dimensions.
        notes: The constants and counters, which are not worth a plot.
    """

    title: str
    captions: list[str]
    length: int
    steps: Rows
    cameras: dict[str, Array]
    series: dict[str, Array]
    notes: list[str]
    line_names: dict[str, list[str]]


def read_content(dataset: Dataset, pictures: int) -> Content:
    """Read a dataset of one episode, with at most so many evenly spaced pictures."""
    episode = dataset.episodes[0]
    length = min(len(episode), MAX_STEPS)
    if not length:
        raise UsageError(f"episode {episode.id!r} has no steps to show: choose another with -e")
    steps = np.linspace(0, length - 1, min(pictures, length)).round().astype(np.int64)
    specs = {
        name: replace(spec, shape=episode.read([name], stop=1)[name].shape[1:])
        if spec.varies
        else spec
        for name, spec in dataset.specs.items()
    }
    specs |= {name: _as_picture(specs[name]) for name in dataset.roles.having(*PICTURES)}
    drawn = [name for name, spec in specs.items() if _is_picture(spec)]
    rows = episode.rows(0, length)[steps]  # `take` would fill the decoded cache for these few.
    frames = {name: episode.column(name).read(rows) for name in drawn}
    cameras = {k: v for name in drawn for k, v in _as_rgb(name, frames[name], specs[name])}
    values = episode.read([name for name in specs if name not in drawn], stop=length)
    texts = {name: values.pop(name).flat for name in list(values) if specs[name].kind == "text"}
    for key, value in {**dataset.meta, **episode.meta}.items():
        if Roles.usual(key) in _CAPTIONED_ROLES and isinstance(value, str | int | np.generic):
            texts.setdefault(key, np.array([str(value)], object).flat)
    joined = {name: " / ".join(filter(None, dict.fromkeys(said))) for name, said in texts.items()}
    captions = [f"{name}: {text}" for name, text in joined.items() if text]
    shown = f"the first {length:,} of " if length < len(episode) else ""
    origin = f"{dataset.origin.format}: " if dataset.origin else ""
    title = f"{origin}episode {episode.id}, {shown}{len(episode):,} steps"
    line_names = _line_names(values, names_in({**episode.meta, **dataset.meta}))
    return Content(title, captions, length, steps, cameras, *_series(values), line_names)


def _as_picture(spec: Spec) -> Spec:
    """Return the spec of a camera, depth or mask as that of an image, if its shape allows."""
    if spec.kind != "array" or len(spec.shape) not in (2, 3):
        return spec
    channels_first = len(spec.shape) == 3 and spec.fixed_shape[0] < spec.fixed_shape[2]
    return replace(spec, kind="image", channels_first=channels_first)


def _is_picture(spec: Spec) -> bool:
    """Return whether a step is an image, or an array too large to plot, as token features are."""
    limit = _MAX_PLOTTED_VALUES if len(spec.shape) < 2 else _MAX_PLOTTED_CELLS
    return spec.kind == "image" or (spec.kind == "array" and math.prod(spec.fixed_shape) > limit)


def _series(fields: Mapping[str, Array]) -> tuple[dict[str, Array], list[str]]:
    """Return what to plot, and notes in place of the straight lines unless those are all."""
    series, notes = {}, {}
    for name, values in fields.items():
        table = values.real.reshape(len(values), -1)
        if table.size:
            series[_series_label(name, table.shape[1])] = table[:, :MAX_LINES]
        if table.shape[1] == 1 and (note := _straight_line(table[:, 0])):
            notes[name] = f"{name} {note}"
    if len(notes) == len(series):
        return series, []
    return {name: table for name, table in series.items() if name not in notes}, [*notes.values()]


def _series_label(field: str, lines: int) -> str:
    return f"{field} (first {MAX_LINES} of {lines})" if lines > MAX_LINES else field


def _line_names(
    fields: Mapping[str, Array], names: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """Return, by the label of its plot, the names of each field that has one for every line."""
    found = {}
    for field, values in fields.items():
        labels, lines = list(names.get(field, ())), math.prod(values.shape[1:])
        if len(labels) == lines:
            found[_series_label(field, lines)] = labels[:MAX_LINES]
    return found


def _straight_line(values: Array) -> str | None:
    """Return a constant or a counter in words, or None for any other series."""
    line = values.astype(np.float64)
    if not np.isfinite(line).all():
        return None
    first, last = (
        f"{v:.6g}" if is_float(values.dtype) else str(v) for v in values[[0, -1]].tolist()
    )
    if (values == values[0]).all():
        return f"= {first}"
    with np.errstate(all="ignore"):
        even = len(line) > 3 and np.allclose(np.diff(line), line[1] - line[0], 1e-3, 0)
    return f"= {first} to {last}, evenly" if even else None


def _as_rgb(name: str, frames: Array, spec: Spec) -> Iterator[tuple[str, Array]]:
    """Yield a label and RGB frames for each camera in a field. A stack of frames has several."""
    if not frames.size:
        return
    if spec.channels_first:
        frames = np.moveaxis(frames, -3, -1)
    elif frames.ndim < 4 or (spec.kind == "array" and frames.shape[-1] > 4):
        # Of more than two axes, all but the last are stacked from top to bottom.
        frames = frames.reshape(len(frames), -1, frames.shape[-1] if frames.ndim > 1 else 1, 1)
    stack = frames.real.reshape(len(frames), -1, *frames.shape[-3:]).swapaxes(0, 1)
    channels = frames.shape[-1]
    opaque = channels == 4 and (frames[..., 3] == 255).all()
    width = 3 if channels % 3 == 0 or opaque else 1
    views = [
        images[..., c : c + width]
        for images in stack
        for c in range(0, channels - width + 1, width)
    ]
    for number, view in enumerate(views[:_MAX_ROWS]):
        label = f"{name} [{number}] of {len(views)}" if len(views) > 1 else name
        down, across = (-(-size // _MAX_PIXELS) for size in view.shape[1:3])
        yield label, _coloured(view[:, ::down, ::across] if spec.kind == "array" else view)


def _coloured(view: Array) -> Array:
    """Return frames as RGB: bytes as they are, and other values stretched to their range."""
    if view.dtype == np.uint8:
        return np.broadcast_to(view, (*view.shape[:3], 3))
    values = view.astype(np.float32)
    finite = np.isfinite(values)
    low, high = np.quantile(values[finite], [0.005, 0.995]) if finite.any() else (0, 1)
    unit = np.where(finite, (values - low) / ((high - low) or 1), 0).clip(0, 1)
    if view.shape[-1] == 3:
        return np.asarray(unit * 255, np.uint8)
    stops = np.linspace(0, 1, len(_DEPTH_COLOURS))
    palette = np.stack([np.interp(np.arange(256) / 255, stops, c) for c in _DEPTH_COLOURS.T], -1)
    return np.where(finite, palette.astype(np.uint8)[(unit[..., 0] * 255).astype(np.uint8)], 0)
