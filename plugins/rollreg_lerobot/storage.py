"""The storage format `rollreg`, for LeRobot 0.7 and later. Importing this module registers it.

`lerobot-train --dataset.discover_packages_path=rollreg_lerobot` does so.
"""

from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from rollreg_lerobot.training.link import STORAGE_FORMAT
from rollreg_lerobot.training.reader import LinkReader

DATASET_READER = LinkReader


def localize_root(repo_id: str | None, root: object, *args: Any, **options: Any) -> NoReturn:
    """Tell LeRobot, which asks every format in turn, that a URL is not a link."""
    raise FileNotFoundError("a link is a local folder, though its sources may be on a server")


with suppress(ModuleNotFoundError):  # Earlier versions of LeRobot take no other readers.
    import_module("lerobot.datasets.storage").register_dataset_reader(STORAGE_FORMAT, __name__)
    import_module("lerobot.datasets.dataset_reader").BaseDatasetReader.register(LinkReader)
