"""Checks the URLs in the settings, and keeps their secrets out of what is printed."""

import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

_HOST = re.compile(r"[0-9A-Fa-f:.]+|[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*\.?")
_SHORTEST_TOKEN = 8


def check_url(url: str, *, example: str, instead: str, is_printed: bool = True) -> None:
    """Raise ValueError unless this is an HTTP URL without credentials. The error never quotes the URL.

    `instead` says where credentials belong. A URL that is never printed may have an @ after its host.
    """
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and _HOST.fullmatch(parts.hostname or "") and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\x00-\x20\\]", url):
        raise ValueError(f'url must look like "{example}"')
    # With a slash in a password, what comes before it passes for the host and port.
    if "@" in (url if is_printed else parts.netloc):
        raise ValueError(f"url must hold no credentials; {instead}")


def bare_url(url: str) -> str:
    """Return the URL without its user name, password, query and fragment."""
    return re.sub(r"(?<=//).*@", "", re.split("[?#]", url)[0])


def secrets_in(url: str, header_values: Iterable[str]) -> list[str]:
    """List what to hide when quoting a server's error page: each part of the query, and any long word that was sent."""
    parts = urlsplit(url)
    words = re.split(r"[/?&=\s]", " ".join((parts.path, parts.query, *header_values)))
    sent = [*parts.query.split("&"), *(word for word in words if len(word) >= _SHORTEST_TOKEN)]
    return [*sent, *map(unquote, sent)]


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "...")
    return text
