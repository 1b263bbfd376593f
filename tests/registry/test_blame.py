"""While sniffing and opening, only a fault of the data is called one."""

import errno

import numpy as np
import pytest

import rollreg as rr
from rollreg.errors import MachineError, PluginError
from tests.helpers import truncate
from tests.registry.lab import is_lab, lab, write_lab


@pytest.fixture
def data(tmp_path):
    return write_lab(tmp_path / "data")


def registry_of(*formats):
    registry = rr.Registry(discover=False)
    for format in formats:
        registry.register(format)
    return registry


def raising(error):
    def function(source):
        raise error

    return function


@pytest.mark.parametrize("role", ["open", "splits"])
@pytest.mark.parametrize("error", [NameError("nmupy"), AttributeError("shpae")], ids=repr)
def test_a_slip_in_a_plugin_is_its_bug_with_the_traceback(data, role, error):
    with pytest.raises(PluginError, match=r"(?s)the format 'lab' has a bug.*test_blame\.py"):
        registry_of(lab(**{role: raising(error)})).open(data)


@pytest.mark.parametrize("role", ["sniff", "open", "splits"])
def test_a_failure_of_the_machine_is_no_fault_of_the_data(data, role):
    failing = lab(**{role: raising(OSError(errno.EMFILE, "Too many open files"))})
    with pytest.raises(MachineError, match="Too many open files"):
        registry_of(failing, lab("other", generic=True)).open(data)


def test_a_closed_folder_matters_only_if_no_format_fits(data):
    nosy = lab("nosy", sniff=raising(PermissionError(errno.EACCES, "Permission denied")))
    assert registry_of(nosy, lab()).open(data).origin.format == "lab"
    with pytest.raises(MachineError, match="Permission denied"):
        registry_of(nosy).open(data)


def test_a_neighbour_that_cannot_be_read_does_not_hide_the_hint(data):
    def sniff(source):
        if source.name == "closed":
            raise OSError(errno.EIO, "Input/output error")
        return is_lab(source)

    (data.parent / "closed").mkdir()
    with pytest.raises(rr.FormatError, match=rf"Did you mean {data} \(lab\)"):
        registry_of(lab(sniff=sniff)).open(data.parent)


def test_a_lower_priority_is_asked_only_if_nothing_else_fits(data):
    asked = []
    last = lab("last", sniff=lambda source: asked.append(source) or True, priority=-2)
    assert registry_of(last, lab(generic=True)).open(data).origin.format == "lab"
    assert not asked
    assert registry_of(last).open(data).origin.format == "last"


def test_skipping_lists_the_episodes_that_cannot_be_opened(tmp_path):
    (folder := tmp_path / "runs").mkdir()
    for number in range(3):
        np.savez(folder / f"{number}.npz", action=np.full(4, number))
    truncate(folder / "1.npz")
    assert len(rr.open(folder).episodes) == 3
    for data in (rr.open(folder, on_error="skip"), rr.open_splits(folder, on_error="skip")):
        assert data[:]["action"].tolist() == [0] * 4 + [2] * 4
        assert list(data.unread) == ["1"]
        assert "1.npz: truncated" in data.unread["1"]
    with pytest.raises(rr.UsageError, match="on_error"):
        rr.open(folder, on_error="ignore")
