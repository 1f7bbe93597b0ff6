"""This module builds each data view: its indices, its fields and how their values are shown."""

import json
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from jobledger_consumers.kibana.definitions import ABOUT_DAG, ABOUT_JOB, ALL_DAGS, COLUMN_LABELS, EVER, ONE_JOB
from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.panels import Dashboard, DataView
from jobledger_consumers.kibana.scripted_fields import SCRIPTED_FIELDS, ScriptedField
from jobledger_consumers.stores.fields import Kind, fields_of
from jobledger_consumers.stores.protocols import CLASSES
from jobledger_schemas.records import SeriesSummary
from jobledger_schemas.terms import Series

_INDEXED_AS = {
    Kind.TEXT: "keyword",
    Kind.TEXT_LIST: "keyword",
    Kind.INTEGER: "long",
    Kind.REAL: "double",
    Kind.BOOLEAN: "boolean",
    Kind.TIME: "date",
}
_KIBANA_TYPES = {"keyword": "string", "long": "number", "double": "number", "boolean": "boolean", "date": "date"}
# Without a time field the time range does not apply: a long silent scheduler stays in sight, and a job's samples fill
# their chart.
_WITHOUT_TIME_FIELD = (DataView.SCHEDULERS, DataView.SAMPLES)
# Discover's column until the user picks others.
_SOURCE_FIELD = {"name": "_source", "type": "_source", "scripted": False, "searchable": False, "aggregatable": False}
_SHOWN_IN_MINUTES = ("queue_wait_seconds", "held_seconds")
_IDENTIFIERS = ("exit_code", "hold_code", "dag.cluster_id")


def data_view(view: DataView, deployment: Deployment) -> dict[str, Any]:
    """Returns the attributes of the data view's saved object.

    It has no `sourceFilters` to hide `fold`: with any, Discover asks only for indexed fields, and so loses `ad.*`.
    """
    fields = [_field_entry(name, indexed_as) for name, indexed_as in _indexed_fields(view, deployment)]
    fields += map(_scripted_entry, SCRIPTED_FIELDS.get(view, ()))
    names = [field["name"] for field in fields]
    formats = {name: shown for name in names if (shown := _format(name))} | _links(view, deployment)
    return {
        "title": f"{deployment.prefix}-{view}-*",
        **({} if view in _WITHOUT_TIME_FIELD else {"timeFieldName": "@timestamp"}),
        # Kibana asks the indices for their fields. OpenSearch Dashboards knows only those that are listed here.
        "fields": json.dumps([_SOURCE_FIELD, *fields]),
        "fieldFormatMap": json.dumps(formats),
        # OpenSearch Dashboards stores these, but shows the fields' own names.
        "fieldAttrs": json.dumps(
            {name: {"customLabel": COLUMN_LABELS[name]} for name in names if name in COLUMN_LABELS}
        ),
    }


def _indexed_fields(view: DataView, deployment: Deployment) -> Iterator[tuple[str, str]]:
    def summaries(names: Iterable[str]) -> list[str]:
        return [f"{name}.{figure}" for name in names for figure in SeriesSummary.__struct_fields__]

    members = {
        "labels": dict.fromkeys(deployment.labels, "keyword"),
        "metrics.series": dict.fromkeys(summaries(Series), "double"),
        "metrics.scripts": dict.fromkeys(summaries(deployment.script_series), "double"),
        "script_values": dict.fromkeys(deployment.script_series, "double"),
    }
    for field in fields_of(CLASSES[view]):
        if field.kind in _INDEXED_AS:
            yield field.name, _INDEXED_AS[field.kind]
        yield from ((f"{field.name}.{name}", kind) for name, kind in members.get(field.name, {}).items())
    if view is DataView.JOBS:
        yield "ad_terms", "keyword"
        yield from ((f"ad_typed.{name}", kind) for name, kind in deployment.attribute_types.items())


def _field_entry(name: str, indexed_as: str) -> dict[str, Any]:
    abilities = dict.fromkeys(("searchable", "aggregatable", "readFromDocValues"), True)
    return {"name": name, "type": _KIBANA_TYPES[indexed_as], "esTypes": [indexed_as], "scripted": False} | abilities


def _scripted_entry(field: ScriptedField) -> dict[str, Any]:
    abilities = {"searchable": True, "aggregatable": True, "readFromDocValues": False}
    return field._asdict() | {"scripted": True, "lang": "painless"} | abilities


def _format(name: str) -> dict[str, Any] | None:
    if name.startswith(("rates.", "labels.", "ad_typed.", "script_values.")):
        return None
    if name.endswith("_seconds"):
        params = {"inputFormat": "seconds", "showSuffix": True, "useShortSuffix": True}
        unit = "asMinutes" if name in _SHOWN_IN_MINUTES else "asHours"
        return {"id": "duration", "params": params | {"outputFormat": unit, "outputPrecision": 2}}
    if name.endswith("_bytes"):
        return {"id": "bytes", "params": {"pattern": "0,0.[0]b"}}
    if name.endswith(("_efficiency", "_fraction", "_pressure")):
        return {"id": "percent", "params": {"pattern": "0,0.[0]%"}}
    if name == "cost" or name.endswith(("_hours", "_minutes")):
        return {"id": "number", "params": {"pattern": "0,0.00"}}
    return {"id": "number", "params": {"pattern": "0"}} if name in _IDENTIFIERS else None


def _links(view: DataView, deployment: Deployment) -> dict[str, Any]:
    def link(dashboard: Dashboard, query: str) -> dict[str, Any]:
        quoted = quote(query.format("{{value}}"), safe=":{}")
        # Without a time range of its own, a link would open at the dashboard's, which may not hold what it names.
        state = f"_g=(time:(from:{EVER},to:now))&_a=(query:(language:kuery,query:'{quoted}'))"
        # With no slash in front, the address is taken from .../app/, in whichever space or base path that is.
        address = f"dashboards#/view/{deployment.id_of(dashboard.title)}?{state}"
        return {"id": "url", "params": {"urlTemplate": address, "labelTemplate": "{{value}}"}}

    job, dag = link(ONE_JOB, ABOUT_JOB), link(ALL_DAGS, ABOUT_DAG)
    links = {
        DataView.JOBS: {"id": job, "dag.root": dag, "top_dag": dag},
        DataView.RUNS: {"job": job, "dag.root": dag},
        DataView.SAMPLES: {"job": job},
    }
    return links.get(view, {})
