"""What a producer remembers of each job in the queue: all that a snapshot forgets. It holds no ad."""

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor.jobs.runs.state import TrackedRuns
from jobledger_schemas.events import End, Hold, Job, Status


class TrackedJob(Struct, omit_defaults=True, gc=False):
    """One job's state, as the checkpoint stores it. Each group of fields is written by the module that it names.

    A field called `shown_...` is what the ad last showed, to tell what has changed.
    """

    job: Job
    status: Status

    # `description`
    shown_epoch: int = 0
    # Of the ad that was last sent.
    ad_checksum: int = 0
    dag_aborted: bool = False

    # `jobs/runs/`
    runs: TrackedRuns = field(default_factory=TrackedRuns)

    # `status`
    shown_status: int = 0
    shown_holds: int = 0
    holds: tuple[Hold, ...] = ()
    removed_on_hold: bool = False

    # `ending`
    completed: bool = False
    completed_at: int | None = None
    end: End | None = None
    end_observed: bool = False
    # The end is first sent without CompletionDate if that is late.
    end_time_final: bool = False
    figures_unsent: bool = False

    # The schedd's tracker: the nodes that a DAG had done from its start, which tell a rescue run from a fresh one.
    nodes_begun_with: int | None = None

    def copy(self) -> "TrackedJob":
        return replace(self, runs=self.runs.copy())
