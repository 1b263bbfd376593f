"""Describing a dataset to people."""

from __future__ import annotations

from collections.abc import Mapping

from rollreg.samples.base import Samples
from rollreg.spec import Spec
from rollreg.steps.display import html_table
from rollreg.steps.view import StepView
from rollreg.support.text import printable


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _headline(view: StepView, samples: Samples | None) -> str:
    table, bounds = view.table, None if samples is None else samples.episode_bounds()
    if samples is not None and bounds is None:
        return f"Dataset: {_counted(len(samples), 'sample')}"
    parts = [_counted(len(table), "episode"), _counted(table.lengths.sum(), "step")]
    if bounds is not None:
        parts.append(_counted(bounds[-1], "window"))
    if unreadable := sum(map(bool, table.faults)):
        parts.append(f"{unreadable:,} unreadable")
    origin = f" ({view.origin.format}, {view.origin.source})" if view.origin else ""
    return f"Dataset{origin}: {', '.join(parts)}"


def _described(view: StepView, specs: Mapping[str, Spec]) -> list[tuple[str, str]]:
    """Return each field's spec as text, followed by its role if it has one."""
    roles = {name: f", {role}" for name, role in view.roles.items()}
    return [(name, f"{spec}{roles.get(name, '')}") for name, spec in specs.items()]


def as_text(view: StepView, samples: Samples | None, specs: Mapping[str, Spec]) -> str:
    """Return a headline and a line for each field. `samples` is None for plain steps."""
    width = max(map(len, specs), default=0)
    fields = (f"  {name:{width}}  {text}" for name, text in _described(view, specs))
    return "\n".join(map(printable, [_headline(view, samples), *fields]))


def as_html(view: StepView, samples: Samples | None, specs: Mapping[str, Spec]) -> str:
    """Return a headline, and a table of the fields and the dataset's metadata."""
    return html_table(_headline(view, samples), [*_described(view, specs), *view.meta.items()])
