"""The records that stores keep and `export` prints.

Each field is declared here once: index mappings, SQLite columns, CSV columns and the field reference derive from it.
"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from jobledger_schemas.terms import DagResult, FailureClass, Outcome, RunEnding, State, Waste


def _doc(description: str) -> Meta:
    return Meta(description=description)


class DagPlace(Struct, frozen=True, kw_only=True):
    """A node's or sub-DAG's place in its DAG."""

    node: Annotated[str | None, _doc("On a node or sub-DAG: its node name")] = None
    parent: Annotated[str | None, _doc("The id of the DAGMan job that submitted it")] = None
    root: Annotated[str | None, _doc("The id of the top-level DAGMan job")] = None


class DagRecord(DagPlace, frozen=True, kw_only=True):
    """A job's place in a DAG, and the state of the DAG that it manages."""

    result: Annotated[
        DagResult | None, _doc("On a finished DAGMan job: `succeeded`, `failed`, `aborted` or `removed`")
    ] = None
    nodes_total: Annotated[int | None, _doc("On a DAGMan job: the nodes in its DAG")] = None
    nodes_done: Annotated[int | None, _doc("The nodes that succeeded")] = None
    nodes_failed: Annotated[int | None, _doc("The nodes that failed")] = None
    cluster_id: Annotated[int | None, _doc("On a DAGMan job: its cluster, as `condor_submit_dag` printed it")] = None
    file: Annotated[str | None, _doc("The DAG file's whole path; the first, if there are several")] = None
    rescue_of: Annotated[str | None, _doc("On a rescue run: the id of the DAGMan job that it continues")] = None


class SeriesSummary(Struct, frozen=True):
    """One series over all samples that have it."""

    count: int
    mean: float
    peak: float
    last: float


class Metrics(Struct, frozen=True, kw_only=True):
    """The summary of a run's or a job's samples."""

    samples: Annotated[int, _doc("How many samples the summary covers. `metrics` is null if there are none")]
    sampled_seconds: Annotated[float, _doc("The time over which they were taken")]
    sampled_fraction: Annotated[float | None, _doc("That as a share of `wall_seconds`; null until that is known")] = (
        None
    )
    series: Annotated[dict[str, SeriesSummary], _doc("`count`, `mean`, `peak` and `last` of each measured series")]
    scripts: Annotated[dict[str, SeriesSummary], _doc("The same of each name that a script has printed")]
    script_problems: Annotated[dict[str, Any], _doc("For each script that ever lost values, the latest reason")]


class WasteRecord(Struct, frozen=True, kw_only=True):
    """A job's `wasted_core_seconds`, by the `waste` of its runs."""

    evicted_core_seconds: Annotated[float, _doc("Wasted in runs that were evicted, lost or otherwise cut short")] = 0.0
    failed_core_seconds: Annotated[float, _doc("Wasted in runs that failed")] = 0.0
    removed_core_seconds: Annotated[float, _doc("Wasted because the job was removed")] = 0.0


class Rates(Struct, frozen=True, kw_only=True):
    """A run's figures for each second from its start to its end, by which a report splits it."""

    wall_seconds: Annotated[float | None, _doc("`wall_seconds` for each second of the run's span; usually 1")] = None
    cpu_seconds: Annotated[float | None, _doc("Likewise; null while it runs")] = None
    core_seconds: Annotated[float | None, _doc("Likewise")] = None
    gpu_seconds: Annotated[float | None, _doc("Likewise")] = None
    hs23_seconds: Annotated[float | None, _doc("Likewise")] = None
    cost: Annotated[float | None, _doc("Likewise")] = None
    saved_core_seconds: Annotated[float | None, _doc("Likewise")] = None


class ShareRecord(Struct, frozen=True, kw_only=True):
    """What one host gave to a run, and the part of the run's figures that is for that."""

    host: str | None
    cores: float | None
    gpus: float | None
    # None if it was held to the run's end.
    release_time: datetime | None
    core_seconds: float | None
    gpu_seconds: float | None
    hs23_seconds: float | None
    cost: float | None
    # While the run is going: the same four figures for each second that it holds this.
    rates: dict[str, float]


class _Identified(Struct, frozen=True, kw_only=True):
    """The fields that reports group by, which runs repeat from their job."""

    id: Annotated[str, _doc("Unique for ever. A job's is `<scheduler>#<job_id>#<epoch>`; a run's begins with that")]
    timestamp: Annotated[datetime | None, _doc("The record's latest time")] = field(name="@timestamp", default=None)
    system: Annotated[str, _doc("The batch system: `htcondor` or `openpbs`")]
    scheduler: Annotated[str, _doc("The schedd or server")]
    job_id: Annotated[str, _doc("The scheduler's own id, such as `12.0` or `8[1].pbs1`")]
    owner: Annotated[str | None, _doc("The authenticated account")] = None
    user: Annotated[str | None, _doc("The same with its domain")] = None
    accounting_user: Annotated[str | None, _doc("The user that the job asked to be charged as, if it asked")] = None
    group: Annotated[str | None, _doc("The accounting group; in OpenPBS, the Unix group")] = None
    project: Annotated[str | None, _doc("The project (`ProjectName` in HTCondor)")] = None
    vo: Annotated[str | None, _doc("The virtual organisation, from its proxy or its token's issuer")] = None
    account: Annotated[str | None, _doc("The account string; HTCondor has none")] = None
    queue: Annotated[str | None, _doc("The queue; HTCondor has none")] = None
    name: Annotated[str | None, _doc("The batch name (`JobBatchName`), or the job's name")] = None
    array_id: Annotated[str | None, _doc("The array of a subjob, such as `8[].pbs1`; HTCondor has none")] = None
    labels: Annotated[dict[str, str], _doc("The attributes listed in the setting `labels`, as text")] = field(
        default_factory=dict
    )
    chargeable: Annotated[
        bool, _doc("False for a DAGMan job, and for one [whose work another does](figures.md#routed-jobs): they cost 0")
    ] = True


class JobRecord(_Identified, frozen=True, kw_only=True):
    """One job."""

    state: Annotated[State, _doc("`idle`, `running`, `held` or `finished`")]
    outcome: Annotated[
        Outcome | None,
        _doc(
            "Once finished: `succeeded`, `failed` (by its own exit code or signal), `removed` or `unknown`; "
            "`killed` (by a limit) and `lost` do not occur with HTCondor"
        ),
    ] = None
    exit_code: Annotated[int | None, _doc("Of the run that completed the job, else null")] = None
    exit_signal: Annotated[int | None, _doc("Of the run that completed the job, else null")] = None
    end_reason: Annotated[str | None, _doc("Why it was removed or killed, in the scheduler's words")] = None
    failure_class: Annotated[FailureClass | None, _doc("[Why](figures.md#failure-classes) it did not succeed")] = None
    submit_time: Annotated[datetime | None, _doc("Submission")] = None
    start_time: Annotated[datetime | None, _doc("First start")] = None
    end_time: Annotated[datetime | None, _doc("Completion or removal, however long it then stays in the queue")] = None
    cores: Annotated[int | None, _doc("Over all nodes: what the last run was allocated, else the request")] = None
    gpus: Annotated[int | None, _doc("Over all nodes: what the last run was allocated, else the request")] = None
    memory_requested_bytes: Annotated[
        int | None, _doc("Over all nodes: the request when the last run started; the allocation if that is unknown")
    ] = None
    memory_allocated_bytes: Annotated[int | None, _doc("Over all nodes: what the last run was allocated")] = None
    memory_peak_bytes: Annotated[int | None, _doc("The most that any run used")] = None
    wall_seconds: Annotated[float | None, _doc("The sum over the runs that have it; 0 if it never ran")] = None
    cpu_seconds: Annotated[float | None, _doc("User plus system CPU, summed likewise")] = None
    core_seconds: Annotated[float | None, _doc("Cores times wall time, summed likewise")] = None
    gpu_seconds: Annotated[float | None, _doc("GPUs times wall time, summed likewise")] = None
    cpu_efficiency: Annotated[float | None, _doc("[CPU time over core time](figures.md#efficiency)")] = None
    memory_efficiency: Annotated[float | None, _doc("[Peak memory over the request](figures.md#efficiency)")] = None
    input_bytes: Annotated[int | None, _doc("[Transferred](figures.md#transfers) to workers")] = None
    output_bytes: Annotated[int | None, _doc("Transferred from workers")] = None
    wasted_core_seconds: Annotated[float | None, _doc("The core seconds that were [wasted](figures.md#waste)")] = None
    hs23_seconds: Annotated[float | None, _doc("Core seconds times the machine's [score](policy.md#scores)")] = None
    cost: Annotated[float | None, _doc("At the site's [prices](policy.md#prices)")] = None
    wasted: Annotated[WasteRecord, _doc("That waste by cause")] = WasteRecord()
    queue_wait_seconds: Annotated[float | None, _doc("[Until the first start](figures.md#waiting), holds apart")] = None
    held_seconds: Annotated[float | None, _doc("The time in holds that are over")] = None
    run_count: Annotated[int, _doc("Its runs, a running one included. A reconnect is not a run")] = 0
    hold_count: Annotated[int, _doc("Its holds, being submitted on hold included")] = 0
    hold_code: Annotated[int | None, _doc("The scheduler's code for the latest hold")] = None
    hold_reason: Annotated[str | None, _doc("The scheduler's words for the latest hold")] = None
    hold_class: Annotated[FailureClass | None, _doc("The failure class of the latest hold")] = None
    hold_classes: Annotated[tuple[str, ...], _doc("Those of all its holds, each once")] = ()
    routed_from: Annotated[str | None, _doc("On a job that a router made: the `job_id` of its source")] = None
    dag: Annotated[DagRecord | None, _doc("Set on DAG nodes and DAGMan jobs")] = None
    metrics: Annotated[Metrics | None, _doc("The summary of its samples")] = None
    flags: Annotated[tuple[str, ...], _doc("Why a figure is missing, estimated or doubted")] = ()
    ad: Annotated[
        dict[str, Any], _doc("The scheduler's own attributes, under their own names, typed, and uncorrected")
    ] = field(default_factory=dict)


class RunRecord(_Identified, frozen=True, kw_only=True):
    """One run of a job, or all of its runs that nobody observed."""

    job: Annotated[str, _doc("The job's id")]
    number: Annotated[int, _doc("1, 2, ... in order of start; it changes when earlier runs are learnt")]
    start_time: Annotated[datetime | None, _doc("When the slot was taken, which is before input transfer")] = None
    end_time: Annotated[datetime | None, _doc("When it ended")] = None
    host: Annotated[str | None, _doc("The first of `hosts`")] = None
    hosts: Annotated[tuple[str, ...], _doc("The machines that it ran on, each once")] = ()
    cores: Annotated[int | None, _doc("Allocated over all nodes, else requested")] = None
    gpus: Annotated[int | None, _doc("Allocated over all nodes, else requested")] = None
    memory_allocated_bytes: Annotated[int | None, _doc("Allocated over all nodes")] = None
    memory_peak_bytes: Annotated[int | None, _doc("The most that it used")] = None
    ended: Annotated[
        RunEnding | None,
        _doc(
            "`exited`, `signalled`, `evicted`, `held`, `removed`, `killed`, `not_started`, `lost` or `unknown`; "
            "null while it runs"
        ),
    ] = None
    exit_code: Annotated[int | None, _doc("Only if the program ended by itself")] = None
    exit_signal: Annotated[int | None, _doc("Only if the program ended by itself")] = None
    wall_seconds: Annotated[float | None, _doc("This run alone, across schedd restarts; null while it runs")] = None
    cpu_seconds: Annotated[float | None, _doc("User plus system CPU")] = None
    core_seconds: Annotated[float | None, _doc("`cores` times `wall_seconds`")] = None
    gpu_seconds: Annotated[float | None, _doc("`gpus` times `wall_seconds`")] = None
    cpu_efficiency: Annotated[float | None, _doc("[CPU time over core time](figures.md#efficiency)")] = None
    memory_efficiency: Annotated[float | None, _doc("[Peak memory over the request](figures.md#efficiency)")] = None
    input_bytes: Annotated[int | None, _doc("[Transferred](figures.md#transfers) to workers")] = None
    output_bytes: Annotated[int | None, _doc("Transferred from workers")] = None
    wasted_core_seconds: Annotated[float | None, _doc("The core seconds that were [wasted](figures.md#waste)")] = None
    hs23_seconds: Annotated[float | None, _doc("Core seconds times the machine's [score](policy.md#scores)")] = None
    cost: Annotated[float | None, _doc("At the site's [prices](policy.md#prices)")] = None
    memory_requested_bytes: Annotated[int | None, _doc("The job's, for its last run; for others the allocation")] = None
    memory_suggested_bytes: Annotated[int | None, _doc("A [request](figures.md#efficiency) that fits its peak")] = None
    waste: Annotated[Waste | None, _doc("`evicted`, `failed` or `removed`; null if it was not wasted")] = None
    saved_core_seconds: Annotated[float | None, _doc("Of an evicted run: what a checkpoint kept from waste")] = None
    hs23_score: Annotated[float | None, _doc("Of one of its cores; over several hosts, the mean")] = None
    shares: Annotated[
        tuple[ShareRecord, ...], _doc("[Each host's part](figures.md#runs-on-several-hosts); empty if one had it all")
    ] = ()
    share_count: Annotated[int | None, _doc("How many `shares` it has; null if none")] = None
    release_time: Annotated[datetime | None, _doc("When it first gave back a part of what it was allocated")] = None
    last_seen_time: Annotated[
        datetime | None, _doc("While it runs: the latest time in a log that was read once and showed it running")
    ] = None
    followed: Annotated[bool | None, _doc("While it runs: whether a producer that follows a log has seen it")] = None
    rates: Annotated[Rates, _doc("Its figures for each second")] = Rates()
    queue_wait_seconds: Annotated[float | None, _doc("The job's, on its first run")] = None
    first: Annotated[bool, _doc("True for a job's first run, so that counting these counts jobs")] = False
    reconstructed: Annotated[bool, _doc("True for the one record that stands for runs nobody observed")] = False
    run_count: Annotated[int, _doc("The runs that this record stands for: 1 unless it is reconstructed")] = 1
    dag: Annotated[DagPlace | None, _doc("Set on the runs of DAG nodes")] = None
    metrics: Annotated[Metrics | None, _doc("The summary of its samples")] = None
    flags: Annotated[tuple[str, ...], _doc("Why a figure is missing, estimated or doubted")] = ()


class SampleValues(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A field for each member of `terms.Series`. What was not measured is absent."""

    cpu_seconds: Annotated[float | None, _doc("User plus system CPU of the run so far")] = None
    cpu_cores: Annotated[float | None, _doc("CPU seconds per second, since the sample before")] = None
    memory_bytes: Annotated[float | None, _doc("Memory in use")] = None
    memory_peak_bytes: Annotated[float | None, _doc("The most so far")] = None
    swap_bytes: Annotated[float | None, _doc("Swap in use")] = None
    read_bytes: Annotated[float | None, _doc("Read so far")] = None
    written_bytes: Annotated[float | None, _doc("Written so far")] = None
    processes: Annotated[float | None, _doc("Its processes")] = None
    oom_kills: Annotated[float | None, _doc("Processes killed so far for want of memory")] = None
    cpu_pressure: Annotated[float | None, _doc("The share of the time since the last sample spent waiting for CPU")] = (
        None
    )
    memory_pressure: Annotated[float | None, _doc("The same for memory")] = None
    io_pressure: Annotated[float | None, _doc("The same for I/O")] = None
    gpus_busy: Annotated[float | None, _doc("GPU seconds per second, as the scheduler reports them")] = None
    gpu_memory_bytes: Annotated[float | None, _doc("GPU memory, likewise")] = None
    scratch_bytes: Annotated[float | None, _doc("The size of its scratch folder")] = None
    watched_file_bytes: Annotated[float | None, _doc("The size of the file that the job names")] = None


class SampleRecord(Struct, frozen=True, kw_only=True):
    """One look at a running job, from its worker node."""

    id: Annotated[str, _doc("Begins with the run's id, and sorts by time")]
    timestamp: Annotated[datetime, _doc("When it was taken")] = field(name="@timestamp")
    job: Annotated[str, _doc("The job's id")]
    run: Annotated[str, _doc("The run's id")]
    owner: Annotated[str, _doc("Whose job the node was running")]
    host: Annotated[str, _doc("The worker node")]
    slot: Annotated[str, _doc("The slot")]
    stalled: Annotated[bool, _doc("Whether the run was stalled then")] = False
    values: Annotated[SampleValues, _doc("What was measured")] = SampleValues()
    script_values: Annotated[dict[str, float], _doc("What scripts have printed since the sample before")] = field(
        default_factory=dict
    )


class SchedulerRecord(Struct, frozen=True, kw_only=True):
    """When a scheduler's producer was last heard."""

    id: Annotated[str, _doc("`<scheduler>#<source>`")]
    timestamp: Annotated[datetime, _doc("Its last heartbeat")] = field(name="@timestamp")
    system: Annotated[str, _doc("The batch system")]
    scheduler: Annotated[str, _doc("The schedd or server")]
    source: Annotated[
        str, _doc("What the producer follows: `queue_log`, `event_log`, `accounting_log` or `jobobit_hook`")
    ]
    vouched_time: Annotated[datetime | None, _doc("[Reports](reports.md#running-jobs) count its runs up to then")] = (
        None
    )
    oldest_start_time: Annotated[datetime | None, _doc("It knows of no running job that started earlier")] = None


class GapRecord(Struct, frozen=True, kw_only=True):
    """A period of which jobs or events may be missing."""

    id: Annotated[str, _doc("Unique to the gap")]
    timestamp: Annotated[datetime, _doc("The same as `end_time`")] = field(name="@timestamp")
    scheduler: Annotated[str | None, _doc("The schedd; null if any may be concerned")] = None
    cause: Annotated[str, _doc("`log_rotated`, `checkpoint_lost`, `events_expired` or `pruned`")]
    start_time: Annotated[datetime | None, _doc("It began no sooner than this; null if that is unknown")] = None
    end_time: Annotated[datetime, _doc("It ended no later than this")]
    missed_events: Annotated[int | None, _doc("How many events are missing, where that is known")] = None
