"""Running a command in a forked child, to which something happens at a chosen moment.

A moment is a file-system event: an open, fsync, rename, mkdir or delete. The forks come from one
warm process, since starting Python for each would take ten times as long.
"""

import errno
import itertools
import os
import pickle
import resource
import signal
import sys
import tempfile
import traceback
from typing import NamedTuple

from click.testing import CliRunner

from rollreg.cli.main import main

_EVENTS = {"open", "os.fsync", "os.rename", "os.mkdir", "os.remove", "os.rmdir"}


class Outcome(NamedTuple):
    code: int
    output: str = ""
    events: int = 0


def nothing(moment, count, event, arguments):
    pass


def kill(moment, count, event, arguments):
    if count == moment:
        os.kill(os.getpid(), signal.SIGKILL)


def ctrl_c(moment, count, event, arguments):
    if count == moment:
        os.kill(os.getpid(), signal.SIGINT)


def full_disk(moment, count, event, arguments):
    """From the moment on, nothing can be created or synced. Files can still be deleted."""
    creates = event == "open" and arguments[2] & os.O_CREAT
    if count >= moment and (creates or event in ("os.mkdir", "os.fsync")):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def size_limit(size, count, event, arguments):
    """The kernel cuts writes short, as a full disk does, even those of compiled libraries."""
    if count == 0:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def warm_up(command):
    assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0


def run(command, mishap=nothing, moment=0):
    with tempfile.TemporaryFile() as channel:
        if (child := os.fork()) == 0:
            try:
                pickle.dump(_in_the_child(command, mishap, moment), channel)
                channel.flush()
            finally:
                os._exit(0)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            return Outcome(code)
        channel.seek(0)
        return pickle.load(channel)


def _in_the_child(command, mishap, moment):
    counter, fsync = itertools.count(), os.fsync
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def audited_fsync(descriptor):
        sys.audit("os.fsync", descriptor)
        fsync(descriptor)

    def hook(event, arguments):
        if event in _EVENTS:
            mishap(moment, next(counter), event, arguments)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.fsync = audited_fsync
    sys.addaudithook(hook)
    try:
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        return Outcome(result.exit_code, result.output, next(counter))
    except BaseException:
        return Outcome(99, traceback.format_exc())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
