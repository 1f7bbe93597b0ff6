"""The records that stores keep and `export` prints.

Each field is declared here once: index mappings, SQLite columns, CSV columns and the field reference derive from it.
"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Struct, field

from jobledger_schemas.events import _doc
from jobledger_schemas.terms import DagResult, FailureClass, Outcome, RunEnding, State, Waste


class DagPlace(Struct, frozen=True, kw_only=True):
    """A node's or sub-DAG's place in its DAG."""

    node: Annotated[str | None, _doc("The node's name in the DAG that submitted it")] = None
    parent: Annotated[str | None, _doc("The id of the DAGMan job that submitted the node")] = None
    root: Annotated[str | None, _doc("The id of the top-level DAGMan job")] = None


class DagRecord(DagPlace, frozen=True, kw_only=True):
    """A job's place in a DAG, and the state of the DAG that it manages."""

    result: Annotated[DagResult | None, _doc("How the DAG ended; only on a finished DAGMan job")] = None
    nodes_total: Annotated[int | None, _doc("The number of nodes in the DAG; only on a DAGMan job")] = None
    nodes_done: Annotated[int | None, _doc("How many of the DAG's nodes succeeded")] = None
    nodes_failed: Annotated[int | None, _doc("How many of the DAG's nodes failed")] = None
    cluster_id: Annotated[int | None, _doc("A DAGMan job's cluster, as `condor_submit_dag` printed it")] = None
    file: Annotated[str | None, _doc("The full path of the DAG file, or of the first of several")] = None
    rescue_of: Annotated[str | None, _doc("The id of the DAGMan job that this rescue run continues")] = None


class SeriesSummary(Struct, frozen=True):
    """The summary of one series, over all samples that have it."""

    count: int
    mean: float
    peak: float
    last: float


class Metrics(Struct, frozen=True, kw_only=True):
    """The summary of a run's or a job's samples."""

    samples: Annotated[
        int,
        _doc(
            "How many samples the summary covers; `metrics` is null if there are none. A run has the samples with its "
            "start time, and a job those of its latest 256 runs or slots. Only samples taken under the record's owner "
            "count. The node sends totals when a run ends or stalls, and at growing intervals of up to an hour, so if "
            "the node dies the samples since then are missing. Samples change no figure outside `metrics`"
        ),
    ]
    sampled_seconds: Annotated[float, _doc("The time over which the samples were taken")]
    sampled_fraction: Annotated[float | None, _doc("`sampled_seconds` over `wall_seconds`, once known")] = None
    series: Annotated[
        dict[str, SeriesSummary],
        _doc(
            "The `count`, plain `mean`, `peak` and `last` value of each measured series. For a job on several nodes, "
            "`mean` and `peak` are of single nodes' samples, not of their sum. Counters such as `cpu_seconds` start "
            "again with each run, so a job's `last` is that of its last run"
        ),
    ]
    scripts: Annotated[dict[str, SeriesSummary], _doc("As `series`, for each name that a script printed")]
    script_problems: Annotated[dict[str, Any], _doc("For each script that ever lost values, the latest reason")]


class WasteRecord(Struct, frozen=True, kw_only=True):
    """A job's `wasted_core_seconds`, by the `waste` of its runs."""

    evicted_core_seconds: Annotated[float, _doc("Wasted in runs that were evicted, lost or otherwise cut short")] = 0.0
    failed_core_seconds: Annotated[float, _doc("Wasted in runs that failed")] = 0.0
    removed_core_seconds: Annotated[float, _doc("Wasted because the job was removed")] = 0.0


class Rates(Struct, frozen=True, kw_only=True):
    """A run's figures per second from its start to its end. Reports use them to split a run between periods."""

    wall_seconds: Annotated[float | None, _doc("Wall seconds per second of the run's span; usually 1")] = None
    cpu_seconds: Annotated[float | None, _doc("CPU seconds per second; null while the run is going")] = None
    core_seconds: Annotated[float | None, _doc("Core seconds per second of the run's span")] = None
    gpu_seconds: Annotated[float | None, _doc("GPU seconds per second of the run's span")] = None
    hs23_seconds: Annotated[float | None, _doc("HS23 seconds per second of the run's span")] = None
    memory_gib_seconds: Annotated[float | None, _doc("GiB seconds per second of the run's span")] = None
    cost: Annotated[float | None, _doc("Cost per second of the run's span")] = None
    saved_core_seconds: Annotated[float | None, _doc("`saved_core_seconds` per second of the run's span")] = None


class ShareRecord(Struct, frozen=True, kw_only=True):
    """What one host gave to a run, and that host's part of the run's figures."""

    host: Annotated[str | None, _doc("The host; null for the sum of those that are too many to list")]
    cores: Annotated[float | None, _doc("The cores that the host gave")]
    gpus: Annotated[float | None, _doc("The GPUs that the host gave")]
    release_time: Annotated[datetime | None, _doc("When the job gave the host back, if it did so early")]
    core_seconds: Annotated[float | None, _doc("The host's part of the run's `core_seconds`")]
    gpu_seconds: Annotated[float | None, _doc("The host's part of the run's `gpu_seconds`")]
    hs23_seconds: Annotated[float | None, _doc("The host's part of the run's `hs23_seconds`")]
    cost: Annotated[float | None, _doc("The host's part of the run's `cost`")]
    rates: Annotated[dict[str, float], _doc("While the run is going: its figures per second, in their place")]
    memory_gib_seconds: Annotated[float | None, _doc("The host's part of the run's `memory_gib_seconds`")] = None
    tariff: Annotated[str | None, _doc("The unit prices on this host")] = None


class _Identified(Struct, frozen=True, kw_only=True):
    """The fields that reports group by, which runs repeat from their job."""

    id: Annotated[str, _doc("A unique id. A job's is `<scheduler>#<job_id>#<epoch>`, and a run's begins with that")]
    timestamp: Annotated[datetime | None, _doc("The record's latest time")] = field(name="@timestamp", default=None)
    system: Annotated[str, _doc("The batch system: `htcondor` or `openpbs`")]
    scheduler: Annotated[str, _doc("The schedd or server")]
    job_id: Annotated[str, _doc("The scheduler's own id, such as `12.0` or `8[1].pbs1`")]
    owner: Annotated[str | None, _doc("The account that submitted the job, as the scheduler authenticated it")] = None
    user: Annotated[str | None, _doc("The owner with its domain, such as `alice@example.org`")] = None
    accounting_user: Annotated[str | None, _doc("The user that the job asked to be charged as, if it asked")] = None
    group: Annotated[str | None, _doc("The accounting group; in OpenPBS, the Unix group")] = None
    project: Annotated[str | None, _doc("The project (`ProjectName` in HTCondor)")] = None
    vo: Annotated[str | None, _doc("The virtual organisation, from the job's proxy or its token's issuer")] = None
    account: Annotated[str | None, _doc("The account string; HTCondor has none")] = None
    queue: Annotated[str | None, _doc("The queue; HTCondor has none")] = None
    name: Annotated[str | None, _doc("The batch name (`JobBatchName`), or the job's name")] = None
    array_id: Annotated[str | None, _doc("The array of a subjob, such as `8[].pbs1`; HTCondor has none")] = None
    labels: Annotated[dict[str, str], _doc("The attributes listed in the setting `labels`, as text")] = {}
    chargeable: Annotated[
        bool,
        _doc("False for a DAGMan job, and for a job [whose work another does](figures.md#routed-jobs); both cost 0"),
    ] = True


class JobRecord(_Identified, frozen=True, kw_only=True):
    """One job. Its totals are the sums over its runs."""

    state: Annotated[State, _doc("`idle`, `running`, `held` or `finished`")]
    outcome: Annotated[Outcome | None, _doc("How the job ended; null until it has finished")] = None
    exit_code: Annotated[int | None, _doc("The exit code of the run that completed the job, if it has one")] = None
    exit_signal: Annotated[int | None, _doc("The signal that ended the run that completed the job, if one did")] = None
    end_reason: Annotated[str | None, _doc("Why it was removed or killed, in the scheduler's words")] = None
    failure_class: Annotated[FailureClass | None, _doc("[Why](figures.md#failure-classes) it did not succeed")] = None
    submit_time: Annotated[datetime | None, _doc("When the job was submitted")] = None
    start_time: Annotated[datetime | None, _doc("When the job's first run started")] = None
    end_time: Annotated[datetime | None, _doc("When it completed or was removed, not when it left the queue")] = None
    cores: Annotated[int | None, _doc("The last run's cores over all nodes; if unknown, the request")] = None
    gpus: Annotated[int | None, _doc("The last run's GPUs over all nodes; if unknown, the request")] = None
    memory_requested_bytes: Annotated[
        int | None, _doc("The request over all nodes when the last run started; if that is unknown, the allocation")
    ] = None
    memory_allocated_bytes: Annotated[int | None, _doc("The last run's memory allocation over all nodes")] = None
    memory_peak_bytes: Annotated[int | None, _doc("The most memory that any run used")] = None
    wall_seconds: Annotated[float | None, _doc("The sum of the runs' known wall times; 0 if the job never ran")] = None
    cpu_seconds: Annotated[float | None, _doc("The sum of the runs' known user and system CPU times")] = None
    core_seconds: Annotated[float | None, _doc("The sum of the runs' known cores times wall time")] = None
    gpu_seconds: Annotated[float | None, _doc("The sum of the runs' known GPUs times wall time")] = None
    cpu_efficiency: Annotated[float | None, _doc("[CPU time over core time](figures.md#efficiency)")] = None
    memory_efficiency: Annotated[float | None, _doc("[Peak memory over the request](figures.md#efficiency)")] = None
    input_bytes: Annotated[int | None, _doc("The bytes [transferred](figures.md#transfers) to workers")] = None
    output_bytes: Annotated[int | None, _doc("The bytes transferred back from workers")] = None
    wasted_core_seconds: Annotated[float | None, _doc("The core seconds that were [wasted](figures.md#waste)")] = None
    hs23_seconds: Annotated[float | None, _doc("Core seconds times the [score](../guides/policy.md#scores)")] = None
    cost: Annotated[float | None, _doc("The cost at the site's [prices](../guides/policy.md#prices)")] = None
    wasted: Annotated[WasteRecord, _doc("The wasted core seconds by cause")] = WasteRecord()
    queue_wait_seconds: Annotated[float | None, _doc("Its first [wait](figures.md#waiting), less holds")] = None
    held_seconds: Annotated[float | None, _doc("The time that the job spent in holds that have ended")] = None
    run_count: Annotated[int, _doc("The number of runs, including a running one. A reconnect is not a run")] = 0
    hold_count: Annotated[int, _doc("The number of holds, including a submission on hold")] = 0
    hold_code: Annotated[int | None, _doc("The scheduler's code for the latest hold")] = None
    hold_reason: Annotated[str | None, _doc("The scheduler's text for the latest hold")] = None
    hold_class: Annotated[FailureClass | None, _doc("The failure class of the latest hold")] = None
    hold_classes: Annotated[tuple[str, ...], _doc("The failure classes of all the job's holds, each once")] = ()
    routed_from: Annotated[str | None, _doc("If a job router made this job, the `job_id` of its source")] = None
    dag: Annotated[DagRecord | None, _doc("Set on DAG nodes and DAGMan jobs")] = None
    metrics: Annotated[Metrics | None, _doc("The summary of its samples")] = None
    flags: Annotated[tuple[str, ...], _doc("Why a figure is missing, estimated or doubted")] = ()
    ad: Annotated[
        dict[str, Any],
        _doc(
            "The scheduler's own attributes under their own names, uncorrected and without secrets. HTCondor's times "
            "and counters, such as `JobStatus` and `RemoteHost`, are added when the job ends. Strings, numbers, "
            "booleans, lists and ads keep their types, and bytes that are not UTF-8 become U+FFFD. `undefined` is "
            "null. A `Request*` or `MemoryUsage` expression that evaluates to a number is that number. Any other "
            "expression, `error`, NaN and infinity are the text `/Expr(...)/`"
        ),
    ] = {}


class RunRecord(_Identified, frozen=True, kw_only=True):
    """One run of a job, or all of its runs that nobody observed."""

    job: Annotated[str, _doc("The job's id")]
    number: Annotated[int, _doc("The run's place in order of start, from 1. It rises if earlier runs are found")]
    start_time: Annotated[datetime | None, _doc("When the slot was taken, which is before input transfer")] = None
    end_time: Annotated[datetime | None, _doc("When it ended")] = None
    host: Annotated[str | None, _doc("The first of `hosts`")] = None
    hosts: Annotated[tuple[str, ...], _doc("The machines that it ran on, each once")] = ()
    cores: Annotated[int | None, _doc("The cores allocated over all nodes; if unknown, the request")] = None
    gpus: Annotated[int | None, _doc("The GPUs allocated over all nodes; if unknown, the request")] = None
    memory_allocated_bytes: Annotated[int | None, _doc("The memory allocated over all nodes")] = None
    memory_peak_bytes: Annotated[int | None, _doc("The most memory that the run used")] = None
    ended: Annotated[RunEnding | None, _doc("How the run ended; null while it is going")] = None
    exit_code: Annotated[int | None, _doc("The exit code, if the program exited by itself")] = None
    exit_signal: Annotated[int | None, _doc("The signal, if the program died of one by itself")] = None
    wall_seconds: Annotated[float | None, _doc("The run's duration, across schedd restarts; null until it ends")] = None
    cpu_seconds: Annotated[float | None, _doc("The run's user and system CPU time")] = None
    core_seconds: Annotated[float | None, _doc("`cores` times `wall_seconds`")] = None
    gpu_seconds: Annotated[float | None, _doc("`gpus` times `wall_seconds`")] = None
    cpu_efficiency: Annotated[float | None, _doc("[CPU time over core time](figures.md#efficiency)")] = None
    memory_efficiency: Annotated[float | None, _doc("[Peak memory over the request](figures.md#efficiency)")] = None
    input_bytes: Annotated[int | None, _doc("The bytes [transferred](figures.md#transfers) to workers")] = None
    output_bytes: Annotated[int | None, _doc("The bytes transferred back from workers")] = None
    wasted_core_seconds: Annotated[float | None, _doc("The core seconds that were [wasted](figures.md#waste)")] = None
    hs23_seconds: Annotated[float | None, _doc("Core seconds times the [score](../guides/policy.md#scores)")] = None
    cost: Annotated[float | None, _doc("The cost at the site's [prices](../guides/policy.md#prices)")] = None
    tariff: Annotated[
        str | None, _doc("Its unit prices, such as `core_hour=0.05 gpu_hour=1.2`; `mixed` if its `shares` differ")
    ] = None
    memory_gib_seconds: Annotated[float | None, _doc("Its GiB of memory times wall time, if memory has a price")] = None
    gpu_type: Annotated[str | None, _doc("The model of its GPUs, as the machine or the scheduler names it")] = None
    memory_requested_bytes: Annotated[int | None, _doc("The job's request on its last run; else the allocation")] = None
    memory_suggested_bytes: Annotated[int | None, _doc("A [request](figures.md#efficiency) that fits its peak")] = None
    waste: Annotated[Waste | None, _doc("Why the run was wasted: `evicted`, `failed` or `removed`; else null")] = None
    saved_core_seconds: Annotated[float | None, _doc("The part of an evicted run that a checkpoint saved")] = None
    hs23_score: Annotated[float | None, _doc("The score of one core; over several hosts, the mean")] = None
    shares: Annotated[
        tuple[ShareRecord, ...], _doc("[Each host's part](figures.md#runs-on-several-hosts); empty if one had it all")
    ] = ()
    share_count: Annotated[int | None, _doc("How many `shares` it has; null if none")] = None
    release_time: Annotated[datetime | None, _doc("When it first gave back a part of what it was allocated")] = None
    last_seen_time: Annotated[
        datetime | None, _doc("While it runs: the latest time in a log that was read once and showed it running")
    ] = None
    followed: Annotated[bool | None, _doc("While it runs: whether a producer that follows a log has seen it")] = None
    rates: Annotated[Rates, _doc("The run's figures per second")] = Rates()
    queue_wait_seconds: Annotated[float | None, _doc("The job's queue wait; only on its first run")] = None
    first: Annotated[bool, _doc("True for a job's first run, so that counting these counts jobs")] = False
    reconstructed: Annotated[bool, _doc("True for the one record that stands for runs nobody observed")] = False
    run_count: Annotated[int, _doc("The runs that this record stands for: 1 unless it is reconstructed")] = 1
    dag: Annotated[DagPlace | None, _doc("Set on the runs of DAG nodes")] = None
    metrics: Annotated[Metrics | None, _doc("The summary of its samples")] = None
    flags: Annotated[tuple[str, ...], _doc("Why a figure is missing, estimated or doubted")] = ()


class SampleValues(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The measurements in a sample, with a field for each member of `terms.Series`. Unmeasured ones are absent."""

    cpu_seconds: Annotated[float | None, _doc("User plus system CPU of the run so far")] = None
    cpu_cores: Annotated[float | None, _doc("CPU seconds per second, since the sample before")] = None
    memory_bytes: Annotated[float | None, _doc("Memory in use")] = None
    memory_peak_bytes: Annotated[float | None, _doc("The most memory in use so far")] = None
    swap_bytes: Annotated[float | None, _doc("Swap in use")] = None
    read_bytes: Annotated[float | None, _doc("The bytes read so far")] = None
    written_bytes: Annotated[float | None, _doc("The bytes written so far")] = None
    processes: Annotated[float | None, _doc("The number of the job's processes")] = None
    oom_kills: Annotated[float | None, _doc("Kills so far for want of memory; Linux can count a process twice")] = None
    cpu_pressure: Annotated[
        float | None, _doc("The share of the last interval spent waiting for CPU, averaged over the cores that it used")
    ] = None
    memory_pressure: Annotated[float | None, _doc("The share of the last interval spent waiting for memory")] = None
    io_pressure: Annotated[float | None, _doc("The share of the last interval spent waiting for I/O")] = None
    gpus_busy: Annotated[float | None, _doc("GPU seconds per second, as the scheduler reports them")] = None
    gpu_memory_bytes: Annotated[float | None, _doc("GPU memory in use, as the scheduler reports it")] = None
    scratch_bytes: Annotated[float | None, _doc("The size of the job's scratch folder")] = None
    watched_file_bytes: Annotated[float | None, _doc("The size of the file that the job names")] = None


class SampleRecord(Struct, frozen=True, kw_only=True):
    """The measurements of a running job at one time, taken on its worker node."""

    id: Annotated[str, _doc("A unique id that begins with the run's id, and sorts by time")]
    timestamp: Annotated[datetime, _doc("When it was taken")] = field(name="@timestamp")
    job: Annotated[str, _doc("The job's id")]
    run: Annotated[
        str, _doc("The run's id. Its time can be seconds off, unless STARTD_JOB_ATTRS lists JobCurrentStartDate")
    ]
    owner: Annotated[str, _doc("The owner of the job, as the worker node knew it")]
    host: Annotated[str, _doc("The worker node")]
    slot: Annotated[str, _doc("The slot on that node")]
    stalled: Annotated[bool, _doc("Whether the run was stalled then")] = False
    values: Annotated[SampleValues, _doc("What was measured")] = SampleValues()
    script_values: Annotated[dict[str, float], _doc("What scripts have printed since the sample before")] = {}


class SchedulerRecord(Struct, frozen=True, kw_only=True):
    """The last heartbeat of a scheduler's producer."""

    id: Annotated[str, _doc("`<scheduler>#<source>`")]
    timestamp: Annotated[datetime, _doc("The time of its last heartbeat")] = field(name="@timestamp")
    system: Annotated[str, _doc("The batch system")]
    scheduler: Annotated[str, _doc("The schedd or server")]
    source: Annotated[
        str, _doc("What the producer follows: `queue_log`, `event_log`, `accounting_log` or `jobobit_hook`")
    ]
    vouched_time: Annotated[
        datetime | None, _doc("[Reports](../guides/reports.md#running-jobs) count its running jobs up to this time")
    ] = None
    oldest_start_time: Annotated[datetime | None, _doc("None of its running jobs started before this time")] = None


class GapRecord(Struct, frozen=True, kw_only=True):
    """A period of which jobs or events may be missing."""

    id: Annotated[str, _doc("A unique id of the gap")]
    timestamp: Annotated[datetime, _doc("The same as `end_time`")] = field(name="@timestamp")
    scheduler: Annotated[str | None, _doc("The schedd; null if any may be concerned")] = None
    cause: Annotated[str, _doc("`log_rotated`, `checkpoint_lost`, `events_expired` or `pruned`")]
    start_time: Annotated[datetime | None, _doc("The gap began no sooner than this; null if that is unknown")] = None
    end_time: Annotated[datetime, _doc("The gap ended no later than this")]
    missed_events: Annotated[int | None, _doc("How many events are missing, where that is known")] = None


class ReadingRecord(Struct, frozen=True, kw_only=True):
    """How full a pool was in one interval."""

    id: Annotated[str, _doc("`<pool>#<the interval's start, in seconds since 1970>`")]
    timestamp: Annotated[datetime, _doc("When it was taken")] = field(name="@timestamp")
    pool: Annotated[str, _doc("The pool's name")]
    start_time: Annotated[datetime, _doc("The start of the interval that it stands for")]
    interval_seconds: Annotated[int, _doc("The length of that interval")]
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
