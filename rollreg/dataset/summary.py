"""Describing a dataset to people."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from rollreg.support.text import printable

if TYPE_CHECKING:
    from rollreg.dataset.dataset import Dataset


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _headline(dataset: Dataset) -> str:
    table = dataset._table
    parts = [_counted(len(table), "episode"), _counted(table.lengths.sum(), "step")]
    if dataset._anchors is not None:
        parts.append(_counted(dataset._anchors.counts(table.lengths).sum(), "window"))
    if unreadable := sum(map(bool, table.faults)):
        parts.append(f"{unreadable:,} unreadable")
    origin = f" ({dataset.origin.format}, {dataset.origin.source})" if dataset.origin else ""
    return f"Dataset{origin}: {', '.join(parts)}"


def as_text(dataset: Dataset) -> str:
    """A headline, and a line for each field."""
    width = max(map(len, dataset.specs), default=0)
    fields = (f"  {name:{width}}  {spec}" for name, spec in dataset.specs.items())
    return "\n".join(map(printable, [_headline(dataset), *fields]))


def as_html(dataset: Dataset) -> str:
    """The same as a table, with the dataset's metadata."""
    entries = [*dataset.specs.items(), *((k, str(v)[:200]) for k, v in dataset.meta.items())]
    cell = '<td style="text-align: left">{}</td>'.format
    rows = "".join(f"<tr>{''.join(cell(html.escape(str(v))) for v in row)}</tr>" for row in entries)
    # The classes keep a notebook from typesetting a name like `$store$` as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<b>{html.escape(_headline(dataset))}</b><table>{rows}</table></div>"
    )
