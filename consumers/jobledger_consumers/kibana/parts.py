"""The words in which dashboards are defined. Queries are in Lucene's syntax, which the search server reads itself."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class View(StrEnum):
    """A data view, named as the indices that it reads."""

    JOBS = "jobs"
    RUNS = "runs"
    SAMPLES = "samples"
    SCHEDULERS = "schedulers"
    GAPS = "gaps"


class Records(NamedTuple):
    view: View
    query: str = ""
    # For what is true now: a job that has been idle for weeks has an old @timestamp.
    of_any_time: bool = False

    def where(self, query: str) -> "Records":
        return self._replace(query=f"{self.query} AND {query}" if self.query else query)


class Measure(NamedTuple):
    label: str
    # Kibana's name for it.
    aggregation: str = "count"
    field: str | None = None


class Top(NamedTuple):
    """The values of a field that lead in the first measure, then all the others as one."""

    label: str
    field: str
    size: int = 25
    order: str = "desc"
    # The name for records without the field, which Kibana can show only for text; None leaves them out.
    missing: str | None = "(none)"


class OverTime(NamedTuple):
    interval: str = "auto"


class Quarters(NamedTuple):
    """Of a share; the last has no upper end."""

    label: str
    field: str


Split = Top | OverTime | Quarters


class Shape(StrEnum):
    NUMBERS = "metric"
    TABLE = "table"
    COLUMNS = "histogram"
    LINES = "line"


class Chart(NamedTuple):
    title: str
    shape: Shape
    records: Records
    measures: Sequence[Measure]
    # Of columns and lines, the first lies along the foot and the second gives the colours.
    splits: Sequence[Split] = ()


class Listing(NamedTuple):
    """A saved search."""

    title: str
    records: Records
    # Field names, with spaces between them.
    columns: str
    sort: tuple[str, str] = ("@timestamp", "desc")


class Dashboard(NamedTuple):
    title: str
    # Markdown, shown at the top.
    note: str
    rows: Sequence[Sequence[Chart | Listing]]
    since: str = "now-30d"
    # What the search bar holds at first. It must mean the same in KQL as in Lucene's syntax.
    query: str = ""
