"""rollreg opens robot-learning and RL rollouts where they lie, and turns them into batches."""

from rollreg import codecs, columns, kernels, support, transforms
from rollreg.api import (
    check,
    convert,
    datasets,
    formats,
    open,
    open_splits,
    register,
    register_dataset,
    sample,
    splits,
    transform,
)
from rollreg.conversion.report import Report
from rollreg.dataset.building import from_episodes
from rollreg.dataset.combining import concat, mix, transitions
from rollreg.dataset.dataset import Dataset
from rollreg.errors import (
    DataError,
    Fault,
    FaultList,
    FetchError,
    FormatError,
    MissingExtraError,
    OutputError,
    RollregError,
    RollregWarning,
    UsageError,
)
from rollreg.format import Format, NamedDataset, NamedTransform
from rollreg.loading.loader import Loader
from rollreg.registry.hooks import hookimpl
from rollreg.registry.registry import Registry
from rollreg.samples.goals import Future, Last
from rollreg.sources.locating import Location, locate
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec
from rollreg.statistics.episodes import episode_stats
from rollreg.statistics.stats import Stats, stats
from rollreg.steps.episodes import Episode
from rollreg.storage.base import Column
from rollreg.transforms.base import Transform
from rollreg.writer import Part, Plan, Splits, Writer

__version__ = "0.2.0"

__all__ = [
    "Array",
    "Column",
    "DataError",
    "Dataset",
    "Episode",
    "Fault",
    "FaultList",
    "FetchError",
    "Format",
    "FormatError",
    "Future",
    "Last",
    "Loader",
    "Location",
    "MissingExtraError",
    "NamedDataset",
    "NamedTransform",
    "OutputError",
    "Part",
    "Plan",
    "Registry",
    "Report",
    "RollregError",
    "RollregWarning",
    "Rows",
    "Source",
    "Spec",
    "Splits",
    "Stats",
    "Transform",
    "UsageError",
    "Writer",
    "check",
    "codecs",
    "columns",
    "concat",
    "convert",
    "datasets",
    "episode_stats",
    "formats",
    "from_episodes",
    "hookimpl",
    "kernels",
    "locate",
    "mix",
    "open",
    "open_splits",
    "register",
    "register_dataset",
    "sample",
    "splits",
    "stats",
    "support",
    "transform",
    "transforms",
    "transitions",
]
