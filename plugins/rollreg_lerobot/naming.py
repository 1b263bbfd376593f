"""The names that fields get in a LeRobot dataset."""

import rollreg as rr
from rollreg_lerobot.info import COUNTERS, LANGUAGE_EVENTS, LANGUAGE_PERSISTENT, TASK, TIMESTAMP

_RESERVED = (TASK, TIMESTAMP, *COUNTERS, LANGUAGE_PERSISTENT, LANGUAGE_EVENTS)


def feature_name(field: str) -> str:
    """Return the name under which a field reads back: its own, if LeRobot allows that."""
    return f"source.{field}" if field in _RESERVED else field.replace("/", ".")


def column_name(name: str, spec: rr.Spec) -> str:
    """Return what LeRobot calls the field that reads back in rollreg under `name`.

    Its trainer stacks every `observation.` feature into a tensor, so no text may be among them.
    """
    return f"source.{name}" if spec.kind == "text" and name.startswith("observation.") else name
