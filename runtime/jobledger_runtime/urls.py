"""Web addresses in the settings."""

import re
from urllib.parse import urlsplit

_HOST = re.compile(r"[0-9A-Fa-f:.]+|[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*\.?")


def check_url(url: str, *, example: str, instead: str) -> None:
    """Raises ValueError, which never quotes the URL. `instead` says where credentials belong."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and _HOST.fullmatch(parts.hostname or "") and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\x00-\x20\\]", url):
        raise ValueError(f'url must look like "{example}"')
    if "@" in parts.netloc:
        raise ValueError(f"url must hold no credentials; {instead}")
