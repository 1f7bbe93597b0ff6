"""The events that producers send, in terms that belong to no one scheduler.

Events are facts: they may arrive twice and in any order. Times are seconds since 1970, UTC. Unknown is None, never 0.
The Avro schemas in `avro/` are generated from these classes. A change of wording here leaves them as they are.
"""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from jobledger_schemas.ids import EVENT_LOG_PREFIX, parse_job_id
from jobledger_schemas.terms import DagResult, FailureClass, Outcome, RunEnding, State

# Each label becomes a field of its own in an index.
LABEL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
MAX_LABELS = 32
SERIES_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
MAX_SERIES = 64
MAX_GPU_TYPE_LENGTH = 255
# At a first start, what happened no longer ago than this still causes a webhook.
NEWS_SECONDS = 900
# No reading of a pool stands for longer.
MAX_READING_SECONDS = 3600


def _doc(description: str) -> Meta:
    return Meta(description=description)


class _Value(Struct, frozen=True, omit_defaults=True):
    """The base of every event and of its parts, which are immutable."""


class Position(_Value, frozen=True):
    """Where in its source an event was read. Within a source, a later position compares greater, field by field."""

    source: Annotated[str, _doc("The kind of source, such as queue_log")]
    origin: Annotated[int, _doc("When the source began; for a queue log, the birth of the queue")] = 0
    generation: Annotated[int, _doc("The file's sequence number")] = 0
    offset: Annotated[int, _doc("The byte just after the transaction")] = 0


class Resources(_Value, frozen=True):
    """An amount of hardware, over all nodes."""

    cores: Annotated[int | None, _doc("CPU cores")] = None
    gpus: Annotated[int | None, _doc("GPUs")] = None
    memory_bytes: Annotated[int | None, _doc("Memory")] = None


class Dag(_Value, frozen=True):
    """A job's place in a DAG, and the progress of the DAG that it manages."""

    node: Annotated[str | None, _doc("Its node name")] = None
    parent: Annotated[str | None, _doc("The id of the DAG job that submitted it")] = None
    root: Annotated[str | None, _doc("The id of the top-level DAG job")] = None
    manager: Annotated[bool, _doc("Whether this job manages a DAG")] = False
    nodes_total: Annotated[int | None, _doc("Nodes in the DAG that it manages")] = None
    nodes_done: Annotated[int | None, _doc("How many of those nodes succeeded")] = None
    nodes_failed: Annotated[int | None, _doc("How many of those nodes failed")] = None
    cluster_id: Annotated[int | None, _doc("The scheduler's number for the DAG that it manages")] = None
    file: Annotated[str | None, _doc("The path of the file that describes that DAG")] = None
    rescue_of: Annotated[str | None, _doc("The id of the DAG job whose unfinished work it continues")] = None


class Forwarding(_Value, frozen=True):
    """How a job is handed to another scheduler, which makes a job of its own to do the work."""

    known_as: Annotated[str, _doc("The id by which that other job names this one")]
    scheduler: Annotated[str | None, _doc("The other scheduler, as the job's owner named it")] = None
    job_id: Annotated[str | None, _doc("That scheduler's own id of the other job, such as 77.0")] = None


class Job(_Value, frozen=True):
    """What identifies a job in a report."""

    id: Annotated[str, _doc("<scheduler>#<job_id>#<epoch>; also the key of the Kafka message")]
    system: Annotated[str, _doc("The batch system, such as htcondor")]
    scheduler: Annotated[str, _doc("The schedd or server")]
    job_id: Annotated[str, _doc("The scheduler's own id, such as 12.0")]
    owner: Annotated[str | None, _doc("The authenticated account")] = None
    user: Annotated[str | None, _doc("The owner with its domain")] = None
    accounting_user: Annotated[str | None, _doc("The user that the job asked to be charged as")] = None
    group: Annotated[str | None, _doc("The accounting group")] = None
    project: Annotated[str | None, _doc("The project")] = None
    account: Annotated[str | None, _doc("The account string")] = None
    queue: Annotated[str | None, _doc("The queue")] = None
    name: Annotated[str | None, _doc("The batch or job name")] = None
    array_id: Annotated[str | None, _doc("The array that it is a subjob of")] = None
    labels: Annotated[dict[str, str], _doc("The attributes that the site lists")] = {}
    submit_time: Annotated[int | None, _doc("When it was submitted")] = None
    chargeable: Annotated[bool, _doc("False for a job whose work other jobs do, such as a DAGMan job")] = True
    request: Annotated[Resources | None, _doc("What it asks for")] = None
    dag: Annotated[Dag | None, _doc("Set on DAG nodes and on jobs that manage a DAG")] = None
    flags: Annotated[tuple[str, ...], _doc("Why something here is missing or doubted")] = ()
    vo: Annotated[str | None, _doc("The virtual organisation that its proxy names")] = None
    token_issuer: Annotated[str | None, _doc("The issuer of the token that it was submitted with")] = None
    routed_from: Annotated[str | None, _doc("If a job router made it: the source's own id, such as 12.0")] = None
    forwarding: Annotated[Forwarding | None, _doc("Set if it is handed to another scheduler")] = None
    forwarded_from: Annotated[str | None, _doc("If it does the work of such a job: that job's `known_as`")] = None


class Attribution(_Value, frozen=True):
    """The fields of a job that say who is charged, and that its owner can edit."""

    accounting_user: Annotated[str | None, _doc("The user that the job asked to be charged as")] = None
    group: Annotated[str | None, _doc("The accounting group")] = None
    project: Annotated[str | None, _doc("The project")] = None
    account: Annotated[str | None, _doc("The account string")] = None
    queue: Annotated[str | None, _doc("The queue")] = None
    name: Annotated[str | None, _doc("The batch or job name")] = None
    labels: Annotated[dict[str, str], _doc("The attributes that the site lists")] = {}

    @classmethod
    def of(cls, job: Job) -> "Attribution":
        return cls(job.accounting_user, job.group, job.project, job.account, job.queue, job.name, job.labels)


class Status(_Value, frozen=True):
    """A job's status just after an event."""

    state: Annotated[State, _doc("Its state")]
    since: Annotated[int | None, _doc("When it entered that state")] = None
    attempt: Annotated[int, _doc("Rises with each start or reconnect, and never falls: a count, or the start time")] = 0
    hold_count: Annotated[int, _doc("How often it has been held")] = 0


class Share(_Value, frozen=True):
    """What one host gave to a run. A host that gave a part back early has two."""

    host: Annotated[str | None, _doc("The host; null for the sum of those that are too many to list")]
    cores: Annotated[int, _doc("Its cores")]
    gpus: Annotated[int | None, _doc("Its GPUs")] = None
    memory_bytes: Annotated[int | None, _doc("Its memory")] = None
    seconds: Annotated[float | None, _doc("If it was given back early: the run's wall time until then")] = None


class Run(_Value, frozen=True):
    """One execution of a job, identified by its start time and attempt."""

    start_time: Annotated[int, _doc("When it started")]
    attempt: Annotated[int, _doc("The scheduler's count of starts when this run was first seen; 0 if unknown")]
    reconnects: Annotated[int, _doc("How many further attempts continued this run")] = 0
    observed: Annotated[bool, _doc("Whether the producer saw it start")] = True
    hosts: Annotated[tuple[str, ...], _doc("The machines that it ran on")] = ()
    cores: Annotated[int | None, _doc("Cores allocated, over all nodes")] = None
    gpus: Annotated[int | None, _doc("GPUs allocated, over all nodes")] = None
    memory_allocated_bytes: Annotated[int | None, _doc("Memory allocated, over all nodes")] = None
    ended: Annotated[RunEnding | None, _doc("How it ended; null while it runs")] = None
    end_time: Annotated[int | None, _doc("When it ended")] = None
    wall_seconds: Annotated[float | None, _doc("Wall time of this run alone")] = None
    cpu_seconds: Annotated[float | None, _doc("User plus system CPU of this run alone")] = None
    memory_peak_bytes: Annotated[int | None, _doc("The most memory that it used")] = None
    exit_code: Annotated[int | None, _doc("Only if the program exited by itself")] = None
    exit_signal: Annotated[int | None, _doc("Only if the program died of a signal by itself")] = None
    flags: Annotated[tuple[str, ...], _doc("Why a figure is estimated or left out")] = ()
    input_bytes: Annotated[int | None, _doc("Transferred to the worker for this run")] = None
    output_bytes: Annotated[int | None, _doc("Transferred from the worker for this run")] = None
    machine: Annotated[dict[str, float], _doc("Numbers that the machine advertised")] = {}
    trust: Annotated[int, _doc("Above 0 if this is one of several partial views of the run; the highest wins")] = 0
    shares: Annotated[tuple[Share, ...], _doc("Parts that add up to its allocation; none if its hosts gave alike")] = ()
    saved_seconds: Annotated[float | None, _doc("Its wall time up to the last checkpoint that it saved")] = None
    last_seen_time: Annotated[int | None, _doc("If no producer follows the open run: when it was last seen")] = None
    attribution: Annotated[Attribution | None, _doc("Who was charged at its start, if that was edited since")] = None
    gpu_type: Annotated[str | None, _doc("The model of its GPUs, as the machine or the scheduler names it")] = None


class EarlierRuns(_Value, frozen=True):
    """The totals of all runs before a given one. With that run, they are the job's totals."""

    count: Annotated[int, _doc("How many runs")]
    start_time: Annotated[int | None, _doc("When the first of them started")] = None
    wall_seconds: Annotated[float | None, _doc("Their wall time")] = None
    cpu_seconds: Annotated[float | None, _doc("Their CPU time")] = None
    input_bytes: Annotated[int | None, _doc("What was transferred to workers for them")] = None
    output_bytes: Annotated[int | None, _doc("What was transferred from workers")] = None
    saved_seconds: Annotated[float | None, _doc("Their wall time that checkpoints saved")] = None
    core_seconds: Annotated[float | None, _doc("Their cores times wall time, if the scheduler reports it")] = None


class Hold(_Value, frozen=True):
    """One time that a job was held."""

    number: Annotated[int, _doc("1 for the job's first hold")]
    time: Annotated[int | None, _doc("When it was held")] = None
    code: Annotated[int | None, _doc("The scheduler's code for the cause")] = None
    subcode: Annotated[int | None, _doc("The scheduler's detail of that code")] = None
    reason: Annotated[str | None, _doc("The scheduler's text")] = None
    failure_class: Annotated[FailureClass | None, _doc("The class of the cause")] = None
    release_time: Annotated[int | None, _doc("When it was released; only in a `Finished` event")] = None


class End(_Value, frozen=True):
    """How a job ended."""

    outcome: Annotated[Outcome, _doc("The outcome")]
    time: Annotated[int | None, _doc("When it ended")] = None
    exit_code: Annotated[int | None, _doc("The exit code of the run that completed the job")] = None
    exit_signal: Annotated[int | None, _doc("The signal that ended the run that completed the job")] = None
    reason: Annotated[str | None, _doc("The scheduler's text, if the program did not end by itself")] = None
    dag_result: Annotated[DagResult | None, _doc("Set on a job that manages a DAG")] = None
    flags: Annotated[tuple[str, ...], _doc("Why something here is missing or doubted")] = ()
    failure_class: Annotated[FailureClass | None, _doc("The cause, beyond an exit code or signal")] = None
    trust: Annotated[int, _doc("As `Run.trust`, for this end and for the event's job and ad")] = 0


class Ad(_Value, frozen=True):
    """The scheduler's own attributes, without secrets. In Avro each half is a JSON object in a string."""

    attributes: Annotated[dict[str, Any], _doc("Those that describe the job, the user's own among them")]
    bookkeeping: Annotated[
        dict[str, Any], _doc("The scheduler's ids, times and counters; only the ids until something ends")
    ]
    truncated: Annotated[bool, _doc("Whether values were left out for their size")] = False
    environment: Annotated[dict[str, str], _doc("The job's variables that the site lists; no store keeps them")] = {}
    expression_refused: Annotated[bool, _doc("Whether a value is unknown because it is unsafe to evaluate")] = False


class _Announceable(_Value, frozen=True, kw_only=True):
    """A base class that makes `news` a keyword-only field of every job event."""

    news: Annotated[bool, _doc("Whether it is recent enough to cause a webhook")] = False


class JobEvent(_Announceable, frozen=True):
    """What every event in a job's life carries."""

    job: Annotated[Job, _doc("The job")]
    status: Annotated[Status, _doc("The job's status after the event")]
    position: Annotated[Position, _doc("Where the event was read")]
    observed: Annotated[bool, _doc("True if seen happening, false if reconstructed from a later state")]
    read_time: Annotated[float, _doc("When the producer read it")]


class Submitted(JobEvent, frozen=True):
    """A job entered the queue, or was first found there."""

    ad: Annotated[Ad | None, _doc("Its attributes")] = None


class RunStarted(JobEvent, frozen=True):
    """A run began. A reconnect is not a run.

    `ingest` sends it again, with `last_seen_time`, for a run that its log leaves open.
    """

    run: Annotated[Run, _doc("The run")]
    earlier: Annotated[EarlierRuns | None, _doc("The runs before it, if any")] = None
    ad: Annotated[Ad | None, _doc("Its attributes, if it manages a DAG")] = None


class RunEnded(JobEvent, frozen=True):
    """A run ended, and its usage is known as well as it will be."""

    run: Annotated[Run, _doc("The run")]
    earlier: Annotated[EarlierRuns | None, _doc("The runs before it, if any")] = None
    requeued: Annotated[bool, _doc("Whether the job stays in the queue and may run again")] = False
    ad: Annotated[Ad | None, _doc("Its attributes at that moment")] = None


class Held(JobEvent, frozen=True):
    """A job was put on hold. From history, it is sent once for a job that was ever held."""

    hold: Annotated[Hold, _doc("The hold")]
    ad: Annotated[Ad | None, _doc("Its attributes at that moment")] = None


class Released(JobEvent, frozen=True):
    """A held job was released; its status has the time and the number of the hold."""


class Updated(JobEvent, frozen=True):
    """A job's description or status changed in some other way."""

    ad: Annotated[Ad | None, _doc("Its attributes, if they changed")] = None


class Finished(JobEvent, frozen=True):
    """A job ended, even if it stays in the queue. It is sent again only if the job's figures change.

    It has the totals, the last 16 runs, the last 20 holds and the ad, so the final record can be derived from it alone.
    """

    end: Annotated[End, _doc("How it ended")]
    runs: Annotated[tuple[Run, ...], _doc("Its latest runs, oldest first")] = ()
    earlier: Annotated[EarlierRuns | None, _doc("All runs before the last of those, if any")] = None
    ad: Annotated[Ad | None, _doc("Its attributes")] = None
    holds: Annotated[tuple[Hold, ...], _doc("Its latest holds, oldest first")] = ()
    runs_guessed: Annotated[bool, _doc("True if the ad lacked its runs' dates or count; any other source wins")] = False


class Aliased(JobEvent, frozen=True):
    """The job's owner edited its id, so other sources will show it under a second id that must not be charged."""

    alias: Annotated[str, _doc("The second id; also the key of the Kafka message")]


class SeriesTotals(_Value, frozen=True):
    """The totals of one series so far."""

    count: Annotated[int, _doc("How many values")]
    total: Annotated[float, _doc("Their sum")]
    peak: Annotated[float, _doc("The greatest")]
    last: Annotated[float, _doc("The latest")]


class Summary(_Value, frozen=True):
    """The totals of one unbroken period of sampling a run in one slot. A later summary of that period replaces it."""

    first_time: Annotated[float, _doc("When the sampling began")]
    samples: Annotated[int, _doc("Its samples so far")]
    final: Annotated[bool, _doc("Whether the job's process has gone, so that no more will follow")] = False
    series: Annotated[dict[str, SeriesTotals], _doc("The totals of the samples' values")] = {}
    scripts: Annotated[dict[str, SeriesTotals], _doc("The totals of the script values")] = {}
    script_problems: Annotated[dict[str, str], _doc("For each script that ever failed, the latest reason")] = {}
    stalled: Annotated[bool, _doc("Whether the run was ever found stalled")] = False


class Sample(_Value, frozen=True):
    """Measurements of a running job, taken on its worker node. They never change what it is charged.

    A few samples also carry the run's totals so far, and the last one always does.
    """

    id: Annotated[str, _doc("The job's id")]
    run_start_time: Annotated[int, _doc("The start time of the run")]
    time: Annotated[float, _doc("When the values were measured")]
    host: Annotated[str, _doc("The worker node")]
    slot: Annotated[str, _doc("The slot on that node")]
    owner: Annotated[str, _doc("Whose job the node was running; the sample counts only for a job of that owner")]
    values: Annotated[dict[str, float], _doc("By the name of the series; one that was not measured is absent")]
    script_values: Annotated[dict[str, float], _doc("What scripts have printed since the sample before")] = {}
    stalled: Annotated[bool, _doc("Whether the run is stalled now")] = False
    summary: Annotated[
        Summary | None, _doc("The totals up to this sample. Few samples have one, since it rewrites the job's record")
    ] = None


class Heartbeat(_Value, frozen=True):
    """A producer is alive, and has sent everything up to a position. By default each sends one every 30 seconds."""

    system: Annotated[str, _doc("The batch system")]
    scheduler: Annotated[str, _doc("The schedd or server; also the key of the Kafka message")]
    time: Annotated[float, _doc("When it was sent")]
    position: Annotated[Position, _doc("How far the producer has read")]
    vouched_time: Annotated[int | None, _doc("The runs that the source holds open were going at this time")] = None
    oldest_start_time: Annotated[int | None, _doc("None of those runs started earlier")] = None


class Gap(_Value, frozen=True):
    """A producer found that it missed a period which it cannot recover, so jobs or events may be missing."""

    id: Annotated[str, _doc("The same each time that this gap is found; also the key of the Kafka message")]
    cause: Annotated[str, _doc("log_rotated, checkpoint_lost or events_expired")]
    end_time: Annotated[int, _doc("The gap ended no later than this")]
    start_time: Annotated[int | None, _doc("It began no sooner than this")] = None
    scheduler: Annotated[str | None, _doc("The schedd or server; null if any may be concerned")] = None
    missed_events: Annotated[int | None, _doc("How many events are missing, where that is known")] = None


class Reading(_Value, frozen=True):
    """How full a pool was. It stands for the whole interval in which it was taken, and the latest of an interval wins.

    Intervals are counted from 1970, so all producers of a pool agree on them.
    """

    pool: Annotated[str, _doc("The pool's name; also the key of the Kafka message")]
    time: Annotated[int, _doc("When it was taken")]
    interval_seconds: Annotated[int, _doc("The length of the interval, up to an hour")]
    cores: Annotated[int, _doc("The cores of the machines that were up")]
    used_cores: Annotated[int, _doc("Those that were claimed for jobs")]
    gpus: Annotated[int, _doc("The GPUs of those machines")]
    used_gpus: Annotated[int, _doc("Those that were claimed for jobs")]
    memory_bytes: Annotated[int, _doc("The memory of those machines")]
    used_memory_bytes: Annotated[int, _doc("The part that was claimed for jobs")]
    drained_cores: Annotated[int, _doc("The free cores that draining kept from jobs")] = 0
    backfill_cores: Annotated[int, _doc("The cores lent to backfill jobs, which `used_cores` leaves out")] = 0
    idle_jobs: Annotated[int | None, _doc("The jobs that waited for a match; null if no scheduler said")] = None
    wanted_cores: Annotated[int | None, _doc("The cores that those jobs asked for; null if that is unknown")] = None


Event = JobEvent | Sample | Heartbeat | Gap | Reading


def key_of(event: Event) -> str:
    """Return the Kafka key of an event: the id of the record that it changes."""
    if type(event) is Aliased:
        return event.alias
    if isinstance(event, JobEvent):
        return event.job.id
    if isinstance(event, Reading):
        return event.pool
    return event.scheduler if isinstance(event, Heartbeat) else event.id


def time_of(event: JobEvent) -> float:
    """Return when an event happened, or when it was read if that is unknown."""
    match event:
        case Finished():
            was_found_gone = not event.observed and event.end.outcome is Outcome.UNKNOWN
            stated = None if was_found_gone else event.end.time or event.status.since or event.job.submit_time
        case Submitted() if not event.job.id.startswith(EVENT_LOG_PREFIX):
            # A factory makes its jobs long after their submit time.
            stated = parse_job_id(event.job.id).epoch or event.job.submit_time
        case RunStarted():
            stated = event.run.start_time
        case RunEnded():
            stated = event.run.end_time or event.status.since
        case Held():
            stated = event.hold.time or event.status.since
        case _:
            stated = event.status.since
    return min(stated or event.read_time, event.read_time)
