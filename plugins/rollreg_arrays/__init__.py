"""Plain arrays: npz files, and rollreg's own store for shuffled training."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import rollreg as rr
from rollreg.support import toy_episodes
from rollreg_arrays import flat_npz, npz_reader, npz_writer, packed_reader, packed_writer, pickled


def _write_sample(format: str, folder: Path) -> None:
    data = rr.from_episodes(toy_episodes(), kinds={"depth": "image"})
    rr.convert(data.with_roles({"action": "action:delta"}), folder, format)


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Return the formats `npz`, `flat-npz`, `pickle` and `packed`."""
    return [
        rr.Format(
            name="npz",
            summary="Arrays that numpy saved: an npz file for each episode, or one for all",
            api=1,
            layout="an .npz file, a folder of them, or folders with one each",
            generic=True,
            sniff=npz_reader.is_npz,
            splits=npz_reader.list_splits,
            open=npz_reader.open_npz,
            check=npz_reader.check_npz,
            writer=npz_writer.NpzWriter,
            sample=partial(_write_sample, "npz"),
        ),
        rr.Format(
            name="flat-npz",
            summary="One npz with episodes end to end: OGBench, Stable Baselines, imitation",
            api=1,
            layout="one .npz file whose terminals, episode_starts or indices mark several episodes",
            sniff=flat_npz.is_flat_npz,
            splits=flat_npz.list_splits,
            open=flat_npz.open_flat_npz,
            sample=flat_npz.write_sample,
        ),
        rr.Format(
            name="pickle",
            summary="Pickled lists of episodes or steps, read without running their code",
            api=1,
            layout="a .pkl file, an .npy file of objects, or a folder of either",
            priority=-2,
            sniff=pickled.is_pickle,
            splits=pickled.list_splits,
            open=pickled.open_pickle,
            sample=pickled.write_sample,
        ),
        rr.Format(
            name="packed",
            summary="rollreg's own store, for fast shuffled training",
            api=1,
            layout="rollreg's packed.json, here or in a folder for each split",
            sniff=packed_reader.is_packed,
            splits=packed_reader.list_splits,
            open=packed_reader.open_packed,
            check=packed_reader.check_packed,
            writer=packed_writer.PackedWriter,
            sample=partial(_write_sample, "packed"),
        ),
        replace(rr.Recorder.format, sample=partial(_write_sample, "recording")),
    ]
