"""These types describe a dashboard and its panels."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from jobledger_consumers.kibana.visualizations import Aggregation, ChartType


class DataView(StrEnum):
    """A data view, named as the indices that it reads."""

    JOBS = "jobs"
    RUNS = "runs"
    SAMPLES = "samples"
    SCHEDULERS = "schedulers"
    GAPS = "gaps"
    READINGS = "readings"


class Query(NamedTuple):
    """The records that a panel shows. The text is in Lucene's syntax, which the search server reads itself."""

    view: DataView
    text: str = ""
    # For what is true now: a job that has been idle for weeks has an old @timestamp.
    ignores_time_range: bool = False

    def where(self, condition: str) -> "Query":
        return self._replace(text=f"{self.text} AND {condition}" if self.text else condition)


class Chart(NamedTuple):
    """A panel that aggregates records, which Kibana calls a visualization."""

    title: str
    type: ChartType
    query: Query
    measures: list[Aggregation]
    # Of columns, the first is the x axis and the second gives the colours. Of lines it is the other way round.
    splits: Sequence[Aggregation] = ()
    is_wide: bool = False


class SavedSearch(NamedTuple):
    """A panel that lists records."""

    title: str
    query: Query
    # Field names, with spaces between them.
    columns: str
    sort: tuple[str, str] = ("@timestamp", "desc")


class Dashboard(NamedTuple):
    """A page of panels under a note. A saved search or a wide chart fills a row, and other charts go two to a row."""

    title: str
    # Markdown, shown at the top.
    note: str
    panels: Sequence[Chart | SavedSearch]
    since: str = "now-30d"
    # What the search bar holds at first, in Lucene's syntax.
    query: str = ""
