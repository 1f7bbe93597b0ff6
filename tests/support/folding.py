"""The source and the fold in this process, with no store."""

import msgspec

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.state import new_state
from jobledger_producers.htcondor.history.source import HistorySource, history_files
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas.events import JobEvent, key_of


def source_of(path, checkpoint=None, *, name=None, labels=(), history=None, **attributes):
    source = ScheddSource(
        QueueLogFiles(path),
        name,
        labels,
        AttributeSettings(**attributes),
        lambda: history_files(history) if history else [],
    )
    if checkpoint:
        source.restore(checkpoint)
    return source


def read_all(source):
    events = [event for batch in iter(source.read, None) for event in batch]
    assert source.stats.failed_jobs == 0
    return events


def events_of(path, **settings):
    source = source_of(path, **settings)
    try:
        return read_all(source)
    finally:
        source.close()


def history_events(*paths):
    source = HistorySource(paths, None, (), AttributeSettings())
    events = read_all(source)
    assert source.stats.is_whole
    return events


def states_of(events):
    states = {}
    for event in events:
        if isinstance(event, JobEvent):
            merge(states.setdefault(key_of(event), new_state(key_of(event))), event)
    return states


def as_json(records):
    return [msgspec.json.decode(msgspec.json.encode(record)) for record in records]


def records_of(events):
    """Jobs and runs as JSON documents, in order of id."""
    derived = [records for state in states_of(events).values() if (records := derive(state))]
    jobs, runs = [each.job for each in derived], [run for each in derived for run in each.runs]
    return tuple(as_json(sorted(records, key=lambda record: record.id)) for records in (jobs, runs))


def fields(document, *names):
    return tuple(document[name] for name in names)
