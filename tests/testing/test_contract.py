"""Each check of `FormatContract` passes a sound format, and fails a faulty one."""

import inspect

import pytest

import rollreg as rr
from rollreg.testing import FormatContract
from tests.testing import faulty
from tests.testing.faulty import format_with


@pytest.fixture
def source(tmp_path):
    return faulty.write_source(tmp_path / "data")


@pytest.mark.slow
class TestSoundFormat(FormatContract):
    format = format_with()


SNIFF = "it_recognises_its_own_files_only"
PICKLE, PROCESSES = "it_pickles_without_its_data", "other_processes_read_the_same"

# The check, the fault, the message, and any further argument of the check.
FAULTS = [
    (SNIFF, {"sniff": lambda source: False}, "does not accept"),
    (SNIFF, {"sniff": lambda source: source.is_dir()}, "accepts an empty folder"),
    (SNIFF, {"sniff": lambda s: s.is_file() or faulty.has_first_file(s)}, "accepts an empty file"),
    ("specs_describe_the_data", {"column": faulty.WrongDtype}, "is not float32"),
    ("specs_describe_the_data", {"column": faulty.WrongShape}, r"is not float64 \(4097,\)"),
    ("specs_describe_the_data", {"column": faulty.LosesARow}, "miss or repeat a row"),
    ("its_meaning_fits_the_data", {"column": faulty.NamesNoField}, "are no fields"),
    ("what_it_writes_reads_back", {"column": faulty.RoleIsNotWritten}, "with the role None"),
    ("no_rows_give_empty_arrays", {"column": faulty.NeedsARow}, "with size 0"),
    ("repeated_and_unsorted_rows", {"column": faulty.SortsRows}, "Mismatched elements"),
    ("repeated_and_unsorted_rows", {"column": faulty.DropsRepeats}, "miss or repeat a row"),
    ("rows_out_of_range_are_refused", {"column": faulty.ClaimsTooMany}, "17"),
    ("rows_out_of_range_are_refused", {"column": faulty.WrapsAround}, "DID NOT RAISE"),
    ("threads_read_the_same", {"column": faulty.SharesACursor}, "Mismatched elements"),
    (PICKLE, {"column": faulty.HoldsALock}, "cannot pickle"),
    (PICKLE, {"column": faulty.HoldsTheData}, "holds the data"),
    (PICKLE, {"column": faulty.KeepsWhatItRead}, "holds what was read"),
    (PROCESSES, {"column": faulty.BoundToItsProcess}, "Mismatched elements", "fork"),
    (PROCESSES, {"column": faulty.BoundToItsProcess}, "Mismatched elements", "spawn"),
    (PROCESSES, {"column": faulty.DiesInAChild}, "the child died", "fork"),
    (PROCESSES, {"column": faulty.HangsInAChild}, "the child hangs", "fork"),
    ("the_source_is_not_touched", {"column": faulty.LeavesAnIndex}, "the source has changed"),
    ("it_reads_from_a_zip", {"column": faulty.BypassesSource}, "NotADirectoryError"),
    ("what_it_writes_reads_back", {"writer": faulty.RoundingWriter}, "with other values"),
    ("what_it_writes_reads_back", {"writer": faulty.ReturnsFolders}, "which is a folder"),
    ("its_writer_resumes", {"writer": faulty.ForgetfulWriter}, "differs from a clean run"),
]


def name_of(case):
    return "-".join([case[0], *(fault.__name__ for fault in case[1].values()), *case[3:]])


@pytest.mark.slow
@pytest.mark.parametrize("case", FAULTS, ids=name_of)
def test_a_fault_fails_its_check(source, tmp_path_factory, case):
    check, fault, message, *arguments = case
    contract = FormatContract()
    contract.format = format_with(**fault)
    if faulty.HangsInAChild in fault.values():
        contract.patience = 0.2
    test = getattr(contract, f"test_{check}")
    if "tmp_path_factory" in inspect.signature(test).parameters:
        arguments.append(tmp_path_factory)
    with pytest.raises((Exception, pytest.fail.Exception), match=message):
        test(source, *arguments)


def test_every_check_has_a_fault_that_fails_it():
    checks = {name for name in vars(FormatContract) if name.startswith("test_")}
    assert checks == {f"test_{case[0]}" for case in FAULTS}


@pytest.mark.parametrize(
    "expected", [{"roles": {"x": "state"}}, {"alignment": "arrival"}, {"names": {"x": ["elbow"]}}]
)
def test_a_meaning_that_is_not_declared_fails(source, expected):
    contract = type("Contract", (FormatContract,), {"format": format_with(), **expected})()
    with pytest.raises(AssertionError, match=r"other roles|aligned|other names"):
        contract.test_its_meaning_fits_the_data(source)


def test_a_format_that_was_registered_by_hand_is_found(source, monkeypatch):
    monkeypatch.setattr(rr.api.default_registry, "_registered", {})
    rr.register(format_with(faulty.WrongDtype))
    with pytest.raises(AssertionError, match="is not float32"):
        FormatContract().test_specs_describe_the_data(source)
