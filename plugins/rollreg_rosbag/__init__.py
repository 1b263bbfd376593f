"""ROS 1 and ROS 2 bags, read without an installation of ROS."""

import rollreg as rr
from rollreg_rosbag import finding, reader, sample


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Return the format `rosbag`."""
    return [
        rr.Format(
            name="rosbag",
            summary="ROS 1 and ROS 2 bags, with an episode for each",
            api=1,
            layout="a .bag, .mcap or .db3 file, a ROS 2 bag's folder, or a folder of such bags",
            generic=True,  # A converted dataset often has its raw recordings beside it.
            sniff=finding.has_bags,
            splits=finding.list_splits,
            open=reader.open_rosbag,
            sample=sample.write_sample,
        )
    ]
