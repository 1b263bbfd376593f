"""Sending a user's function to another process, even if it is a lambda."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any


class Portable:
    """Wraps a function, so that plain pickle sends it through cloudpickle.

    Attributes:
        function: The function that a call goes to.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _restore, (cloudpickle.dumps(self.function),)


def _restore(pickled: bytes) -> Portable:
    return Portable(pickle.loads(pickled))
