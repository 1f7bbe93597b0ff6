"""Stamps the indices with their format, and keeps this release out of indices that a later one has changed.

The stamp is in two places. `_meta` is the usual one, but seeing it takes a right of its own. For a field's `meta`,
the right to `read` is enough.
"""

import logging
import time
from typing import Any

from jobledger_consumers.stores.elasticsearch.client import SearchClient
from jobledger_runtime.versions import require_known_format

_log = logging.getLogger(__name__)

# Raise it with each new record field: an older consumer would drop that field from the documents that it rewrites.
FORMAT_VERSION = 2
STAMPED_FIELD = "id"
RECHECK_SECONDS = 30
_KEY = "jobledger_format"


def stamp() -> dict[str, int]:
    """Returns an index's `_meta`."""
    return {_KEY: FORMAT_VERSION}


def field_stamp() -> dict[str, str]:
    """Returns the `meta` of STAMPED_FIELD."""
    return {_KEY: str(FORMAT_VERSION)}


def format_of(mappings: dict[str, Any]) -> int:
    return int(mappings.get("_meta", {}).get(_KEY, 1))


def formats_among(capabilities: dict[str, Any]) -> set[int]:
    """Returns the formats in the `fields` of a `_field_caps` response. Only format 1 may lack the stamp."""
    types = capabilities.get(STAMPED_FIELD, {}).values()
    return {int(each) for of_type in types for each in of_type.get("meta", {}).get(_KEY, [1])}


def is_older(version: int) -> bool:
    return version < FORMAT_VERSION


def refuse_newer(what: str, version: int) -> None:
    require_known_format(what, version, FORMAT_VERSION)


class FormatGuard:
    """Checks the format of a prefix's indices before they are read or written."""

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
                self._prefix,
                self._oldest,
            )

    def _from_mappings(self) -> dict[int, str]:
        if not self._may_see_mappings:
            return {}
        response = self._client.request("GET", f"/{self._target}/_mapping?filter_path=*.mappings._meta")
        if response.status == 403:
            # Once is enough for the server's audit log.
            self._may_see_mappings = False
            return {}
        return {format_of(each["mappings"]): f"The index {name}" for name, each in self._client.read(response).items()}

    def _from_fields(self) -> dict[int, str]:
        response = self._client.get_when_shards_ready(f"/{self._target}/_field_caps?fields={STAMPED_FIELD}")
        fields = self._client.read(response).get("fields", {})
        return dict.fromkeys(formats_among(fields), f"An index of {self._prefix}-*")
