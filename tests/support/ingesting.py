"""What `ingest` makes of some paths, in this process and with no store."""

import logging
from contextlib import closing
from typing import NamedTuple

from jobledger_producers.catalog import find_inputs
from jobledger_producers.htcondor.dagman.source import READING_ONCE, DagSource
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.history.source import HistorySource, history_files
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.openpbs.jobs.describe import Describer
from jobledger_producers.openpbs.source import OpenPbsSource
from tests.support.folding import records_of


class Ingested(NamedTuple):
    # By id.
    jobs: dict
    is_whole: bool


def ingested(*paths):
    events, is_whole = read_events(*paths)
    return Ingested({job["id"]: job for job in records_of(events)[0]}, is_whole)


def read_events(*paths):
    """The events, and whether all of the input could be read."""
    inputs, events, is_whole = find_inputs(paths), [], True
    for error in inputs.errors:
        logging.getLogger(__name__).error("%s", error)
    for source in _sources(inputs):
        with closing(source):
            events += (event for batch in iter(source.read, None) for event in batch)
        is_whole &= source.stats.is_whole
    return events, is_whole and not inputs.errors


def _sources(inputs):
    common, known, rescues = (None, (), AttributeSettings()), [], Rescues()
    for log in inputs.queue_logs:
        beside = history_files(log.current.with_name("history"))
        yield (source := ScheddSource(log, *common, beside.copy if set(beside) <= set(inputs.ad_files) else tuple))
        known += source.known_jobs()
        rescues.add(source.rescues)
    if inputs.ad_files:
        yield HistorySource(inputs.ad_files, *common, known, rescues)
    if inputs.pbs_accounting:
        yield OpenPbsSource(inputs.pbs_accounting, None, Describer(None, (), ()))
    if inputs.pbs_spool:
        yield OpenPbsSource(None, inputs.pbs_spool, Describer(None, (), ()))
    yield from (DagSource(dag, *common, READING_ONCE) for dag in inputs.dags)
    yield from (EventLogSource(log, *common) for log in inputs.event_logs)
