"""Which rank of a distributed job a loader serves."""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

import numpy as np

from rollreg.errors import UsageError
from rollreg.support.values import whole_number

# The variables in which launchers give the rank and the number of ranks: torchrun, Open MPI, MPICH
# and srun. One launcher may run inside another, so the innermost comes first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


class Shard(NamedTuple):
    """A rank, counted from 0, and the number of ranks."""

    rank: int
    ranks: int


class Sharding:
    """What the argument `shard` of `Dataset.batches` stands for in this process."""

    def __init__(self, shard: Any) -> None:
        self.is_automatic, self._is_given = (
            isinstance(shard, str) and shard == "auto",
            shard is not None,
        )
        self._fixed = None if self.is_automatic else _checked((0, 1) if shard is None else shard)
        self._found: tuple[int, Shard] | None = None  # With the process that it was found in.

    def shard(self) -> Shard:
        """Return the shard. Until a job is found, each call looks again: it may start later."""
        if self._fixed:
            return self._fixed
        if self._found is None or self._found[0] != os.getpid():
            if (shard := _from_torch() or _from_jax() or _from_environment()) is None:
                return Shard(0, 1)
            self._found = os.getpid(), shard
        return self._found[1]

    def require_choice(self) -> None:
        """Refuse to be one of several ranks if no shard was given."""
        if self._is_given:
            return
        jobs = {"torch.distributed": _from_torch(), "JAX": _from_jax()}
        found = {name: job.ranks for name, job in jobs.items() if job} or {
            "WORLD_SIZE": _world_size()
        }
        for name, ranks in found.items():
            if ranks > 1:
                raise UsageError(
                    f"this is one of {ranks} ranks, according to {name}, and all would get the "
                    'same batches. Pass shard="auto" to give each its own, or shard=(0, 1) if each '
                    "is meant to get them all"
                )

    def require_rank(self) -> None:
        """Refuse to start if "auto" finds several ranks, but not which of them this is."""
        if self.is_automatic and self.shard() and not self._found and _world_size() > 1:
            raise UsageError(
                'shard="auto" finds WORLD_SIZE but no RANK, and torch.distributed has not started. '
                "Start it before the first batch, or pass shard=(rank, ranks)"
            )


def _checked(shard: Any) -> Shard:
    numbers = [] if isinstance(shard, str) else np.ravel(shard).tolist()
    numbers = [whole_number("shard", number) for number in numbers]
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise UsageError(
            f'shard is (rank, number of ranks), counting from 0, or "auto", not {shard!r}'
        )
    return Shard(*numbers)


def _from_torch() -> Shard | None:
    distributed = sys.modules.get("torch.distributed")  # If it is not imported, it has not started.
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return Shard(distributed.get_rank(), distributed.get_world_size())


def _from_jax() -> Shard | None:
    if (jax := sys.modules.get("jax")) is None or not _jax_has_started(jax):
        return None
    return Shard(jax.process_index(), ranks) if (ranks := jax.process_count()) > 1 else None


def _jax_has_started(jax: Any) -> bool:
    """Return whether JAX may be asked for its processes.

    Asking starts its backends, after which the program could no longer set up its job.
    """
    if (bridge := sys.modules.get("jax._src.xla_bridge")) and bridge.backends_are_initialized():
        return True  # On a TPU pod, that is all that it takes.
    if hasattr(getattr(jax, "distributed", None), "is_initialized"):
        return bool(jax.distributed.is_initialized())
    internal = sys.modules.get("jax._src.distributed")  # Before JAX 0.5.
    return internal.global_state.client is not None if internal else hasattr(jax, "process_count")


def _from_environment() -> Shard | None:
    # The script of `sbatch` runs once, though it is told how many tasks the job may have.
    is_batch_script = "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
    for rank_name, ranks_name in _LAUNCHERS:
        rank, ranks = os.environ.get(rank_name), os.environ.get(ranks_name)
        if not rank or not ranks or (is_batch_script and ranks_name == "SLURM_NTASKS"):
            continue
        try:
            shard = _checked((int(rank), int(ranks)))
        except ValueError:
            raise UsageError(
                f'shard="auto" needs a {rank_name} from 0 and below {ranks_name}, '
                f"not {rank} of {ranks}"
            ) from None
        # A trainer may start its own ranks within one task of an outer launcher.
        return shard if rank_name == "RANK" or shard.ranks >= max(2, _world_size()) else None
    return None


def _world_size() -> int:
    text = os.environ.get("WORLD_SIZE", "").strip()
    return int(text) if text.isdecimal() else 1
