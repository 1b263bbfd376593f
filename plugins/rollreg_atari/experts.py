"""The functions of the behaviour-cloning script that rollreg replaces, under their own names."""

import random
from functools import cache
from pathlib import Path
from typing import Any

import rollreg as rr
from rollreg.support import require, unknown_name, whole_number
from rollreg_atari import sequences
from rollreg_atari.cloning import SCALED, game_folder, states_and_actions
from rollreg_atari.offline import OfflineDataset, expert_batch

_SEQUENCES_TO_DRAW_FROM = 30_000


@cache
def _default_dataset() -> OfflineDataset:
    return OfflineDataset("Pong", 200_000, 0.9, framestack=1, shuffle=True)


def fetch_expert_traj_regular(
    size: int, *, dataset: OfflineDataset | None = None
) -> tuple[rr.Array, rr.Array]:
    """Return the next training batch, with each state's first frame as a vector.

    Args:
        size: The number of samples, which may be written like `1e4`.
        dataset: Where to take them from. By default it is
            `OfflineDataset("Pong", 200000, 0.9, framestack=1, shuffle=True)`, which the first call
            opens in the current folder, and later calls go on with.

    Returns:
        States uint8 (size, 7056), and actions (size,).

    Raises:
        DataError: If the default dataset is needed, and `Pong/` is missing or too short.
    """
    return expert_batch(dataset or _default_dataset(), size, flatten=True)


def fetch_expert_traj_cnn(
    size: int, *, dataset: OfflineDataset | None = None
) -> tuple[rr.Array, rr.Array]:
    """Return the next training batch, with each state as a stack of frames.

    The arguments and errors are those of `fetch_expert_traj_regular`, and the two share their
    default dataset.

    Returns:
        States uint8 (size, 1, 84, 84), and actions (size,). With a `dataset` of your own, the
        second axis is its `framestack`.
    """
    return expert_batch(dataset or _default_dataset(), size)


def get_test_dataset(size: int) -> tuple[Any, Any]:
    """Generate `size` samples, as a smoke test for training code. `torch.manual_seed` fixes them.

    Returns:
        The tensors `torch.rand(size, 6)`, and each row's sum as int64.

    Raises:
        MissingExtraError: If torch is not installed. `toy_batch` needs only numpy.
    """
    states = require("torch", "torch").rand(whole_number("size", size), 6)
    return states, states.sum(dim=1).long()


def fetch_expert_traj(
    size: int, args: Any, *, dataset: OfflineDataset | None = None
) -> tuple[Any, Any]:
    """Return the next training batch, in the form that a script's arguments ask for.

    Args:
        size: The number of samples.
        args: Parsed arguments. If `args.test` is "true", the result is `get_test_dataset`'s.
            Otherwise `args.platform` is "sklearn" for `fetch_expert_traj_regular`, or "nn". Then
            `args.nn_type` is "ffn" for the same, or "cnn" for `fetch_expert_traj_cnn`.
        dataset: As for `fetch_expert_traj_regular`.

    Raises:
        UsageError: If `args.platform` or `args.nn_type` is missing, or has another value.
    """
    if getattr(args, "test", None) == "true":
        return get_test_dataset(size)
    is_network = _choice(args, "platform", ("sklearn", "nn")) == "nn"
    if is_network and _choice(args, "nn_type", ("ffn", "cnn")) == "cnn":
        return fetch_expert_traj_cnn(size, dataset=dataset)
    return fetch_expert_traj_regular(size, dataset=dataset)


def _choice(args: Any, name: str, choices: tuple[str, ...]) -> str:
    value = getattr(args, name, None)
    if value not in choices:
        raise unknown_name(f"args.{name}", value, choices)
    return str(value)


def get_data_smallsize(
    size: int, args: Any, *, root: rr.Location = Path()
) -> tuple[rr.Array, rr.Array]:
    """Return all the steps of some random training sequences of Breakout, as numpy arrays.

    Python's global `random` draws them from the first 30,000, or from as many as there are. Only
    the files that are drawn are opened.

    Args:
        size: Unused.
        args: Parsed arguments. `int(args.data_size)` is the number of sequences. If
            `args.platform` is "sklearn", each state is flattened in C, H, W order.
        root: The folder that holds `data_atari_seq/breakout/`.

    Returns:
        States float32 (steps, 4, 84, 84) from 0 to 1, and actions (steps,).

    Raises:
        DataError: If there are no such sequences, or one that was drawn is damaged.
        UsageError: If `args.data_size` is not from 1 to the number of sequences.
    """
    folder = game_folder(root, "breakout")
    files = sequences.list_files(folder, "train")[:_SEQUENCES_TO_DRAW_FROM]
    try:
        count = int(args.data_size)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise rr.UsageError(f"args.data_size must be a number of sequences: {error}") from error
    if not 1 <= count <= len(files):
        raise rr.UsageError(
            f"args.data_size must be from 1 to the {len(files)} sequences in {folder}, not {count}"
        )
    drawn = sequences.open_files(random.sample(files, count)).map(SCALED)
    return states_and_actions(drawn, flatten=getattr(args, "platform", None) == "sklearn")
