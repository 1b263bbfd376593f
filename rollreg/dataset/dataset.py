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
from rollreg.dataset.advice import warn_if_slow_to_shuffle
from rollreg.errors import DataError, UsageError, WrongTypeError
from rollreg.loading.loader import Loader
from rollreg.roles.mapping import Roles
from rollreg.roles.vocabulary import Alignment
from rollreg.samples import operations
from rollreg.samples.anchored import AnchoredSamples
from rollreg.samples.base import Pad, Samples
from rollreg.samples.mapped import map_samples
from rollreg.samples.windows import Offsets, windows
from rollreg.spec import Batch, Spec
from rollreg.steps import deriving, thinning
from rollreg.steps.episodes import Episode, Episodes
from rollreg.steps.fields import Field, Recipe
from rollreg.steps.gaps import Gaps, Refusal
from rollreg.steps.meaning import with_names_moved
from rollreg.steps.splitting import split_table
from rollreg.steps.table import EpisodeTable
from rollreg.steps.view import Origin, StepView
from rollreg.support.names import NameMap, require_field_name, require_known_fields
from rollreg.support.recycling import Recycler
from rollreg.support.values import as_dict, as_index, as_list, checked_seed, positions_in_slice
from rollreg.transforms.base import Transform
from rollreg.transforms.samples import SampleTransform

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

    view: StepView  # The episodes, the metadata, and the fields that can be read by episode.
    _node: Samples | None = None  # None while the samples are the view's own steps.
    _steps_node: Samples | None = None  # Those steps as samples, made when first needed.
    context = _DEFAULT_CONTEXT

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
        has_terminals: bool = True,
        unread: Mapping[str, str] | None = None,
        unread_episodes: Mapping[str, str] | None = None,
        refusals: Iterable[Refusal] = (),
    ) -> None:
        if not isinstance(columns, Mapping):
            raise WrongTypeError("Dataset takes a dict of Columns: use rr.open or rr.from_episodes")
        for name, column in columns.items():
            if not isinstance(name, str) or not isinstance(column, Column):
                raise WrongTypeError(f"expected names and Columns, not {name!r}: {type(column)}")
        if lengths is None:
            lengths = [len(column) for column in columns.values()][:1]
        table = EpisodeTable.build(as_list("lengths", lengths), ids, episode_meta, stored_at)
        steps = int(table.lengths.sum())
        for name, column in columns.items():
            if len(column) != steps:
                file = next(iter(column.files(np.arange(min(len(column), 1)))), None)
                raise DataError(f"expected {steps} steps, found {len(column)}", file, field=name)
        if recording is not None:
            table = table.in_recording("recording", recording)
        gaps = Gaps(
            as_dict("unread", unread), as_dict("unread_episodes", unread_episodes), tuple(refusals)
        )
        view = StepView(
            {}, table, as_dict("meta", meta), has_named_recording=recording is not None,
            has_terminals=has_terminals, gaps=gaps,
        )  # fmt: skip
        fields = {name: Field(column, Recipe("stored", name)) for name, column in columns.items()}
        self.view = view.with_fields(fields).with_roles(as_dict("roles", roles), alignment)

    @property
    def samples(self) -> Samples:
        """The samples, as the loader and the statistics read them.

        :meta private:
        """
        if self._node is not None:
            return self._node
        if self._steps_node is None:
            self._steps_node = AnchoredSamples(self.view)
        return self._steps_node

    def with_context(self, **changes: Any) -> Dataset:
        """Return the same dataset, which reads with these changes to its `ReadContext`.

        Work that is spread over threads hands each a dataset with `cpus=1`.

        :meta private:
        """
        other = self._with(self.view, self._node)
        other.context = replace(self.context, **changes)
        return other

    def with_view(self, view: StepView) -> Dataset:
        """Return a dataset of the steps of another view, in the same context.

        :meta private:
        """
        return self._with(view)

    def opened_from(self, origin: Origin) -> Dataset:
        """Return the dataset with its origin.

        :meta private:
        """
        view, table = self.view, self.view.table
        if not view.has_named_recording:  # Each opening of one source is the same recording.
            identity = str(origin.source), origin.format, sorted(origin.options.items())
            table = replace(table, stored_at=table.on_one_line()).in_recording(*identity)
        return self._with(replace(view, table=table, origin=origin), self._node)

    def _with(self, view: StepView, node: Samples | None = None) -> Dataset:
        """Return a dataset of this view, whose samples are its steps unless a node is given."""
        dataset = object.__new__(Dataset)
        dataset.view, dataset._node = view, node
        if self.context is not _DEFAULT_CONTEXT:
            dataset.context = self.context
        return dataset

    def _with_samples(self, node: Samples) -> Dataset:
        """Return a dataset of other samples of the same episodes."""
        readable = node.episode_view()
        return self._with(replace(self.view, fields=readable.fields if readable else {}), node)

    def steps_for(self, action: str) -> StepView:
        """Return the view of steps, for an action that has to come before windows.

        :meta private:
        """
        if self._node is not None:
            raise UsageError(
                f"this dataset has windows or other samples: call {action} first, before windows, "
                "map_samples, transitions or mix"
            )
        return self.view

    @property
    def specs(self) -> Mapping[str, Spec]:
        """The shape, dtype and kind of one sample of each field."""
        if self._node is not None:
            return NameMap("field", self._node.specs)
        return NameMap("field", {name: f.column.spec for name, f in self.view.fields.items()})

    @property
    def episodes(self) -> Episodes:
        """The episodes, in order. A mixture has none of its own, and raises `UsageError`."""
        if self._node is not None and self._node.episode_bounds() is None:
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
        return self.samples.read(arguments.positions(indices, len(self)), self.context)

    def select(self, *fields: str) -> Dataset:
        """Return a view with only these fields, in this order. The others are never read."""
        require_known_fields(fields, self.specs)
        chosen = self._with(replace(self.view, gaps=replace(self.view.gaps, unread={})), self._node)
        return chosen._project({name: name for name in fields})

    def rename(self, mapping: Mapping[str, str]) -> Dataset:
        """Return a view in which fields have other names.

        Args:
            mapping: The new name for each old one. Fields that it leaves out keep theirs.

        Raises:
            UsageError: A field is unknown, or two would have the same name.
        """
        require_known_fields(arguments.by_field(mapping, "new name"), self.specs)
        for name in mapping.values():
            require_field_name(name)
        names = [mapping.get(name, name) for name in self.specs]
        if clashes := [name for name, count in Counter(names).items() if count > 1]:
            raise UsageError(f"renaming would give two fields named {clashes[0]!r}")
        return self._project(dict(zip(names, self.specs, strict=True)))

    def _project(self, sources: Mapping[str, str]) -> Dataset:
        if self._node is None:
            return self._with(self.view.project(sources))
        view = replace(self.view, meta=with_names_moved(self.view.meta, sources))
        return self._with(view)._with_samples(operations.project(self._node, sources))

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
        return self._with(
            self.steps_for("with_roles").with_roles(as_dict("roles", roles), alignment)
        )

    def with_meta(self, **values: Any) -> Dataset:
        """Return a view whose metadata has these values too, as in `with_meta(fps=30)`."""
        return self._with(replace(self.view, meta={**self.view.meta, **values}), self._node)

    def drop_meta(self, *keys: Any) -> Dataset:
        """Return a view without these keys in the dataset's metadata, or in any episode's.

        Raises:
            UsageError: Neither the dataset nor any episode has one of the keys.
        """
        return self._with(self.view.drop_meta(keys), self._node)

    def concat_fields(self, fields: Sequence[str], into: str) -> Dataset:
        """Return a view in which some fields are replaced by one that has them side by side.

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
        return self._with(view.join(fields, into))

    def map(self, transforms: Mapping[str, Transform | Sequence[Transform]]) -> Dataset:
        """Return a view in which each step of some fields is transformed as it is read.

        A transform acts on the steps themselves, so padding with zeros stays zero.

        Args:
            transforms: For each field, a transform from `rollreg.transforms` or a list of them,
                which run in order.

        Raises:
            UsageError: A field is unknown, or a transform does not fit its steps.

        Example:
            >>> from rollreg.transforms import Normalize, PadTo
            >>> steps = rr.from_episodes([{"state": [[2.0, 4.0]]}])
            >>> steps.map({"state": [Normalize(0, 2), PadTo(3)]})[0]["state"].tolist()
            [1.0, 2.0, 0.0]
        """
        view, node = self.view, self._node
        for name, chain in arguments.by_field(transforms, "transform").items():
            require_known_fields([name], self.specs)
            for transform in arguments.chain(name, chain):
                if node is None:
                    view = view.map(name, transform)
                else:
                    node = operations.map_steps(node, name, transform)
        return self._with(view) if node is None else self._with_samples(node)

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
        return self._with(deriving.derive(self.steps_for("derive"), functions))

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
        return self._with(thinning.keep_steps(view, choose, replace(self.context, seed=0)))

    def resample(self, fps: float) -> Dataset:
        """Return a view at another rate, and with that `fps` in its metadata.

        Step k is the stored step `floor(k * meta["fps"] / fps + 0.5)`, for as long as that exists.
        Values are neither summed nor blended, so rewards and relative actions keep their size.

        Raises:
            UsageError: The dataset has no `fps`, which `with_meta` can give it.
        """
        return self._with(thinning.resample(self.steps_for("resample"), fps))

    def subset(self, positions: ArrayLike | slice) -> Dataset:
        """Return a view of the episodes at these positions, in this order.

        Raises:
            IndexError: A position is out of range. Negative ones count from the end.
        """
        view = self.steps_for("subset")
        count = len(view.table)
        chosen = positions_in_slice(positions, count) if isinstance(positions, slice) else positions
        return self._with(view.pick(arguments.positions(chosen, count)))

    def filter(self, predicate: Callable[[Episode], object]) -> Dataset:
        """Return a view of the episodes for which `predicate(episode)` is true. It runs now."""
        self.steps_for("filter")
        arguments.require_function(predicate, "filter")
        return self.subset([i for i, episode in enumerate(self.episodes) if predicate(episode)])

    def split(
        self,
        fraction: float,
        *,
        by: Literal["episode", "step"] = "episode",
        shuffle: bool = False,
        seed: int = 0,
    ) -> tuple[Dataset, Dataset]:
        """Return two datasets that share no stored step, such as for training and validation.

        Args:
            fraction: The share of the first.
            by: "episode" keeps episodes whole, and those that overlap together. "step" meets the
                fraction exactly, by cutting the episodes at the border in two.
            shuffle: Choose each side's episodes at random, rather than from the front.
            seed: For that choice.

        Raises:
            UsageError: `by` is "episode", and there is only one, or they all share steps.
        """
        view = self.steps_for("split")
        first, second = split_table(
            view.table, fraction, by, checked_seed("seed", seed) if shuffle else None
        )
        return self._with(replace(view, table=first)), self._with(replace(view, table=second))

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
        return self._with_samples(windows(view, requests, stride, pad, overhang))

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
        node = self.samples
        for transform in transforms:
            node = map_samples(node, transform)
        return self._with_samples(node) if transforms else self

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
    ) -> Loader:
        """Return a `Loader`, which gives an epoch of batches each time that it is iterated.

        Args:
            size: Samples in a batch.
            shuffle: Give each epoch its own order.
            seed: For that order, and for every random draw. All ranks need the same.
            shard: (rank, number of ranks), or "auto" to take them from torch.distributed or from
                `RANK` and `WORLD_SIZE`. Every rank gets equally many samples, so up to `ranks - 1`
                from the end of an epoch's order are left out.
            drop_last: Leave out a short last batch.
            workers: Threads that read ahead; 0 for none. By default, one for each CPU, unless
                the batches are too small to gain from it.
            steps: Make an epoch exactly so many full batches on each rank. With `shuffle` they run
                on through one pass over the samples after another, across epochs.
            weights: A number for each sample. Samples are then drawn with replacement, each in
                proportion to its weight.

        Raises:
            UsageError: An argument is out of range.
            DataError: An episode is too damaged to count its steps.

        Example:
            >>> steps = rr.from_episodes([{"x": np.arange(5)}])
            >>> [batch["x"].tolist() for batch in steps.batches(2)]
            [[0, 1], [2, 3], [4]]
        """
        loader = Loader(
            self, size, shuffle=shuffle, seed=seed, shard=shard,
            drop_last=drop_last, workers=workers, steps=steps, weights=weights,
        )  # fmt: skip
        if shuffle or weights is not None:
            warn_if_slow_to_shuffle(self.samples)
        return loader

    def __repr__(self) -> str:
        return summary.as_text(self.view, self._node, self.specs)

    def _repr_html_(self) -> str:
        return summary.as_html(self.view, self._node, self.specs)
