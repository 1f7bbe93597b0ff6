"""What DAGMan says of its own runs: all along in `.dagman.out`, and of the last one in `.metrics`."""

import re
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from jobledger_producers.files.offsets import OffsetFile
from jobledger_producers.files.saved import plain_or_archive
from jobledger_producers.htcondor.dagman.starts import UNKNOWN_CLUSTER, Starts
from jobledger_producers.htcondor.eventlog.blocks import digest_of
from jobledger_producers.htcondor.jobs.dags import STATUS_ABORTED
from jobledger_runtime.errors import InputError

_CHUNK_BYTES = 1024 * 1024
_TAIL_BYTES = 256
_LARGEST_METRICS = 64 * 1024
_RUNS_KEPT = 5
_LAST_EXIT_CODES = (0, 1, 2)
_TABLE_TITLE, _TABLE_LINES = b" nodes total:", 4
_TOLD = re.compile(
    rb" (?:\*\* \S*?(?:\.(?P<starts>\d{1,10})\.0)? \(CONDOR_DAGMAN\) STARTING (?P<up>UP)"
    rb"|\*\*\*\* \S*?(?:\.(?P<exits>\d{1,10})\.0)? \S+ pid \d+ EXITING WITH STATUS (?P<code>\d{1,3})"
    rb"|DAG status: (?P<status>\d{1,3}) "
    rb"|Of (?P<total>\d{1,10}) nodes total:(?=\r?\n.*?(?P<columns>Done .*)\n.*\n(?P<row>.*)\n)"
    rb"|USING RESCUE DAG .*\.rescue(?P<uses>\d{3})"
    rb"|Writing Rescue DAG to .*\.rescue(?P<writes>\d{3})"
    rb"|\tassigned \w+ ID \((?P<submits>[1-9]\d{0,9})\."
    rb"|Default node log file is: <(?P<nodes_log>[^\0\n]{1,4096})>)"
)


class Counts(Struct, frozen=True, array_like=True):
    total: int
    done: int
    failed: int


class Report(Struct, omit_defaults=True):
    """Of one DAGMan job, which starts again after a hold or a crash."""

    starts: int = 0
    exit_code: int | None = None
    status: int | None = None
    aborted: bool = False
    counts: Counts | None = None
    # How many times it has given counts.
    tables: int = 0
    # The cluster of the latest node job that it submitted, and the same as of its latest start.
    last_node: int = 0
    last_node_before: int = 0
    # The cluster whose rescue file it read.
    continues: int | None = None

    @property
    def exited(self) -> bool:
        return self.exit_code is not None


class Reports(Struct, omit_defaults=True):
    offset: int = 0
    # Of the bytes just before it.
    digest: str = ""
    # By cluster, in order of their latest starts.
    runs: dict[int, Report] = field(default_factory=dict)
    # The cluster that last wrote each number of rescue file.
    writers: dict[int, int] = field(default_factory=dict)
    nodes_log: bytes | None = None

    def read(self, debug_log: OffsetFile, manager_log: Path) -> bool:
        """Take in the next piece, and say whether there was one. The file may have been made anew."""
        start = max(self.offset - _TAIL_BYTES, 0)
        tail = debug_log.read_at(start, self.offset - start)
        if self.offset and digest_of(tail) != self.digest:
            self.offset, tail = 0, b""
        data = _whole_lines(debug_log.read_at(self.offset, _CHUNK_BYTES))
        starts = Starts(manager_log)
        for told in _TOLD.finditer(data):
            if not told["up"]:
                self._note(told)
            elif told["starts"]:
                self._note_start(int(told["starts"]))
            else:
                begin = data.rfind(b"\n", 0, told.start()) + 1
                counted = {cluster: report.starts for cluster, report in self.runs.items()}
                cluster = starts.cluster_of(data[begin:], counted)
                if cluster is None:
                    data = data[:begin]
                    break
                self._note_start(cluster)
        self.offset, self.digest = self.offset + len(data), digest_of((tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:])
        return bool(data)

    def final(self, cluster: int, starts: int) -> Report | None:
        report = self.runs.get(cluster)
        return report if report and report.exited and report.starts >= starts else None

    def final_by_metrics(self, file: Path, cluster: int, not_before: int) -> Report | None:
        """None unless the file is whole, and is of that run."""
        try:
            with closing(OffsetFile(plain_or_archive(file))) as opened:
                metrics = msgspec.json.decode(opened.read_at(0, _LARGEST_METRICS), type=_Metrics, strict=False)
        except (OSError, InputError, ValueError, msgspec.DecodeError):
            return None
        if metrics.dagman_id != cluster or metrics.end_time < not_before or (counts := metrics.counts()) is None:
            return None
        known = self.runs.get(cluster, Report())
        writer = self.writers.get(metrics.rescue_dag_number)
        continues = known.continues or (writer if writer != cluster else None)
        if metrics.status and cluster not in self.writers.values():
            self.writers[metrics.rescue_dag_number + 1] = cluster
        return msgspec.structs.replace(known, status=metrics.status, counts=counts, continues=continues)

    def forget_old_runs(self) -> None:
        for cluster in list(self.runs)[:-_RUNS_KEPT]:
            del self.runs[cluster]

    def _note_start(self, cluster: int) -> None:
        before = self.runs.pop(cluster, Report())
        # After a last exit, the number is another job's.
        report = self.runs[cluster] = Report() if before.exit_code in _LAST_EXIT_CODES else before
        report.starts, report.exit_code, report.last_node_before = report.starts + 1, None, report.last_node

    def _note(self, told: re.Match[bytes]) -> None:
        # A second DAGMan for the same file writes here too, until it finds the lock and leaves.
        running = next((cluster for cluster in reversed(self.runs) if not self.runs[cluster].exited), UNKNOWN_CLUSTER)
        if told["code"]:
            self.runs.get(int(told["exits"] or running), Report()).exit_code = int(told["code"])
        elif running != UNKNOWN_CLUSTER:
            self._note_progress(running, told)

    def _note_progress(self, cluster: int, told: re.Match[bytes]) -> None:
        report = self.runs[cluster]
        if told["status"]:
            report.status = int(told["status"])
            report.aborted |= report.status == STATUS_ABORTED
        elif told["total"]:
            # From the right, since each line begins with a time in the site's own format.
            cells = dict(zip(told["columns"].split()[::-1], told["row"].split()[::-1], strict=False))
            with suppress(KeyError, ValueError):
                report.counts = Counts(int(told["total"]), int(cells[b"Done"][:10]), int(cells[b"Failed"][:10]))
                report.tables += 1
        elif told["uses"]:
            if report.starts == 1:
                report.continues = self.writers.get(int(told["uses"]))
        elif told["writes"]:
            self.writers[int(told["writes"])] = cluster
        elif told["submits"]:
            report.last_node = int(told["submits"])
        else:
            self.nodes_log = told["nodes_log"]


class _Metrics(Struct):
    dagman_id: int
    end_time: float
    rescue_dag_number: int = 0
    status: int | None = field(default=None, name="DagStatus")
    older_status: int | None = field(default=None, name="dag_status")
    # The first format says jobs for nodes. The second has `jobs_failed` too, and there it does mean jobs.
    jobs: int | None = None
    jobs_succeeded: int = 0
    jobs_failed: int = 0
    dag_jobs: int = 0
    dag_jobs_succeeded: int = 0
    dag_jobs_failed: int = 0
    nodes: int | None = None
    nodes_succeeded: int = 0
    nodes_failed: int = 0
    dag_nodes: int = 0
    dag_nodes_succeeded: int = 0
    dag_nodes_failed: int = 0

    def __post_init__(self) -> None:
        self.status = self.older_status if self.status is None else self.status

    def counts(self) -> Counts | None:
        if self.nodes is not None:
            done, failed = self.nodes_succeeded + self.dag_nodes_succeeded, self.nodes_failed + self.dag_nodes_failed
            counts = Counts(self.nodes + self.dag_nodes, done, failed)
        elif self.jobs is not None:
            done, failed = self.jobs_succeeded + self.dag_jobs_succeeded, self.jobs_failed + self.dag_jobs_failed
            counts = Counts(self.jobs + self.dag_jobs, done, failed)
        else:
            return None
        return counts if all(0 <= count < 2**31 for count in msgspec.structs.astuple(counts)) else None


def _whole_lines(data: bytes) -> bytes:
    """Without a last line or a last table that has not ended yet."""
    end = data.rfind(b"\n") + 1
    title = data.rfind(_TABLE_TITLE, 0, end)
    if title >= 0 and data.count(b"\n", title) < _TABLE_LINES:
        end = data.rfind(b"\n", 0, title) + 1
    return data if end == 0 and len(data) == _CHUNK_BYTES else data[:end]
