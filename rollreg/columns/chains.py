"""A chain of transforms, prepared to run on blocks of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from rollreg.columns.sinks import Block, PendingTransform, Sink, Transforming, misfit, transformed
from rollreg.errors import UsageError
from rollreg.spec import Array, Rows, Spec
from rollreg.support.digest import digest
from rollreg.support.randomness import Keys, derive_keys
from rollreg.transforms.base import Transform
from rollreg.transforms.fusing import fuse, key_labels
from rollreg.transforms.options import cache_key

OtherFields: TypeAlias = Callable[[Rows], Sequence[Array]]
"""Gives, for some positions in a request, the rows of the other fields that a transform reads."""


class Chain:
    """Transforms that run one after another, fused into as few passes as possible.

    Args:
        field: The name of the field, for errors.
        step: The spec of the steps that go in.
        stages: The transforms. One that reads other fields has to be the only one.
        draws_before: How many random transforms the steps have been through already. Each random
            transform draws by its number, so a draw does not depend on how a chain is divided.

    Attributes:
        field: As given.
        result: The spec of the steps that come out.

    Raises:
        UsageError: A transform does not fit the steps that it would get.
    """

    def __init__(
        self, field: str, step: Spec, stages: Sequence[Transform], draws_before: int = 0
    ) -> None:
        self.field, self.result, self._passes = field, step, list[_Pass]()
        self._step, self._stages, self._draws_before = step, stages, draws_before
        try:
            for stage in stages:  # One by one, so that an error speaks of the user's own transform.
                self.result = stage.spec(self.result)
            for transform in fuse(stages, step) if stages else ():
                self._passes.append(one_pass := _Pass(field, transform, step, draws_before))
                step, draws_before = one_pass.result, draws_before + transform.key_count
        except UsageError as error:
            raise misfit(field, error) from error

    def leading_to(
        self, sink: Sink, keys: Keys | None = None, others: OtherFields | None = None
    ) -> Sink:
        """Return a sink that puts each block through the chain, and hands it on to `sink`.

        Args:
            sink: Receives the blocks, with the last pass still pending.
            keys: The key of each row of the request, if any transform is random.
            others: The other fields, if the transform reads any.
        """
        whole = self._through_passes(sink, keys, others)
        if self._halves is None:
            return whole
        front, rest = self._halves
        return Transforming(whole, front, partial(rest._through_passes, sink, keys, others))

    def _through_passes(self, sink: Sink, keys: Keys | None, others: OtherFields | None) -> Sink:
        for one_pass in reversed(self._passes):
            sink = one_pass.leading_to(sink, keys, others)
        return sink

    @cached_property
    def value(self) -> str:
        """A hash of what a chain of built-in transforms computes."""
        return digest(repr(self._step), list(map(cache_key, self._stages)))

    @cached_property
    def _halves(self) -> tuple[Chain, Chain] | None:
        """The chain cut where steps are smallest, among the places whose values may be cached."""
        steps = [self._step]
        for stage in takewhile(lambda stage: cache_key(stage) and not stage.reads, self._stages):
            steps.append(stage.spec(steps[-1]))
        sizes = [math.inf if step.varies else step.nbytes for step in steps]
        if not (cut := sizes.index(min(sizes))):
            return None
        front = Chain(self.field, self._step, self._stages[:cut])
        return front, Chain(self.field, front.result, self._stages[cut:], self._draws_before)


class _Pass:
    """One transform of a chain, with the specs of what goes in and comes out."""

    def __init__(self, field: str, transform: Transform, step: Spec, draws_before: int) -> None:
        self._field, self._transform = field, transform
        self._step, self.result = step, transform.spec(step)
        self._draws = key_labels(transform, draws_before)

    def leading_to(self, sink: Sink, keys: Keys | None, others: OtherFields | None) -> Sink:
        is_random = keys is not None and len(self._draws) > 0
        own_keys = derive_keys(np.asarray(keys)[:, None], self._draws) if is_random else None
        varies = self._step.varies

        def hand_on(block: Block, earlier: PendingTransform | None) -> None:
            block = transformed(block, earlier)
            inputs = list(others(block.put)) if others else []
            inputs += [] if own_keys is None else [own_keys[block.put]]
            result = self._result_for(block) if varies else self.result
            sink(block, PendingTransform(self._transform, self._field, result, inputs))

        return hand_on

    def _result_for(self, block: Block) -> Spec:
        """Return the spec of the result for one block, where shapes differ between episodes."""
        try:
            return self._transform.spec(replace(self._step, shape=block.data.shape[1:]))
        except UsageError as error:
            raise misfit(self._field, error) from error
