"""The HDF5 layouts of robomimic, Minari and D4RL."""

import rollreg as rr
from rollreg_hdf5 import d4rl, minari, robomimic, sample


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """The `robomimic`, `minari` and `d4rl` formats."""
    return [
        rr.Format(
            name="robomimic",
            summary="robomimic, LIBERO and MimicGen: an HDF5 group for each demo",
            api=1,
            layout=robomimic.LAYOUT,
            sniff=robomimic.is_robomimic,
            splits=robomimic.list_splits,
            open=robomimic.open_robomimic,
            sample=sample.write_robomimic,
        ),
        rr.Format(
            name="minari",
            summary="Minari: an HDF5 group for each episode",
            api=1,
            layout=minari.LAYOUT,
            sniff=minari.is_minari,
            open=minari.open_minari,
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
    ]
