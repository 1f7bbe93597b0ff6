"""From reports to events."""

import fnmatch
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, islice

import msgspec

from jobledger_producers.openpbs.jobs.allocation import requested
from jobledger_producers.openpbs.jobs.outcomes import Verdict
from jobledger_producers.openpbs.jobs.reports import AMBIGUOUS, Report, Step, Trust, job_name
from jobledger_producers.openpbs.jobs.values import Fields, number
from jobledger_schemas import events as e
from jobledger_schemas.terms import Flag, Outcome, State

SYSTEM = "openpbs"
_LONGEST_TEXT = 4096
_MAX_ATTRIBUTES = 300
_MAX_AD_CHARACTERS = 100_000
_MAX_LEAD = 1000
_IDENTIFYING = ("euser", "Job_Owner", "egroup", "project", "Account_Name", "queue", "Job_Name")
_CHARGED_TO = ("egroup", "project", "Account_Name", "queue")
_BOOKKEEPING = re.compile(
    r"[cqes]time|obittime|end|eligible_time|session_id|run_count|job_state|substate|comment|exec_(host|vnode)"
    r"|(resources_used|resource_assigned)\..*"
)
_ATTRIBUTE, _BOOKKEPT, _DROPPED = range(3)


class Describer:
    def __init__(self, name: str | None, labels: Sequence[str], drop: Sequence[str]) -> None:
        """`name` stands in for the server's own, which ends each job's id."""
        self._name = name
        self._labels = labels
        self._dropped = re.compile("|".join(fnmatch.translate(pattern.lower()) for pattern in drop) or "(?!)")
        self._place_of = lru_cache(maxsize=1024)(self._find_place)
        self._selectors = lru_cache(maxsize=256)(self._find_selectors)
        # The server that is followed, as far as its jobs show, and by how many of them it leads any other.
        self.scheduler, self._lead = name, 0

    def remember_scheduler(self, name: str | None) -> None:
        self.scheduler, self._lead = self.scheduler or name, _MAX_LEAD if name else 0

    def events(self, report: Report, source: str, now: float, *, only_the_end: bool = False) -> list[e.JobEvent]:
        fields, step, verdict = report.fields, report.step, report.verdict
        job = self._job(report)
        runs = report.runs(job.request)
        # run_count is absent from a start, and can be lowered. The start time orders the runs in every source.
        attempt = number(fields, "stime") or (runs[-1].start_time if runs else 0)
        position = e.Position(source, 0, report.time, report.order)
        finished = None
        if verdict and step is Step.ENDED:
            status, ad = e.Status(State.FINISHED, report.time, attempt), self._ad(fields)
            finished = e.Finished(job, status, position, True, now, _end(report, verdict), runs, None, ad)
            if only_the_end:
                return [finished]
        own_run = runs[-1] if runs and runs[-1] not in report.earlier else None

        def common(state: State) -> tuple[e.Job, e.Status, e.Position, bool, float]:
            return job, e.Status(state, report.time, attempt), position, True, now

        if finished and own_run:
            # Not as finished, which would close the job as unknown until the next event.
            return [e.RunEnded(*common(State.RUNNING), own_run, _totals(report.earlier), False, finished.ad), finished]
        if step in (Step.QUEUED, Step.CHANGED):
            kind = e.Submitted if step is Step.QUEUED else e.Updated
            return [kind(*common(State.HELD if fields.get("etime") == 0 else State.IDLE), self._ad(fields))]
        if step is Step.STARTED and own_run:
            return [e.RunStarted(*common(State.RUNNING), own_run)]
        if step is Step.REQUEUED and own_run:
            return [e.RunEnded(*common(State.IDLE), own_run, _totals(report.earlier), True, self._ad(fields))]
        return [finished] if finished else []

    def attribution(self, fields: Fields) -> tuple[object, ...]:
        """What a run is charged to."""
        return *map(fields.get, _CHARGED_TO), self._labels and self._labels_of(fields)

    def _job(self, report: Report) -> e.Job:
        fields, name = report.fields, job_name(report.id)
        assert name is not None
        scheduler = self._name or name.server or SYSTEM
        self._note_scheduler(scheduler)
        owner, user, group, project, account, queue, title = [
            value[:_LONGEST_TEXT] if value and type(value) is str else None for value in map(fields.get, _IDENTIFYING)
        ]
        return e.Job(
            f"{scheduler}#{report.id}#{fields['ctime']}",
            SYSTEM,
            scheduler,
            report.id,
            owner=owner,
            user=user,
            group=group,
            project=project,
            account=account,
            queue=queue,
            name=title,
            array_id=name.with_subscript("") if name.subscript else None,
            labels=self._labels_of(fields) if self._labels else {},
            submit_time=number(fields, "ctime"),
            request=requested(fields),
            flags=AMBIGUOUS if report.ambiguous else (),
        )

    def _note_scheduler(self, name: str) -> None:
        """A job that was moved here keeps the name of the server that it came from."""
        if name != self.scheduler and self._lead:
            self._lead -= 1
        elif self._lead < _MAX_LEAD:
            self.scheduler, self._lead = name, self._lead + 1

    def _labels_of(self, fields: Fields) -> dict[str, str]:
        kept = {name.lower(): value for name, value in fields.items() if self._place_of(name) != _DROPPED}
        found = ((name, kept.get(name.lower(), kept.get(f"resource_list.{name.lower()}"))) for name in self._labels)
        return {name: str(value)[:_LONGEST_TEXT] for name, value in found if value is not None}

    def _ad(self, fields: Fields) -> e.Ad:
        kept = fields
        # As JSON it is longer than its texts together, and quicker to measure.
        if len(fields) > _MAX_ATTRIBUTES or len(msgspec.json.encode(fields)) > _MAX_AD_CHARACTERS:
            kept = _what_fits(fields)
        is_attribute, is_bookkept = self._selectors(tuple(kept))
        pairs = kept.items()
        return e.Ad(dict(compress(pairs, is_attribute)), dict(compress(pairs, is_bookkept)), len(kept) < len(fields))

    def _find_selectors(self, names: tuple[str, ...]) -> tuple[list[bool], list[bool]]:
        places = list(map(self._place_of, names))
        return [place == _ATTRIBUTE for place in places], [place == _BOOKKEPT for place in places]

    def _find_place(self, name: str) -> int:
        if self._dropped.match(name.lower()):
            return _DROPPED
        return _BOOKKEPT if _BOOKKEEPING.fullmatch(name) else _ATTRIBUTE


def _end(report: Report, verdict: Verdict) -> e.End:
    return e.End(
        verdict.outcome,
        report.time,
        verdict.exit_code,
        verdict.exit_signal,
        verdict.reason,
        flags=(Flag.END_NOT_SEEN.value,) if report.trust is Trust.PRESUMED else (),
        failure_class=verdict.failure_class,
        trust=0 if verdict.outcome is Outcome.UNKNOWN else int(report.trust),
    )


def _what_fits(fields: Fields) -> Fields:
    kept, room = {}, _MAX_AD_CHARACTERS
    for name, value in islice(fields.items(), _MAX_ATTRIBUTES):
        if (length := len(value) if isinstance(value, str) else 0) <= room:
            kept[name], room = value, room - length
    return kept


def _totals(earlier: tuple[e.Run, ...]) -> e.EarlierRuns | None:
    """So that a notice of one run has the job's totals. Hook and log may each have a view of the same run."""
    counted = sorted(
        (run for run in earlier if run.attempt), key=lambda run: (run.wall_seconds is not None, not run.flags)
    )
    runs = {(run.start_time, run.attempt): run for run in counted}.values()
    if not runs:
        return None
    walls = [run.wall_seconds for run in runs if run.wall_seconds is not None]
    cpus = [run.cpu_seconds for run in runs if run.cpu_seconds is not None]
    first_start = min(run.start_time for run in runs)
    return e.EarlierRuns(len(runs), first_start, sum(walls) if walls else None, sum(cpus) if cpus else None)
