"""Fails a test that reaches for another machine, before anything is looked up or sent.

It sees Python's sockets in the tests' own process. Child processes and native clients are held to
loopback by the environment that `conftest.py` and the mock servers give them.
"""

import ipaddress

import pytest

_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname"}
_CONTACTS = {"socket.connect", "socket.sendto"}


def refuse_other_hosts(event, arguments):
    """An audit hook. What `pytest.fail` raises is no `Exception`, so no client retries it."""
    if event in _LOOKUPS:
        host = arguments[0]
    elif event in _CONTACTS and isinstance(arguments[1], tuple):  # Else a Unix socket's path.
        host = arguments[1][0]
    else:
        return
    if not _is_loopback(host.decode() if isinstance(host, bytes) else host):
        pytest.fail(f"tests talk only to loopback, and this one reached for {host!r}")


def _is_loopback(host):
    try:
        return host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
