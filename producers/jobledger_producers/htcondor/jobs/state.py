"""What a producer remembers of each job in the queue: all that a snapshot forgets. It holds no ad."""

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor.jobs.runs.history import RunHistory
from jobledger_schemas.events import End, Hold, Job, Status


class TrackedJob(Struct, omit_defaults=True, gc=False):
    # As last sent.
    job: Job
    status: Status
    ad_checksum: int = 0
    # What the ad last showed, to tell what has changed.
    shown_epoch: int = 0
    shown_status: int = 0
    shown_holds: int = 0
    runs: RunHistory = field(default_factory=RunHistory)
    holds: tuple[Hold, ...] = ()
    removed_on_hold: bool = False
    completed: bool = False
    completed_at: int | None = None
    dag_aborted: bool = False
    # By its first node counts, which tell a rescue run from a fresh one; None until there are any.
    nodes_begun_with: int | None = None
    end: End | None = None
    end_observed: bool = False
    # The end is first sent without CompletionDate if that is late.
    end_time_final: bool = False
    figures_unsent: bool = False

    def copy(self) -> "TrackedJob":
        return replace(self, runs=self.runs.copy())
