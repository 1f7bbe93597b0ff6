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
METRICS_PORTS = {
    Part.SCHEDD: 9711,
    Part.CONSUME: 9712,
    Part.EVENTLOG: 9713,
    Part.NODE: 9714,
    Part.NOTIFY: 9715,
    Part.OPENPBS: 9716,
}


def default_listen(service: Part) -> str:
    """Where it serves its metrics, unless the settings say."""
    return f"127.0.0.1:{METRICS_PORTS[service]}"
