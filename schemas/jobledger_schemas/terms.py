"""The fixed words that events and records share."""

from enum import StrEnum


class State(StrEnum):
    """Where a job is in its life."""

    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"
    FINISHED = "finished"


class Outcome(StrEnum):
    """How a job ended: failed is by its own exit code or signal, killed is by a limit."""

    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    KILLED = "killed"
    REMOVED = "removed"
    LOST = "lost"


class RunEnding(StrEnum):
    """How a run ended: exited and signalled mean that the program ended by itself."""

    UNKNOWN = "unknown"
    EXITED = "exited"
    SIGNALLED = "signalled"
    EVICTED = "evicted"
    HELD = "held"
    REMOVED = "removed"
    KILLED = "killed"
    NOT_STARTED = "not_started"
    LOST = "lost"


class DagResult(StrEnum):
    """How a DAG ended."""

    FAILED = "failed"
    SUCCEEDED = "succeeded"
    ABORTED = "aborted"
    REMOVED = "removed"


class FailureClass(StrEnum):
    """Why a job did not succeed, or was held. Policy is a rule of the site's, the job's own or its DAG's."""

    UNKNOWN = "unknown"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    INPUT_TRANSFER = "input_transfer"
    OUTPUT_TRANSFER = "output_transfer"
    MISSING_PROGRAM = "missing_program"
    USER_REMOVAL = "user_removal"
    USER_HOLD = "user_hold"
    POLICY = "policy"
    NODE_FAULT = "node_fault"
    OTHER = "other"


class Waste(StrEnum):
    """Why a run's time gave no result."""

    EVICTED = "evicted"
    FAILED = "failed"
    REMOVED = "removed"


class NoticeType(StrEnum):
    """The `type` of a webhook's body."""

    JOB_SUBMITTED = "job.submitted"
    JOB_HELD = "job.held"
    RUN_ENDED = "run.ended"
    JOB_FINISHED = "job.finished"
    DAG_STARTED = "dag.started"
    DAG_FINISHED = "dag.finished"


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
    AD_NOT_INDEXED = "ad_not_indexed"
    CORES_ESTIMATED = "cores_estimated"
    CORES_MISSING = "cores_missing"
    COST_INCOMPLETE = "cost_incomplete"
    CPU_MISSING = "cpu_missing"
    DAG_PARENT_UNKNOWN = "dag_parent_unknown"
    END_NOT_SEEN = "end_not_seen"
    EXPRESSION_REFUSED = "expression_refused"
    HOLD_COUNT_ESTIMATED = "hold_count_estimated"
    ID_EDITED = "id_edited"
    RECORD_AMBIGUOUS = "record_ambiguous"
    RUNS_RECONSTRUCTED = "runs_reconstructed"
    SCORE_MISSING = "score_missing"
    SCRIPT_FAILED = "script_failed"
    STALLED = "stalled"
    TIME_IMPOSSIBLE = "time_impossible"
    USAGE_IMPOSSIBLE = "usage_impossible"
    WALL_ESTIMATED = "wall_estimated"
    WALL_INCONSISTENT = "wall_inconsistent"
    WALL_MISSING = "wall_missing"
