"""A view as a torch dataset with LeRobot's items. This imports torch."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import Dataset

from rollreg_lerobot.training.items import ImageTransforms, ItemReader
from rollreg_lerobot.training.metadata import Metadata


class LeRobotView(Dataset[dict[str, Any]]):
    """What `as_lerobot` returns: the reading half of `LeRobotDataset`.

    Attributes:
        meta: The features, statistics, tasks and episodes of the whole view.
        fps: The rate.
        features: As in `meta`.
        episodes: The chosen episodes, or None for all.
        num_frames: The number of their steps.
        num_episodes: Their number.
    """

    def __init__(self, reader: ItemReader, meta: Metadata) -> None:
        self._reader, self.meta = reader, meta
        self.fps, self.features, self.episodes = meta.fps, meta.features, reader.episodes
        self.num_frames, self.num_episodes = reader.num_frames, reader.num_episodes

    @property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        """Each chosen step's position, by its `index`, as LeRobot's sampler takes it."""
        return self._reader.absolute_to_relative_idx

    def set_image_transforms(self, image_transforms: ImageTransforms | None) -> None:
        """Replace the function that is applied to each colour camera's tensor."""
        self._reader.set_image_transforms(image_transforms)

    def __len__(self) -> int:
        return self.num_frames

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._reader.get_item(index)

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        return self._reader.get_items(indices)
