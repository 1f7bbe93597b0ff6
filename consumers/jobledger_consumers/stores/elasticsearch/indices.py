"""Index names, mappings and templates."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from jobledger_consumers.stores.elasticsearch.attributes import LONGEST_TERM
from jobledger_consumers.stores.elasticsearch.client import SearchClient, describe, error_in
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.fields import Kind, fields_of
from jobledger_consumers.stores.protocols import CLASSES
from jobledger_runtime.errors import SettingsError
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import SeriesSummary
from jobledger_schemas.terms import Series

FORMAT_VERSION = 1
# The years 2000 to 2049. A record is found by its id alone, so these bounds are part of the format.
_DATED_EPOCHS = range(946_684_800, 2_524_608_000)
_KEYWORD = {"type": "keyword", "ignore_above": LONGEST_TERM}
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


class Indices:
    def __init__(self, client: SearchClient, settings: ElasticsearchSettings, types: Mapping[str, str]) -> None:
        self._client = client
        self._settings = settings
        self._types = types
        self._missing: set[str] = set()

    def name(self, kind: str, job_id: str) -> str:
        epoch = parse_job_id(job_id).epoch
        month = f"{datetime.fromtimestamp(epoch, UTC):%Y.%m}" if epoch in _DATED_EPOCHS else "undated"
        return f"{self._settings.prefix}-{kind}-{month}"

    def only(self, kind: str) -> str:
        """The one index of a kind that has few records."""
        return f"{self._settings.prefix}-{kind}-all"

    def pattern(self, kind: str) -> str:
        return f"{self._settings.prefix}-{kind}-*"

    def existing(self, kind: str) -> dict[str, bool]:
        """Each index of that kind, and whether it is open."""
        answer = self._client.ask("GET", f"/_resolve/index/{self.pattern(kind)}?expand_wildcards=open,closed")
        return {
            index["name"]: "closed" not in index["attributes"] for index in self._client.read(answer).get("indices", ())
        }

    def note_missing(self, index: str) -> None:
        self._missing.add(index)

    def ensure(self, kind: str, index: str) -> None:
        """Create a missing index with our mapping, which a write would not do where `setup` has not been run."""
        if index in self._missing:
            answer = self._client.ask("PUT", f"/{index}", self._definition(kind))
            if error_in(answer).get("type") != "resource_already_exists_exception":
                self._client.read(answer)
            self._missing.remove(index)

    def set_up(self, kind: str) -> str:
        """Install the template, add new fields to the indices that exist, and return the template's name."""
        name = f"{self._settings.prefix}-{kind}"
        definition = self._definition(kind)
        # Where one prefix's pattern covers another's indices, the longer prefix wins.
        template = {"index_patterns": [self.pattern(kind)], "priority": 200 + len(name), "template": definition}
        self._client.read(self._client.ask("PUT", f"/_index_template/{name}", template))
        conflicts = []
        for index in self.existing(kind):
            answer = self._client.ask("PUT", f"/{index}/_mapping", definition["mappings"])
            if answer.status == 400:
                conflicts.append(f"{index}: {describe(error_in(answer))}")
            else:
                self._client.read(answer)
        if conflicts:
            raise SettingsError(
                f"New indices will use the new types, but {len(conflicts)} cannot change theirs ({conflicts[0]})",
                "Restore the earlier type in [attributes] types, or accept that it differs from month to month.",
            )
        return name

    def _definition(self, kind: str) -> dict[str, Any]:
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
        if kind == "jobs":
            typed = {name: _typed_mapping(listed) for name, listed in self._types.items()}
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
                "_meta": {"jobledger_format": FORMAT_VERSION},
                "dynamic": False,
                "date_detection": False,
                "dynamic_templates": [{"labels": {"path_match": "labels.*", "mapping": _KEYWORD}}],
                "properties": properties,
            },
        }


def _typed_mapping(listed: str) -> dict[str, Any]:
    return _KEYWORD if listed == "keyword" else {"type": listed}
