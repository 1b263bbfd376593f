"""Damage to an index or a header is refused quickly, in little memory, and with a message."""

import os

import numpy as np
import pytest

import rollreg as rr
from tests import fuzzing
from tests.helpers import ROOT, python

pytestmark = pytest.mark.slow


def test_every_format_survives_a_few_trials():
    report = python("from tests.fuzzing import main; main()", "--trials=6", cwd=ROOT)
    count = len(fuzzing.CASES)
    assert report == f"0 of {6 * count} trials failed, in {count} layouts\n"


def refuse():
    raise rr.DataError("is damaged")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("read", "failure"),
    [(lambda: np.empty(2**32), "MemoryError"), (lambda: os._exit(3), "exit 3"), (refuse, "")],
)
def test_only_a_refusal_passes(read, failure):
    found = fuzzing.failure_of(read)
    assert failure in found if failure else not found
