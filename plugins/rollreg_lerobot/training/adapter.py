"""`as_lerobot`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import rollreg as rr
from rollreg.support import require
from rollreg_lerobot.training.description import Described
from rollreg_lerobot.training.items import DeltaTimestamps, ImageTransforms, ItemReader
from rollreg_lerobot.training.metadata import Metadata
from rollreg_lerobot.training.view import policy_view

if TYPE_CHECKING:
    from rollreg_lerobot.training.dataset import LeRobotView


def as_lerobot(
    ds: rr.Dataset,
    delta_timestamps: DeltaTimestamps | None = None,
    image_transforms: ImageTransforms | None = None,
    *,
    episodes: Sequence[int] | None = None,
    return_uint8: bool = False,
    task: str | None = None,
    keep_names: bool = False,
) -> LeRobotView:
    """Return a view of steps as a torch dataset with the items and metadata of `LeRobotDataset`.

    They are what LeRobot gives for the view's converted copy, with the names that its policies
    look for: `observation.images.<camera>`, `observation.state` and `action`. It needs torch, but
    not LeRobot.

    Args:
        ds: Any view of steps that has a rate.
        delta_timestamps: For some features, the seconds from each step at which they are wanted.
            `<feature>_is_pad` then marks those beyond the episode's ends.
        image_transforms: Applied to each colour camera's tensor.
        episodes: The positions of the only episodes to read. `meta` still describes them all.
        return_uint8: Give cameras as uint8, and not as float32 from 0 to 1.
        task: The text field or key of metadata that has the task. By default, the instruction.
        keep_names: Do not rename or join fields by their roles.

    Raises:
        UsageError: `ds` has windows or no rate, LeRobot cannot hold a field, or `delta_timestamps`
            names an unknown feature or a time between two steps.

    Example:
        >>> steps = rr.from_episodes([{"qpos": np.zeros((3, 2)), "actions": np.ones((3, 2))}])
        >>> item = as_lerobot(steps.with_meta(fps=10), {"action": [0, 0.1]})[2]
        >>> item["observation.state"].shape, item["action_is_pad"].tolist()
        (torch.Size([2]), [False, True])
    """
    require("torch", "torch")
    from rollreg_lerobot.training.dataset import LeRobotView

    described = Described(policy_view(ds, keep_names=keep_names), task=task)
    reader = ItemReader(
        described.data,
        described.description,
        episodes=episodes,
        delta_timestamps=delta_timestamps,
        image_transforms=image_transforms,
        return_uint8=return_uint8,
    )
    return LeRobotView(reader, Metadata(described))
