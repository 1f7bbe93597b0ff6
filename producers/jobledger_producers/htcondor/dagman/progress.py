"""Reads what DAGMan reports of its own runs: all along in `.dagman.out`, and of the last one in `.metrics`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.paths import plain_or_archive
from jobledger_producers.htcondor.dagman.starts import UNKNOWN_CLUSTER, StartIndex
from jobledger_producers.htcondor.eventlog.blocks import digest_of
from jobledger_producers.htcondor.jobs.dags import STATUS_ABORTED
from jobledger_runtime.errors import InputError

_CHUNK_BYTES = 1024 * 1024
_TAIL_BYTES = 256
_LARGEST_METRICS = 64 * 1024
_RUNS_KEPT = 5
_LAST_EXIT_CODES = (0, 1, 2)
_TABLE_TITLE, _TABLE_LINES = b" nodes total:", 4
_NOTABLE_LINE = re.compile(
    rb" (?:\*\* \S*?(?:\.(?P<starts>\d{1,10})\.0)? \(CONDOR_DAGMAN\) STARTING (?P<up>UP)"
    rb"|\*\*\*\* \S*?(?:\.(?P<exits>\d{1,10})\.0)? \S+ pid \d+ EXITING WITH STATUS (?P<code>\d{1,3})"
    rb"|DAG status: (?P<status>\d{1,3}) "
    rb"|Of (?P<total>\d{1,10}) nodes total:(?=\r?\n.*?(?P<columns>Done .*)\n.*\n(?P<row>.*)\n)"
    rb"|USING RESCUE DAG .*\.rescue(?P<uses>\d{3})"
    rb"|Writing Rescue DAG to .*\.rescue(?P<writes>\d{3})"
    rb"|\tassigned \w+ ID \((?P<submits>[1-9]\d{0,9})\."
    rb"|Default node log file is: <(?P<nodes_log>[^\0\n]{1,4096})>)"
)


class NodeCounts(Struct, frozen=True, array_like=True):
    """How many nodes a DAG has, and how many of them have succeeded and failed."""

    total: int
    done: int
    failed: int


class DagProgress(Struct, omit_defaults=True):
    """What one DAGMan job has reported. It starts again after a hold or a crash."""

    starts: int = 0
    exit_code: int | None = None
    status: int | None = None
    aborted: bool = False
    counts: NodeCounts | None = None
    # How many times it has given counts.
    tables: int = 0
    # The cluster of the latest node job that it submitted, and the same as of its latest start.
    last_node: int = 0
    last_node_before: int = 0
    # The cluster whose rescue file it read.
    continues: int | None = None


class DebugLogState(Struct, omit_defaults=True):
    """How far `.dagman.out` has been read, and the progress of the DAGMan jobs that wrote it."""

    offset: int = 0
    # Of the bytes just before the offset.
    digest: str = ""
    # By cluster, in order of their latest starts.
    runs: dict[int, DagProgress] = field(default_factory=dict)
    # The cluster that last wrote each number of rescue file.
    writers: dict[int, int] = field(default_factory=dict)
    nodes_log: bytes | None = None

    def read(self, debug_log: InputFile, manager_log: Path) -> bool:
        """Reads the next piece, and returns whether there was one. The file may have been made anew."""
        start = max(self.offset - _TAIL_BYTES, 0)
        tail = debug_log.read_at(start, self.offset - start)
        if self.offset and digest_of(tail) != self.digest:
            self.offset, tail = 0, b""
        data = _whole_lines(debug_log.read_at(self.offset, _CHUNK_BYTES))
        starts = StartIndex(manager_log)
        for line in _NOTABLE_LINE.finditer(data):
            if not line["up"]:
                self._note(line)
            elif line["starts"]:
                self._note_start(int(line["starts"]))
            else:
                begin = data.rfind(b"\n", 0, line.start()) + 1
                counted = {cluster: progress.starts for cluster, progress in self.runs.items()}
                cluster = starts.cluster_of(data[begin:], counted)
                if cluster is None:
                    data = data[:begin]
                    break
                self._note_start(cluster)
        self.offset += len(data)
        self.digest = digest_of((tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:])
        return bool(data)

    def progress_of(self, cluster: int) -> DagProgress:
        return self.runs.get(cluster, DagProgress())

    def final(self, cluster: int, starts: int) -> DagProgress | None:
        """The progress of a job that has exited after at least that many starts."""
        progress = self.progress_of(cluster)
        return progress if progress.exit_code is not None and progress.starts >= starts else None

    def final_by_metrics(self, file: Path, cluster: int, not_before: int) -> DagProgress | None:
        """The final progress by `.metrics`. None unless the file is whole, and is of that run."""
        try:
            with open_file(plain_or_archive(file)) as opened:
                members = msgspec.json.decode(opened.read_at(opened.text_start, _LARGEST_METRICS))
            metrics = msgspec.convert(members, _MetricsFile, strict=False)
            counts = _counts_in(members)
        except (OSError, InputError, ValueError, RecursionError, msgspec.DecodeError):
            return None
        if metrics.dagman_id != cluster or metrics.end_time < not_before or counts is None:
            return None
        status = metrics.older_status if metrics.status is None else metrics.status
        known = self.progress_of(cluster)
        writer = self.writers.get(metrics.rescue_dag_number)
        continues = known.continues or (writer if writer != cluster else None)
        if status and cluster not in self.writers.values():
            self.writers[metrics.rescue_dag_number + 1] = cluster
        return msgspec.structs.replace(known, status=status, counts=counts, continues=continues)

    def forget_old_runs(self) -> None:
        for cluster in list(self.runs)[:-_RUNS_KEPT]:
            del self.runs[cluster]

    def _note_start(self, cluster: int) -> None:
        before = self.runs.pop(cluster, DagProgress())
        # After a last exit, the number is another job's.
        progress = self.runs[cluster] = DagProgress() if before.exit_code in _LAST_EXIT_CODES else before
        progress.starts += 1
        progress.exit_code = None
        progress.last_node_before = progress.last_node

    def _note(self, line: re.Match[bytes]) -> None:
        # A second DAGMan for the same file writes here too, until it finds the lock and leaves.
        running = next((each for each in reversed(self.runs) if self.runs[each].exit_code is None), UNKNOWN_CLUSTER)
        if line["code"]:
            self.progress_of(int(line["exits"] or running)).exit_code = int(line["code"])
        elif running != UNKNOWN_CLUSTER:
            self._note_progress(running, line)

    def _note_progress(self, cluster: int, line: re.Match[bytes]) -> None:
        progress = self.runs[cluster]
        if line["status"]:
            progress.status = int(line["status"])
            progress.aborted |= progress.status == STATUS_ABORTED
        elif line["total"]:
            # From the right, since each line begins with a time in the site's own format.
            cells = dict(zip(line["columns"].split()[::-1], line["row"].split()[::-1], strict=False))
            with suppress(KeyError, ValueError):
                progress.counts = NodeCounts(int(line["total"]), int(cells[b"Done"][:10]), int(cells[b"Failed"][:10]))
                progress.tables += 1
        elif line["uses"]:
            if progress.starts == 1:
                progress.continues = self.writers.get(int(line["uses"]))
        elif line["writes"]:
            self.writers[int(line["writes"])] = cluster
        elif line["submits"]:
            progress.last_node = int(line["submits"])
        else:
            self.nodes_log = line["nodes_log"]


class _MetricsFile(Struct):
    """The members of `.metrics` that are read, beside its counts."""

    dagman_id: int
    end_time: float
    rescue_dag_number: int = 0
    status: int | None = field(default=None, name="DagStatus")
    older_status: int | None = field(default=None, name="dag_status")


def _counts_in(metrics: dict[str, Any]) -> NodeCounts | None:
    """The counts of `.metrics`, where `nodes_failed` is of plain nodes and `dag_nodes_failed` of sub-DAGs."""
    # The first format says jobs for nodes. The second has `jobs_failed` too, and there it does mean jobs.
    noun = "jobs" if metrics.get("nodes") is None else "nodes"
    counts = []
    for name in (noun, f"{noun}_succeeded", f"{noun}_failed"):
        parts = metrics.get(name, 0), metrics.get(f"dag_{name}", 0)
        counts.append(sum(msgspec.convert(parts, list[int], strict=False)))
    return NodeCounts(*counts) if noun in metrics and all(0 <= count < 2**31 for count in counts) else None


def _whole_lines(data: bytes) -> bytes:
    """Leaves out a last line or a last table that has not ended yet."""
    end = data.rfind(b"\n") + 1
    title = data.rfind(_TABLE_TITLE, 0, end)
    if title >= 0 and data.count(b"\n", title) < _TABLE_LINES:
        end = data.rfind(b"\n", 0, title) + 1
    return data if end == 0 and len(data) == _CHUNK_BYTES else data[:end]
