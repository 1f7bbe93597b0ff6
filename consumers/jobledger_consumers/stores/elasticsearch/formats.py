"""The format of the indices, and keeping an older release out of newer ones.

It is stamped twice. `_meta` is the usual place, but takes a right of its own to see. A field's `meta` needs `read`.
"""

import logging
import time
from typing import Any

from jobledger_consumers.stores.elasticsearch.client import SearchClient
from jobledger_runtime.errors import JobledgerError

_log = logging.getLogger(__name__)

# Raise it with each new record field: an older consumer would drop that field from the documents that it rewrites.
FORMAT_VERSION = 2
STAMPED_FIELD = "id"
RECHECK_SECONDS = 30
_KEY = "jobledger_format"


def stamp() -> dict[str, int]:
    return {_KEY: FORMAT_VERSION}


def field_stamp() -> dict[str, str]:
    return {_KEY: str(FORMAT_VERSION)}


def format_of(mappings: dict[str, Any]) -> int:
    return int(mappings.get("_meta", {}).get(_KEY, 1))


def formats_among(capabilities: dict[str, Any]) -> set[int]:
    """In the `fields` of an answer to `_field_caps`. Only the first format may lack the stamp."""
    types = capabilities.get(STAMPED_FIELD, {}).values()
    return {int(each) for of_type in types for each in of_type.get("meta", {}).get(_KEY, [1])}


def is_older(version: int) -> bool:
    return version < FORMAT_VERSION


def refuse_newer(what: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise JobledgerError(
            f"{what} has format {version}, and this release reads up to {FORMAT_VERSION}", "Upgrade jobledger."
        )


class FormatGuard:
    def __init__(self, client: SearchClient, prefix: str) -> None:
        self._client = client
        self._prefix = prefix
        # A name with a further dash is of a longer prefix.
        self._target = f"{prefix}-*,-{prefix}-*-*-*"
        self._may_see_mappings = True
        self._next_check = 0.0
        self._oldest = FORMAT_VERSION
        self._has_warned = False

    def require_known(self, *, to_write: bool = False) -> None:
        """Raises if any index has a newer format. It asks the server only now and then."""
        if time.monotonic() >= self._next_check:
            formats = self._from_mappings() or self._from_fields()
            for version, what in formats.items():
                refuse_newer(what, version)
            self._oldest = min(formats, default=FORMAT_VERSION)
            self._next_check = time.monotonic() + RECHECK_SECONDS
        if to_write and is_older(self._oldest) and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "An index of %s-* has format %d, so new fields are stored in it but not searchable. "
                "Run `jobledger setup templates`, then `jobledger reprocess`.",
                *(self._prefix, self._oldest),
            )

    def _from_mappings(self) -> dict[int, str]:
        if not self._may_see_mappings:
            return {}
        answer = self._client.ask("GET", f"/{self._target}/_mapping?filter_path=*.mappings._meta")
        if answer.status == 403:
            # Once is enough for the server's audit log.
            self._may_see_mappings = False
            return {}
        return {format_of(each["mappings"]): f"The index {name}" for name, each in self._client.read(answer).items()}

    def _from_fields(self) -> dict[int, str]:
        answer = self._client.read(self._client.ask_once_started(f"/{self._target}/_field_caps?fields={STAMPED_FIELD}"))
        return dict.fromkeys(formats_among(answer.get("fields", {})), f"An index of {self._prefix}-*")
