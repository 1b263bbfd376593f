"""Keeping the passwords and signed queries of URLs out of all that is shown or stored."""

from __future__ import annotations

import re
from typing import NamedTuple

from rollreg.support.digest import digest
from rollreg.support.portable import Secret

WEB_SCHEMES = ("http", "https")

# `user:password@`. The second form is a password with an unescaped `/`, `?` or `#` in it.
_WITH_PASSWORD = r"[^/?#:@\s]*:[^/?#\s]*@|[^/?#:@\s\[]*:(?!\d+(?:[/?#\s]|$))\S*?@"
# On the web, a user's name alone is often a token. Elsewhere it is not, as in `sftp://me@host`.
_USER_INFO = re.compile(rf"(?<=://)(?:{_WITH_PASSWORD})|(?i:(?<=http://)|(?<=https://))[^/?#\s]*@")
_QUERY = re.compile(r"""(https?://[^\s?]*)\?([^\s'"]*[^\s'".,:;)])""", re.IGNORECASE)
_HARMLESS_PARAMETER = re.compile(r"(download|dl|raw)=(true|1)")
# These change when a link is signed again, while the file that it leads to stays the same.
_SIGNATURE_PARAMETER = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid|sig|se|st|sp|sv|sr|spr|sk\w+)=",
    re.IGNORECASE,
)


def without_credentials(text: object) -> str:
    """Return a location or a message with the password and the query cut from each URL in it.

    >>> without_credentials("https://me:secret@example.org/data.zip?sig=abc is missing")
    'https://example.org/data.zip is missing'
    """
    return _QUERY.sub(r"\1", _USER_INFO.sub("", str(text)))


def has_credentials(text: str) -> bool:
    """Return whether a URL in the text has a password, or a query that may grant access."""
    parameters = [part for _, query in _QUERY.findall(text) for part in query.split("&")]
    return bool(_USER_INFO.search(text)) or not all(map(_HARMLESS_PARAMETER.fullmatch, parameters))


class Credentials(NamedTuple):
    """The parts of a URL that are sent to its server, and never shown.

    Attributes:
        user_info: What precedes the `@`, such as `user:password`.
        query: What follows the `?` of a web address.
    """

    user_info: Secret = Secret()
    query: Secret = Secret()

    @classmethod
    def split_off(cls, url: str) -> tuple[Credentials, str]:
        """Return a URL's credentials, and the rest of what follows its `://`."""
        scheme, _, place = url.partition("://")
        user_info = query = ""
        if found := _USER_INFO.match(re.sub(r"\s", "_", url), len(url) - len(place)):
            user_info, place = url[found.start() : found.end() - 1], url[found.end() :]
        if scheme.lower() in WEB_SCHEMES:
            place, _, query = place.partition("#")[0].partition("?")
        return cls(Secret(user_info), Secret(query)), place

    @property
    def variant(self) -> str:
        """A hash of the parts that may choose the file, as in `?id=7`, or no text without any."""
        parameters = [
            part for part in self.query.split("&") if not _SIGNATURE_PARAMETER.match(part)
        ]
        parts = [self.user_info.partition(":")[0], *parameters]
        return digest(parts) if any(parts) else ""
