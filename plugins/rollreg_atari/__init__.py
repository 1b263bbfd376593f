"""Atari data for behaviour cloning: DQN Replay checkpoints, and the ncps sequences."""

import rollreg as rr
from rollreg_atari import replay, sample, sequences
from rollreg_atari.cloning import AtariCloningDataset, sample_sequences, toy_batch
from rollreg_atari.experts import (
    fetch_expert_traj,
    fetch_expert_traj_cnn,
    fetch_expert_traj_regular,
    get_data_smallsize,
    get_test_dataset,
)
from rollreg_atari.offline import OfflineDataset, expert_batch

__all__ = [
    "AtariCloningDataset",
    "OfflineDataset",
    "expert_batch",
    "fetch_expert_traj",
    "fetch_expert_traj_cnn",
    "fetch_expert_traj_regular",
    "get_data_smallsize",
    "get_test_dataset",
    "sample_sequences",
    "toy_batch",
]


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Provide the `dqn-replay` and `atari-sequences` formats."""
    return [
        rr.Format(
            name="dqn-replay",
            summary="DQN Replay: gzipped checkpoints of a replay buffer",
            api=1,
            layout=replay.LAYOUT,
            sniff=replay.is_replay,
            open=replay.open_replay,
            sample=sample.write_replay,
        ),
        rr.Format(
            name="atari-sequences",
            summary="ncps's Atari sequences: an npz file for each",
            api=1,
            layout=sequences.LAYOUT,
            sniff=sequences.is_sequences,
            splits=sequences.list_splits,
            open=sequences.open_sequences,
            check=sequences.stray_files,
            sample=sample.write_sequences,
        ),
    ]
