"""What `ingest` makes of some paths, in this process and with no store."""

import logging
from contextlib import closing
from typing import NamedTuple

from jobledger_producers.detect import find_inputs
from jobledger_producers.htcondor.dag_files.source import READING_ONCE, DagSource
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.history.source import HistorySource
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_producers.htcondor.settings import AttributeSettings
from tests.support.folding import records_of


class Ingested(NamedTuple):
    # By id.
    jobs: dict
    is_whole: bool


def ingested(*paths):
    inputs, common, events = find_inputs(paths), (None, (), AttributeSettings()), []
    for error in inputs.errors:
        logging.getLogger(__name__).error("%s", error)
    sources = [
        *(ScheddSource(log, *common) for log in inputs.queue_logs),
        *([HistorySource(inputs.ad_files, *common)] if inputs.ad_files else ()),
        *(DagSource(dag, *common, READING_ONCE) for dag in inputs.dags),
        *(EventLogSource(log, *common) for log in inputs.event_logs),
    ]
    for source in sources:
        with closing(source):
            events += (event for batch in iter(source.read, None) for event in batch)
    is_whole = not inputs.errors and all(source.tally.is_whole for source in sources)
    return Ingested({job["id"]: job for job in records_of(events)[0]}, is_whole)
