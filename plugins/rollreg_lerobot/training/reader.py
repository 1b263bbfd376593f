"""The reader that `LeRobotDataset` makes for a link."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollreg_lerobot.training.items import DeltaTimestamps, ImageTransforms, ItemReader
from rollreg_lerobot.training.link import Link


class LinkReader(ItemReader):
    """Reads the sources that a link names, where they lie.

    The arguments are those that LeRobot passes to every reader. Those for the Hub and for its own
    decoders do not apply.

    Raises:
        DataError: A source has changed since the link was made.
    """

    def __init__(
        self,
        *,
        meta: Any,
        episodes: Sequence[int] | None,
        delta_timestamps: DeltaTimestamps | None,
        image_transforms: ImageTransforms | None,
        tolerance_s: float,
        return_uint8: bool = False,
        depth_output_unit: str = "mm",
        **unused: Any,
    ) -> None:
        link = Link.read(root := Path(meta.root))
        if episodes is not None:  # LeRobot has warned of those that are out of range.
            episodes = [episode for episode in episodes if 0 <= episode < meta.total_episodes]
        super().__init__(
            link.open(root),
            link.description,
            episodes=episodes,
            delta_timestamps=delta_timestamps,
            image_transforms=image_transforms,
            return_uint8=return_uint8,
            depth_output_unit=depth_output_unit,
            tolerance_s=tolerance_s,
        )
