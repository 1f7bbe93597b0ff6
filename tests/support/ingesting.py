"""What `ingest` makes of some paths, in this process and with no store."""

import logging
from contextlib import closing
from typing import NamedTuple

from jobledger.settings.sections import Settings
from jobledger_producers.recognition import find_inputs, kinds_of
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
    inputs = find_inputs(paths)
    events = []
    is_whole = not inputs.errors
    for error in inputs.errors:
        logging.getLogger(__name__).error("%s", error)
    for kind in kinds_of(inputs):
        for _, source in kind.open_to_read(inputs, Settings().source_context()):
            with closing(source):
                events += (event for batch in iter(source.read, None) for event in batch)
            is_whole &= source.stats.is_whole
    return events, is_whole
