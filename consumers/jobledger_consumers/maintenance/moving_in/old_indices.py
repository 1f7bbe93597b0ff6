"""Reads another tool's indices, one day of one index at a time. It needs only the right to read, and writes nothing.

A day has a stamp that changes with each write to it. So a reader that remembers stamps can go on after a stop, and
also finds documents that arrive late, whatever their time.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

from jobledger_consumers.stores.elasticsearch.client import SearchClient, with_retries
from jobledger_consumers.stores.elasticsearch.dsl import Json
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import InputError, UnavailableError
from jobledger_runtime.http_client import Response

_log = logging.getLogger(__name__)

_DAY = 86_400
_PAGE_SIZE = 500
_KEEP_SCROLL = "5m"
_ATTEMPTS = 3
_WHOLE = "allow_partial_search_results=false"
_NAMES_SHOWN = 3


class Day(NamedTuple):
    """The documents of one index whose time is in one day of UTC. Those without a time are in the first of 1970."""

    start: int
    index_name: str
    documents: int
    # Each write takes the next sequence number, so their sum changes even if a document is only replaced.
    stamp: str


class _ScrollLostError(UnavailableError):
    """The server has forgotten the search, because it was restarted or waited too long."""


class OldIndices:
    """The indices that match a pattern and have a certain field of time. Each answer is whole, or raises."""

    def __init__(self, server: ElasticsearchSettings, section: str, pattern: str, time_field: str) -> None:
        self._client = SearchClient(server, section)
        self._url = server.address
        self._pattern = pattern
        self._time_field = time_field
        # Whether each index maps that field as a date, and not as a number.
        self._is_dated: dict[str, bool] = {}

    def __str__(self) -> str:
        return f"the indices {self._pattern} at {self._url}"

    def close(self) -> None:
        self._client.close()

    def days(self, own_prefix: str | None) -> list[Day]:
        """Lists the days that have documents, oldest first. Call it before the other methods."""
        others = []
        for name in self._resolve(own_prefix):
            fields = self._client.request_json("GET", f"/{_in_path(name)}/_field_caps?fields={self._time_field}")
            with self._client.checking_shape():
                if types := fields["fields"].get(self._time_field):
                    self._is_dated[name] = "date" in types
                else:
                    others.append(name)
        if not self._is_dated:
            cause = f"No index that matches {self._pattern} at {self._url} has the field {self._time_field}"
            raise InputError(cause, "Check the pattern, and that this user may read those indices.")
        if others:
            shown = ", ".join(others[:_NAMES_SHOWN]) + (" and others" if others[_NAMES_SHOWN:] else "")
            _log.warning("Passed over the indices that have no %s: %s", self._time_field, shown)
        return sorted(day for name in self._is_dated for day in self._days_of(name, {"match_all": {}}))

    def has_changed(self, day: Day) -> bool:
        return self._days_of(day.index_name, self._within(day)) != [day]

    def pages(self, day: Day, fields: Sequence[str] | None = None) -> Iterator[list[Json]]:
        """Yields the day's documents, oldest first. If the server loses the search, they all come again."""
        for _ in range(_ATTEMPTS - 1):
            with suppress(_ScrollLostError):
                yield from self._scroll(day, fields)
                return
        yield from self._scroll(day, fields)

    def find(
        self, having: Mapping[str, Sequence[str | int]], lacking: Mapping[str, Sequence[str | int]], most: int
    ) -> list[Json]:
        """Returns documents in which each field of `having` has one of its values, and no field of `lacking` has."""
        wanted, unwanted = ([_any_of(*each) for each in fields.items()] for fields in (having, lacking))
        query = {"bool": {"filter": [{"exists": {"field": self._time_field}}, *wanted], "must_not": unwanted}}
        found = self._search(self._pattern, {"size": most, "query": query, "track_total_hits": False})
        with self._client.checking_shape():
            return [hit["_source"] for hit in found["hits"]["hits"]]

    def _resolve(self, own_prefix: str | None) -> list[str]:
        target = f"/_resolve/index/{_in_path(self._pattern)}?expand_wildcards=open,closed"
        found = self._client.request_json("GET", target)
        with self._client.checking_shape():
            names = {index["name"] for index in found["indices"]}
            names.update(name for alias in found["aliases"] for name in alias["indices"])
            names.update(name for stream in found["data_streams"] for name in stream["backing_indices"])
            closed = {index["name"] for index in found["indices"] if "closed" in index["attributes"]}
        # A search would leave it out without a word.
        if name := min((each for each in closed if not (own_prefix and each.startswith(f"{own_prefix}-"))), default=""):
            remedy = f"Open it, or leave it out with the pattern '{self._pattern},-{name}'."
            raise InputError(f"The index {name} at {self._url} is closed", remedy)
        return sorted(names - closed)

    def _days_of(self, index: str, query: Json) -> list[Day]:
        unit = 1000 if self._is_dated[index] else 1
        by_day = {"field": self._time_field, "interval": _DAY * unit, "min_doc_count": 1, "missing": 0}
        days = {"histogram": by_day, "aggs": {"writes": {"sum": {"field": "_seq_no"}}}}
        found = self._search(index, {"size": 0, "query": query, "aggs": {"days": days}, "track_total_hits": True})
        with self._client.checking_shape():
            buckets = found["aggregations"]["days"]["buckets"]
            if sum(each["doc_count"] for each in buckets) < found["hits"]["total"]["value"]:
                raise self._client.bad_response(f"the days of {index} do not add up to its documents")
            counts = ((int(each["key"]) // unit, each["doc_count"], int(each["writes"]["value"])) for each in buckets)
            return [Day(start, index, count, f"{count}/{writes}") for start, count, writes in counts]

    def _within(self, day: Day) -> Json:
        in_seconds = {"format": "epoch_second"} if self._is_dated[day.index_name] else {}

        def times(**bounds: int) -> Json:
            return {"range": {self._time_field: {**bounds, **in_seconds}}}

        if day.start == 0:
            return {"bool": {"must_not": [times(lt=0), times(gte=_DAY)]}}
        return times(gte=day.start, lt=day.start + _DAY)

    def _scroll(self, day: Day, fields: Sequence[str] | None) -> Iterator[list[Json]]:
        request = {"size": _PAGE_SIZE, "query": self._within(day), "sort": self._time_field, "_source": fields or True}
        found = self._search(day.index_name, request | {"track_total_hits": True}, f"&scroll={_KEEP_SCROLL}")
        with self._client.checking_shape():
            scroll, left = found["_scroll_id"], found["hits"]["total"]["value"]
        try:
            while left > 0:
                with self._client.checking_shape():
                    scroll, page = found["_scroll_id"], [hit["_source"] for hit in found["hits"]["hits"]]
                if not page:
                    raise self._client.bad_response(f"a search of {day.index_name} ended {left:,} documents early")
                yield page
                if left := left - len(page):
                    found = self._next_page(scroll)
        finally:
            # Otherwise it expires by itself.
            with suppress(UnavailableError):
                self._client.request("DELETE", "/_search/scroll", {"scroll_id": [scroll]})

    def _next_page(self, scroll: str) -> Json:
        # It is never repeated, because the server has moved on even if its answer was lost.
        response = self._client.request("POST", "/_search/scroll", {"scroll": _KEEP_SCROLL, "scroll_id": scroll})
        if response.status == HTTPStatus.NOT_FOUND:
            raise _ScrollLostError(f"The server at {self._url} keeps losing the search", "Run this again to go on.")
        return self._whole(response)

    def _search(self, target: str, request: Json, options: str = "") -> Json:
        path = f"/{_in_path(target)}/_search?{_WHOLE}{options}"
        return with_retries(lambda: self._whole(self._client.request("POST", path, request)))

    def _whole(self, response: Response) -> Json:
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            self._client.read(response)
        with self._client.checking_shape():
            # Not msgspec: one lone surrogate in a user's text would make it refuse the page.
            found: Json = json.loads(response.body.decode(errors="replace"))
            shards = found["_shards"]
            if found["timed_out"] or shards["failed"] or shards["successful"] < shards["total"]:
                raise self._client.bad_response("a search gave only a part of its results")
        return found


def _in_path(indices: str) -> str:
    return quote(indices, safe="*,")


def _any_of(field: str, values: Sequence[Any]) -> Json:
    """Matches however the field is mapped: as a keyword or a text, and in a nested object or a plain one."""
    if all(isinstance(value, int) for value in values):
        return {"terms": {field: values}}
    plain: Json = {"bool": {"should": [{"match_phrase": {field: value}} for value in values]}}
    path, dot, _ = field.partition(".")
    nested = {"nested": {"path": path, "query": plain, "ignore_unmapped": True}}
    return {"bool": {"should": [plain, nested]}} if dot else plain
