"""The `Dataset`: a thin front for a view of steps and the samples that are made of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rollreg.columns.base import Column
from rollreg.columns.context import ReadContext
from rollreg.dataset import arguments, summary
from rollreg.dataset.dimensions import select_dims
from rollreg.dataset.mapping import History, map_fields
from rollreg.dataset.state import State
from rollreg.errors import DataError, UsageError, WrongTypeError
from rollreg.loading.loader import Loader
from rollreg.pipeline.pipeline import Pipeline
from rollreg.pipeline.tracing import Part, pipeline_of
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import Alignment
from rollreg.samples.anchored import AnchoredSamples
from rollreg.samples.base import Pad, Samples
from rollreg.samples.mapped import map_samples
from rollreg.samples.windows import Offsets, windows
from rollreg.spec import Batch, Spec
from rollreg.steps import aligning, cutting, deriving, resampling, splitting, thinning
from rollreg.steps.episodes import Episode, Episodes
from rollreg.steps.gaps import Gaps, Refusal
from rollreg.steps.instructions import with_copies_replaced
from rollreg.steps.joining import join_fields
from rollreg.steps.stored import require_columns, stored_view
from rollreg.steps.table import EpisodeTable
from rollreg.steps.view import Origin, StepView
from rollreg.support.names import NameMap, require_field_name, require_known_fields
from rollreg.support.randomness import fresh_seed
from rollreg.support.recycling import Recycler
from rollreg.support.values import (
    as_dict,
    as_index,
    as_list,
    checked_seed,
    positions_in_slice,
    real_number,
)
from rollreg.transforms.base import Transform
from rollreg.transforms.dimensions import Dims
from rollreg.transforms.samples import SampleTransform

_PASSES_TO_DRAW_FROM = 1 << 31

# For reads outside a loader, which has memory of its own. At most 64 MB lie idle here.
_DEFAULT_CONTEXT = ReadContext(allocate=Recycler(spare=4, largest=16 << 20))


class Dataset:
    """Episodes of steps that all have the same fields, and the samples that are made of them.

    Get one from `rollreg.open` or `rollreg.from_episodes`: this constructor is for formats. A
    sample is one step, or after `windows` several. `len(ds)` counts the samples, `ds[i]` reads one
    as a dict, and `ds[a:b]` reads a batch. `"action" in ds` says whether it has a field. A dataset
    never changes: its methods return views, which are new datasets that share the stored data.

    Args:
        columns: Each field's steps, with the episodes laid end to end.
        lengths: Each episode's number of steps; by default there is one episode. A `DataError`
            stands for an episode too damaged to count, which has no rows and raises when used.
        ids: A name for each episode; by default its position.
        episode_meta: A mapping for each episode.
        meta: What is known of the whole, such as `fps`.
        stored_at: For episodes that overlap: where each starts among the stored steps.
        recording: A name for what `stored_at` counts in, if other datasets can be views of the
            same steps. `split` then sees where they overlap.
        roles: The role of some fields, or None for one that has none. The others' are guessed.
        alignment: How a row is to be read: "action" (the default), "final-state" or "arrival".
        has_terminals: False if the format is known to have no terminal steps. Otherwise
            `rollreg.transitions` asks for a field that marks them.
        unread: The reason for each array, topic or file of the source that is in no field.
        unread_episodes: The reason for each episode of the source that is missing, or cut short.
        refusals: The uses that would be wrong until the user has decided something.

    Raises:
        DataError: A column has more or fewer rows than the episodes have steps.
    """

    _state: State
    _history: History | None = None
    _steps_node: Samples | None = None  # The view's own steps as samples, made when first needed.
    _context = _DEFAULT_CONTEXT

    def __init__(
        self,
        columns: Mapping[str, Column],
        lengths: Iterable[int | DataError] | None = None,
        *,
        ids: Iterable[object] | None = None,
        episode_meta: Iterable[Mapping[str, Any]] | None = None,
        meta: Mapping[str, Any] | None = None,
        stored_at: ArrayLike | None = None,
        recording: str | None = None,
        roles: Mapping[str, str | None] | None = None,
        alignment: Alignment | None = None,
        has_terminals: bool | None = None,
        unread: Mapping[str, str] | None = None,
        unread_episodes: Mapping[str, str] | None = None,
        refusals: Iterable[Refusal] = (),
    ) -> None:
        require_columns(columns)
        if lengths is None:
            lengths = [len(column) for column in columns.values()][:1]
        table = EpisodeTable.build(as_list("lengths", lengths), ids, episode_meta, stored_at)
        gaps = Gaps(
            as_dict("unread", unread), as_dict("unread_episodes", unread_episodes), tuple(refusals)
        )
        view = stored_view(
            columns, table, gaps, meta=as_dict("meta", meta), recording=recording,
            roles=as_dict("roles", roles), alignment=alignment, has_terminals=has_terminals,
        )  # fmt: skip
        self._state = State(view)

    @property
    def view(self) -> StepView:
        """The episodes, the metadata and the fields that can be read by episode.

        :meta private:
        """
        return self._state.view

    @property
    def samples(self) -> Samples:
        """The samples, as the loader and the statistics read them.

        :meta private:
        """
        if self._state.node is not None:
            return self._state.node
        if self._steps_node is None:
            self._steps_node = AnchoredSamples(self.view)
        return self._steps_node

    @property
    def context(self) -> ReadContext:
        """The context in which it reads.

        :meta private:
        """
        return self._context

    def steps_for(self, action: str) -> StepView:
        """Return the view of steps, for an action that has to come before windows.

        :meta private:
        """
        if self._state.node is not None:
            raise UsageError(
                f"this dataset has windows or other samples: call {action} first, before windows, "
                "map_samples, transitions or mix"
            )
        return self.view

    def with_view(self, view: StepView) -> Dataset:
        """Return a dataset of the steps of another view, in the same context.

        :meta private:
        """
        return self._with(State(view))

    def with_context(self, **changes: Any) -> Dataset:
        """Return the same dataset, which reads with these changes to its context.

        :meta private:
        """
        other = self._with(self._state)
        other._context = replace(self._context, **changes)
        return other

    def opened_from(self, origin: Origin) -> Dataset:
        """Return the dataset with its origin.

        :meta private:
        """
        view, table = self.view, self.view.table
        if not view.has_named_recording:  # Each opening of one source is the same recording.
            identity = str(origin.source), origin.format, sorted(origin.options.items())
            table = replace(table, stored_at=table.on_one_line()).in_recording(*identity)
        return self._with_same_samples(replace(view.as_stored(), table=table, origin=origin))

    def _with(self, state: State) -> Dataset:
        dataset = object.__new__(Dataset)
        dataset._state = state
        if self._context is not _DEFAULT_CONTEXT:
            dataset._context = self._context
        return dataset

    def _with_same_samples(self, view: StepView) -> Dataset:
        return self._with(State(view, self._state.node))

    @property
    def specs(self) -> Mapping[str, Spec]:
        """The shape, dtype and kind of one sample of each field."""
        node = self._state.node
        return NameMap("field", self.view.specs if node is None else node.specs)

    @property
    def episodes(self) -> Episodes:
        """The episodes, in order. A mixture has none of its own, and raises `UsageError`."""
        if self._state.node is not None and self._state.node.episode_bounds() is None:
            raise UsageError("these samples have no episodes of their own: ask the mixture's parts")
        return Episodes(self.view, self.context)

    @property
    def meta(self) -> Mapping[str, Any]:
        """What the source says about the dataset as a whole, such as `fps`."""
        return MappingProxyType(self.view.meta)

    @property
    def roles(self) -> Roles:
        """What each field is for, such as "camera" or "reward". A field may have no role."""
        return self.view.roles

    @property
    def alignment(self) -> Alignment:
        """How a row is to be read: "action", "final-state" or "arrival"."""
        return self.view.alignment

    @property
    def unread(self) -> Mapping[str, str]:
        """The reason for each array, topic, file or episode that the reader could not take."""
        return MappingProxyType({**self.view.gaps.unread, **self.view.gaps.unread_episodes})

    @property
    def origin(self) -> Origin | None:
        """The `source`, `format` and `options` that it was opened with, or None if it was not."""
        return self.view.origin

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int | slice) -> dict[str, Any]:
        if isinstance(index, slice):
            return self.take(positions_in_slice(index, len(self)))
        if isinstance(index, str):
            raise WrongTypeError(
                f"a Dataset takes a sample's number; try ds.episodes[0][{index!r}]"
            )
        number = as_index(
            index, "a Dataset takes a sample's number or a slice; for several, use take"
        )
        return self.__getitems__([number])[0]

    def __contains__(self, field: object) -> bool:
        return isinstance(field, str) and field in self.specs

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Read several samples at once, each as a dict. torch's DataLoader asks for them so."""
        batch = self.take(indices)
        return [{name: rows[i] for name, rows in batch.items()} for i in range(len(indices))]

    def take(self, indices: ArrayLike) -> Batch:
        """Read some samples as a batch.

        Args:
            indices: The samples' numbers, in any order. Negative ones count from the end.

        Returns:
            A new array (samples, ...) for each field.

        Raises:
            IndexError: An index is out of range.
            DataError: The stored data is damaged, or the samples differ in shape.
        """
        positions, context = arguments.positions(indices, len(self)), self._context
        if self._state.node is not None and context.seed is None:
            seed = fresh_seed()  # A mixture's pass is one more random draw of this read.
            passes = np.full(len(positions), seed % _PASSES_TO_DRAW_FROM, np.uint64)
            context = replace(context, seed=seed, passes=passes)
        return self.samples.read(positions, context.for_indices(positions))

    def select(self, *fields: str) -> Dataset:
        """Return a view with only these fields, in this order. The others are never read.

        A padded window's `<field>_valid` stays with its field.
        """
        require_known_fields(fields, self.specs)
        masks = [mask for name in fields if (mask := self._valid_mask(name))]
        view = replace(self.view, gaps=replace(self.view.gaps, unread={}))
        chosen = {name: name for name in (*fields, *masks)}
        return self._with(State(view, self._state.node).project(chosen))

    def _valid_mask(self, field: str) -> str | None:
        """Return the field that says which steps of a padded window are real, if there is one."""
        node, mask = self._state.node, f"{field}_valid"
        is_mask = node is not None and mask in node.fields and node.fields[mask].step.dtype == bool
        return mask if is_mask and self.view.labels[mask].is_declared else None

    def rename(self, mapping: Mapping[str, str]) -> Dataset:
        """Return a view in which fields have other names.

        Args:
            mapping: The new name for each old one. Fields that it leaves out keep theirs, but a
                padded window's `<field>_valid` follows its field.

        Raises:
            UsageError: A field is unknown, or two would have the same name.
        """
        require_known_fields(arguments.by_field(mapping, "new name"), self.specs)
        for name in mapping.values():
            require_field_name(name)
        masks = {self._valid_mask(old): f"{new}_valid" for old, new in mapping.items()}
        names = [mapping.get(name, masks.get(name, name)) for name in self.specs]
        if clashes := [name for name, count in Counter(names).items() if count > 1]:
            raise UsageError(f"renaming would give two fields named {clashes[0]!r}")
        return self._with(self._state.project(dict(zip(names, self.specs, strict=True))))

    def select_dims(self, dims: Mapping[str, Dims], fill: float | None = None) -> Dataset:
        """Return a view in which fields have only some dimensions of their last axis.

        Args:
            dims: For each field, the dimensions to keep in their new order, by name or by number.
            fill: The value of a name that a field lacks. `<field>_present` then marks the real
                dimensions. By default such a name is refused.

        Raises:
            UsageError: A field or a dimension is unknown.

        Example:
            >>> arm = rr.from_episodes([{"q": [[1, 2]]}], meta={"names": {"q": ["elbow", "grip"]}})
            >>> step = arm.select_dims({"q": ["grip", "wrist", "elbow"]}, fill=0)[0]
            >>> step["q"].tolist(), step["q_present"].tolist()
            ([2, 0, 1], [True, False, True])
        """
        fill = None if fill is None else real_number("fill", fill, -np.inf, np.inf)
        return self._with(select_dims(self._state, arguments.by_field(dims, "dimensions"), fill))

    def with_roles(
        self, roles: Mapping[str, str | None] | None = None, alignment: Alignment | None = None
    ) -> Dataset:
        """Return a view in which fields have other roles, or rows another alignment.

        Args:
            roles: The role of some fields. None takes a field's role away.
            alignment: "action", "final-state" or "arrival". By default it stays.

        Raises:
            UsageError: A field or role is unknown, or a role does not fit its field.

        Example:
            >>> steps = rr.from_episodes([{"u": [[0.1]], "crash": [True]}])
            >>> steps.with_roles({"u": "action:delta", "crash": "terminal"}).roles
            {'u': 'action:delta', 'crash': 'terminal'}
        """
        labels = self.view.labels.with_roles(as_dict("roles", roles), self._state.steps)
        view = replace(self.view, labels=labels)
        return self._with_same_samples(view.with_alignment(alignment) if alignment else view)

    def with_meta(self, **values: Any) -> Dataset:
        """Return a view whose metadata has these values too, as in `with_meta(fps=30)`.

        `names={field: [...]}` names the dimensions of fields, in place of all earlier names.

        Raises:
            UsageError: A field has more or fewer dimensions than it is given names.
        """
        return self._with_same_samples(self.view.with_meta(values, self._state.steps))

    def drop_meta(self, *keys: Any) -> Dataset:
        """Return a view without these keys in the dataset's metadata, or in any episode's.

        Raises:
            UsageError: Neither the dataset nor any episode has one of the keys.
        """
        return self._with_same_samples(self.view.drop_meta(keys))

    def concat_fields(self, fields: Sequence[str], into: str) -> Dataset:
        """Return a view in which some fields are replaced by one that has them side by side.

        If each has a next observation, those are joined too, into `next_<into>`.

        Args:
            fields: The fields to join, along their last axis. A scalar counts as one value.
            into: The name of the result, whose dtype holds all of their values exactly.

        Raises:
            UsageError: Their other dimensions differ, no dtype holds them, or `into` exists.
        """
        view = self.steps_for("concat_fields")
        if isinstance(fields, str) or not isinstance(fields, Iterable) or not fields:
            raise WrongTypeError(f"concat_fields takes a list of fields, not {fields!r}")
        require_field_name(into)
        return self.with_view(join_fields(view, list(fields), into))

    def map(
        self, transforms: Mapping[str, Transform | Sequence[Transform]] | Mapping[Any, Any]
    ) -> Dataset:
        """Return a view in which each step of some fields is transformed as it is read.

        A transform acts on the steps themselves, so padding with zeros stays zero. A next
        observation inherits its twin's transforms, unless it is given its own.

        Args:
            transforms: For each field, a transform from `rollreg.transforms` or a list of them,
                which run in order. The fields of a tuple, such as `("image", "depth")`, share
                their random draws.

        Raises:
            UsageError: A field is unknown, or a transform does not fit its steps.

        Example:
            >>> from rollreg.transforms import Normalize, PadTo
            >>> steps = rr.from_episodes([{"state": [[2.0, 4.0]]}])
            >>> steps.map({"state": [Normalize(0, 2), PadTo(3)]})[0]["state"].tolist()
            [1.0, 2.0, 0.0]
        """
        requests = arguments.map_requests(transforms, self.specs)
        state, history = map_fields(self._state, requests, self._history)
        result = self._with(state)
        result._history = history
        return result

    def derive(self, functions: Mapping[str, Callable[[Episode], ArrayLike]]) -> Dataset:
        """Return a view with fields that are computed from whole episodes.

        A function runs once now, to learn the shape of its result, and then whenever an episode
        is first needed. It reads only the fields that it asks for, and its results are cached.

        Args:
            functions: For each field to add or replace, `function(episode)`, which gives an array
                with a row for each step, or one value for them all. It must give the same every
                time. Each sees the fields as they are now, without those of the same call.

        Raises:
            UsageError: A result has another length than its episode, or changes its shape.

        Example:
            >>> steps = rr.from_episodes([{"reward": [1, 0, 2]}])
            >>> steps.derive({"so_far": lambda episode: episode["reward"].cumsum()})[:]["so_far"]
            array([1, 1, 3])
        """
        functions = arguments.by_field(functions, "function")
        view = self.steps_for("derive")
        return self.with_view(with_copies_replaced(view, deriving.derive(view, functions)))

    def keep_steps(self, choose: Callable[[Episode], ArrayLike | slice]) -> Dataset:
        """Return a view with only some steps of each episode, which become consecutive.

        Args:
            choose: Runs now, on each episode. It gives a mask with an item for each step, a slice,
                or rising indices. An episode of which it keeps nothing is dropped.

        Raises:
            UsageError: The function gave something else.

        Example:
            >>> steps = rr.from_episodes([{"speed": [0, 3, 0, 5]}])
            >>> steps.keep_steps(lambda episode: episode["speed"] > 0)[:]["speed"]
            array([3, 5])
        """
        view = self.steps_for("keep_steps")
        arguments.require_function(choose, "keep_steps")
        return self.with_view(thinning.keep_steps(view, choose, replace(self.context, seed=0)))

    def cut_episodes(self, flag: str | Callable[[Episode], ArrayLike] | None = None) -> Dataset:
        """Return a view in which a new episode starts after each step at which a flag is true.

        The pieces of an episode get its metadata, and the ids `<id>/0`, `<id>/1` and so on.

        Args:
            flag: A field, or a function of an episode that gives a flag for each step. By default
                the roles decide: it cuts after each run of raised ends.

        Raises:
            UsageError: The field is unknown, or there is not one flag for each step.

        Example:
            >>> steps = rr.from_episodes([{"x": [1, 2, 3], "reset": [False, True, False]}])
            >>> [episode["x"].tolist() for episode in steps.cut_episodes("reset").episodes]
            [[1, 2], [3]]
        """
        view = self.steps_for("cut_episodes")
        return self.with_view(cutting.cut_episodes(view, flag, replace(self.context, seed=0)))

    def resample(self, fps: float, hold: Dims | Mapping[str, Dims] | None = None) -> Dataset:
        """Return a view at another rate, and with that `fps` in its metadata.

        Step k is the stored step `floor(k * meta["fps"] / fps + 0.5)`, and covers the stored
        transitions up to the next step. Over those, rewards and delta actions are summed,
        discounts multiplied and ends kept. Everything else is held.

        Args:
            fps: The new rate.
            hold: For an action of unknown kind, the dimensions that are held while the others are
                summed, by name or by number. For several actions, a dict of such.

        Raises:
            UsageError: The dataset has no `fps`, which `with_meta` can give it, or it is not known
                whether an action is a target or a delta.

        Example:
            >>> steps = {"action": [[1, 0], [1, 1], [1, 1], [1, 0]], "reward": [0.0, 0, 0, 1]}
            >>> batch = rr.from_episodes([steps], meta={"fps": 10}).resample(5, hold=[1])[:]
            >>> batch["action"].tolist(), batch["reward"].tolist()
            ([[2, 0], [2, 1]], [0.0, 1.0])
        """
        return self.with_view(resampling.resample(self.steps_for("resample"), fps, hold))

    def realign(self) -> Dataset:
        """Return a view in which each row has the action that was taken from its observation.

        With the alignment "arrival", actions, rewards and discounts move up by a row, and the
        first row's dummies go to the last. The alignment is then "final-state", and the
        transitions are the same. Any other dataset stays as it is.

        Raises:
            UsageError: `keep_steps` has left gaps within an episode.

        Example:
            >>> steps = rr.from_episodes([{"obs": [5, 6, 8], "action": [0, 1, 2]}])
            >>> steps.with_roles(alignment="arrival").realign()[:]["action"].tolist()
            [1, 2, 0]
        """
        return self.with_view(aligning.realign(self.steps_for("realign")))

    def subset(self, positions: ArrayLike | slice) -> Dataset:
        """Return a view of the episodes at these positions, in this order.

        Raises:
            IndexError: A position is out of range. Negative ones count from the end.
        """
        view = self.steps_for("subset")
        count = len(view.table)
        chosen = positions_in_slice(positions, count) if isinstance(positions, slice) else positions
        return self.with_view(view.pick(arguments.positions(chosen, count)))

    def filter(self, predicate: Callable[[Episode], object]) -> Dataset:
        """Return a view of the episodes for which `predicate(episode)` is true. It runs now."""
        self.steps_for("filter")
        arguments.require_function(predicate, "filter")
        return self.subset([i for i, episode in enumerate(self.episodes) if predicate(episode)])

    def split(
        self,
        fraction: float,
        *,
        by: Literal["episode", "step", "id"] | Callable[[Episode], object] = "episode",
        shuffle: bool = False,
        seed: int = 0,
    ) -> tuple[Dataset, Dataset]:
        """Return two datasets that share no stored step, such as for training and validation.

        Args:
            fraction: The share of the first.
            by: "episode" keeps episodes whole, and those that overlap together. "step" meets the
                fraction exactly, by cutting the episodes at the border in two. "id" decides by a
                hash of each episode's id, so it stays on its side as the data grows. A function
                of an episode does the same by its result, such as the task.
            shuffle: For "episode" and "step", choose at random rather than from the front.
            seed: For that choice, and for the hash.

        Raises:
            UsageError: `by` is "episode", and there is only one, or they all share steps.
        """
        view = self.steps_for("split")
        fraction, seed = real_number("fraction", fraction, 0, 1), checked_seed("seed", seed)
        context = replace(self.context, seed=0)
        first, second = splitting.split(view, fraction, by, shuffle, seed, context)
        return self.with_view(first), self.with_view(second)

    def windows(
        self,
        offsets: Mapping[str, Offsets],
        *,
        stride: int = 1,
        pad: Pad = "drop",
        overhang: tuple[int, int] | None = None,
    ) -> Dataset:
        """Return a view in which each sample is a window around an anchor step of an episode.

        Args:
            offsets: For each field, its steps relative to the anchor, which become a first axis.
                A bare number, `rollreg.Future()` or `rollreg.Last()` gives one step without that
                axis. `{"next": ("obs", 1)}` takes steps of a field under a new name. Fields that
                are not named give the anchor's step.
            stride: Steps between anchors, counted from each episode's first anchor.
            pad: "drop" keeps the anchors whose offsets all fit. "edge" and "zero" keep all, fill
                with the nearest step or with zeros, and add `<field>_valid`, true for real steps.
            overhang: With padding, keep only the anchors whose window leaves the episode by at
                most (before, after) steps.

        Raises:
            UsageError: A field is unknown, its offsets are not whole numbers, or a name is taken.

        Example:
            >>> steps = rr.from_episodes([{"x": [1, 2, 3]}])
            >>> last = steps.windows({"x": range(-1, 2)}, pad="zero")[-1]
            >>> last["x"].tolist(), last["x_valid"].tolist()
            ([2, 3, 0], [True, True, False])
        """
        view, requests = self.steps_for("windows"), arguments.by_field(offsets, "offsets")
        view.require_allowed("windows")
        resampling.require_one_rate(view, "a window")
        node = windows(view, requests, stride, pad, overhang)
        return self._with(self._state.with_samples(node, node.view.labels))

    def map_samples(
        self, *transforms: SampleTransform | Callable[..., Mapping[str, Any]]
    ) -> Dataset:
        """Return a view in which whole samples are transformed, a batch at a time, after windows.

        Each transform is tried now, on the first sample, to learn the fields of its result.

        Args:
            *transforms: Each is a `SampleTransform` such as `Relative`, or a function `fn(batch)`
                or `fn(batch, rng)` that returns a batch, and may add and drop fields. They run in
                order, on the loader's threads. In a loader, the numpy generator `rng` depends only
                on the seed, the epoch and the positions of the batch's samples.

        Raises:
            UsageError: A transform reads a field that is unknown, or does not return a batch.

        Example:
            >>> pairs = rr.from_episodes([{"x": [1, 2, 4]}]).windows({"x": [0, 1]})
            >>> pairs.map_samples(lambda batch: {"sum": batch["x"].sum(1)})[:]
            {'sum': array([3, 6])}
        """
        node, labels = self.samples, self.view.labels
        for transform in transforms:
            node, labels = map_samples(node, labels, transform)
        return self._with(self._state.with_samples(node, labels)) if transforms else self

    def pipeline(self, part: Part | None = None) -> Pipeline:
        """Return what this view does to a step, without the data, for a robot to do the same.

        Args:
            part: The part of a mixture, by name or position. A position also chooses a part of
                `concat`, and a list chooses within nested ones.

        Raises:
            UsageError: A part has to be chosen, or a function of the user's is random.
        """
        return pipeline_of(self.samples, self.roles, self.meta, part)

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        shard: tuple[int, int] | Literal["auto"] | None = None,
        drop_last: bool = False,
        workers: int | None = None,
        steps: int | None = None,
        weights: ArrayLike | None = None,
        shuffle_buffer: int | None = None,
        cache: bool = True,
    ) -> Loader:
        """Return a `Loader`, which gives an epoch of batches each time that it is iterated.

        Args:
            size: Samples in a batch.
            shuffle: Give each epoch its own order.
            seed: For that order, and for every random draw. All ranks need the same.
            shard: (rank, number of ranks), or "auto" to take them from torch.distributed, JAX or
                the launcher. Every rank gets equally many samples, so up to `ranks - 1` from the
                end of an epoch's order are left out.
            drop_last: Leave out a short last batch.
            workers: Threads that read ahead; 0 for none. By default, one for each CPU, unless
                the batches are too small to gain from it.
            steps: Make an epoch exactly so many full batches on each rank. With `shuffle` they run
                on through one pass over the samples after another, across epochs.
            weights: A number for each sample. Samples are then drawn with replacement, each in
                proportion to its weight.
            shuffle_buffer: With `shuffle`, deal the episodes into random groups of about so many
                samples, and shuffle within each. Use it for data that is larger than the cache.
            cache: Keep what a shuffled loader decodes in the disk cache, for all later reads.

        Raises:
            UsageError: An argument is out of range, or this is one of several ranks that would
                all get the same random batches, for lack of a `shard`.
            DataError: An episode is too damaged to count its steps.

        Example:
            >>> steps = rr.from_episodes([{"x": np.arange(5)}])
            >>> [batch["x"].tolist() for batch in steps.batches(2)]
            [[0, 1], [2, 3], [4]]
        """
        return Loader(
            self, size, shuffle=shuffle, seed=seed, shard=shard, drop_last=drop_last,
            workers=workers, steps=steps, weights=weights, shuffle_buffer=shuffle_buffer,
            cache=cache,
        )  # fmt: skip

    def __repr__(self) -> str:
        return summary.as_text(self.view, self._state.node, self.specs)

    def _repr_html_(self) -> str:
        return summary.as_html(self.view, self._state.node, self.specs)
