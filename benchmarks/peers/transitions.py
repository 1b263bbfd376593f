"""Shuffled batches of 256 small transitions out of a million, beside cpprb and TorchRL.

    benchmarks/peers/environments.sh cpprb torchrl
    python -m benchmarks.peers.transitions cpprb

Both tools hold the transitions in memory and draw with replacement, which is their fastest way.
rollreg maps a `packed` store, and visits each transition once in an epoch.
"""

import tempfile
from functools import partial

import numpy as np

from benchmarks.peers import race

COUNT, EPISODE, BATCH = 1_000_000, 1000, 256


def transitions():
    """Return HalfCheetah's fields. The reward is the row's number."""
    rng = np.random.default_rng(0)
    widths = {"observation": 17, "next_observation": 17, "action": 6}
    arrays = {name: rng.random((COUNT, width), np.float32) for name, width in widths.items()}
    return arrays | {"reward": np.arange(COUNT, dtype="f4"), "terminal": rng.random(COUNT) < 0.01}


def sampling(buffer):
    while True:
        yield buffer.sample(BATCH)


def cpprb_tunings(arrays):
    from cpprb import ReplayBuffer

    layout = {name: {"shape": a.shape[1:] or 1, "dtype": a.dtype} for name, a in arrays.items()}
    buffer = ReplayBuffer(COUNT, layout)
    buffer.add(**arrays)
    return {"ReplayBuffer": partial(sampling, buffer)}


def torchrl_tunings(arrays):
    import torch
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}

    def batches(content, prefetch=None):
        buffer = ReplayBuffer(storage=LazyTensorStorage(COUNT), batch_size=BATCH, prefetch=prefetch)
        buffer.extend(content)
        return sampling(buffer)

    torch.set_num_threads(1)  # A batch is too small to share among threads.
    return {
        "a TensorDict": partial(batches, TensorDict(tensors, [COUNT])),
        "a TensorDict, prefetched": partial(batches, TensorDict(tensors, [COUNT]), race.CPUS),
        "a dict of tensors": partial(batches, tensors),
    }


TOOLS = {"cpprb": cpprb_tunings, "torchrl": torchrl_tunings}


def main():
    arguments, arrays = race.parser(__doc__, TOOLS).parse_args(), transitions()
    if arguments.serve:
        race.serve(TOOLS[arguments.tool](arrays), BATCH, arguments)
        return
    import rollreg as rr
    from rollreg.columns import ArrayColumn

    columns = {name: ArrayColumn(array) for name, array in arrays.items()}
    with tempfile.TemporaryDirectory() as folder:
        rr.convert(rr.Dataset(columns, [EPISODE] * (COUNT // EPISODE)), folder, "packed")
        race.race(
            f".venv-peer-{arguments.tool}",
            rr.open(folder),
            BATCH,
            arguments,
            rows_of=lambda batch: batch["reward"].astype(int).ravel(),
        )


if __name__ == "__main__":
    main()
