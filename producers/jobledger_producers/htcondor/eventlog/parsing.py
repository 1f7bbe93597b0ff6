"""What one event says, as HTCondor's own reader understands it."""

import re
from enum import IntEnum
from math import ceil

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.eventlog.cursor import Entry
from jobledger_producers.htcondor.identity import UNKNOWN_SCHEDULER
from jobledger_producers.htcondor.settings import is_scheduler_name
from jobledger_schemas.events import Resources

MEBIBYTE = 1024 * 1024
_LARGEST_NUMBER = 2**40
_USAGE = re.compile(r"(?:Usr|Sys) (\d{1,9}) (\d\d):(\d\d):(\d\d)")
_ALIAS = re.compile(r"[?&]alias=([^&>]+)")
_ADDRESS = re.compile(r"<(?:\[([^\]]+)\]|([^:?>]+))")
_DAG_NODE = re.compile(r"\s*DAG Node: (.+)")
_TABLE_ROW = re.compile(r"\s+(Cpus|GPUs|Memory)\b[^:]*:.* (\d{1,12})", re.IGNORECASE)


class Kind(IntEnum):
    """The events that bear on a record."""

    SUBMIT = 0
    EXECUTE = 1
    EXECUTABLE_ERROR = 2
    EVICTED = 4
    TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    ABORTED = 9
    HELD = 12
    RELEASED = 13
    NODE_EXECUTE = 14
    NODE_TERMINATED = 15
    RECONNECT_FAILED = 24
    AD_INFORMATION = 28


_KINDS = {f"{kind:03}": kind for kind in Kind}


class LogEvent:
    """Each read gives None for what is absent or does not fit."""

    def __init__(self, kind: Kind, entry: Entry, fields: dict[str, bindings.Scalar]) -> None:
        self.kind = kind
        self.entry = entry
        self.time = entry.time
        self.job_id = f"{int(entry.heading['cluster'])}.{int(entry.heading['proc'])}"
        self._fields = fields

    def text(self, name: str) -> str | None:
        value = self._fields.get(name)
        return value or None if isinstance(value, str) else None

    def integer(self, name: str) -> int | None:
        value = self._fields.get(name)
        return ceil(value) if isinstance(value, int | float) and abs(value) <= _LARGEST_NUMBER else None

    def cpu_seconds(self) -> float | None:
        parts = _USAGE.findall(self.text("runremoteusage") or "")
        seconds = (((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in parts)
        return float(sum(seconds)) if parts else None

    def submit_host(self) -> str:
        host = _host_of(self.text("submithost"))
        return host if host and is_scheduler_name(host) else UNKNOWN_SCHEDULER

    def dag_node(self) -> str | None:
        noted = _DAG_NODE.match(self.text("lognotes") or "")
        return noted[1] if noted else self.text("structurednotes.dagnodename")

    def execute_host(self) -> str | None:
        _, at, host = (self.text("slotname") or "").rpartition("@")
        return host[:255] if at and host else _host_of(self.text("executehost"))

    def resources(self, prefix: str = "") -> Resources | None:
        return _resources(*(self.integer(prefix + name) for name in ("cpus", "gpus", "memory")))

    def allocation(self) -> Resources | None:
        return self.resources("executeprops.") or self.resources() or self._allocation_in_table()

    def _allocation_in_table(self) -> Resources | None:
        """HTCondor's reader passes over an eviction's table, and older logs tell the slot nowhere else."""
        _, found, table = self.entry.block.text.partition("\n\tPartitionable Resources :")
        title, *rows = (found[1:] + table).split("\n")
        width = title.find("Allocated") + len("Allocated")
        cells = {row[1].lower(): int(row[2]) for line in rows if (row := _TABLE_ROW.fullmatch(line[:width]))}
        return _resources(cells.get("cpus"), cells.get("gpus"), cells.get("memory"))


def parse_event(entry: Entry) -> LogEvent | None:
    """None for an event that does not matter. Raises ValueError for one that cannot be read."""
    heading, text = entry.heading, entry.block.text
    kind = _KINDS.get(heading["kind"])
    # DAGMan writes events for a NOOP node, under cluster 0.
    if kind is None or int(heading["cluster"]) <= 0 or int(heading["proc"]) < 0:
        return None
    if kind is Kind.AD_INFORMATION:
        # Its lines are attributes, which must be redacted before anything else reads them.
        return LogEvent(kind, entry, {})
    # The reader would guess the year from today's date, so it is not asked about the time.
    fields = bindings.parse_job_event(f"{kind:03} (001.000.000) 2000-01-01 00:00:00 {text[heading.end() :]}\n...\n")
    if fields is None:
        raise ValueError("HTCondor cannot read the event")
    return LogEvent(kind, entry, fields)


def _resources(cores: int | None, gpus: int | None, mebibytes: int | None) -> Resources | None:
    # A slot without GPUs, or a request for none, does not list them.
    return None if cores is None else Resources(cores, gpus or 0, None if mebibytes is None else mebibytes * MEBIBYTE)


def _host_of(address: str | None) -> str | None:
    found = _ALIAS.search(address or "") or _ADDRESS.match(address or "")
    return found[found.lastindex or 0][:255] if found else None
