"""Hidden states of a policy's rollouts, and pooling them into one vector for each step."""

from typing import Any

import rollreg as rr
from rollreg_pooling import reader, sample, writer
from rollreg_pooling.pooling import main, pool_features, pool_rollout, pooled

__all__ = ["main", "pool_features", "pool_rollout", "pooled"]


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Provide the `rollouts` format."""
    return [
        rr.Format(
            name=reader.FORMAT,
            summary="A policy's token features, with a manifest",
            api=1,
            layout="a manifest.csv whose dir column names folders with a rollout.npz",
            sniff=reader.is_rollouts,
            open=reader.open_rollouts,
            check=reader.stray_rollouts,
            writer=writer.RolloutsWriter,
            sample=sample.write_sample,
        )
    ]


@rr.hookimpl
def rollreg_commands() -> list[Any]:
    """Provide the `pool` command."""
    from rollreg_pooling.command import pool

    return [pool]
