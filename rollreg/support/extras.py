"""Optional dependencies."""

import importlib
from typing import Any

from rollreg.errors import MissingExtraError


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which of rollreg's extras installs it.

    Args:
        module: The module's full name, such as "pyarrow.parquet".
        extra: The extra that brings it, such as "lerobot".

    Returns:
        The module.

    Raises:
        MissingExtraError: It cannot be imported.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module}, which could not be imported ({error}). Install it with "
            f'`pip install "rollreg[{extra}]"`, or in a clone `pip install ".[{extra}]"`'
        ) from error
