"""Whose fault an error is."""

import errno
import os
import pickle
import urllib.error
import zipfile

import pytest

import rollreg as rr
from rollreg.errors import MachineError, PluginError
from rollreg.sources.blame import blamed, blaming, is_data_fault


def system(code):
    return OSError(code, os.strerror(code))


def http(status):
    return urllib.error.HTTPError("http://127.0.0.1/x", status, "", {}, None)


def raised(call):
    with pytest.raises((AttributeError, TypeError)) as info:
        call()
    return info.value


def wrapped(outer, inner):
    outer.__cause__ = inner
    return outer


@pytest.mark.parametrize(
    ("error", "own", "foreign"),
    [
        *((system(code), MachineError, MachineError) for code in (errno.EMFILE, errno.ENOMEM)),
        *((system(code), MachineError, MachineError) for code in (errno.EIO, errno.EACCES)),
        (TimeoutError(), MachineError, MachineError),
        (http(503), MachineError, MachineError),
        (wrapped(ValueError("bad file"), system(errno.ESTALE)), MachineError, MachineError),
        (wrapped(rr.DataError("bad file"), system(errno.EIO)), MachineError, MachineError),
        (wrapped(OSError("read failed"), rr.FetchError("down")), rr.FetchError, rr.FetchError),
        (MemoryError(), MemoryError, MemoryError),
        (http(410), rr.DataError, rr.DataError),
        (system(errno.ENOENT), rr.DataError, rr.DataError),
        (OSError("image file is truncated"), rr.DataError, rr.DataError),
        (zipfile.BadZipFile(), rr.DataError, rr.DataError),
        (KeyError("obs"), rr.DataError, rr.DataError),
        (TypeError(), rr.DataError, PluginError),
        (raised(lambda: [].get), rr.DataError, PluginError),
        (raised(lambda: os.reorder_depth), PluginError, PluginError),
        (raised(lambda: setattr(object(), "reorder_depth", 1)), PluginError, PluginError),
        (raised(lambda: os.getcwd(threads=1)), PluginError, PluginError),
        (raised(lambda: system()), PluginError, PluginError),
        (NameError("nq"), PluginError, PluginError),
        (rr.UsageError("wrong option"), rr.UsageError, rr.UsageError),
    ],
)
def test_each_error_gets_its_verdict(error, own, foreign):
    for plugin, expected in ((None, own), ("the format 'lab'", foreign)):
        verdict = blamed(error, "a.bin", "is odd", plugin=plugin)
        assert type(verdict) is expected
        assert is_data_fault(verdict) == (expected is rr.DataError)
        assert str(pickle.loads(pickle.dumps(verdict))) == str(verdict)


def test_a_bug_is_shown_with_its_plugin_and_traceback():
    pattern = r"(?s)the format 'lab' has a bug: NameError.*a\.bin.*test_blame\.py"
    with pytest.raises(PluginError, match=pattern), blaming("a.bin", "", plugin="the format 'lab'"):
        eval("nq.load")


def test_a_list_of_faults_takes_no_failure_of_the_machine():
    with pytest.raises(MachineError, match=r"a\.bin: .*ulimit"), rr.FaultList().catch():
        raise rr.DataError("unreadable", "a.bin") from system(errno.EMFILE)


@pytest.mark.parametrize("call", ["open", "pread", "stat"])
def test_a_source_that_the_machine_cannot_read(tmp_path, monkeypatch, call):
    def fail(*arguments):
        raise system(errno.EIO)

    (tmp_path / "file").write_bytes(b"sound")
    file = rr.locate(tmp_path / "file")
    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        with pytest.raises(MachineError, match="file: cannot") as info:
            _ = file.size, file.read_bytes()
    assert info.value.errno == errno.EIO
