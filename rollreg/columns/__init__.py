"""Ready-made storage for fields, and the classes from which to make more."""

from rollreg.columns.arrays import ArrayColumn, GzippedNpyColumn, NpyColumn, per_episode
from rollreg.columns.base import Access, Block, Column, ColumnGroup
from rollreg.columns.derived import Spans
from rollreg.columns.episode_group import EpisodeGroup
from rollreg.columns.npz_episodes import NpzEpisodes
from rollreg.columns.step_files import StepFiles
from rollreg.columns.survey import Layout, Survey, survey

__all__ = [
    "Access",
    "ArrayColumn",
    "Block",
    "Column",
    "ColumnGroup",
    "EpisodeGroup",
    "GzippedNpyColumn",
    "Layout",
    "NpyColumn",
    "NpzEpisodes",
    "Spans",
    "StepFiles",
    "Survey",
    "per_episode",
    "survey",
]
