"""This module turns a chart into the `visState` of an aggregation-based visualization, which both products draw."""

from typing import Any

from jobledger_consumers.kibana.panels import Chart, ChartType, Measure, OverTime, Quarters, Split, Top

_QUARTERS = [{"from": 0, "to": 0.25}, {"from": 0.25, "to": 0.5}, {"from": 0.5, "to": 0.75}, {"from": 0.75}]
# Kibana's `schema` for the first split and for the second.
_SCHEMAS = {
    ChartType.NUMBERS: ("group",),
    ChartType.TABLE: ("bucket", "bucket"),
    ChartType.COLUMNS: ("segment", "group"),
    ChartType.LINES: ("segment", "group"),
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


def chart_state(chart: Chart) -> dict[str, Any]:
    aggregations = [("metric", *_measure(measure)) for measure in chart.measures]
    aggregations += [(_SCHEMAS[chart.type][index], *_split(split)) for index, split in enumerate(chart.splits)]
    return {
        "type": chart.type,
        "params": {ChartType.TABLE: _TABLE, ChartType.NUMBERS: _NUMBERS}.get(chart.type) or _plot(chart),
        "aggs": [
            {"id": str(number), "enabled": True, "type": kind, "schema": schema, "params": params}
            for number, (schema, kind, params) in enumerate(aggregations, 1)
        ],
    }


def note_state(markdown: str) -> dict[str, Any]:
    return {
        "type": "markdown",
        "params": {"markdown": markdown, "fontSize": 11, "openLinksInNewTab": False},
        "aggs": [],
    }


def _measure(measure: Measure) -> tuple[str, dict[str, Any]]:
    return measure.aggregation, {"customLabel": measure.label} | ({"field": measure.field} if measure.field else {})


def _split(split: Split) -> tuple[str, dict[str, Any]]:
    match split:
        case Top():
            return "terms", {
                "field": split.field,
                "customLabel": split.label,
                "size": split.size,
                "orderBy": "1",
                "order": split.order,
                "otherBucket": True,
                "otherBucketLabel": "All others",
                "missingBucket": split.missing is not None,
                "missingBucketLabel": split.missing or "",
            }
        case OverTime():
            return "date_histogram", {
                "field": "@timestamp",
                "interval": split.interval,
                "scaleMetricValues": False,
                "drop_partials": False,
                "min_doc_count": 1,
                "extended_bounds": {},
            }
        case Quarters():
            return "range", {"field": split.field, "customLabel": split.label, "ranges": _QUARTERS}


def _plot(chart: Chart) -> dict[str, Any]:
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
        "title": {"text": ", ".join(measure.label for measure in chart.measures)},
    }
    series = {
        "show": True,
        "type": chart.type,
        "mode": "stacked" if chart.type is ChartType.COLUMNS else "normal",
        "valueAxis": y_axis["id"],
        "drawLinesBetweenPoints": True,
        "interpolate": "linear",
        "lineWidth": 2,
        "showCircles": True,
    }
    return {
        "type": chart.type,
        "categoryAxes": [axis | x_axis],
        "valueAxes": [axis | y_axis],
        "seriesParams": [
            series | {"data": {"id": str(number), "label": measure.label}}
            for number, measure in enumerate(chart.measures, 1)
        ],
        "grid": {"categoryLines": False, "valueAxis": y_axis["id"]},
        "addLegend": len(chart.splits) > 1 or len(chart.measures) > 1,
        "legendPosition": "right",
        "addTooltip": True,
        "addTimeMarker": False,
        "times": [],
        "labels": {"show": False},
        "thresholdLine": {"show": False, "value": 0, "width": 1, "style": "full", "color": "#000000"},
    }
