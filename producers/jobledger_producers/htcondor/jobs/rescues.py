"""Which earlier run of a DAG a DAGMan job continues.

No attribute says. DAGMan reads the newest rescue file beside the DAG file unless its options forbid it, so this
remembers which runs left one. A user may have deleted it since, which only the node counts can show.
"""

from bisect import bisect_left
from hashlib import blake2b
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import COMPLETED, keys
from jobledger_producers.htcondor.jobs import dags
from jobledger_schemas.events import Job

# All that is read of a DAGMan job's ad.
READ_KEYS = dags.PROGRESS_KEYS | keys("""
    Arguments Args Iwd SUBMIT_Iwd QDate JobStartDate JobStatus CompletionDate ExitCode ExitBySignal
    DAG_JobsSubmitted DAG_JobsCompleted
""")
_RUNS_KEPT = 2000
_RUNS_KEPT_OF_ONE_DAG = 100


class RescueFile(Struct, frozen=True, array_like=True):
    """A rescue file that a run of a DAG left."""

    # The id of that run's DAGMan job.
    writer: str
    # None if runs before the known ones may have left files too.
    number: int | None
    nodes_done: int
    # How many nodes this DAG counts as done with no good job, even from scratch: marked DONE, skipped or forgiven.
    free_nodes: int
    # Whether a run has since gone on from it and succeeded.
    spent: bool = False


class PastRun(Struct, frozen=True, array_like=True):
    """One run of a DAG that has ended."""

    # Its start and its cluster.
    order: tuple[int, int]
    # The newest rescue file after it.
    left: RescueFile | None


_by_order = attrgetter("order")


class Rescues(Struct):
    """The runs that changed a DAG's rescue files, oldest first, by a digest of scheduler, owner and file."""

    runs: dict[str, list[PastRun]] = field(default_factory=dict)

    def linked(self, job: Job, ad: JobAd) -> Job:
        """The job, with the id of the run that it continues. Only for an ad that `can_tell`."""
        file = self._offered(job, ad)
        if file is None or job.dag is None or not _counts_agree(ad, file):
            return job
        return replace(job, dag=replace(job.dag, rescue_of=file.writer))

    def note_end(self, job: Job, ad: JobAd, nodes_begun_with: int = 0) -> None:
        """Remembers which rescue file is the newest after a DAGMan job's end."""
        key, order = _key(job, ad), order_of(ad)
        if key is None or job.dag is None or not (can_tell(ad) or "-force" in dags.options_of(ad)):
            return
        runs = self.runs.get(key, [])
        index = bisect_left(runs, order, key=_by_order)
        if index < len(runs) and runs[index].order == order:
            return
        left = self._file_after(job, ad, nodes_begun_with)
        if left != (runs[index - 1].left if index else None):
            runs.insert(index, PastRun(order, left))
            self.runs[key] = runs

    def add(self, other: "Rescues") -> None:
        for key, runs in other.runs.items():
            merged = {run.order: run for run in (*runs, *self.runs.get(key, ()))}
            self.runs[key] = sorted(merged.values(), key=_by_order)

    def forget_oldest(self) -> None:
        kept, room = {}, _RUNS_KEPT
        for key, runs in sorted(self.runs.items(), key=lambda item: item[1][-1].order, reverse=True):
            if room > 0:
                kept[key] = runs[-min(room, _RUNS_KEPT_OF_ONE_DAG) :]
                room -= len(kept[key])
        self.runs = kept

    def _file_after(self, job: Job, ad: JobAd, nodes_begun_with: int) -> RescueFile | None:
        used = self._offered(job, ad) if job.dag and job.dag.rescue_of else None
        if _wrote_rescue_file(ad):
            return _file_of(job, ad, used, nodes_begun_with)
        return used and replace(used, spent=used.spent or ad.status == COMPLETED)

    def _offered(self, job: Job, ad: JobAd) -> RescueFile | None:
        """The file that its options make DAGMan read, if nobody has deleted it."""
        options, runs = dags.options_of(ad), self.runs.get(_key(job, ad) or "", [])
        wanted = options.get("-dorescuefrom", "0").lstrip("0")
        if not wanted and ("-force" in options or _ignores_rescue_files(ad)):
            return None
        for run in reversed(runs[: bisect_left(runs, order_of(ad), key=_by_order)]):
            if not wanted or run.left is None or str(run.left.number) == wanted:
                return run.left
        return None


def can_tell(ad: JobAd) -> bool:
    """Whether DAGMan has read its files, and so has written counts. One that fails to parse them continues nothing."""
    return ad.integer("dag_nodesdone") is not None


def begun_with(ad: JobAd) -> int:
    """The nodes that were done from the start: exact before the first submit, and after it at least so many."""
    return _done_beyond(ad, "dag_jobssubmitted")


def order_of(ad: JobAd) -> tuple[int, int]:
    return ad.time("jobstartdate") or ad.time("qdate") or 0, ad.cluster_id


def _key(job: Job, ad: JobAd) -> str | None:
    """Names a DAG by a digest, since the site may withhold the path."""
    file = dags.path_of(ad)
    return file and blake2b(repr((job.scheduler, job.owner, file)).encode(), digest_size=10).hexdigest()


def _done_beyond(ad: JobAd, jobs_key: str) -> int:
    """The nodes that are done though this run has no such job for them."""
    jobs = ad.integer(jobs_key)
    return 0 if jobs is None else max((ad.integer("dag_nodesdone") or 0) - jobs, 0)


def _counts_agree(ad: JobAd, file: RescueFile) -> bool:
    # The second is what the run began with too, unless scripts overruled jobs or nodes had several.
    unsubmitted, unearned = begun_with(ad), _done_beyond(ad, "dag_jobscompleted")
    if unsubmitted > file.nodes_done + file.free_nodes:
        # It has the work of a run that we have not seen.
        return False
    if unsubmitted > file.free_nodes or unearned >= file.nodes_done > file.free_nodes:
        return True
    # A run from scratch would show the same. That is the likelier one only if the work has been finished since.
    return unsubmitted >= file.nodes_done and not file.spent


def _ignores_rescue_files(ad: JobAd) -> bool:
    return dags.options_of(ad).get("-autorescue", "1").lower() in ("0", "false")


def _wrote_rescue_file(ad: JobAd) -> bool:
    """A DAGMan job that fails writes one, unless it crashes or is removed while it is held."""
    status = ad.integer("dag_status")
    exited = (ad.status == COMPLETED or ad.time("completiondate")) and not ad.is_true("exitbysignal")
    return bool(status) if exited else status in (dags.STATUS_ABORTED, dags.STATUS_REMOVED)


def _file_of(job: Job, ad: JobAd, used: RescueFile | None, nodes_begun_with: int) -> RescueFile:
    done, free = ad.integer("dag_nodesdone") or 0, max(_done_beyond(ad, "dag_jobscompleted"), nodes_begun_with)
    if ad.status == COMPLETED and ad.integer("exitcode") == 0:
        # A FINAL node overruled the failure. It is done, but the file was written before it ran.
        done = max(done - 1, 0)
    if used:
        return RescueFile(job.id, used.number and used.number + 1, done, used.free_nodes)
    is_first = "-force" in dags.options_of(ad) or not (free or _ignores_rescue_files(ad))
    return RescueFile(job.id, 1 if is_first else None, done, free)
