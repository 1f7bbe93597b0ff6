"""Web addresses in the settings, and keeping their secrets out of what is printed."""

import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

_HOST = re.compile(r"[0-9A-Fa-f:.]+|[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*\.?")
_SHORTEST_TOKEN = 8


def check_url(url: str, *, example: str, instead: str, is_printed: bool = True) -> None:
    """Raises ValueError, which never quotes the URL. `instead` says where credentials belong."""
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
    """The URL without its user name, password, query and fragment."""
    return re.sub(r"(?<=//).*@", "", re.split("[?#]", url)[0])


def secrets_in(url: str, header_values: Iterable[str]) -> list[str]:
    """What a server's error page must not be quoted with: each part of the query, and any long word of a request."""
    parts = urlsplit(url)
    words = re.split(r"[/?&=\s]", " ".join((parts.path, parts.query, *header_values)))
    sent = [*parts.query.split("&"), *(word for word in words if len(word) >= _SHORTEST_TOKEN)]
    return [*sent, *map(unquote, sent)]


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "...")
    return text
