"""The HDF5 layouts: robomimic, Minari, D4RL, ALOHA, ManiSkill, and files of any other."""

import rollreg as rr
from rollreg_hdf5 import aloha, d4rl, finding, generic, maniskill, minari, robomimic, sample
from rollreg_hdf5.minari_writer import MinariWriter
from rollreg_hdf5.robomimic_writer import RobomimicWriter


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Return the formats `robomimic`, `minari`, `d4rl`, `aloha`, `maniskill` and `hdf5`."""
    return [
        rr.Format(
            name="robomimic",
            summary="robomimic, LIBERO and MimicGen: an HDF5 group for each demo",
            api=1,
            layout=robomimic.LAYOUT,
            sniff=robomimic.is_robomimic,
            splits=robomimic.list_splits,
            open=robomimic.open_robomimic,
            writer=RobomimicWriter,
            sample=sample.write_robomimic,
        ),
        rr.Format(
            name="minari",
            summary="Minari: offline RL episodes in HDF5, Arrow or Parquet",
            api=1,
            layout=minari.LAYOUT,
            sniff=minari.is_minari,
            splits=minari.list_splits,
            open=minari.open_minari,
            writer=MinariWriter,
            sample=sample.write_minari,
        ),
        rr.Format(
            name="d4rl",
            summary="D4RL: flat HDF5 arrays, with flags where episodes end",
            api=1,
            layout=d4rl.LAYOUT,
            sniff=d4rl.is_d4rl,
            open=d4rl.open_d4rl,
            sample=sample.write_d4rl,
        ),
        rr.Format(
            name="aloha",
            summary="ALOHA and ACT: an HDF5 file for each episode, with raw or JPEG cameras",
            api=1,
            layout=aloha.LAYOUT,
            sniff=aloha.is_aloha,
            splits=finding.split_folders,
            open=aloha.open_aloha,
            sample=sample.write_aloha,
        ),
        rr.Format(
            name="maniskill",
            summary="ManiSkill: an HDF5 group for each trajectory, and a JSON file",
            api=1,
            layout=maniskill.LAYOUT,
            sniff=maniskill.is_maniskill,
            open=maniskill.open_maniskill,
            check=maniskill.check_maniskill,
            sample=sample.write_maniskill,
        ),
        rr.Format(
            name="hdf5",
            summary="HDF5 files of any other layout, such as DROID's raw recordings",
            api=1,
            layout=generic.LAYOUT,
            sniff=generic.is_hdf5,
            splits=finding.split_folders,
            open=generic.open_hdf5,
            sample=sample.write_hdf5,
            priority=-2,
        ),
    ]
