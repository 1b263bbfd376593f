"""Zarr stores in the layout of Diffusion Policy and UMI."""

import rollreg as rr


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Return the formats of this package."""
    return []
