"""The parts that a host can play in jobledger."""

from enum import StrEnum


class Role(StrEnum):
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


SOURCES = frozenset({Role.SCHEDD, Role.EVENTLOG, Role.NODE, Role.OPENPBS})
METRICS_PORTS = {
    Role.SCHEDD: 9711,
    Role.CONSUME: 9712,
    Role.EVENTLOG: 9713,
    Role.NODE: 9714,
    Role.NOTIFY: 9715,
    Role.OPENPBS: 9716,
}


def default_listen(service: Role) -> str:
    """Where it serves its metrics, unless the settings say."""
    return f"127.0.0.1:{METRICS_PORTS[service]}"
