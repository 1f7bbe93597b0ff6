"""Names the indices, defines their mappings, and creates those that are missing."""

import logging
import re
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from jobledger_consumers.stores.elasticsearch.attributes import MAX_TERM_LENGTH
from jobledger_consumers.stores.elasticsearch.client import SearchClient, error_in, with_retries
from jobledger_consumers.stores.elasticsearch.formats import STAMPED_FIELD, FormatGuard, field_stamp, stamp
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.fields import Kind, fields_of
from jobledger_consumers.stores.protocols import CLASSES
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import SeriesSummary
from jobledger_schemas.terms import Series

# The years 2000 to 2049. A record is found by its id alone, so these bounds are part of the format.
_DATED_EPOCHS = range(946_684_800, 2_524_608_000)
_MONTH = "%Y.%m"
# The kind of index that holds the consumers' checkpoints, which are no records.
CHECKPOINTS = "checkpoints"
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


class _Resolved(Struct):
    """The response to `_resolve/index`."""

    indices: list[Index]


class _Created(Struct):
    """The response to the creation of an index."""

    acknowledged: bool


def indices_matching(client: SearchClient, patterns: str) -> list[Index]:
    """Returns those that this user may see. The right to read is enough."""
    target = f"/_resolve/index/{patterns}?expand_wildcards=open,closed"
    found: _Resolved = with_retries(lambda: client.request_json("GET", target, shape=_Resolved))
    return found.indices


class Indices:
    """The indices of one prefix. A job and its runs and samples are in the indices of the month in the job's id."""

    def __init__(self, client: SearchClient, settings: ElasticsearchSettings, types: Mapping[str, str]) -> None:
        self._client = client
        self._settings = settings
        self._types = types
        self._missing: set[str] = set()
        self._reported_copies: set[str] = set()
        self._expects_any = False
        self.format = FormatGuard(client, settings.prefix)

    def name(self, kind: str, job_id: str) -> str:
        """Returns the index that holds a job's records of that kind."""
        return f"{self._settings.prefix}-{kind}-{_month_of(job_id)}"

    def single(self, kind: str) -> str:
        """Returns the one index of a kind that has few records."""
        return f"{self._settings.prefix}-{kind}-all"

    def pattern(self, kind: str) -> str:
        return f"{self._settings.prefix}-{kind}-*"

    def search_target(self, kind: str) -> str:
        """Returns the pattern, without the indices of a longer prefix that it covers, such as `<prefix>-jobs-old`."""
        pattern = self.pattern(kind)
        return ",".join([pattern, *(f"-{pattern}{each}-*" for each in CLASSES)])

    def own(self, kind: str) -> dict[str, bool]:
        """Like `existing`, but only those that jobledger named. It must change no other, such as a site's copy."""
        return {index: is_open for index, is_open in sorted(self.existing(kind).items()) if self._is_own(kind, index)}

    def of_past_months(self, indices: Iterable[str]) -> dict[str, str]:
        """Returns those that `prune` may delete, each with its kind."""
        this_month = time.strftime(_MONTH, time.gmtime())
        parts = {index: index.rsplit("-", 2) for index in indices}
        # Digits sort before `undated` and `all`.
        return {index: kind for index, (_, kind, month) in parts.items() if month < this_month}

    def complete_target(self, kind: str) -> str:
        """Returns a target in which a search finds each record once. Raises for a closed index, which it would skip."""
        copies = []
        for index in indices_matching(self._client, self.search_target(kind)):
            if not any(self._is_own(kind, name) for name in (index.name, *index.aliases)):
                copies.append(index.name)
            elif not index.is_open:
                raise JobledgerError(f"The index {index.name} is closed, so records would be missing", "Open it.")
        for copy in set(copies) - self._reported_copies:
            self._reported_copies.add(copy)
            logging.getLogger(__name__).warning("The index %s is left out: jobledger did not name it", copy)
        return ",".join([self.search_target(kind), *(f"-{quote(copy, safe='')}" for copy in copies)])

    def existing(self, kind: str) -> dict[str, bool]:
        """Returns each index of that kind, and whether it is open."""
        return {index.name: index.is_open for index in indices_matching(self._client, self.search_target(kind))}

    def expect_any(self) -> None:
        """From now on, reading raises for as long as the prefix has no index at all."""
        self._expects_any = True
        self._check_for_any()

    def require_readable(self) -> None:
        """Raises if an index has a newer format, or if one is expected and there is none."""
        self._check_for_any()
        if self._expects_any:
            raise UnavailableError(
                f"Elasticsearch at {self._settings.url} has no index with the prefix {self._settings.prefix} that this "
                "account may read",
                "Set [elasticsearch] prefix to that of the consumers; if it is right, run `jobledger consume` or "
                "`ingest` first.",
            )
        with self._client.checking_shape():
            self.format.require_known()

    def require_writable(self) -> None:
        """Raises if an index has a newer format, and warns once if one has an older format."""
        with self._client.checking_shape():
            self.format.require_known(to_write=True)

    def note_missing(self, index: str) -> None:
        self._missing.add(index)

    def is_missing(self, index: str) -> bool:
        """Returns whether a read has shown that the index does not exist."""
        return index in self._missing

    def ensure(self, kind: str, index: str) -> None:
        """Creates a missing index with our mapping, which a write would not do where `setup` has not been run."""
        if index in self._missing:
            response = self._client.request("PUT", f"/{index}", self.definition(kind))
            if error_in(response).get("type") != "resource_already_exists_exception":
                self._client.read(response, _Created)
            self._missing.discard(index)

    def definition(self, kind: str, without: Collection[str] = ()) -> dict[str, Any]:
        """Returns the settings and mappings of a new index. `without` names fields under `ad_typed` to leave out."""
        if kind == CHECKPOINTS:
            return {"settings": {"auto_expand_replicas": "0-1"}, "mappings": {"dynamic": False}}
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
        properties[STAMPED_FIELD] = _KEYWORD | {"meta": field_stamp()}
        if kind == "jobs":
            typed = {
                name: _typed_mapping(listed)
                for name, listed in self._types.items()
                if f"ad_typed.{name}" not in without
            }
            properties |= {
                "ad_terms": _KEYWORD,
                "ad_typed": {"properties": typed},
                "fold": _UNINDEXED,
                "alias": _KEYWORD,
            }
        return {
            "settings": {
                "number_of_shards": self._settings.shards,
                "auto_expand_replicas": "0-1",
                # Stated, because by default an index that nobody searches stops refreshing.
                "refresh_interval": "1s",
            },
            "mappings": {
                "_meta": stamp(),
                "dynamic": False,
                "date_detection": False,
                "dynamic_templates": [{"labels": {"path_match": "labels.*", "mapping": _KEYWORD}}],
                "properties": properties,
            },
        }

    def _is_own(self, kind: str, index: str) -> bool:
        return bool(re.fullmatch(re.escape(self.pattern(kind)[:-1]) + r"([0-9]{4}\.[0-9]{2}|undated|all)", index))

    def _check_for_any(self) -> None:
        self._expects_any = self._expects_any and not any(map(self.existing, (*CLASSES, CHECKPOINTS)))


def _typed_mapping(listed: str) -> dict[str, Any]:
    return _KEYWORD if listed == "keyword" else {"type": listed}


def _month_of(job_id: str) -> str:
    epoch = parse_job_id(job_id).epoch
    return time.strftime(_MONTH, time.gmtime(epoch)) if epoch in _DATED_EPOCHS else "undated"
