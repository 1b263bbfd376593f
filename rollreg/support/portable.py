"""Values that need care on their way to another process: lambdas and secrets."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any


class Secret(str):
    """Text such as a password. Its `repr` hides it, and `Shared` never saves it to a file."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "'***'"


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
