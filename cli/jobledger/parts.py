"""The parts that a host can play in jobledger."""

from enum import StrEnum


class Part(StrEnum):
    SCHEDD = "schedd"
    EVENTLOG = "eventlog"
    NODE = "node"
    OPENPBS = "openpbs"
    CONSUME = "consume"
    NOTIFY = "notify"
    RUN = "run"
    # Reading the records, as `report` and `show` do.
    ELASTICSEARCH = "elasticsearch"
    KIBANA = "kibana"


SOURCES = frozenset({Part.SCHEDD, Part.EVENTLOG, Part.NODE, Part.OPENPBS})
