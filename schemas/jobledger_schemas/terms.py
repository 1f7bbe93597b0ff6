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


class Flag(StrEnum):
    """Why a figure is missing, estimated or doubted. Later releases add more, so `flags` holds plain strings."""

    AD_TRUNCATED = "ad_truncated"
    AD_NOT_INDEXED = "ad_not_indexed"
    CORES_MISSING = "cores_missing"
    CPU_MISSING = "cpu_missing"
    DAG_PARENT_UNKNOWN = "dag_parent_unknown"
    END_NOT_SEEN = "end_not_seen"
    ID_EDITED = "id_edited"
    RUNS_RECONSTRUCTED = "runs_reconstructed"
    TIME_IMPOSSIBLE = "time_impossible"
    USAGE_IMPOSSIBLE = "usage_impossible"
    WALL_ESTIMATED = "wall_estimated"
    WALL_MISSING = "wall_missing"
