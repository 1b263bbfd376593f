"""The functions that make a dataset out of other datasets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from rollreg.dataset.dataset import Dataset
from rollreg.dataset.dimensions import in_one_order
from rollreg.dataset.state import State
from rollreg.errors import UsageError
from rollreg.roles.labels import Label, common_labels
from rollreg.roles.vocabulary import Alignment
from rollreg.samples import mixture
from rollreg.samples.transition_fields import choose_fields, cut_at_ends
from rollreg.samples.transitions import transitions as transition_samples
from rollreg.steps.aligning import fields_between_observations, require_same_pairing
from rollreg.steps.concatenation import (
    agreed,
    concatenate,
    require_same_fields,
    with_label,
    with_prefixed_ids,
)
from rollreg.steps.gaps import Gaps
from rollreg.steps.table import EpisodeTable
from rollreg.steps.view import StepView
from rollreg.support.names import unknown_name
from rollreg.support.values import real_number, whole_number


def concat(
    datasets: Iterable[Dataset] | Mapping[str, Dataset], label: str | None = None
) -> Dataset:
    """Return the episodes of several datasets with the same fields, one dataset after another.

    Dimensions with the same names are put in the first dataset's order. Metadata on which the
    datasets agree stays with the whole, and the rest moves to their episodes.

    Args:
        datasets: A list, whose episodes keep their ids; or a dict, whose ids become `name/id`.
        label: The name of a text field to add, which holds the name or position of each step's
            dataset.

    Raises:
        UsageError: The datasets differ in their fields or in the names of their dimensions, or no
            one dtype and rank holds a field.

    Example:
        >>> left, right = rr.from_episodes([{"x": [1, 2]}]), rr.from_episodes([{"x": [3]}])
        >>> both = rr.concat({"left": left, "right": right}, label="arm")
        >>> [episode.id for episode in both.episodes], both[:]["arm"].tolist()
        (['left/0', 'right/0'], ['left', 'left', 'right'])
    """
    parts: Mapping[Any, Dataset]
    if isinstance(datasets, Mapping):
        parts = _named(datasets, "concat")
    else:
        is_list = isinstance(datasets, Iterable) and not isinstance(datasets, Dataset)
        parts = dict(enumerate(datasets)) if is_list else {}
        if not parts or not all(isinstance(part, Dataset) for part in parts.values()):
            raise UsageError("concat needs a list of at least one dataset, or a dict of them")
    views = {key: part.steps_for("concat") for key, part in parts.items()}
    require_same_fields(views)
    ordered = in_one_order(
        {key: State(view) for key, view in views.items()}, names_may_differ=False
    )
    views = {key: state.view for key, state in ordered.items()}
    joined = concatenate(with_prefixed_ids(views) if isinstance(datasets, Mapping) else views)
    first = next(iter(parts.values()))
    return first.with_view(joined if label is None else with_label(joined, views, label))


def mix(
    datasets: Mapping[str, Dataset],
    weights: Mapping[str, float] | Sequence[float] | None = None,
    *,
    size: int | None = None,
    fill: Literal["zero"] | None = None,
) -> Dataset:
    """Return a dataset whose samples are drawn from several, each with its share.

    A pass over the mixture has each share to within one sample. Each part is gone through without
    replacement, and a loader's next pass goes on where the last stopped, so a large part with a
    small share is covered in time. The field `dataset` holds the position of a sample's part, and
    `meta["datasets"]` the parts' names. Dimensions with the same names are put in one order. The
    mixture has the `fps`, the roles and the names of dimensions on which its parts agree.

    Args:
        datasets: The parts by name. Each may have windows and transforms of its own.
        weights: Each part's share of the samples, whatever its size, by name or in order. By
            default the shares follow the sizes.
        size: The number of samples. By default, as many as the parts have together.
        fill: With "zero", a field that a part lacks is zeros or empty text there, and
            `<field>_present` says where it is real.

    Raises:
        UsageError: The parts differ in a field's shape, no dtype holds its values in them all, one
            lacks a field or a weight, a weight is below zero, or only some have the alignment
            "arrival".

    Example:
        >>> small, large = (rr.from_episodes([{"x": np.arange(n)}]) for n in (2, 100))
        >>> both = rr.mix({"small": small, "large": large}, {"small": 1, "large": 3}, size=8)
        >>> np.bincount(both[:]["dataset"]).tolist()
        [2, 6]
    """
    parts = _named(datasets, "mix")
    if fill not in (None, "zero"):
        raise unknown_name("fill", fill, ["zero"])
    sizes = {name: len(part) for name, part in parts.items()}
    shares = list(map(float, sizes.values())) if weights is None else _shares(weights, list(parts))
    size = sum(sizes.values()) if size is None else whole_number("size", size, 1)
    if size and not any(shares):
        raise UsageError("mix needs a part that has samples and a weight above 0")
    states = {name: State(part.view, part.samples) for name, part in parts.items()}
    states = in_one_order(states, names_may_differ=True)
    nodes = {name: state.node for name, state in states.items() if state.node is not None}
    node = mixture.mix(nodes, shares, size, bool(fill))
    return next(iter(parts.values()))._with(State(_view_of_mixture(states, node.fields), node))


def _view_of_mixture(parts: Mapping[str, State], fields: Iterable[str]) -> StepView:
    """Return a view without episodes, which has what the parts have in common."""
    views = [part.view for part in parts.values()]
    labels = common_labels([view.labels for view in views])
    added = {name: Label(is_declared=True) for name in fields if name not in labels.by_field}
    meta = {
        key: value for key, value in agreed([v.plain_meta for v in views]).items() if key == "fps"
    }
    no_episodes = EpisodeTable.build([], None, None, None)
    gaps = replace(Gaps.of_all(view.gaps for view in views), refusals=())
    alignment = _alignment_of_mixture({name: part.view for name, part in parts.items()})
    meta = {"datasets": list(parts), **meta}
    return StepView({}, no_episodes, meta, labels.updated(added), alignment, gaps=gaps)


def _alignment_of_mixture(parts: Mapping[str, StepView]) -> Alignment:
    """Return how the parts pair observations with actions. Those that have none fit any way."""
    acting = {name: view for name, view in parts.items() if fields_between_observations(view)}
    require_same_pairing(acting)
    alignments = {view.alignment for view in acting.values()}
    return alignments.pop() if len(alignments) == 1 else "action"


def transitions(
    ds: Dataset,
    *,
    n: int = 1,
    discount: float = 0.99,
    stack: int | None = None,
    observation: str | Sequence[str] | None = None,
    action: str | Sequence[str] | None = None,
    reward: str | Literal[False] | None = None,
    terminal: str | Literal[False] | None = None,
) -> Dataset:
    """Return a dataset of transitions, for learning a value or Q-function.

    Its fields are `observation`, `action`, `reward`, `next_observation`, `terminal` and `discount`,
    so that a target is `reward + discount * value(next_observation)`. A transition spans n steps,
    or fewer at the end of its episode. `terminal` says whether it ended the episode in a terminal,
    which a time-out is not, and `discount` is 0 then.

    Transitions follow the dataset's roles and alignment, and never cross a raised end. A stored
    next observation is used. Without one, the last step of an episode is a transition only if it
    is terminal, and then has its own observation as the next. With the alignments "final-state"
    and "arrival", the last row is only a next observation.

    Args:
        ds: A dataset of steps.
        n: How many steps a transition spans. `reward` is the discounted sum of their rewards.
        discount: The discount of one step, from 0 to 1.
        stack: Give so many frames as an observation, newest last, with zeros before the start.
        observation: The source's field, or several as a list or a common prefix, which come as
            `observation/<name>`. By default this and the next three go by the roles.
        action: The source's field, or several.
        reward: The source's field. Without one, or with False, there is no `reward`.
        terminal: The source's field that is true where an episode ends in a terminal, or False if
            none does.

    Raises:
        UsageError: A field is unknown, or no field has a role that is needed, or `keep_steps`
            has left gaps that a transition would jump over.

    Example:
        >>> steps = {"obs": [5, 6], "action": [0, 1], "reward": [1, 2], "terminal": [False, True]}
        >>> batch = rr.transitions(rr.from_episodes([steps]), discount=0.5)[:]
        >>> batch["next_observation"].tolist(), batch["discount"].tolist()
        ([6, 6], [0.5, 0.0])
    """
    if not isinstance(ds, Dataset):
        raise UsageError(f"transitions takes a Dataset, not {type(ds).__name__}: use rr.open first")
    view = ds.steps_for("transitions")
    view.require_allowed("transitions")
    n, discount = whole_number("n", n, 1), real_number("discount", discount, 0, 1)
    stack = None if stack is None else whole_number("stack", stack, 1)
    chosen = choose_fields(view, observation, action, reward)
    view, ends_in_terminal = cut_at_ends(view, terminal)
    node = transition_samples(view, chosen, ends_in_terminal, n, discount, stack)
    return ds._with(State(replace(view, alignment="action")).with_samples(node, node.view.labels))


def _named(datasets: Mapping[str, Dataset], action: str) -> Mapping[str, Dataset]:
    pairs = datasets.items() if isinstance(datasets, Mapping) else ()
    if not pairs or not all(isinstance(k, str) and isinstance(v, Dataset) for k, v in pairs):
        raise UsageError(f"{action} needs a dict like {{name: dataset}}, with at least one dataset")
    return datasets


def _shares(weights: Mapping[str, float] | Sequence[float], names: list[str]) -> list[float]:
    """Return the weight of each part, in the order of the parts."""
    if not isinstance(weights, Mapping):
        listed = list(weights) if isinstance(weights, Iterable) else []
        if len(listed) != len(names):
            raise UsageError(
                f"weights needs a number for each of {', '.join(names)}, not {weights!r}"
            )
        weights = dict(zip(names, listed, strict=True))
    for name in weights:
        if name not in names:
            raise unknown_name("part", name, names)
    if lacking := [name for name in names if name not in weights]:
        raise UsageError(f"the part {lacking[0]!r} has no weight")
    shares = [real_number(f"the weight of {name!r}", weights[name], 0, math.inf) for name in names]
    if math.inf in shares:
        raise UsageError(f"the weight of {names[shares.index(math.inf)]!r} must be finite")
    return shares
