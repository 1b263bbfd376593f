"""Frames that OpenGL rendered bottom row first, which only robomimic's layout has a mark for."""

from collections.abc import Mapping, Sequence
from typing import Any

import rollreg as rr
from rollreg.transforms import Apply, Flip

MARK, UPSIDE_DOWN, UPRIGHT = "macros_image_convention", "opengl", "opencv"
UNDECIDED = "upside_down_in_source"
"""The key of the metadata that lists those fields, unless the reader was told what to do."""


class UpsideDownFrames:
    """Finds the cameras of demos that are so marked, and does with them what the user chose.

    Args:
        demos: Each has its file's mark among its values, unless all files have the same.
        meta: The attributes that all files share.
        choice: "flip", "keep", or None to refuse converting them.
        source: What errors name.
    """

    def __init__(
        self,
        demos: Sequence[rr.Tree],
        meta: Mapping[str, Any],
        choice: str | None,
        source: rr.Source,
    ) -> None:
        if choice not in (None, "flip", "keep"):
            raise rr.UsageError(f"upside_down is 'flip' or 'keep', not {choice!r}")
        sound = [demo for demo in demos if not demo.damaged]
        marked = [
            demo for demo in sound if str(demo.values.get(MARK, meta.get(MARK))) == UPSIDE_DOWN
        ]
        cameras = {n for d in marked for n, array in d.arrays.items() if array.spec.kind == "image"}
        self._cameras, self._choice, self._source = sorted(cameras), choice, source
        if cameras and len(marked) < len(sound) and choice != "keep":
            raise rr.DataError(
                "only some of these files store their frames upside down: open the two kinds "
                'separately, or pass upside_down="keep"',
                source,
            )

    def refusals(self) -> list[rr.Refusal]:
        """Return for each camera the refusal to convert it as it is, unless the user chose."""
        return [
            rr.Refusal(
                f"{self._source}: the frames of {name!r} are stored upside down, and other formats "
                'have no mark for that. Pass upside_down="flip" to turn all cameras, or "keep" '
                "(-o upside_down=flip)",
                ["convert"],
                name,
                unless_mapped=(Flip, Apply),
                unless_to=["robomimic"],
            )
            for name in self._cameras
            if self._choice is None
        ]

    def settle(self, data: rr.Dataset) -> rr.Dataset:
        """Return the dataset with its frames flipped, or with those that are not listed."""
        cameras = [name for name in self._cameras if name in data.specs]
        if not cameras or self._choice == "keep":
            return data
        if self._choice is None:
            return data.with_meta(**{UNDECIDED: cameras})
        flipped = data.map({name: rr.transform("flip") for name in cameras})
        return flipped.with_meta(**{MARK: UPRIGHT})


def with_true_mark(data: rr.Dataset) -> rr.Dataset:
    """Return a dataset that is to be written, marked as upright if the user has flipped it."""
    if UNDECIDED not in data.meta:
        return data
    try:
        data.view.require_allowed("convert")
    except rr.UsageError:
        return data.drop_meta(UNDECIDED)
    return data.drop_meta(UNDECIDED).with_meta(**{MARK: UPRIGHT})
