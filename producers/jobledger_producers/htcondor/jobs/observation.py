"""An observation: one job's ad at one place in the input, and how we came to see it."""

from enum import Enum, auto
from typing import TypedDict

from msgspec import Struct

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_schemas.events import Job, Position, Status


class ObservationKind(Enum):
    """How an ad came to be seen. That decides how much of the job's past must be worked out from the ad alone."""

    # A transaction created the job.
    SUBMITTED = auto()
    # A transaction changed a job that we follow.
    CHANGED = auto()
    # The job is new to us, but not to the schedd: it is in a snapshot, in history or in the answer to a query.
    FOUND = auto()
    # A job that we follow is in a snapshot, and we have read every transaction before that.
    RECHECKED = auto()
    # A job that we follow may have changed while we could not see it.
    AFTER_GAP = auto()


# Python 3.11 is slow to look up an enum's member, and these are read many times for each transaction.
SUBMITTED, CHANGED, FOUND, RECHECKED, AFTER_GAP = ObservationKind


class EventHeader(TypedDict):
    """The fields that every event of a job has."""

    job: Job
    status: Status
    position: Position
    observed: bool
    read_time: float


class Observation(Struct, frozen=True):
    """One job's ad, as it stood after a transaction or in a snapshot."""

    kind: ObservationKind
    ad: JobAd
    # The keys of the attributes that were set, even to the same value, or deleted.
    written: set[str]
    position: Position
    read_time: float
    # Whether the job leaves the queue with this ad.
    is_leaving: bool = False

    @property
    def is_live(self) -> bool:
        """Whether we saw the change happen, and not only its result."""
        return self.kind in (SUBMITTED, CHANGED)

    @property
    def is_first(self) -> bool:
        """Whether we knew nothing of the job before."""
        return self.kind in (SUBMITTED, FOUND)

    @property
    def follows_gap(self) -> bool:
        """Whether the ad may have changed in ways that we did not see."""
        return self.kind in (FOUND, AFTER_GAP)

    def header(self, job: Job, status: Status) -> EventHeader:
        """The common fields of an event that this observation gives."""
        return EventHeader(
            job=job, status=status, position=self.position, observed=self.is_live, read_time=self.read_time
        )
