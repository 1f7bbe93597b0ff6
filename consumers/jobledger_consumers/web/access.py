"""Decides who may see what. This is the only place for that rule, and it lies under every query of the site."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import NamedTuple, NoReturn

import msgspec
from msgspec.structs import replace

from jobledger_consumers.billing.calendar import CLOSING, zone_of_months
from jobledger_consumers.billing.months import BilledMonth, UsageLine
from jobledger_consumers.billing.problems import problems_of
from jobledger_consumers.ledger.aliases import id_with_the_record
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.policy import Budget, is_in_group
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.stores import policies
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import JobOutline, Record, Store, StoredJob
from jobledger_consumers.stores.queries import (
    AggregateQuery,
    AllOf,
    AnyOf,
    Bucket,
    Condition,
    Exists,
    In,
    JobQuery,
    JobTraits,
    Present,
    Split,
    in_groups,
)
from jobledger_consumers.web.drafts import Drafts, with_age
from jobledger_consumers.web.settings import ANY_DOMAIN, WebSettings
from jobledger_schemas.records import GapRecord, JobRecord, ReadingRecord, RunRecord, SampleRecord, SchedulerRecord

_OUTLINES_AT_ONCE = 500
_POLICY_DOCUMENTS = (policies.POLICY, policies.BEGUN, policies.DONE)
# These say how far anyone's figures are complete, and nothing about a job. A field that is not listed is withheld.
_PUBLIC_FIELDS = {
    GapRecord: ("id", "timestamp", "scheduler", "cause", "start_time", "end_time"),
    SchedulerRecord: ("id", "timestamp", "system", "scheduler", "source", "vouched_time", "oldest_start_time"),
}
_CLOSED_WITH_PROBLEMS = "This month was closed in spite of a warning, which an admin can read."


class Viewer(NamedTuple):
    """Someone who has logged in."""

    name: str
    # The groups that they lead, such as `physics` or `physics.*`.
    groups: tuple[str, ...] = ()
    is_admin: bool = False
    # Their account. A login from another domain has none, and has only the jobs whose `user` is its name.
    owner: str | None = None
    # What `user` may be on that account's jobs, if they have one. None means anything.
    users: tuple[str, ...] | None = ()

    def may_see(self, owner: str | None, user: str | None, group: str | None) -> bool:
        """Returns whether they may see a job, a run or a line of a bill that has these fields."""
        if self.is_admin or self.leads(group):
            return True
        if self.owner is None:
            return user == self.name
        return owner == self.owner and (user is None or self.users is None or user in self.users)

    def conditions(self) -> list[Condition]:
        """Returns `may_see` as a store takes it."""
        if self.is_admin:
            return []
        own: list[Condition] = [In("user", (self.name,)) if self.owner is None else In("owner", (self.owner,))]
        if self.owner is not None and self.users is not None:
            own.append(AnyOf((In("user", self.users), Exists("user", is_present=False))))
        return [AnyOf((AllOf(own), in_groups(self.groups)))] if self.groups else own

    def leads(self, group: str | None) -> bool:
        return any(is_in_group(group, pattern) for pattern in self.groups)


TOKEN_HOLDER = Viewer("admin", is_admin=True)


def viewer_named(login: str, settings: WebSettings) -> Viewer:
    """Returns the viewer that a proxy's name stands for. `alice@other.org` is never the site's own `alice`."""

    def short(name: str) -> str:
        account, _, domain = name.partition("@")
        return account if domain != ANY_DOMAIN and domain.lower() in map(str.lower, settings.domains) else name

    name = short(login)
    groups = tuple(group for leader, led in settings.leaders.items() if short(leader) == name for group in led)
    is_admin = name in map(short, settings.admins)
    if "@" in name:
        return Viewer(name, groups, is_admin)
    users = None if ANY_DOMAIN in settings.domains else (name, *(f"{name}@{each}" for each in settings.domains))
    return Viewer(name, groups, is_admin, owner=name, users=users)


class RefusedError(Exception):
    """A page asked for something that cannot be cut down to what its viewer may see. That is a bug in the page."""


def _refuse(*_arguments: object, **_options: object) -> NoReturn:
    raise RefusedError("The site may not use this part of a store")


class VisibleStore:
    """A `Store` that cannot be written, and seems to hold only what one viewer may see.

    It passes nothing on by default. A method that `Store` gains is missing here until it has a rule.
    """

    max_writers = 1
    write = add_source_records = add_samples = add_document = checkpoint_of = pruner = refresh = _refuse
    finished_jobs = eraser = _refuse
    documents = states = job_ids = has_event_logs = has_jobs_of = has_any_submission = jobs_submitted_as = _refuse

    def __init__(self, store: Store, viewer: Viewer, drafts: Drafts | None = None) -> None:
        self._store = store
        self._drafts = drafts or Drafts()
        self._viewer = viewer
        self.settings_policy = store.settings_policy
        self.known_policies = store.known_policies
        self.known_erasures = Erasures()

    def __str__(self) -> str:
        return str(self._store) if self._viewer.is_admin else "The store"

    def identity(self) -> str:
        return self._store.identity()

    def require_reachable(self) -> None:
        self._store.require_reachable()

    def require_undamaged(self, kinds: Sequence[str] = ()) -> None:
        self._store.require_undamaged(kinds)

    def close(self) -> None:
        """The real store is closed by whoever opened it."""

    # What is found by id is checked afterwards.

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        found = self._store.fetch(job_ids)
        return {job_id: job for job_id, job in found.items() if self._viewer.is_admin or self._shows_state(job.state)}

    def look_up(self, record_class: type[Record], job_of: Mapping[str, str]) -> dict[str, Record]:
        found = self._store.look_up(record_class, job_of)
        return {key: record for key, record in found.items() if self._shows(record)}

    def jobs_numbered(self, number: str, scheduler: str | None) -> Iterator[JobOutline]:
        return self._visible(self._store.jobs_numbered(number, scheduler))

    def jobs_submitted_by(self, dag_ids: Collection[str]) -> Iterator[JobOutline]:
        return self._visible(self._store.jobs_submitted_by(dag_ids))

    def samples_of(self, job_id: str) -> Iterator[SampleRecord]:
        if stored := self.fetch([job_id]).get(job_id):
            # Another user's job can claim this id on a worker node.
            yield from (each for each in self._store.samples_of(job_id) if each.owner == stored.state.owner)

    def records(self, record_class: type[Record]) -> Iterator[Record]:
        records = self._store.records(record_class)
        if self._viewer.is_admin:
            return records
        fields = _PUBLIC_FIELDS.get(record_class) or _refuse()
        return (record_class(**{name: getattr(record, name) for name in fields}) for record in records)

    def readings(self, start: int, end: int) -> Iterator[ReadingRecord]:
        """They add up everyone's jobs."""
        return self._store.readings(start, end) if self._viewer.is_admin else _refuse()

    # A query gets one more condition.

    def totals(self, query: AggregateQuery) -> list[Bucket]:
        return self._store.totals(query._replace(where=self._narrowed(query.where, query.kind)))

    def split_totals(self, query: AggregateQuery, present: Present) -> Split:
        return self._store.split_totals(query._replace(where=self._narrowed(query.where, query.kind)), present)

    def runs_where(self, where: Sequence[Condition], since: int) -> Iterator[RunRecord]:
        return self._store.runs_where(self._narrowed(where, "runs"), since)

    def newest_jobs(self, query: JobQuery) -> Iterator[JobRecord]:
        return self._store.newest_jobs(query._replace(where=self._narrowed(query.where, "jobs")))

    def newest_traits(self, query: JobQuery) -> Iterator[JobTraits]:
        return self._store.newest_traits(query._replace(where=self._narrowed(query.where, "jobs")))

    def first_time(self, where: Sequence[Condition] = ()) -> int | None:
        return self._store.first_time(self._narrowed(where, "runs"))

    def last_time(self, scheduler: str, until: int) -> int | None:
        """It stands in for a heartbeat, and so is the same for everyone."""
        return self._store.last_time(scheduler, until)

    # Bills and budgets.

    def document(self, document_id: str) -> bytes | None:
        """Anyone may know the prices, and which months are closed. The usage in them comes through `billed_month`."""
        kind = document_id.partition("/")[0]
        if self._viewer.is_admin or kind in _POLICY_DOCUMENTS:
            return self._store.document(document_id)
        if kind != CLOSING:
            _refuse()
        body = self._store.document(document_id)
        return body and msgspec.json.encode(msgspec.json.decode(body) | {"problems": []})

    def billed_month(self, month: str, now: int) -> BilledMonth:
        """Returns the month as it was closed or as a draft, with only the lines and warnings that are the viewer's."""
        zone = zone_of_months(self._store)
        made, billed = self._drafts.billed_month(self._store, month, zone, now)
        return with_age(billed if self._viewer.is_admin else self._part_of(billed, zone, made), made, now, zone)

    def _part_of(self, billed: BilledMonth, zone: tzinfo, now: int) -> BilledMonth:
        if billed.closed_time is None:
            problems = list(problems_of(self, billed.month, (billed.start, billed.end), zone, now, is_first=False))
        else:
            problems = [_CLOSED_WITH_PROBLEMS] if billed.problems else []
        return replace(
            billed,
            problems=problems,
            lines=list(filter(self._shows_line, billed.lines)),
            adjustments=list(filter(self._shows_line, billed.adjustments)),
        )

    def budgets(self, budgets: Iterable[Budget]) -> list[Budget]:
        """Returns those of which the viewer sees every job. Of any other, the part that is used would be wrong."""
        # Taken as a name, `a.b.*` is in `a.*` and in `a.b.*`, but not in `a.b`.
        return [budget for budget in budgets if self._viewer.is_admin or self._viewer.leads(budget.group)]

    def _narrowed(self, where: Sequence[Condition], kind: str) -> Sequence[Condition]:
        if kind not in ("jobs", "runs") and not self._viewer.is_admin:
            _refuse()
        return (*where, *self._viewer.conditions())

    def _shows(self, record: object) -> bool:
        if isinstance(record, JobRecord | RunRecord):
            return self._viewer.may_see(record.owner, record.user, record.group)
        return self._viewer.is_admin

    def _shows_line(self, line: UsageLine) -> bool:
        return self._viewer.may_see(*map(line.fields.get, ("owner", "user", "group")))

    def _shows_state(self, state: JobState) -> bool:
        """An alias has no record of its own, and is seen by those who see its job."""
        if (true_id := id_with_the_record(state)) != state.id:
            return bool(self.look_up(JobRecord, {true_id: true_id}))
        records = derive(state, policies.policy_for_reading(self))
        return records is not None and self._shows(records.job)

    def _visible(self, outlines: Iterator[JobOutline]) -> Iterator[JobOutline]:
        if self._viewer.is_admin:
            yield from outlines
            return
        # An outline has neither the user nor the group.
        for batch in batched(outlines, _OUTLINES_AT_ONCE):
            shown = {job.id for job in self.newest_traits(JobQuery([In("id", [job.id for job in batch])]))}
            yield from (job for job in batch if job.id in shown)
