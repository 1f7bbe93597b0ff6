"""The enums that events and records share. The text under a member goes into the manual's reference.

The order of an enum's members is part of the Avro schema of any event that uses it.
"""

from enum import StrEnum


class State(StrEnum):
    """Where a job is in its life."""

    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"
    FINISHED = "finished"


class Outcome(StrEnum):
    """How a job ended."""

    UNKNOWN = "unknown"
    """No source has shown how the job ended."""
    SUCCEEDED = "succeeded"
    """The program exited with code 0, or with the job's `success_exit_code`."""
    FAILED = "failed"
    """The program exited with another code, or died of a signal."""
    KILLED = "killed"
    """The scheduler killed the job at a limit. This does not occur with HTCondor."""
    REMOVED = "removed"
    """The job was removed before it completed."""
    LOST = "lost"
    """The scheduler lost the job. This does not occur with HTCondor."""


class RunEnding(StrEnum):
    """How a run ended."""

    UNKNOWN = "unknown"
    """No source has shown how the run ended."""
    EXITED = "exited"
    """The program exited by itself."""
    SIGNALLED = "signalled"
    """The program died of a signal by itself."""
    EVICTED = "evicted"
    """The run was vacated, and no hold or removal came with that. `VacateReasonCode` is 1000 or more and is not
    listed elsewhere here; or its subcode is -1000 or less; or it is 21 or 34 with subcode 102 under
    `retry_request_memory`."""
    HELD = "held"
    """The job was put on hold. `VacateReasonCode` is below 1000 and is not listed elsewhere here."""
    REMOVED = "removed"
    """The job was removed. `VacateReasonCode` is 1023."""
    KILLED = "killed"
    """The scheduler killed the run at a limit."""
    NOT_STARTED = "not_started"
    """The input transfer or the slot's activation failed. `VacateReasonCode` is 13, 1003, 1006, or 1026 to 1036."""
    LOST = "lost"
    """The shadow or the node failed. `VacateReasonCode` is 1002, 1007, 1008, 1012, 1020, 1021 or 1024."""


class DagResult(StrEnum):
    """How a DAG ended. It follows DAGMan's own exit, since scripts and a FINAL node can overrule the nodes' jobs."""

    FAILED = "failed"
    """A node failed, the DAG has a cycle, or its file does not parse. In the last case the node counts are null."""
    SUCCEEDED = "succeeded"
    """Every node succeeded, perhaps after retries; or a node failed and the FINAL node succeeded."""
    ABORTED = "aborted"
    """`ABORT-DAG-ON` stopped the DAG, even with `RETURN 0`; `outcome` follows the exit code. With a code above 2,
    HTCondor restarts the DAG until it is removed, and history alone may then say `removed`."""
    REMOVED = "removed"
    """The DAG was removed with `condor_rm`."""


class FailureClass(StrEnum):
    """Why a job did not succeed, or was held. A policy is a rule of the site, of the job itself or of its DAG."""

    UNKNOWN = "unknown"
    """Nothing gives the cause."""
    EXIT_CODE = "exit_code"
    """The program exited with a code that means failure. A DAG with a failed node has DAGMan's exit code."""
    SIGNAL = "signal"
    """The program died of a signal. A kill for memory that HTCondor does not report is signal 9."""
    OUT_OF_MEMORY = "out_of_memory"
    """`HoldReasonCode` is 34, unless for disk, or 21 with subcode 102; or a policy on memory stopped the job."""
    TIME_LIMIT = "time_limit"
    """`HoldReasonCode` is 46 or 47 (`allowed_job_duration`, `allowed_execute_duration`), or a policy on run time
    stopped the job."""
    INPUT_TRANSFER = "input_transfer"
    """`HoldReasonCode` is 13 or 32, or 8 or 10 (standard input)."""
    OUTPUT_TRANSFER = "output_transfer"
    """`HoldReasonCode` is 12 or 33, or 7 or 9 (standard output and error)."""
    MISSING_PROGRAM = "missing_program"
    """`HoldReasonCode` is 6, 35 (Docker image), or 13 if the missing file is the executable."""
    USER_REMOVAL = "user_removal"
    """The owner or an admin ran `condor_rm` on the job, on its DAG, or on the source of a routed copy."""
    USER_HOLD = "user_hold"
    """`HoldReasonCode` is 1 (`condor_hold`), 15 (submitted on hold) or 16 (spooling)."""
    POLICY = "policy"
    """`HoldReasonCode` is 3, 5, 21, 26 or 27; or `periodic_remove` or `SYSTEM_PERIODIC_REMOVE` removed the job; or it
    is a DAG that aborted, or a node that such a DAG removed."""
    NODE_FAULT = "node_fault"
    """`HoldReasonCode` is 19 (prepare hook), 45 (Singularity test), 6 for lack of memory, processes or disk, 1002, 1006
    to 1008 or 1012 (shadow, starter, startd), or 1020, 1021 or 1024 (VM, container, scratch folder)."""
    OTHER = "other"
    """`HoldReasonCode` is any other, such as 14 (no working folder), or 34 for disk."""


class Waste(StrEnum):
    """Why a run's time gave no result."""

    EVICTED = "evicted"
    FAILED = "failed"
    REMOVED = "removed"


class NoticeType(StrEnum):
    """The `type` of a webhook's body."""

    JOB_SUBMITTED = "job.submitted"
    """A job that is not a DAG entered the queue."""
    JOB_HELD = "job.held"
    """A job or DAG was held. `data` has the reason; if the job has run, its usage and `run_count` are null."""
    RUN_ENDED = "run.ended"
    """A run ended, even the last. `data` also has `run`, that run's record, and `requeued`, which says whether the job
    stays to run again. The job's own `state` and `outcome` are from before its end."""
    JOB_FINISHED = "job.finished"
    """A job ended, and its usage is written. `data` has the final figures."""
    DAG_STARTED = "dag.started"
    """DAGMan started for the first time."""
    DAG_FINISHED = "dag.finished"
    """A DAG ended; this is sent in place of `job.finished`. `data` has `dag.result` and the node counts."""


class Series(StrEnum):
    """What a worker node measures. Counters run from the start of the run."""

    CPU_SECONDS = "cpu_seconds"
    CPU_CORES = "cpu_cores"
    MEMORY_BYTES = "memory_bytes"
    MEMORY_PEAK_BYTES = "memory_peak_bytes"
    SWAP_BYTES = "swap_bytes"
    READ_BYTES = "read_bytes"
    WRITTEN_BYTES = "written_bytes"
    PROCESSES = "processes"
    OOM_KILLS = "oom_kills"
    CPU_PRESSURE = "cpu_pressure"
    MEMORY_PRESSURE = "memory_pressure"
    IO_PRESSURE = "io_pressure"
    GPUS_BUSY = "gpus_busy"
    GPU_MEMORY_BYTES = "gpu_memory_bytes"
    SCRATCH_BYTES = "scratch_bytes"
    WATCHED_FILE_BYTES = "watched_file_bytes"


class Flag(StrEnum):
    """Why a figure is missing, estimated or doubted. Later releases add more, so `flags` holds plain strings."""

    AD_TRUNCATED = "ad_truncated"
    """Values were left out of `ad` because of their [size](limits.md), because a proxy refused the whole job, or
    because the ad in a message was damaged."""
    AD_NOT_INDEXED = "ad_not_indexed"
    """The index refused `ad_typed`, usually after a type was changed. `ad` itself is whole."""
    CORES_ESTIMATED = "cores_estimated"
    """The ad was printed without `RequestCpus` or the slot's size, so the run counts as one core."""
    CORES_MISSING = "cores_missing"
    """The slot is unknown and the request gives no number, so there are no core seconds. Or an OpenPBS run had
    exclusive nodes whose size no record gives, and is charged for its chunks."""
    COST_INCOMPLETE = "cost_incomplete"
    """`cost` lacks a part. A run's cores, GPUs, memory or score have a price but are unknown, or no
    [price](../guides/policy.md#prices) fits the run, its cores or its GPUs, as when their type is unknown."""
    CPU_MISSING = "cpu_missing"
    """No CPU time was reported. The scheduler universe never reports any."""
    DAG_PARENT_UNKNOWN = "dag_parent_unknown"
    """`DAGManJobId` names no job of the same owner that was in the queue."""
    END_NOT_SEEN = "end_not_seen"
    """No source has shown how the job ended. Until one does it is `unknown`, or `removed` for a deleted OpenPBS job."""
    EXPRESSION_REFUSED = "expression_refused"
    """An attribute that the record needs is an expression that is unsafe to evaluate, so its value is unknown."""
    HOLD_COUNT_ESTIMATED = "hold_count_estimated"
    """Holds that no log showed come from `NumHolds`, which [can count one hold several times](figures.md#holds)."""
    ID_EDITED = "id_edited"
    """The owner changed the time in `GlobalJobId`. The job keeps its first id."""
    RECORD_AMBIGUOUS = "record_ambiguous"
    """An OpenPBS record could be read in more than one way, as when an account string imitates other fields."""
    RUNS_RECONSTRUCTED = "runs_reconstructed"
    """Some runs were not observed. One run record, with no host, represents them all."""
    SCORE_MISSING = "score_missing"
    """None of the site's [scores](../guides/policy.md#scores) fits this run, so it has no `hs23_seconds`."""
    SCRIPT_FAILED = "script_failed"
    """A [script](../guides/samples.md#scripts) lost values at least once; `metrics.script_problems` says why."""
    STALLED = "stalled"
    """A worker node found the run [stalled](../guides/samples.md#stalled-jobs), even if it went on later."""
    TIME_IMPOSSIBLE = "time_impossible"
    """`QDate` or `CompletionDate` contradicts what the schedd did, so the schedd's time is used. Or a time lies in the
    future or before 1990, and is left out."""
    USAGE_IMPOSSIBLE = "usage_impossible"
    """A figure was left out because it is negative, over 10 years of wall time, over 512 TiB, or more CPU than 4,096
    cores could use; or because its run lies more than an hour outside the job's life. A run that lies before the job
    has no `start_time`."""
    WALL_ESTIMATED = "wall_estimated"
    """A run's exact end is unknown. It has the time that it is known to have lasted, or what the schedd credited beyond
    the other runs."""
    WALL_INCONSISTENT = "wall_inconsistent"
    """The wall time that an [OpenPBS](../guides/openpbs.md) or Torque server states contradicts the run's own times."""
    WALL_MISSING = "wall_missing"
    """A run ended and nothing says how long it lasted, or the ad lacks its wall time. It adds nothing to the totals."""
