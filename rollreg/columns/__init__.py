"""Ready-made storage for fields, and the classes from which to make more."""

from rollreg.storage.arrays import ArrayColumn, GzippedNpyColumn, NpyColumn, per_episode
from rollreg.storage.base import Access, Block, Column, ColumnGroup
from rollreg.storage.episode_group import EpisodeGroup
from rollreg.storage.image_files import ImageFiles
from rollreg.storage.npz_episodes import NpzEpisodes
from rollreg.storage.rearranged import Spans
from rollreg.storage.step_files import StepFiles
from rollreg.storage.survey import Layout, Survey, survey
from rollreg.storage.video_files import VideoFiles

__all__ = [
    "Access",
    "ArrayColumn",
    "Block",
    "Column",
    "ColumnGroup",
    "EpisodeGroup",
    "GzippedNpyColumn",
    "ImageFiles",
    "Layout",
    "NpyColumn",
    "NpzEpisodes",
    "Spans",
    "StepFiles",
    "Survey",
    "VideoFiles",
    "per_episode",
    "survey",
]
