"""These types describe a dashboard and its panels."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class DataView(StrEnum):
    """A data view, named as the indices that it reads."""

    JOBS = "jobs"
    RUNS = "runs"
    SAMPLES = "samples"
    SCHEDULERS = "schedulers"
    GAPS = "gaps"


class Query(NamedTuple):
    """The records that a panel shows. The text is in Lucene's syntax, which the search server reads itself."""

    view: DataView
    text: str = ""
    # For what is true now: a job that has been idle for weeks has an old @timestamp.
    ignores_time_range: bool = False

    def where(self, condition: str) -> "Query":
        return self._replace(text=f"{self.text} AND {condition}" if self.text else condition)


class Measure(NamedTuple):
    """A number that a chart shows. `aggregation` is Kibana's name for how it is computed."""

    label: str
    aggregation: str = "count"
    field: str | None = None


class Top(NamedTuple):
    """A split into the values of a field that lead in the first measure, and all the others as one."""

    label: str
    field: str
    size: int = 25
    order: str = "desc"
    # The name for records without the field, which Kibana can show only for text; None leaves them out.
    missing: str | None = "(none)"


class OverTime(NamedTuple):
    """A split into intervals of time."""

    interval: str = "auto"


class Quarters(NamedTuple):
    """A split of a fraction into four ranges. The last has no upper end."""

    label: str
    field: str


Split = Top | OverTime | Quarters


class ChartType(StrEnum):
    """The types of visualization, with Kibana's names for them."""

    NUMBERS = "metric"
    TABLE = "table"
    COLUMNS = "histogram"
    LINES = "line"


class Chart(NamedTuple):
    """A panel that aggregates records, which Kibana calls a visualization."""

    title: str
    type: ChartType
    query: Query
    measures: Sequence[Measure]
    # Of columns and lines, the first is the x axis and the second gives the colours.
    splits: Sequence[Split] = ()


class SavedSearch(NamedTuple):
    """A panel that lists records."""

    title: str
    query: Query
    # Field names, with spaces between them.
    columns: str
    sort: tuple[str, str] = ("@timestamp", "desc")


class Dashboard(NamedTuple):
    """A page of panels, in rows, under a note."""

    title: str
    # Markdown, shown at the top.
    note: str
    rows: Sequence[Sequence[Chart | SavedSearch]]
    since: str = "now-30d"
    # What the search bar holds at first. It must mean the same in KQL as in Lucene's syntax.
    query: str = ""
