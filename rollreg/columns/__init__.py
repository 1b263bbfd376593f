"""Ready-made storage for fields, and the classes from which to make more."""

from rollreg.columns.arrays import ArrayColumn, GzippedNpyColumn, NpyColumn, per_episode
from rollreg.columns.base import Access, Block, Column, ColumnGroup
from rollreg.columns.cache import PROCESS_CACHE
from rollreg.columns.context import ReadContext
from rollreg.columns.episode_group import EpisodeGroup
from rollreg.columns.image_files import ImageFiles
from rollreg.columns.npz_episodes import NpzEpisodes
from rollreg.columns.ranges import Ranges, group_by
from rollreg.columns.rearranged import Spans
from rollreg.columns.step_files import StepFiles
from rollreg.columns.survey import Layout, Survey, survey
from rollreg.columns.video_column import StoredFrames, VideoColumn
from rollreg.columns.video_files import VideoFiles

__all__ = [
    "PROCESS_CACHE",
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
    "Ranges",
    "ReadContext",
    "Spans",
    "StepFiles",
    "StoredFrames",
    "Survey",
    "VideoColumn",
    "VideoFiles",
    "group_by",
    "per_episode",
    "survey",
]
