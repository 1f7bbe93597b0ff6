"""From reports to events."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from jobledger_producers.openpbs.allocation import requested
from jobledger_producers.openpbs.reports import AMBIGUOUS, Report, Step, job_name
from jobledger_producers.openpbs.values import Fields, number, words
from jobledger_schemas import events as e
from jobledger_schemas.terms import Outcome, State

SYSTEM = "openpbs"
_LONGEST_TEXT = 4096
_MOST_ATTRIBUTES = 300
_MOST_AD_CHARACTERS = 100_000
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
        self.scheduler = name

    def events(self, report: Report, source: str, now: float, *, only_the_end: bool = False) -> Iterator[e.JobEvent]:
        job, runs, verdict = self._job(report), report.runs(), report.verdict
        start = number(report.fields, "stime")
        # run_count is absent from a start, and can be lowered. The start time orders the runs in every source.
        attempt = start or (runs[-1].start_time if runs else 0)
        own_run = runs[-1] if runs and runs[-1].trust == report.trust and runs[-1] not in report.earlier else None
        position = e.Position(source, 0, report.time, report.order)

        def common(state: State) -> tuple[e.Job, e.Status, e.Position, bool, float]:
            return job, e.Status(state, report.time, attempt), position, True, now

        if report.step in (Step.QUEUED, Step.CHANGED):
            kind = e.Submitted if report.step is Step.QUEUED else e.Updated
            yield kind(*common(State.HELD if report.fields.get("etime") == 0 else State.IDLE), self._ad(report.fields))
        elif report.step is Step.STARTED and own_run:
            yield e.RunStarted(*common(State.RUNNING), own_run)
        elif report.step is Step.REQUEUED and own_run:
            yield e.RunEnded(*common(State.IDLE), own_run, _totals(report.earlier), True, self._ad(report.fields))
        elif report.step is Step.ENDED and verdict:
            ad = self._ad(report.fields)
            if own_run and not only_the_end:
                # Not as finished, which would close the job as unknown until the next event.
                yield e.RunEnded(*common(State.RUNNING), own_run, _totals(report.earlier), False, ad)
            end = e.End(
                verdict.outcome,
                report.time,
                verdict.exit_code,
                verdict.exit_signal,
                verdict.reason,
                failure_class=verdict.failure_class,
                trust=0 if verdict.outcome is Outcome.UNKNOWN else report.trust.value,
            )
            yield e.Finished(*common(State.FINISHED), end, runs, None, ad)

    def _job(self, report: Report) -> e.Job:
        fields, name = report.fields, job_name(report.id)
        assert name is not None
        self.scheduler = scheduler = self._name or name.server or SYSTEM
        return e.Job(
            f"{scheduler}#{report.id}#{fields['ctime']}",
            SYSTEM,
            scheduler,
            report.id,
            owner=_text(fields, "euser"),
            user=_text(fields, "Job_Owner"),
            group=_text(fields, "egroup"),
            project=_text(fields, "project"),
            account=_text(fields, "Account_Name"),
            queue=_text(fields, "queue"),
            name=_text(fields, "Job_Name"),
            array_id=name.with_subscript("") if name.subscript else None,
            labels=self._labels_of(fields) if self._labels else {},
            submit_time=number(fields, "ctime"),
            request=requested(fields),
            flags=AMBIGUOUS if report.ambiguous else (),
        )

    def _labels_of(self, fields: Fields) -> dict[str, str]:
        kept = {name.lower(): value for name, value in fields.items() if self._place_of(name) != _DROPPED}
        found = ((name, kept.get(name.lower(), kept.get(f"resource_list.{name.lower()}"))) for name in self._labels)
        return {name: str(value)[:_LONGEST_TEXT] for name, value in found if value is not None}

    def _ad(self, fields: Fields) -> e.Ad:
        places: tuple[Fields, Fields, Fields] = {}, {}, {}
        place_of, room, truncated = self._place_of, _MOST_AD_CHARACTERS, len(fields) > _MOST_ATTRIBUTES
        for name, value in list(fields.items())[:_MOST_ATTRIBUTES] if truncated else fields.items():
            if isinstance(value, str):
                if len(value) > room:
                    truncated = True
                    continue
                room -= len(value)
            places[place_of(name)][name] = value
        return e.Ad(places[_ATTRIBUTE], places[_BOOKKEPT], truncated)

    def _find_place(self, name: str) -> int:
        if self._dropped.match(name.lower()):
            return _DROPPED
        return _BOOKKEPT if _BOOKKEEPING.fullmatch(name) else _ATTRIBUTE


def _text(fields: Fields, name: str) -> str | None:
    value = words(fields, name)
    return value and value[:_LONGEST_TEXT]


def _totals(earlier: tuple[e.Run, ...]) -> e.EarlierRuns | None:
    """So that a notice of one run has the job's totals. Hook and log may each have a view of the same run."""
    counted = sorted((run for run in earlier if run.attempt), key=lambda run: run.wall_seconds is not None)
    runs = {(run.start_time, run.attempt): run for run in counted}.values()
    if not runs:
        return None
    walls = [run.wall_seconds for run in runs if run.wall_seconds is not None]
    cpus = [run.cpu_seconds for run in runs if run.cpu_seconds is not None]
    first_start = min(run.start_time for run in runs)
    return e.EarlierRuns(len(runs), first_start, sum(walls) if walls else None, sum(cpus) if cpus else None)
