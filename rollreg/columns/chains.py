"""A chain of transforms, prepared to run on blocks of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from rollreg.columns.sinks import Block, PendingTransform, Sink, misfit, transformed
from rollreg.errors import UsageError
from rollreg.spec import Array, Rows, Spec
from rollreg.support.randomness import Keys, derive_keys
from rollreg.transforms.base import Transform
from rollreg.transforms.fusing import fuse
from rollreg.transforms.random import key_count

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
        try:
            for stage in stages:  # One by one, so that an error speaks of the user's own transform.
                self.result = stage.spec(self.result)
            for transform in fuse(stages, step) if stages else ():
                self._passes.append(one_pass := _Pass(field, transform, step, draws_before))
                step, draws_before = one_pass.result, draws_before + key_count(transform)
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
        for one_pass in reversed(self._passes):
            sink = one_pass.leading_to(sink, keys, others)
        return sink


class _Pass:
    """One transform of a chain, with the specs of what goes in and comes out."""

    def __init__(self, field: str, transform: Transform, step: Spec, draws_before: int) -> None:
        self._field, self._transform = field, transform
        self._step, self.result = step, transform.spec(step)
        self._draws = draws_before + np.arange(key_count(transform))

    def leading_to(self, sink: Sink, keys: Keys | None, others: OtherFields | None) -> Sink:
        is_random = keys is not None and len(self._draws) > 0
        own_keys = derive_keys(np.asarray(keys)[:, None], self._draws) if is_random else None
        varies = self._step.varies

        def hand_on(block: Block, earlier: PendingTransform | None) -> None:
            block = transformed(block, earlier)
            pending = PendingTransform(
                self._transform,
                self._field,
                self._result_for(block) if varies else self.result,
                others(block.put) if others else (),
                None if own_keys is None else own_keys[block.put],
            )
            sink(block, pending)

        return hand_on

    def _result_for(self, block: Block) -> Spec:
        """Return the spec of the result for one block, where shapes differ between episodes."""
        try:
            return self._transform.spec(replace(self._step, shape=block.data.shape[1:]))
        except UsageError as error:
            raise misfit(self._field, error) from error
