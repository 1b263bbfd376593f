"""The HTML with which datasets and episodes show themselves in a notebook."""

import base64
import html
from collections.abc import Iterable

import numpy as np

from rollreg.codecs.images import encode_png
from rollreg.spec import Array, Spec

_LONGEST_VALUE, _PICTURE_SIDE = 200, 128


def html_table(headline: str, rows: Iterable[tuple[object, object]], extra: str = "") -> str:
    """Return a headline above a table of names and values, which all stay text, and some HTML."""
    cell = '<td style="text-align: left">{}</td>'.format
    cells = ("".join(cell(html.escape(str(v)[:_LONGEST_VALUE])) for v in row) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    # The classes keep a notebook from typesetting a name like `$store$` as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<b>{html.escape(headline)}</b><table>{body}</table>{extra}</div>"
    )


def is_plain_picture(spec: Spec) -> bool:
    """Return whether a step can be shown as it is: uint8, in gray or colour, channels last."""
    has_channels = len(spec.shape) == 3 and spec.shape[2] in (1, 3, 4) and not spec.channels_first
    return (
        spec.kind == "image" and spec.dtype == np.uint8 and (has_channels or len(spec.shape) == 2)
    )


def html_filmstrip(name: str, frames: Array) -> str:
    """Return a label above some frames (frames, H, W, ...), small and side by side."""
    skip = -(-max(frames.shape[1:3]) // _PICTURE_SIDE)
    strip = np.concatenate([frame[::skip, ::skip] for frame in frames], axis=1)
    source = f"data:image/png;base64,{base64.b64encode(encode_png(strip)).decode()}"
    return f'<div>{html.escape(name)}</div><img src="{source}" alt="">'
