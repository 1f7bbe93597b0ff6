"""Builds the `visState` of an aggregation-based visualization, which Kibana and OpenSearch Dashboards both draw."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

# A measure or a split of the records: Kibana's name for its type, and its parameters.
Aggregation = tuple[str, dict[str, Any]]


class ChartType(StrEnum):
    """The types of visualization, with Kibana's names for them."""

    NUMBERS = "metric"
    TABLE = "table"
    COLUMNS = "histogram"
    LINES = "line"


_QUARTERS = [{"from": 0, "to": 0.25}, {"from": 0.25, "to": 0.5}, {"from": 0.5, "to": 0.75}, {"from": 0.75}]
# Kibana's `schema` for the first split and for the second.
_SCHEMAS = {
    ChartType.NUMBERS: ["group"],
    ChartType.TABLE: ["bucket", "bucket"],
    ChartType.COLUMNS: ["segment", "group"],
    ChartType.LINES: ["group", "segment"],
}
_TABLE = {
    "perPage": 10,
    "showPartialRows": False,
    "showMetricsAtAllLevels": False,
    # A total would add up means and maxima too.
    "showTotal": False,
    "totalFunc": "sum",
    "percentageCol": "",
}
_NUMBERS = {
    "type": "metric",
    "addTooltip": True,
    "addLegend": False,
    "metric": {
        "percentageMode": False,
        "useRanges": False,
        "colorSchema": "Green to Red",
        "metricColorMode": "None",
        "colorsRange": [{"from": 0, "to": 10_000}],
        "invertColors": False,
        "labels": {"show": True},
        "style": {"bgFill": "#000", "bgColor": False, "labelColor": False, "subText": "", "fontSize": 24},
    },
}


def measure(label: str, aggregation: str = "count", field: str | None = None) -> Aggregation:
    """A number that a chart shows. `aggregation` is Kibana's name for how it is computed."""
    return aggregation, {"customLabel": label} | ({"field": field} if field else {})


def percentiles(label: str, field: str, *percents: int) -> Aggregation:
    """A column for each, headed such as "95th percentile of <label>".

    It serves for the median too: OpenSearch Dashboards' own `median` cannot read a scripted field.
    """
    return "percentiles", {"customLabel": label, "field": field, "percents": percents}


def top(label: str, field: str, size: int = 25, order: str = "desc", missing: str | None = "(none)") -> Aggregation:
    """A split into the values of a field that lead in the first measure, and all the others as one.

    `missing` is the name for records without the field, which Kibana can show only for text; None leaves them out.
    """
    return "terms", {
        "field": field,
        "customLabel": label,
        "size": size,
        "orderBy": "1",
        "order": order,
        "otherBucket": True,
        "otherBucketLabel": "All others",
        "missingBucket": missing is not None,
        "missingBucketLabel": missing or "",
    }


def latest(label: str, field: str) -> Aggregation:
    """A split that keeps only the value of the field that the newest record has."""
    newest = {"enabled": True, "type": "max", "schema": "orderAgg", "params": {"field": "@timestamp"}}
    kind, params = top(label, field, size=1, missing=None)
    return kind, params | {"orderBy": "custom", "orderAgg": newest, "otherBucket": False}


def over_time(interval: str = "auto") -> Aggregation:
    return "date_histogram", {
        "field": "@timestamp",
        "customLabel": "Time",
        "interval": interval,
        "scaleMetricValues": False,
        "drop_partials": False,
        "min_doc_count": 1,
        "extended_bounds": {},
    }


def quarters(label: str, field: str) -> Aggregation:
    """A split of a fraction into four ranges. The last has no upper end."""
    return "range", {"field": field, "customLabel": label, "ranges": _QUARTERS}


def chart_state(chart_type: ChartType, measures: list[Aggregation], splits: Sequence[Aggregation]) -> dict[str, Any]:
    schemas = ["metric"] * len(measures) + _SCHEMAS[chart_type]
    aggregations = [
        {"id": str(index + 1), "enabled": True, "type": kind, "schema": schemas[index], "params": params}
        for index, (kind, params) in enumerate([*measures, *splits])
    ]
    labels = [params["customLabel"] for _, params in measures]
    params = {ChartType.TABLE: _TABLE, ChartType.NUMBERS: _NUMBERS}.get(chart_type) or _plot(chart_type, labels, splits)
    return {"type": chart_type, "params": params, "aggs": aggregations}


def _plot(chart_type: ChartType, labels: list[str], splits: Sequence[Aggregation]) -> dict[str, Any]:
    axis = {"show": True, "style": {}, "labels": {"show": True, "filter": True, "rotate": 0, "truncate": 100}}
    x_axis = {
        "id": "CategoryAxis-1",
        "type": "category",
        "position": "bottom",
        "scale": {"type": "linear"},
        "title": {},
    }
    y_axis = {
        "id": "ValueAxis-1",
        "name": "LeftAxis-1",
        "type": "value",
        "position": "left",
        "scale": {"type": "linear", "mode": "normal"},
        "title": {"text": ", ".join(labels)},
    }
    series = {
        "show": True,
        "type": chart_type,
        "mode": "stacked" if chart_type is ChartType.COLUMNS else "normal",
        "valueAxis": y_axis["id"],
        "drawLinesBetweenPoints": True,
        "interpolate": "linear",
        "lineWidth": 2,
        "showCircles": True,
    }
    return {
        "type": chart_type,
        "categoryAxes": [axis | x_axis],
        "valueAxes": [axis | y_axis],
        "seriesParams": [
            series | {"data": {"id": str(number), "label": label}} for number, label in enumerate(labels, 1)
        ],
        "grid": {"categoryLines": False, "valueAxis": y_axis["id"]},
        "addLegend": len(splits) > 1 or len(labels) > 1,
        "legendPosition": "right",
        "addTooltip": True,
        "addTimeMarker": False,
        "times": [],
        "labels": {"show": False},
        "thresholdLine": {"show": False, "value": 0, "width": 1, "style": "full", "color": "#000000"},
    }
