"""Laying a preview out, with Pillow alone."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rollreg.preview.content import Content
from rollreg.spec import Array

COLUMNS = 8
_WIDTH, _MARGIN, _GAP = 1080, 20, 8
_INNER = _WIDTH - 2 * _MARGIN
_PLOT_HEIGHT, _AXIS_WIDTH, _OVERSAMPLING = 96, 56, 3
_INK, _FAINT, _PANEL = "#1f2430", "#6b7280", "#f3f4f6"
_LINES = ("#2563eb", "#ea580c", "#16a34a", "#dc2626", "#7c3aed", "#0891b2", "#ca8a04", "#db2777")


@cache
def _font(size: int) -> Any:
    """DejaVu has far more letters than Pillow's own font, but is not on every machine."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)
    except OSError:
        return ImageFont.load_default(size)


def _text(text: str, size: int, colour: str, width: int = _INNER, lines: int = 1) -> Image.Image:
    plain = "".join(c if c.isprintable() else " " for c in text[:1000])
    wrapped = textwrap.wrap(plain, max(8, int(width / size / 0.56)))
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


def _plot(label: str, values: Array, width: int) -> Image.Image:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    size = (width - _AXIS_WIDTH, _PLOT_HEIGHT)
    panel = Image.new("RGB", (size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING), _PANEL)
    values = values.repeat(2, axis=0) if len(values) == 1 else values
    shares = (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else values * 0 + 0.5
    points = np.linspace(0, panel.width - 1, len(values))
    for line, colour in zip(shares.T, cycle(_LINES)):
        path = np.stack([points, (0.95 - 0.9 * line) * panel.height], axis=1)
        for piece in np.split(path, np.flatnonzero(~np.isfinite(line))):  # NaN leaves a gap.
            kept = piece[np.isfinite(piece[:, 1])]
            ImageDraw.Draw(panel).line(kept.reshape(-1).tolist(), colour, _OVERSAMPLING + 1)
    image = Image.new("RGB", (width, _PLOT_HEIGHT), "white")
    image.paste(panel.resize(size, Image.Resampling.LANCZOS), (_AXIS_WIDTH, 0))
    for value, top, anchor in ((high, 0, "ra"), (low, _PLOT_HEIGHT, "rd")):
        ImageDraw.Draw(image).text(
            (_AXIS_WIDTH - 4, top), f"{value:.3g}", _FAINT, _font(11), anchor
        )
    return _stacked([_text(label, 13, _INK, width), image])


def _plots(content: Content) -> list[Image.Image]:
    columns = _plot_columns(content)
    return [_plot(label, values, _cell_width(columns)) for label, values in content.series.items()]


def _plot_columns(content: Content) -> int:
    return len(content.series) if 0 < len(content.series) < 3 else 3


def _page(content: Content, rows: list[Image.Image]) -> Image.Image:
    captions = [_text(caption, 15, _INK, lines=2) for caption in content.captions]
    body = _stacked([_text(content.title, 19, _INK), *captions, *rows], _GAP)
    page = Image.new("RGB", (_WIDTH, body.height + 2 * _MARGIN), "white")
    page.paste(body, (_MARGIN, _MARGIN))
    return page


def contact_sheet(content: Content) -> Image.Image:
    """A row of pictures for each camera, above a plot of each vector."""
    box, rows = _cell_width(COLUMNS), []
    for label, frames in content.cameras.items():
        strip = _grid([_picture(frame, box) for frame in frames], COLUMNS)
        rows.append(_stacked([_text(label, 13, _INK), *strip]))
    if rows:
        rows += _grid([_text(f"step {step}", 11, _FAINT, box) for step in content.steps], COLUMNS)
    return _page(content, rows + _grid(_plots(content), _plot_columns(content)))


def animation(content: Content) -> list[Image.Image]:
    """A page for each picture, with a cursor that runs through the plots."""
    plots, box, pages = _plots(content), _cell_width(4), []
    for number, step in enumerate(content.steps):
        cameras = [
            _stacked([_text(label, 13, _INK, box), _picture(frames[number], box)])
            for label, frames in content.cameras.items()
        ]
        marked = [plot.copy() for plot in plots]
        for plot in marked:
            x = _AXIS_WIDTH + (plot.width - _AXIS_WIDTH - 1) * step / max(1, content.length - 1)
            ImageDraw.Draw(plot).line([x, plot.height - _PLOT_HEIGHT, x, plot.height], _INK)
        rows = [
            _text(f"step {step}", 13, _FAINT),
            *_grid(cameras, 4),
            *_grid(marked, _plot_columns(content)),
        ]
        pages.append(_page(content, rows).quantize(method=Image.Quantize.FASTOCTREE))
    return pages
