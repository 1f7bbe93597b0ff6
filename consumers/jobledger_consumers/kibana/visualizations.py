"""A chart as the `visState` of an aggregation-based visualization, the kind that both products draw."""

from typing import Any

from jobledger_consumers.kibana.parts import Chart, Measure, OverTime, Quarters, Shape, Split, Top

_QUARTERS = [{"from": 0, "to": 0.25}, {"from": 0.25, "to": 0.5}, {"from": 0.5, "to": 0.75}, {"from": 0.75}]
# The role of the first split and of the second.
_ROLES = {
    Shape.NUMBERS: ("group",),
    Shape.TABLE: ("bucket", "bucket"),
    Shape.COLUMNS: ("segment", "group"),
    Shape.LINES: ("segment", "group"),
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
    steps = [("metric", *_measure(measure)) for measure in chart.measures]
    steps += [(_ROLES[chart.shape][place], *_split(split)) for place, split in enumerate(chart.splits)]
    return {
        "type": chart.shape,
        "params": {Shape.TABLE: _TABLE, Shape.NUMBERS: _NUMBERS}.get(chart.shape) or _plot(chart),
        "aggs": [
            {"id": str(number), "enabled": True, "type": kind, "schema": role, "params": params}
            for number, (role, kind, params) in enumerate(steps, 1)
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
    foot = {"id": "CategoryAxis-1", "type": "category", "position": "bottom", "scale": {"type": "linear"}, "title": {}}
    side = {
        "id": "ValueAxis-1",
        "name": "LeftAxis-1",
        "type": "value",
        "position": "left",
        "scale": {"type": "linear", "mode": "normal"},
        "title": {"text": ", ".join(measure.label for measure in chart.measures)},
    }
    series = {
        "show": True,
        "type": chart.shape,
        "mode": "stacked" if chart.shape is Shape.COLUMNS else "normal",
        "valueAxis": side["id"],
        "drawLinesBetweenPoints": True,
        "interpolate": "linear",
        "lineWidth": 2,
        "showCircles": True,
    }
    return {
        "type": chart.shape,
        "categoryAxes": [axis | foot],
        "valueAxes": [axis | side],
        "seriesParams": [
            series | {"data": {"id": str(number), "label": measure.label}}
            for number, measure in enumerate(chart.measures, 1)
        ],
        "grid": {"categoryLines": False, "valueAxis": side["id"]},
        "addLegend": len(chart.splits) > 1 or len(chart.measures) > 1,
        "legendPosition": "right",
        "addTooltip": True,
        "addTimeMarker": False,
        "times": [],
        "labels": {"show": False},
        "thresholdLine": {"show": False, "value": 0, "width": 1, "style": "full", "color": "#000000"},
    }
