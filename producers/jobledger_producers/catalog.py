"""The list of all kinds of source. The commands and the settings loop over it, and no source imports it."""

from jobledger_producers.htcondor.collector.kind import CollectorKind
from jobledger_producers.htcondor.kinds import EventLogKind, ScheddKind
from jobledger_producers.htcondor.node.kind import NodeKind
from jobledger_producers.htcondor.recognition import EVENT_LOG
from jobledger_producers.kind import SourceKind
from jobledger_producers.openpbs.kind import OpenPbsKind

# `jobledger run` follows the first of these if it is given no path and the settings configure no source of jobs.
SOURCE_KINDS: tuple[SourceKind, ...] = (
    ScheddKind(),
    EventLogKind(),
    NodeKind(),
    OpenPbsKind(),
    CollectorKind(),
)
# What a log to follow is taken for while it is empty, unless its name tells.
FORMAT_OF_EMPTY_LOG = EVENT_LOG
