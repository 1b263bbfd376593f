"""Turning the lists and dicts of a pickle into named arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import rollreg as rr
from rollreg_arrays.pickled_lists import has_fields, lists_episodes

_MAX_DEPTH = 16
# A pickle can refer to one value many times. So it may unpack to only this many times its size.
_MAX_GROWTH, _UNCHECKED_BYTES = 50, 1 << 24
_BYTES_PER_ITEM = 64
_SINGLE_VALUES = (bool, int, float, str, bytes, np.generic, type(None))


class Flattened:
    """The arrays and single values in a pickle's content, by their paths.

    A list of episodes gives paths such as `episode_0/obs`. A dict for each step gives an array for
    each key.

    Args:
        content: What was unpickled.
        file: The pickle.
        layout: "episodes" or "episode", if the user has said what a list of dicts is.

    Attributes:
        arrays: Those that have rows. Text has numpy's dtype for it.
        values: Single numbers and texts.
        unread: The reason for each value that is neither.

    Raises:
        DataError: It is nested too deeply, or would unpack to far more than its size.
    """

    def __init__(self, content: Any, file: rr.Source, layout: str | None) -> None:
        self.arrays: dict[str, rr.Array] = {}
        self.values: dict[str, Any] = {}
        self.unread: dict[str, str] = {}
        self._file, self._budget = file, _UNCHECKED_BYTES + _MAX_GROWTH * file.size
        self._layout = layout
        self._add(content, (), may_be_episodes=layout != "episode")

    def _has_episodes(self, items: Sequence[Any]) -> bool:
        are_dicts = bool(items) and all(isinstance(item, Mapping) for item in items)
        return lists_episodes(items) or (are_dicts and self._layout == "episodes")

    def _spend(self, size: int, path: Sequence[str]) -> None:
        self._budget -= size
        if self._budget < 0 or len(path) > _MAX_DEPTH:
            limits = f"{_MAX_GROWTH} times its size, or to over {_MAX_DEPTH} levels"
            raise rr.DataError(f"unpacks to over {limits}, which are the limits", self._file)

    def _add(self, value: Any, path: tuple[str, ...], *, may_be_episodes: bool) -> None:
        self._spend(_BYTES_PER_ITEM, path)
        if isinstance(value, np.ndarray) and (value.dtype.hasobject or not value.ndim):
            self._spend(_BYTES_PER_ITEM * value.size, path)
            value = value.tolist()
        if isinstance(value, Mapping):
            may_be_episodes &= not has_fields(value)
            for key, item in value.items():
                # RLDS's examples have their steps under this key, which is no part of the names.
                inner = path if key == "steps" and isinstance(item, list) else (*path, str(key))
                self._add(item, inner, may_be_episodes=may_be_episodes)
        elif isinstance(value, _SINGLE_VALUES):
            self.values["/".join(path)] = value.item() if isinstance(value, np.generic) else value
        elif isinstance(value, list | tuple) and may_be_episodes and self._has_episodes(value):
            for number, item in enumerate(value):
                self._add(item, (*path, f"episode_{number}"), may_be_episodes=False)
        elif isinstance(value, np.ndarray):
            self._keep(value, path)
        elif isinstance(value, list | tuple):
            self._add_steps(value, path)
        else:
            self.unread["/".join(path)] = f"is a {type(value).__name__}"

    def _add_steps(self, steps: Sequence[Any], path: tuple[str, ...]) -> None:
        """Stack a value for each step, or each key of a dict for each step."""
        self._spend(_BYTES_PER_ITEM * len(steps) // 8, path)
        if steps and all(isinstance(step, Mapping) for step in steps):
            for key in dict.fromkeys(key for step in steps for key in step):
                if all(key in step for step in steps):
                    self._add_steps([step[key] for step in steps], (*path, str(key)))
                else:
                    self.unread["/".join((*path, str(key)))] = "only some steps have this key"
        elif not all(step is None for step in steps):
            self._spend(self._size(steps, path), path)
            try:
                array = np.array(steps)
            except ValueError:
                array = np.empty(0, object)
            # numpy makes text of numbers that are mixed with texts.
            is_mixed = array.dtype.kind in "US" and not all(
                isinstance(item, str | bytes) for item in np.array(steps, object).flat
            )
            if array.dtype.hasobject or is_mixed:
                self.unread["/".join(path)] = "its steps are not numbers or texts of one shape"
            else:
                self._keep(array, path)

    def _size(self, value: Any, path: tuple[str, ...]) -> int:
        """Return about the bytes of the array that nested lists would make."""
        if not isinstance(value, list | tuple):
            return 4 * len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 8)
        self._spend(len(value), path)
        return len(value) * max((self._size(item, (*path, "")) for item in value), default=0)

    def _keep(self, array: rr.Array, path: tuple[str, ...]) -> None:
        self._spend(array.nbytes, path)
        if array.dtype.kind == "S":
            array = np.char.decode(array, "utf-8", "surrogateescape")
        if len(array) and array.itemsize:
            self.arrays["/".join(path) or "features"] = array
