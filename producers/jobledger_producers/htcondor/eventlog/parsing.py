"""Parses the text of one event.

This does not use HTCondor's reader, which parses and evaluates text that owners write, and which some of it crashes.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from math import ceil
from typing import Any

from jobledger_producers.htcondor.classads import expressions, literals
from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.classads.expression_syntax import LONGEST_EXPRESSION
from jobledger_producers.htcondor.jobs.identity import UNKNOWN_SCHEDULER
from jobledger_producers.htcondor.settings import is_scheduler_name
from jobledger_schemas.events import MAX_GPU_TYPE_LENGTH, Resources

MEBIBYTE = 1024 * 1024
_LARGEST_NUMBER = 2**53
_LARGEST_AMOUNT = 2**40
_MAX_EXPRESSIONS = 16
_ALIAS = re.compile(r"[?&]alias=([^&>]+)")
_ADDRESS = re.compile(r"<(?:\[([^\]]+)\]|([^:?>]+))")
_JOB_ID = re.compile(r"[0-9]{1,10}\.[0-9]{1,10}")
_DAG_NODE = re.compile(r"DAG Node: (.+)")
_USAGE = re.compile(r"(?:Usr|Sys) (\d{1,9}) (\d\d):(\d\d):(\d\d)")
_PROPERTY = re.compile(r"^\t(cpus|gpus|memory|request\w*+) = (.*)", re.MULTILINE | re.IGNORECASE)
# Each GPU of the slot is a nested ad, on a line of its own.
_GPU = re.compile(r"^\tGPUs_\w++ = \[(.*)", re.MULTILINE | re.IGNORECASE)
_DEVICE_NAME = re.compile(r'(?:^|;) DeviceName = ("(?>[^"\\]|\\.)*+")(?:;| \])', re.IGNORECASE)
_TABLE_TITLE = re.compile(r"^\tPartitionable Resources *+:( *+Usage)( ++Request)( ++Allocated)?", re.MULTILINE)
_TABLE_ROW = re.compile(r"^\t ++(\w++)[^:\n]*+:(.*)", re.MULTILINE)


class EventType(IntEnum):
    """HTCondor's numbers for the events that bear on a record."""

    SUBMIT = 0
    EXECUTE = 1
    EXECUTABLE_ERROR = 2
    CHECKPOINTED = 3
    EVICTED = 4
    TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    ABORTED = 9
    SUSPENDED = 10
    UNSUSPENDED = 11
    HELD = 12
    RELEASED = 13
    NODE_EXECUTE = 14
    NODE_TERMINATED = 15
    REMOTE_ERROR = 21
    DISCONNECTED = 22
    RECONNECTED = 23
    RECONNECT_FAILED = 24
    GRID_SUBMIT = 27
    AD_INFORMATION = 28
    ATTRIBUTE_UPDATE = 33
    FILE_TRANSFER = 40


_EVENT_TYPES = {f"{kind:03}": kind for kind in EventType}

_INTEGER = r"-?\d{1,18}+"
_CODES = rf"Code (?P<code>{_INTEGER}) Subcode (?P<subcode>{_INTEGER})"
_EXIT = (
    rf"\n\s*+\(\d\) (?:Normal termination \(return value (?P<returnvalue>{_INTEGER})\) *+"
    rf"|Abnormal termination \(signal (?P<terminatedbysignal>{_INTEGER})\) *+(?:\n\s*+\(\d\) .*+)?)"
)
_RUN_USAGE = r"\n\s*+(?P<runremoteusage>Usr .*+)\n\s*+Usr .*+"
_BYTES = rf"\n\s*+(?P<{{0}}sentbytes>{_INTEGER}) .*+\n\s*+(?P<{{0}}receivedbytes>{_INTEGER}) .*+"
_RUN_BYTES, _TOTAL_BYTES = (_BYTES.replace("{0}", prefix) for prefix in ("", "total"))
_EXECUTING = r" executing on host:(?P<executehost>.*+)(?:\n\s*+SlotName: (?P<slotname>.*+))?"
_TERMINATED = rf" terminated\..*+{_EXIT}{_RUN_USAGE}\n\s*+Usr .*+\n\s*+Usr .*+(?:{_RUN_BYTES}(?:{_TOTAL_BYTES})?)?"
# How the text after an event's heading begins. Of the kinds that are not here, only the time is read.
_BODIES = {
    kind: re.compile(pattern, re.ASCII)
    for kind, pattern in {
        EventType.SUBMIT: r"Job submitted from host:(?P<submithost>.*+)(?:\n(?P<lognotes>.*+))?",
        EventType.EXECUTE: f"Job{_EXECUTING}",
        EventType.NODE_EXECUTE: rf"Node \d++{_EXECUTING}",
        EventType.TERMINATED: f"Job{_TERMINATED}",
        EventType.NODE_TERMINATED: rf"Node \d++{_TERMINATED}",
        EventType.EVICTED: rf"Job was evicted\.(?: {_CODES})?.*+\n\s*+\((?P<checkpointed>\d)\) "
        rf"(?P<requeued>Job terminated and was requeued)?.*+{_RUN_USAGE}(?:{_RUN_BYTES})?(?(requeued)(?:{_EXIT})?)",
        EventType.IMAGE_SIZE: r"Image size of job updated: .*+"
        rf"(?:\n\s*+(?P<memoryusage>{_INTEGER})  -  MemoryUsage.*+)?"
        rf"(?:\n\s*+(?P<residentsetsize>{_INTEGER})  -  ResidentSetSize)?",
        EventType.ABORTED: r"Job was aborted.*+(?:\n(?P<reason>.*+))?",
        EventType.HELD: rf"Job was held\..*+(?:\n(?:\s*+Reason unspecified *+|(?P<reason>.*+)))?(?:\n\s*+{_CODES})?",
        EventType.DISCONNECTED: r".*+(?:\n(?P<reason>.*+))?",
        EventType.GRID_SUBMIT: r".*+(?:\n\s*+GridResource: .*+\n\s*+GridJobId: (?P<gridjobid>.*+))?",
        EventType.FILE_TRANSFER: r"(?P<stage>.*+)",
    }.items()
}


@dataclass
class LogEvent:
    """One parsed event of a log. Each method gives None for a value that is absent or out of range."""

    kind: EventType
    job_id: str
    node: int
    whole_text: str
    fields: dict[str, str]
    time: int
    # The same, but for the repeated hour, in which it does not depend on what else the log holds.
    epoch: int
    owner: str | None
    is_global: bool

    def text(self, name: str) -> str | None:
        return self.fields.get(name) or None

    def integer(self, name: str) -> int | None:
        value = literals.parse_scalar(self.fields.get(name, ""))
        return ceil(value) if type(value) in (int, float) and abs(value) <= _LARGEST_NUMBER else None

    def amount(self, name: str) -> int | None:
        """A number of cores, GPUs, megabytes or the like, which cannot be negative."""
        value = self.integer(name)
        return value if value is not None and 0 <= value <= _LARGEST_AMOUNT else None

    def cpu_seconds(self) -> float | None:
        parts = _USAGE.findall(self.text("runremoteusage") or "")
        seconds = (((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in parts)
        return float(sum(seconds)) if parts else None

    def submit_host(self) -> str:
        host = _host_of(self.text("submithost"))
        return host if host and is_scheduler_name(host) else UNKNOWN_SCHEDULER

    def dag_node(self) -> str | None:
        noted = _DAG_NODE.match(self.text("lognotes") or "")
        return noted[1] if noted else self.submit_note("dagnodename")

    def submit_note(self, key: str) -> str | None:
        """One of the few attributes that HTCondor 25 writes into a submit event, as a nested ad."""
        for line in self.whole_text.split("\n", 4)[1:4]:
            notes: Any = None
            with suppress(RecursionError):
                notes = literals.parse_structure(line.strip()) if len(line) <= LONGEST_EXPRESSION else None
            for name, value in notes.items() if isinstance(notes, dict) else ():
                if name.lower() == key and isinstance(value, str):
                    return value or None
        return None

    def execute_host(self) -> str | None:
        _, at, host = (self.text("slotname") or "").rpartition("@")
        return host[:255] if at and host else _host_of(self.text("executehost"))

    def routed_to(self) -> str | None:
        """The id of the copy that a router made, which it logs in place of an execute host."""
        host = self.text("executehost") or ""
        return host if _JOB_ID.fullmatch(host) else None

    def is_mirrored_start(self) -> bool:
        """Whether it repeats the start of a copy that a router or Condor-C made."""
        return bool(self.routed_to()) or (self.text("executehost") or "").startswith("condor ")

    def condor_c_copy(self) -> tuple[str, str] | None:
        """The schedd and the id of the job that a grid submit event says was made."""
        match (self.text("gridjobid") or "").split():
            case ["condor", schedd, _, job_id] if _JOB_ID.fullmatch(job_id):
                return schedd[:255], job_id
        return None

    def is_from_shadow(self) -> bool:
        """Of a termination. A router or a grid manager counts no bytes, and does not say who ended the job."""
        moved = self.integer("totalsentbytes") or self.integer("totalreceivedbytes")
        return bool(moved) or "\n\tJob terminated " in self.whole_text

    def request(self) -> Resources | None:
        return self._resources("request")

    def allocation(self) -> Resources | None:
        return self._resources("")

    def gpu_type(self) -> str | None:
        """Of an execute event: the model of the slot's GPUs, if all are of one."""
        found = map(_DEVICE_NAME.search, _GPU.findall(self.whole_text))
        names = {each and literals.parse_scalar(each[1]) for each in found}
        name = names.pop() if len(names) == 1 else None
        return name[:MAX_GPU_TYPE_LENGTH] if name and isinstance(name, str) else None

    def has_refused_expression(self) -> bool:
        """Whether an unsafe expression stands in place of an amount. Only plain numbers are read as amounts."""
        amounts = (text for name, text in self.fields.items() if name.startswith(("cpus", "gpus", "memory", "request")))
        texts = [text for text in amounts if text and literals.parse_scalar(text) is literals.NOT_A_LITERAL]
        attributes = (Attribute("", "", literals.marked_expression(text), text) for text in texts)
        return len(texts) > _MAX_EXPRESSIONS or any(expressions.is_refused(each, lambda _: None) for each in attributes)

    def _resources(self, prefix: str) -> Resources | None:
        cores, gpus, mebibytes = (self.amount(prefix + name) for name in ("cpus", "gpus", "memory"))
        if cores is None:
            return None
        # A slot without GPUs, or a request for none, does not list them.
        return Resources(cores, gpus or 0, None if mebibytes is None else mebibytes * MEBIBYTE)


def parse_event(
    heading: re.Match[str], time: int, epoch: int, owner: str | None, *, is_global: bool
) -> LogEvent | None:
    """None for an event that does not matter. Raises ValueError for one that cannot be read."""
    kind = _EVENT_TYPES.get(heading["kind"])
    cluster, proc, node = map(int, heading.group("cluster", "proc", "node"))
    # DAGMan writes events for a NOOP node, under cluster 0.
    if kind is None or cluster <= 0 or proc < 0:
        return None
    # An information event's lines are attributes, which must be redacted before anything else reads them.
    fields = _fields_of(kind, heading.string, heading.end()) if kind in _BODIES else {}
    return LogEvent(kind, f"{cluster}.{proc}", node, heading.string, fields, time, epoch, owner, is_global)


def _fields_of(kind: EventType, text: str, start: int) -> dict[str, str]:
    if (body := _BODIES[kind].match(text, start)) is None:
        raise ValueError("the event is not of the kind that its heading says")
    fields = {name: value.strip() for name, value in body.groupdict().items() if value is not None}
    if kind in (EventType.EXECUTE, EventType.NODE_EXECUTE):
        return fields | {name.lower(): value.strip() for name, value in _PROPERTY.findall(text, body.end())}
    if kind in (EventType.EVICTED, EventType.TERMINATED, EventType.NODE_TERMINATED):
        return _resource_table(text, body.end()) | fields
    return fields


def _resource_table(text: str, start: int) -> dict[str, str]:
    """The cells of the table of resources, by HTCondor's names for them: memoryusage, requestmemory, memory."""
    if (title := _TABLE_TITLE.search(text, start)) is None:
        return {}
    # A cell may be empty or have spaces in it, but it ends where its column's title does.
    used, asked, given = (max(title.end(column) - title.start(1), 0) for column in (1, 2, 3))
    cells = {}
    for resource, row in _TABLE_ROW.findall(text, title.end()):
        name = resource.lower()
        cells[f"{name}usage"], cells[f"request{name}"] = row[:used].strip(), row[used:asked].strip()
        if name in ("cpus", "gpus", "memory"):
            cells[name] = row[asked:given].strip()
    return cells


def _host_of(address: str | None) -> str | None:
    found = _ALIAS.search(address or "") or _ADDRESS.match(address or "")
    return found[found.lastindex or 0][:255] if found else None
