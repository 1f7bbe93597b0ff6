"""Builds and splits job ids, which have the form `<scheduler>#<the scheduler's own id>#<epoch>`."""

from typing import NamedTuple

# A search server refuses a whole request for one id over 512 bytes, and a run's id adds to its job's.
MAX_ID_BYTES = 440
# An event log does not tell a job's true id, so the ids made from one begin with this, and can equal no other.
EVENT_LOG_PREFIX = "eventlog:"


class JobId(NamedTuple):
    """The parts of a job id. `str()` joins them."""

    scheduler: str
    job_id: str
    epoch: int

    def __str__(self) -> str:
        return f"{self.scheduler}#{self.job_id}#{self.epoch}"


def parse_job_id(text: str) -> JobId:
    """Split a job id, or raise ValueError if `text` is none."""
    parts = text.rsplit("#", 2)
    if len(parts) != 3 or not all(parts) or not (parts[2].isascii() and parts[2].isdigit()):
        raise ValueError("a job id is <scheduler>#<job>#<epoch>")
    if len(text.encode()) > MAX_ID_BYTES:
        raise ValueError(f"a job id has at most {MAX_ID_BYTES} bytes")
    return JobId(parts[0], parts[1], int(parts[2]))
