"""Defines what is remembered of an event log: how far it has been read, and its jobs at that point.

A checkpoint is all this as JSON, so the stored names of the fields must not change.
"""

from msgspec import Struct, field

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.eventlog.runs import ParallelNode
from jobledger_producers.htcondor.jobs.observation import EventHeader
from jobledger_schemas.events import EarlierRuns, End, Hold, Job, Position, Run, Status
from jobledger_schemas.terms import State

CHECKPOINT_VERSION = 3
# The ranks that events can have at one change of a job.
_RANKS_PER_CHANGE = 2**16
# How long before the grid manager's event the far schedd can have logged the job that it made.
_STAGE_IN_SECONDS = 60


class FilePosition(Struct, kw_only=True):
    """How far one file of a log has been read."""

    # The bytes last read. A file that has the same ones there can be read on from `offset`.
    start: int = 0
    offset: int = 0
    digest: str = ""
    previous_time: int = 0
    # It begins in the middle of an event, so it may be the global log without its header.
    is_cut: bool = False


class RotatedFilePosition(FilePosition, kw_only=True):
    """How far a rotated file has been read, to which a running job may still write."""

    # The latest time met when the next file was begun.
    left_at: int = 0


class EventLogPosition(FilePosition, kw_only=True):
    """How far a whole log has been read. The inherited fields are those of the file that is being read."""

    # The files begun so far, by the digests of their first events. The last is the one being read.
    files: list[str] = field(default_factory=list)
    rotated: dict[str, RotatedFilePosition] = field(default_factory=dict, name="earlier")
    sequence: int | None = None
    is_global: bool = False
    # The latest time met and the events of that second, by which a rewritten file's old events are told from new.
    newest_time: int = 0
    newest_digests: list[str] = field(default_factory=list, name="newest")
    rereading: bool = False


class GridCopy(Struct, frozen=True):
    """The job that a Condor-C job has made."""

    schedd: str
    job_id: str
    time: int

    def may_be(self, job: Job) -> bool:
        """Whether a job with its number may be the copy. A log need not name the schedd, so the time may tell."""
        is_named = self.schedd.rpartition("@")[2] == job.scheduler.rpartition("@")[2]
        return is_named or 0 <= self.time - (job.submit_time or 0) <= _STAGE_IN_SECONDS


class LoggedJob(Struct, omit_defaults=True, kw_only=True):
    """What an event log has shown of one job so far."""

    job: Job
    # The time of its latest change, and how many there have been.
    time: int
    changes: int = 0
    # The latest runs, and the totals of those before them.
    runs: list[Run] = field(default_factory=list)
    older_runs: EarlierRuns | None = field(default=None, name="forgotten")
    nodes: dict[int, ParallelNode] = field(default_factory=dict)
    # The last run was closed by an event without usage, which an eviction may yet bring.
    awaits_usage: bool = False
    holds: int = 0
    latest_holds: tuple[Hold, ...] = ()
    held: bool = False
    # It was released before its run had stopped for the hold.
    stopping: bool = False
    end: End | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    # How often its description has changed, and how often DAGMan had given its node counts.
    updates: int = 0
    dag_updates: int = field(default=0, name="reports")
    # Of the open run: its last sign of life, whether that was the loss of its connection, and its last output transfer.
    alive_at: int = 0
    disconnected: bool = False
    sent_output_at: int = 0
    on_grid: bool = False
    grid_copy: GridCopy | None = None
    # All its runs so far are charged to its copies.
    charged_to_copy: bool = field(default=False, name="only_stands_for_copy")

    @property
    def attempt(self) -> int:
        return self.runs[-1].attempt if self.runs else 0

    @property
    def is_running(self) -> bool:
        return bool(self.runs) and self.runs[-1].ended is None

    @property
    def state(self) -> State:
        if self.end:
            return State.FINISHED
        if self.is_running:
            return State.RUNNING
        return State.HELD if self.held else State.IDLE

    def ad(self) -> JobAd:
        cluster, proc = map(int, self.job.job_id.split("."))
        return JobAd(cluster, proc, self.attributes)

    def header(self, now: float) -> EventHeader:
        # Nothing in the position depends on the file, so two logs of one job compare.
        position = Position("event_log", 0, self.time, self.changes * _RANKS_PER_CHANGE + self._rank())
        status = Status(self.state, self.time, self.attempt, self.holds)
        return EventHeader(job=self.job, status=status, position=position, observed=True, read_time=now)

    def _rank(self) -> int:
        """Of two logs that show the same change, the one that knows more of the job wins."""
        dag = self.job.dag
        dag_facts = dag.manager + bool(dag.parent) + bool(dag.root) + self.dag_updates if dag else 0
        rank = min(2 * (self.updates + dag_facts) + (self.job.owner is not None), _RANKS_PER_CHANGE // 2 - 1)
        # Only some logs can tell that a copy is charged in its place.
        return rank + _RANKS_PER_CHANGE // 2 if self.charged_to_copy else rank


class LoggedJobs(Struct):
    """The jobs of one log, by the scheduler's own ids and oldest first."""

    scheduler: str | None = None
    queued: dict[str, LoggedJob] = field(default_factory=dict)
    ended: dict[str, LoggedJob] = field(default_factory=dict)
    without_submit_event: dict[str, None] = field(default_factory=dict, name="strangers")

    def find(self, job_id: str) -> LoggedJob | None:
        return self.queued.get(job_id) or self.ended.get(job_id)


class EventLogState(Struct):
    """A position in an event log, and the log's jobs at that position."""

    position: EventLogPosition = field(default_factory=EventLogPosition, name="place")
    jobs: LoggedJobs = field(default_factory=LoggedJobs, name="known")
