"""The events are raised by hand, so that nothing is sent even if the guard is broken."""

import sys

import pytest


@pytest.mark.parametrize(
    ("event", "arguments"),
    [
        ("socket.getaddrinfo", ("example.invalid", 443)),
        ("socket.getaddrinfo", (b"example.invalid", 443)),
        ("socket.gethostbyname", ("example.invalid",)),
        ("socket.connect", (None, ("192.0.2.1", 443))),
        ("socket.sendto", (None, ("2001:db8::1", 53, 0, 0))),
    ],
)
def test_reaching_for_another_host_fails_a_test(event, arguments):
    with pytest.raises(pytest.fail.Exception, match="only to loopback"):
        sys.audit(event, *arguments)
