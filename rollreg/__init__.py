"""rollreg opens robot-learning and RL rollouts where they lie, and turns them into batches."""

from rollreg import api, codecs, columns, kernels, support, transforms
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
from rollreg.columns.base import Column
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
from rollreg.formats.format import Format, NamedDataset, NamedTransform
from rollreg.formats.hooks import hookimpl
from rollreg.formats.registry import Registry
from rollreg.formats.sidecar import Sidecar
from rollreg.formats.trees.building import from_trees
from rollreg.formats.trees.tree import Tree
from rollreg.formats.whole_transitions import whole_transitions
from rollreg.formats.writer import Part, Plan, Splits, Writer
from rollreg.inspection.statistics.episodes import episode_stats
from rollreg.inspection.statistics.stats import Stats, stats
from rollreg.loading.loader import Loader
from rollreg.pipeline.pipeline import Pipeline
from rollreg.recording.recorder import Recorder
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import Meaning
from rollreg.samples.goals import Future, Last
from rollreg.sources.locating import Location, locate
from rollreg.sources.source import Source
from rollreg.spec import Array, Rows, Spec
from rollreg.steps.episodes import Episode
from rollreg.steps.gaps import Refusal
from rollreg.transforms.base import Transform

Pipeline.default_registry = api.default_registry

__version__ = "0.3.0"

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
    "Meaning",
    "MissingExtraError",
    "NamedDataset",
    "NamedTransform",
    "OutputError",
    "Part",
    "Pipeline",
    "Plan",
    "Recorder",
    "Refusal",
    "Registry",
    "Report",
    "Roles",
    "RollregError",
    "RollregWarning",
    "Rows",
    "Sidecar",
    "Source",
    "Spec",
    "Splits",
    "Stats",
    "Transform",
    "Tree",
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
    "from_trees",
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
    "whole_transitions",
]
