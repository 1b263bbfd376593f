"""Describing a dataset to people."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollreg.dataset.dataset import Dataset


def _headline(dataset: Dataset) -> str:
    table = dataset._table
    parts = [f"{len(table):,} episodes", f"{table.lengths.sum():,} steps"]
    if dataset._anchors is not None:
        parts.append(f"{dataset._anchors.counts(table.lengths).sum():,} windows")
    if unreadable := sum(map(bool, table.faults)):
        parts.append(f"{unreadable:,} unreadable")
    origin = f" ({dataset.origin.format}, {dataset.origin.source})" if dataset.origin else ""
    return f"Dataset{origin}: {', '.join(parts)}"


def as_text(dataset: Dataset) -> str:
    """A headline, and a line for each field."""
    width = max(map(len, dataset.specs), default=0)
    fields = (f"  {name:{width}}  {spec}" for name, spec in dataset.specs.items())
    return "\n".join([_headline(dataset), *fields])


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
