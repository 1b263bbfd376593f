"""ROS 1 and ROS 2 bags."""

import rollreg as rr


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Return the formats of this package."""
    return []
