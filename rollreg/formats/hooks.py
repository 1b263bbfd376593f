"""The hooks that a plugin may implement. It is found by an entry point in the group `rollreg`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    import click

    from rollreg.formats.format import Format, NamedDataset, NamedTransform

GROUP = "rollreg"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def rollreg_formats() -> Iterable[Format]:  # type: ignore[empty-body]
    """Return the formats that the plugin reads or writes."""


@hookspec
def rollreg_datasets() -> Iterable[NamedDataset]:  # type: ignore[empty-body]
    """Return datasets that users can then open by name."""


@hookspec
def rollreg_transforms() -> Iterable[NamedTransform]:  # type: ignore[empty-body]
    """Return transforms that users can then make by name, also on the command line."""


@hookspec
def rollreg_commands() -> Iterable[click.Command]:  # type: ignore[empty-body]
    """Return click commands to add to the command line."""
