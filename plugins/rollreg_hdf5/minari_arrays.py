"""Which of Minari's arrays each field is written to."""

from collections.abc import Mapping

import rollreg as rr
from rollreg.codecs import stored_formats
from rollreg_hdf5 import minari_spaces, writing
from rollreg_hdf5.choosing import ChosenFields, keys_of
from rollreg_hdf5.minari_spaces import SPACES
from rollreg_hdf5.trees import top_level
from rollreg_hdf5.writing import PlannedArray


def plan_arrays(data: rr.Dataset, chosen: ChosenFields) -> list[PlannedArray]:
    """Return the arrays of an episode's group, for a dataset of whole transitions."""
    specs, roles = data.specs, data.roles
    # Minari's own observations may include the instruction.
    told = [f for f in roles.having("instruction") if top_level(f) == "observations"]
    observed = [*roles.observations, *(field for field in told if roles.next_of(field))]
    arrays = [
        PlannedArray(f"observations/{key}".rstrip("/"), field, roles.next_of(field))
        for field, key in keys_of(observed, chosen.observation).items()
    ]
    arrays += [
        PlannedArray(f"actions/{key}".rstrip("/"), field)
        for field, key in keys_of(roles.actions, chosen.action).items()
    ]
    for path, role in (
        ("rewards", "reward"),
        ("terminations", "terminal"),
        ("truncations", "timeout"),
    ):
        if field := roles.one(role) or "":
            as_scalar = rr.Spec((), specs[field].dtype) if specs[field].shape else None
            arrays.append(PlannedArray(path, field, converted=as_scalar))
    placed = {name for a in arrays if not a.converted for name in (a.field, a.final_row)}
    twins = {field: writing.next_field(data, field) for field in specs if field not in placed}
    return arrays + [
        PlannedArray(f"infos/{field.removeprefix('infos/')}", field, twin)
        for field, twin in twins.items()
        if field not in twins.values()
    ]


def refusals_of(data: rr.Dataset, *, has_constant_reward: bool) -> list[str]:
    """Return what Minari needs and the fields lack, each with the way out."""
    specs, roles = data.specs, data.roles
    lacking = {
        "observations: name them with observation=, or -w observation=FIELDS": (
            not roles.observations
        ),
        "actions: name them with action=, or -w action=FIELDS": not roles.actions,
        "rewards, one number a step: name them with reward=, or give every step the same with "
        "-w reward=0": not roles.one("reward") and not has_constant_reward,
    }
    refusals = [f"Minari needs {what}" for what, is_lacking in lacking.items() if is_lacking]
    for field in (*roles.observations, *roles.actions):
        spec = specs[field]
        if spec.varies or spec.dtype.kind == "c" or (spec.kind == "text" and spec.shape):
            refusals.append(f"no Gymnasium space holds {field!r}, which is {spec}: leave it out")
        if (twin := roles.next_of(field)) and specs[twin] != spec:
            refusals.append(f"{field!r} and {twin!r} are one array in Minari: map them alike")
    return refusals


def keeping_jpeg(
    arrays: list[PlannedArray], specs: Mapping[str, rr.Spec], splits: rr.Splits
) -> list[PlannedArray]:
    """Store the source's JPEG files as they are, if it has any.

    Minari has one switch for every space that it takes for an image, so other frames then become
    PNG files, which it opens alike. That works only for grey (H, W) and colour (H, W, 3).
    """
    images = [
        array
        for array in arrays
        if top_level(array.path) in SPACES and minari_spaces.is_image(specs[array.field])
    ]
    as_files = all(specs[array.field].shape[2:] in ((), (3,)) for array in images) and any(
        stored_formats(splits.values(), array.field) == {"jpeg"} for array in images
    )
    return [array._replace(encoded=as_files and array in images) for array in arrays]
