"""This module defines the fields that the search server computes for a data view, from those that it stores.

A display format would not do for hours: Kibana's raw CSV ignores it. A script also works on every existing index.
Kibana's newer runtime fields would too, but OpenSearch Dashboards has none.
"""

from typing import NamedTuple

from jobledger_consumers.kibana.panels import DataView


class ScriptedField(NamedTuple):
    """A field with Kibana's name for its type, and its script in Painless."""

    name: str
    type: str
    script: str


def _has(field: str) -> str:
    # An index of an older format may not have the field at all.
    return f"doc.containsKey('{field}') && doc['{field}'].size() > 0"


def _converted(figure: str, unit: str, seconds: int) -> ScriptedField:
    stored = f"{figure}_seconds"
    return ScriptedField(f"{figure}_{unit}", "number", f"{_has(stored)} ? doc['{stored}'].value / {seconds}.0 : null")


_TIMES = (
    *(_converted(figure, "hours", 3600) for figure in ("core", "cpu", "gpu", "hs23", "wasted_core")),
    _converted("queue_wait", "minutes", 60),
)
# The DAGMan job at the top has no `dag.root`, but needs the link to its DAG most.
_TOP_DAG = ScriptedField(
    "top_dag",
    "string",
    f"{_has('dag.root')} ? doc['dag.root'].value : {_has('dag.cluster_id')} ? doc['id'].value : null",
)
SCRIPTED_FIELDS = {DataView.JOBS: (*_TIMES, _TOP_DAG), DataView.RUNS: _TIMES}
