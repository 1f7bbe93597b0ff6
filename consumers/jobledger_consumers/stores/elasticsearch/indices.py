"""Names, defines and creates the indices, and keeps this release out of those that a later one has changed.

An index's format is stamped in two places. `_meta` is the usual one, but seeing it takes a right of its own. For the
`meta` of the field `id`, the right to `read` is enough.
"""

import logging
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from jobledger_consumers.stores.elasticsearch.client import SearchClient, error_in, when_shards_ready, with_retries
from jobledger_consumers.stores.elasticsearch.job_documents import MAX_TERM_LENGTH
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.fields import Kind, fields_of
from jobledger_consumers.stores.protocols import CLASSES, JOB_KINDS
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_runtime.versions import require_known_format
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import SeriesSummary
from jobledger_schemas.terms import Series

_log = logging.getLogger(__name__)

# Raise it with each new record field: an older consumer would drop that field from the documents that it rewrites.
FORMAT_VERSION = 4
_FORMAT_KEY = "jobledger_format"
_RECHECK_SECONDS = 30
_STARTING_SECONDS = 30
# The years 2000 to 2049. A record is found by its id alone, so these bounds are part of the format.
_DATED_EPOCHS = range(946_684_800, 2_524_608_000)
_MONTH = "%Y.%m"
# The kind of index that holds the consumers' checkpoints, which are no records.
CHECKPOINTS = "checkpoints"
# The kind that holds the billing documents.
BILLING = "billing"
_KEYWORD = {"type": "keyword", "ignore_above": MAX_TERM_LENGTH}
_UNINDEXED = {"type": "object", "enabled": False}
_MAPPED_KINDS: dict[Kind, dict[str, Any]] = {
    Kind.TEXT: _KEYWORD,
    Kind.TEXT_LIST: _KEYWORD,
    Kind.INTEGER: {"type": "long"},
    Kind.REAL: {"type": "double"},
    Kind.BOOLEAN: {"type": "boolean"},
    Kind.TIME: {"type": "date"},
    # The names of labels come from the site's settings, never from a user.
    Kind.TEXT_MAP: {"type": "object", "dynamic": True},
    Kind.OBJECT: _UNINDEXED,
}
_SERIES_SUMMARY = {"properties": dict.fromkeys(SeriesSummary.__struct_fields__, _MAPPED_KINDS[Kind.REAL])}


class Index(Struct):
    """An index, as `_resolve/index` lists it."""

    name: str
    attributes: list[str]
    aliases: tuple[str, ...] = ()

    @property
    def is_open(self) -> bool:
        return "closed" not in self.attributes


class Indices:
    """The indices of one prefix. A job and its runs and samples are in the indices of the month in the job's id."""

    def __init__(self, client: SearchClient, settings: ElasticsearchSettings, types: Mapping[str, str]) -> None:
        self.client = client
        self._settings = settings
        self._types = types
        # The indices that a read has shown not to exist.
        self.missing: set[str] = set()
        self._reported_copies: set[str] = set()
        self._expects_any = False
        self._may_see_mappings = True
        self._next_format_check = 0.0
        self._oldest_format = FORMAT_VERSION
        self._has_warned_of_format = False

    def name(self, kind: str, job_id: str) -> str:
        """Returns the index that holds a job's records of that kind."""
        epoch = parse_job_id(job_id).epoch
        month = time.strftime(_MONTH, time.gmtime(epoch)) if epoch in _DATED_EPOCHS else "undated"
        return f"{self._settings.prefix}-{kind}-{month}"

    def single(self, kind: str) -> str:
        """Returns the one index of a kind that has few records."""
        return f"{self._settings.prefix}-{kind}-all"

    def permanent(self, kind: str) -> str:
        """Returns the index of that kind which is of no month."""
        return f"{self._settings.prefix}-{kind}-undated" if kind in JOB_KINDS else self.single(kind)

    def pattern(self, kind: str) -> str:
        return f"{self._settings.prefix}-{kind}-*"

    def search_target(self, kind: str) -> str:
        """Returns the pattern, without the indices of a longer prefix that it covers, such as `<prefix>-jobs-old`."""
        pattern = self.pattern(kind)
        return ",".join([pattern, *(f"-{pattern}{each}-*" for each in CLASSES)])

    def matching(self, patterns: str) -> list[Index]:
        """Returns those that this user may see. The right to read is enough."""
        target = f"/_resolve/index/{patterns}?expand_wildcards=open,closed"
        return with_retries(lambda: list(self.client.read(self.client.request("GET", target), list[Index], "indices")))

    def own(self, kind: str) -> dict[str, bool]:
        """Returns each index that jobledger named, and whether it is open. It must change no other, such as a copy."""
        found = {index.name: index.is_open for index in self.matching(self.search_target(kind))}
        return {index: found[index] for index in sorted(found) if self._is_own(kind, index)}

    def complete_target(self, kind: str) -> str:
        """Returns a target in which a search finds each record once. Raises for a closed index, which it would skip."""
        copies = []
        for index in self.matching(self.search_target(kind)):
            if not any(self._is_own(kind, name) for name in (index.name, *index.aliases)):
                copies.append(index.name)
            elif not index.is_open:
                raise JobledgerError(f"The index {index.name} is closed, so records would be missing", "Open it.")
        for copy in set(copies) - self._reported_copies:
            self._reported_copies.add(copy)
            _log.warning("The index %s is left out: jobledger did not name it", copy)
        return ",".join([self.search_target(kind), *(f"-{quote(copy, safe='')}" for copy in copies)])

    def expect_any(self) -> None:
        """From now on, reading raises for as long as the prefix has no index at all."""
        self._expects_any = True
        self._check_for_any()

    def require_readable(self) -> None:
        """Raises if an index has a newer format, or if one is expected and there is none."""
        self._check_for_any()
        if self._expects_any:
            raise UnavailableError(
                f"Elasticsearch at {self._settings.address} has no index with the prefix {self._settings.prefix} that "
                "this account may read",
                "Set [elasticsearch] prefix to that of the consumers; if it is right, run `jobledger consume` or "
                "`ingest` first.",
            )
        self.require_known_format()

    def require_writable(self) -> None:
        """Raises if an index has a newer format, and warns once if one has an older format."""
        self.require_known_format()
        if self._oldest_format < FORMAT_VERSION and not self._has_warned_of_format:
            self._has_warned_of_format = True
            _log.warning(
                "An index of %s-* has format %d, so new fields are stored in it but not searchable. "
                "Run `jobledger setup templates`, then `jobledger reprocess`.",
                self._settings.prefix,
                self._oldest_format,
            )

    def require_known_format(self) -> None:
        """Raises if any index has a newer format. It asks the server only now and then."""
        if time.monotonic() >= self._next_format_check:
            with self.client.checking_shape():
                self._oldest_format = min(self._readable_formats(), default=FORMAT_VERSION)
            self._next_format_check = time.monotonic() + _RECHECK_SECONDS

    def field_capabilities(self, target: str, fields: str) -> dict[str, Any]:
        """Returns the types of those fields in those indices. The right to read is enough."""
        request = partial(self.client.request, "GET", f"/{target}/_field_caps?fields={fields}")
        response = when_shards_ready(request, lambda each: [error_in(each)], _STARTING_SECONDS)
        return dict(self.client.read(response).get("fields", {}))

    def refresh(self, *targets: str) -> None:
        """Makes what was written searchable now. Without the right to do this, it is so within a second."""
        for target in targets:
            with suppress(UnavailableError):
                self.client.request("POST", f"/{target}/_refresh")

    def ensure(self, index: str) -> None:
        """Creates a missing index with our mapping, which a write would not do where `setup` has not been run."""
        if index in self.missing:
            _, kind, _ = index.rsplit("-", 2)
            response = self.client.request("PUT", f"/{index}", self.definition(kind))
            if error_in(response).get("type") != "resource_already_exists_exception":
                self.client.read(response, bool, "acknowledged")
            self.missing.discard(index)

    def definition(self, kind: str, without: Collection[str] = ()) -> dict[str, Any]:
        """Returns the settings and mappings of a new index. `without` names fields under `ad_typed` to leave out."""
        if kind == CHECKPOINTS:
            return {"settings": {"auto_expand_replicas": "0-1"}, "mappings": {"dynamic": False}}
        if kind == BILLING:
            # No document has an `id`. It bears the stamp that keeps older releases from undoing an erasure.
            fields = {"name": _KEYWORD, "id": _KEYWORD | {"meta": {_FORMAT_KEY: str(FORMAT_VERSION)}}}
            mappings = {"_meta": {_FORMAT_KEY: FORMAT_VERSION}, "dynamic": False, "properties": fields}
            return {"settings": {"auto_expand_replicas": "0-1"}, "mappings": mappings}
        properties: dict[str, Any] = {}
        # Only these names are indexed. Any other that a script prints is stored, and adds no field.
        by_series = {
            "metrics.series": {"properties": dict.fromkeys(map(str, Series), _SERIES_SUMMARY)},
            "metrics.scripts": {"properties": dict.fromkeys(self._settings.script_series, _SERIES_SUMMARY)},
            "script_values": {"properties": dict.fromkeys(self._settings.script_series, _MAPPED_KINDS[Kind.REAL])},
        }
        for field in fields_of(CLASSES[kind]):
            holder = properties
            for name in field.path[:-1]:
                holder = holder.setdefault(name, {"properties": {}})["properties"]
            holder[field.path[-1]] = by_series.get(field.name) or _MAPPED_KINDS[field.kind]
        properties["id"] = _KEYWORD | {"meta": {_FORMAT_KEY: str(FORMAT_VERSION)}}
        if kind == "jobs":
            typed = {
                name: _KEYWORD if listed == "keyword" else {"type": listed}
                for name, listed in self._types.items()
                if f"ad_typed.{name}" not in without
            }
            properties.update(ad_terms=_KEYWORD, ad_typed={"properties": typed}, fold=_UNINDEXED, alias=_KEYWORD)
        return {
            "settings": {
                "number_of_shards": self._settings.shards,
                "auto_expand_replicas": "0-1",
                # This halves an index. Leaving `ad_terms` out of `_source` would gain little more, and a site's own
                # reindex would then lose it.
                "codec": "best_compression",
                # Stated, because by default an index that nobody searches stops refreshing.
                "refresh_interval": "1s",
            },
            "mappings": {
                "_meta": {_FORMAT_KEY: FORMAT_VERSION},
                "dynamic": False,
                "date_detection": False,
                "dynamic_templates": [{"labels": {"path_match": "labels.*", "mapping": _KEYWORD}}],
                "properties": properties,
            },
        }

    def _is_own(self, kind: str, index: str) -> bool:
        return bool(re.fullmatch(re.escape(self.pattern(kind)[:-1]) + r"([0-9]{4}\.[0-9]{2}|undated|all)", index))

    def _check_for_any(self) -> None:
        targets = map(self.search_target, (*CLASSES, CHECKPOINTS))
        self._expects_any = self._expects_any and not any(map(self.matching, targets))

    def _readable_formats(self) -> set[int]:
        """Returns the formats of all indices, or raises if one is newer."""
        prefix = self._settings.prefix
        # A name with a further dash is of a longer prefix.
        target = f"{prefix}-*,-{prefix}-*-*-*"
        if self._may_see_mappings:
            response = self.client.request("GET", f"/{target}/_mapping?filter_path=*.mappings._meta")
            # One refusal is enough for the server's audit log.
            self._may_see_mappings = response.status != 403
            if response.status != 403 and (found := self.client.read(response)):
                return {readable_format(f"The index {name}", index) for name, index in found.items()}
        formats = formats_among(self.field_capabilities(target, "id"))
        require_known_format(f"An index of {prefix}-*", max(formats, default=1), FORMAT_VERSION)
        return formats


def is_of_past_month(index: str) -> bool:
    """Returns whether `prune` may delete that index. Digits sort before `undated` and `all`."""
    return index.rpartition("-")[2] < time.strftime(_MONTH, time.gmtime())


def readable_format(what: str, definition: dict[str, Any]) -> int:
    """Returns the format of an index or a template, or raises if it is newer than this release."""
    version = int(definition["mappings"].get("_meta", {}).get(_FORMAT_KEY, 1))
    require_known_format(what, version, FORMAT_VERSION)
    return version


def formats_among(capabilities: dict[str, Any]) -> set[int]:
    """Returns the formats in what `field_capabilities` gave. Only format 1 may lack the stamp."""
    types = capabilities.get("id", {}).values()
    return {int(each) for of_type in types for each in of_type.get("meta", {}).get(_FORMAT_KEY, [1])}
