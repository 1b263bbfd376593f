"""Tools for testing plugins: a format's contract, and a kernel's values and speed.

They need pytest.
"""

import pytest

pytest.register_assert_rewrite("rollreg.testing.contract", "rollreg.testing.parity")

from rollreg.testing.contract import FormatContract  # noqa: E402
from rollreg.testing.parity import assert_parity, assert_same  # noqa: E402
from rollreg.testing.timing import assert_faster  # noqa: E402

__all__ = ["FormatContract", "assert_faster", "assert_parity", "assert_same"]
