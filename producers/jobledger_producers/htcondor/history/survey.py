"""Finds in a first pass over all files what one ad cannot say of itself.

That is its schedd's true name; its DAGMan job, which history lists after it; and the run that a DAG continues.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.classads.names import TERMINAL, keys
from jobledger_producers.htcondor.history.ad_files import AdEnd, RawAd
from jobledger_producers.htcondor.history.parsing import parse_ad
from jobledger_producers.htcondor.jobs import dags, rescues
from jobledger_producers.htcondor.jobs.describe import identify
from jobledger_producers.htcondor.jobs.identity import UNKNOWN_SCHEDULER, epoch_of, parse_global_id
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.location import advertised_name
from jobledger_schemas.events import Job
from jobledger_schemas.ids import JobId, parse_job_id

_NAME = re.compile(rb'\nglobaljobid\s*=\s*"([^#\n]{1,255})#')
_OWNER = re.compile(rb"\nowner\s*=\s*(.*)")
_MAX_NAMES = 10_000
# Of a DAGMan job, only this much is kept until the second pass.
_KEPT_KEYS = rescues.READ_KEYS | keys("GlobalJobId Owner User JobUniverse Cmd DAGManJobId DAGNodeName")


class _SchedulerNames:
    """Which names in one file's GlobalJobIds to believe. An owner can edit them, but only on their own jobs."""

    def __init__(self, advertised: str | None) -> None:
        self._advertised = advertised
        self._jobs: Counter[bytes] = Counter()
        self._first_owner: dict[bytes, bytes] = {}
        # The names that the jobs of two owners have.
        self._shared: set[bytes] = set()
        self._of_one_schedd = False

    def note(self, raw: RawAd, text: bytes, lowered: bytes) -> None:
        self._of_one_schedd |= raw.closing is not AdEnd.NOTHING or raw.schedd is not None
        found, owner = _NAME.search(lowered), _OWNER.search(lowered)
        name = text[found.start(1) : found.end(1)] if found else None
        if name and (name in self._jobs or len(self._jobs) < _MAX_NAMES):
            self._jobs[name] += 1
            if owner and self._first_owner.setdefault(name, owner[1].rstrip()) != owner[1].rstrip():
                self._shared.add(name)

    def scheduler_of(self, ad: JobAd) -> str:
        shown = parse_global_id(ad.value("globaljobid"))
        name = shown.scheduler if shown.job_id == ad.job_id else None
        # A schedd can have been renamed, and a query's output can hold several.
        if name and (name.encode() in self._shared or not self._of_one_schedd):
            return name
        # With only one owner's word against another's, nobody's job is moved.
        return self._advertised or self._commonest_shared or name or self._commonest or UNKNOWN_SCHEDULER

    @cached_property
    def _commonest_shared(self) -> str | None:
        return self._commonest_of(self._shared)

    @cached_property
    def _commonest(self) -> str | None:
        return self._commonest_of(self._jobs)

    def _commonest_of(self, names: Iterable[bytes]) -> str | None:
        name = max(sorted(names), key=self._jobs.__getitem__, default=b"")
        return parse_global_id(f"{name.decode(errors='replace')}#0").scheduler


class KnownJob(NamedTuple):
    """A job as the queue log knows it, and the epoch that history will show for it."""

    job: Job
    shown_epoch: int


class Survey:
    """Collects the schedds' names and DAGMan jobs of some files, and then says which job each of their ads is of."""

    def __init__(
        self, paths: Sequence[Path], reader: AdLineReader, name: str | None, known: Iterable[KnownJob], past: Rescues
    ) -> None:
        self._advertised: dict[Path | None, str | None] = {path: advertised_name(path) for path in paths}
        # By the file, if any, and the schedd that the ads are known to be from.
        self._names: dict[tuple[Path | None, str | None], _SchedulerNames] = {}
        self._past = past
        self._rescue_of: dict[JobId, str] = {}
        self._reader = reader
        self._name = name
        self._known = {JobId(each.job.scheduler, each.job.job_id, each.shown_epoch): each.job for each in known}
        self._dagman_ads: list[tuple[JobAd, Path | None, str | None]] = []
        self._managers: dict[tuple[str, str], dict[int, JobAd | Job]] = defaultdict(dict)
        for job in self._known.values():
            if job.dag and job.dag.manager:
                self._managers[job.scheduler, job.job_id][parse_job_id(job.id).epoch] = job

    def note(self, raw: RawAd, path: Path | None) -> None:
        text = b"\n" + raw.text
        lowered = text.lower()
        self._names_of(path, raw.schedd).note(raw, text, lowered)
        if b"condor_dagman" in lowered:
            ad, _, lacking = parse_ad(raw.lines(), self._reader)
            if not lacking:
                ad.own = {key: attribute for key, attribute in ad.own.items() if key in _KEPT_KEYS}
                self._dagman_ads.append((ad, path, raw.schedd))

    def finish(self) -> None:
        """Call it when every ad has been noted."""
        found = [(ad, self.id_of(ad, path, schedd)) for ad, path, schedd in self._dagman_ads if dags.is_manager(ad)]
        self._dagman_ads.clear()
        for ad, job_id in found:
            self._managers[job_id.scheduler, job_id.job_id].setdefault(job_id.epoch, ad)
        for ad, job_id in sorted(found, key=lambda each: rescues.order_of(each[0])):
            job = self.identify(ad, job_id)
            if job.dag and not job.dag.rescue_of and rescues.can_tell(ad):
                job = self._past.linked(job, ad)
            if job.dag and job.dag.rescue_of:
                self._rescue_of[job_id] = job.dag.rescue_of
            if ad.status in TERMINAL:
                self._past.note_end(job, ad)

    def id_of(self, ad: JobAd, path: Path | None, schedd: str | None) -> JobId:
        return JobId(self._name or self._names_of(path, schedd).scheduler_of(ad), ad.job_id, epoch_of(ad))

    def _names_of(self, path: Path | None, schedd: str | None) -> _SchedulerNames:
        if (path, schedd) not in self._names:
            self._names[path, schedd] = _SchedulerNames(schedd or self._advertised.get(path))
        return self._names[path, schedd]

    def identify(self, ad: JobAd, job_id: JobId, depth: int = 0) -> Job:
        def manager(number: str) -> Job | None:
            # Numbers are used again, so it is the last job with that one to be born before this.
            candidates = self._managers.get((job_id.scheduler, number), {})
            epoch = max((each for each in candidates if each <= job_id.epoch), default=None)
            if epoch is None or depth > dags.DEEPEST_DAG:
                return None
            found = candidates[epoch]
            if isinstance(found, JobAd):
                found = candidates[epoch] = self.identify(found, JobId(job_id.scheduler, number, epoch), depth + 1)
            return found

        job = self._known.get(job_id) or identify(ad, job_id, manager)
        if job.dag is None:
            return job
        dag = job.dag
        if job_id in self._known and dag.root is None and (place := dags.place_in_dag(ad, job.owner, manager)):
            # Its DAGMan job may have left the queue before the log begins.
            dag = replace(dag, parent=dag.parent or place.parent, root=place.root)
        if dag.manager:
            dag = replace(dag, rescue_of=dag.rescue_of or self._rescue_of.get(job_id))
        return replace(job, dag=dag)
