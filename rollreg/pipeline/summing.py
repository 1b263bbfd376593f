"""Whether a robot can repeat the transforms of a field that `resample` has summed afterwards.

Training sums mapped steps. A robot has only the sum, so it has to map or undo that.
"""

import numpy as np

from rollreg.pipeline.nodes import Node, in_order
from rollreg.pipeline.step_nodes import Map
from rollreg.spec import is_float
from rollreg.transforms.base import Transform
from rollreg.transforms.normalize import Normalize
from rollreg.transforms.reshape import Reshape
from rollreg.transforms.selecting import SelectDims
from rollreg.transforms.values import Binarize, Cast, Clip, PadTo


def nonlinear_transforms(node: Node) -> list[Transform]:
    """Return those of a field's transforms that give another result on a sum of its steps."""
    maps = (part for part in in_order([node]) if isinstance(part, Map))
    return [each for part in maps for each in part.transforms if not _is_linear(each)]


def undoes_a_sum(transform: Transform) -> bool:
    """Return whether `undo` is right for a sum of a nonlinear transform's results."""
    if isinstance(transform, Normalize):
        return not transform.center.any()
    return isinstance(transform, Binarize | Cast | Clip | SelectDims)


def _is_linear(transform: Transform) -> bool:
    if isinstance(transform, Normalize):
        return not transform.center.any() and bool(np.isinf(transform.limit).all())
    if isinstance(transform, SelectDims):
        return not transform.fill
    if isinstance(transform, Cast):
        return is_float(transform.dtype)
    return isinstance(transform, PadTo | Reshape)
