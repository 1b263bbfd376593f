"""Laying a preview out, with Pillow alone."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rollreg.inspection.preview.content import Content
from rollreg.spec import Array

COLUMNS = 8
_WIDTH, _MARGIN, _GAP = 1080, 20, 8
_INNER = _WIDTH - 2 * _MARGIN
_PLOT_HEIGHT, _LABEL_HEIGHT, _AXIS_WIDTH, _OVERSAMPLING = 96, 18, 64, 3
_INK, _FAINT, _PANEL = "#1f2430", "#6b7280", "#f3f4f6"
_LINES = (
    *("#2563eb", "#ea580c", "#16a34a", "#dc2626", "#7c3aed", "#0891b2", "#ca8a04", "#db2777"),
    *("#1e3a8a", "#7c2d12", "#84cc16", "#fca5a5", "#c4b5fd", "#5eead4", "#111827", "#9ca3af"),
)
_LONGEST_NAME = 32


@cache
def _font(size: int) -> Any:
    """Return DejaVu, which has far more letters, or Pillow's own font on a machine without it."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)
    except OSError:
        return ImageFont.load_default(size)


def _plain(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:1000])


def _text(text: str, size: int, colour: str, width: int = _INNER, lines: int = 1) -> Image.Image:
    wrapped = textwrap.wrap(_plain(text), max(8, int(width / size / 0.56)))
    if len(wrapped) > lines:
        wrapped[lines - 1 :] = [f"{wrapped[lines - 1][:-3]}..."]
    image = Image.new("RGB", (width, max(1, len(wrapped)) * (size + 5)), "white")
    for number, line in enumerate(wrapped):
        ImageDraw.Draw(image).text((0, number * (size + 5)), line, colour, _font(size))
    return image


def _stacked(images: Sequence[Image.Image], gap: int = 2) -> Image.Image:
    height = sum(image.height + gap for image in images) - gap
    sheet, top = Image.new("RGB", (max(image.width for image in images), height), "white"), 0
    for image in images:
        sheet.paste(image, (0, top))
        top += image.height + gap
    return sheet


def _grid(cells: Sequence[Image.Image], columns: int) -> list[Image.Image]:
    rows = []
    for first in range(0, len(cells), columns):
        own = cells[first : first + columns]
        rows.append(row := Image.new("RGB", (_INNER, max(cell.height for cell in own)), "white"))
        for column, cell in enumerate(own):
            row.paste(cell, (column * (_cell_width(columns) + _GAP), 0))
    return rows


def _cell_width(columns: int) -> int:
    return (_INNER - (columns - 1) * _GAP) // columns


def _picture(pixels: Array, box: int) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(pixels))
    scale = box / max(image.size)
    method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    return image.resize(
        (max(1, round(image.width * scale)), max(1, round(image.height * scale))), method
    )


def _lines(values: Array, low: float, high: float, size: tuple[int, int]) -> Image.Image:
    """Return a panel with a line for each column. Whole numbers are stairs, and NaN a gap."""
    panel = Image.new("RGB", (size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING), _PANEL)
    places = np.linspace(0, 1, len(values))
    if values.dtype.kind in "biu" or len(values) == 1:
        places = np.concatenate([[0], (places[1:] / 2 + places[:-1] / 2).repeat(2), [1]])
        values = values.repeat(2, axis=0)
    values = np.where(np.isfinite(values), values.astype(np.float64), np.nan)
    shares = (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else values * 0 + 0.5
    for line, colour in zip(shares.T, cycle(_LINES)):
        path = np.stack([places * (panel.width - 1), (0.95 - 0.9 * line) * panel.height], axis=1)
        for piece in np.split(path, np.flatnonzero(np.isnan(line))):
            kept = piece[~np.isnan(piece[:, 1])]
            if len(kept) == 1:  # A lone value between gaps.
                kept = kept + np.array([[-_OVERSAMPLING, 0], [_OVERSAMPLING, 0]])
            ImageDraw.Draw(panel).line(kept.reshape(-1).tolist(), colour, _OVERSAMPLING + 1)
    return panel.resize(size, Image.Resampling.LANCZOS)


def _plot(label: str, values: Array, width: int) -> Image.Image:
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    label += f" ({values.size - finite.size} not finite)" if finite.size < values.size else ""
    inner, bottom = width - _AXIS_WIDTH, _LABEL_HEIGHT + _PLOT_HEIGHT
    image = Image.new("RGB", (width, bottom + _LABEL_HEIGHT), "white")
    image.paste(_text(label, 13, _INK, inner), (_AXIS_WIDTH, 0))
    image.paste(_lines(values, low, high, (inner, _PLOT_HEIGHT)), (_AXIS_WIDTH, _LABEL_HEIGHT))
    for text, place, anchor in (
        (f"{high:.3g}", (_AXIS_WIDTH - 4, _LABEL_HEIGHT), "ra"),
        (f"{low:.3g}", (_AXIS_WIDTH - 4, bottom), "rd"),
        ("0", (_AXIS_WIDTH, bottom + 2), "la"),
        (f"step {len(values) - 1}", (width, bottom + 2), "ra"),
    ):
        ImageDraw.Draw(image).text(place, text, _FAINT, _font(11), anchor)
    return image


def _legend(names: Sequence[str], width: int) -> Image.Image:
    """Return the names of a plot's lines, each after a dash of its colour, wrapped in rows."""
    font, placed, left, top = _font(11), [], _AXIS_WIDTH, 0
    for name in names:
        text = _plain(name)[:_LONGEST_NAME]
        size = 16 + round(font.getlength(text)) + _GAP
        if left + size > width and left > _AXIS_WIDTH:
            left, top = _AXIS_WIDTH, top + 15
        placed.append((text, left, top))
        left += size
    image = Image.new("RGB", (width, top + _LABEL_HEIGHT), "white")
    for (text, left, top), colour in zip(placed, cycle(_LINES)):
        ImageDraw.Draw(image).line([left, top + 7, left + 12, top + 7], colour, 3)
        ImageDraw.Draw(image).text((left + 16, top), text, _INK, font)
    return image


def _plots(content: Content) -> list[Image.Image]:
    width, plots = _cell_width(_plot_columns(content)), []
    for label, values in content.series.items():
        names = content.line_names.get(label)
        plot = _plot(label, values, width)
        plots.append(_stacked([plot, _legend(names, width)]) if names else plot)
    return plots


def _plot_columns(content: Content) -> int:
    return {1: 1, 2: 2, 4: 2}.get(len(content.series), 3)


def _page(content: Content, rows: list[Image.Image]) -> Image.Image:
    captions = [_text(caption, 15, _INK, lines=2) for caption in content.captions]
    notes = [_text("; ".join(content.notes), 13, _FAINT, lines=6)] if content.notes else []
    body = _stacked([_text(content.title, 19, _INK), *captions, *rows, *notes], _GAP)
    page = Image.new("RGB", (_WIDTH, body.height + 2 * _MARGIN), "white")
    page.paste(body, (_MARGIN, _MARGIN))
    return page


def contact_sheet(*episodes: Content) -> Image.Image:
    """Return the sheets of some episodes, one below another."""
    return _stacked([_episode_sheet(content) for content in episodes], 0)


def _episode_sheet(content: Content) -> Image.Image:
    """Return a row of pictures for each camera, above a plot of each vector."""
    box, rows = _cell_width(COLUMNS), []
    for label, frames in content.cameras.items():
        strip = _grid([_picture(frame, box) for frame in frames], COLUMNS)
        rows.append(_stacked([_text(label, 13, _INK), *strip]))
    if rows:
        rows += _grid([_text(f"step {step}", 11, _FAINT, box) for step in content.steps], COLUMNS)
    return _page(content, rows + _grid(_plots(content), _plot_columns(content)))


def animation(content: Content) -> list[Image.Image]:
    """Return a page for each picture, with a cursor that runs through the plots."""
    plots, box, pages = _plots(content), _cell_width(4), []
    for number, step in enumerate(content.steps):
        cameras = [
            _stacked([_text(label, 13, _INK, box), _picture(frames[number], box)])
            for label, frames in content.cameras.items()
        ]
        marked = [plot.copy() for plot in plots]
        for plot in marked:
            x = _AXIS_WIDTH + (plot.width - _AXIS_WIDTH - 1) * step / max(1, content.length - 1)
            ImageDraw.Draw(plot).line([x, _LABEL_HEIGHT, x, _LABEL_HEIGHT + _PLOT_HEIGHT], _INK)
        rows = [
            _text(f"step {step}", 13, _FAINT),
            *_grid(cameras, 4),
            *_grid(marked, _plot_columns(content)),
        ]
        pages.append(_page(content, rows).quantize(method=Image.Quantize.FASTOCTREE))
    return pages
