"""From what a person calls a job to its state."""

import re
from contextlib import suppress
from itertools import islice

from jobledger_consumers.ledger.aliases import id_with_the_record, true_identity
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.stores.protocols import JobOutline, Store
from jobledger_schemas.ids import EVENT_LOG_PREFIX, parse_job_id

MAX_LISTED = 50
_SHORT_NAME = re.compile(r"(?:(?P<scheduler>[^#]+)#)?(?P<number>[0-9][^#\s]{0,200})")


class AmbiguousError(Exception):
    """More than one job fits. There are more than those given if they are more than MOST_LISTED."""

    def __init__(self, jobs: list[JobOutline]) -> None:
        self.jobs = jobs


def is_job_name(name: str) -> bool:
    return name.isprintable() and (_is_id(name) or _SHORT_NAME.fullmatch(name) is not None)


def find_job(store: Store, name: str) -> JobState | None:
    """By id, or as `12.0`, `12` or `<scheduler>#12.0`. Raises AmbiguousError."""
    if short := None if _is_id(name) else _SHORT_NAME.fullmatch(name):
        scheduler = short["scheduler"] and short["scheduler"].removeprefix(EVENT_LOG_PREFIX)
        found = list(islice(store.jobs_numbered(short["number"].rstrip("."), scheduler), MAX_LISTED + 1))
        if len(found) > 1:
            raise AmbiguousError(found)
        return _by_id(store, found[0].id) if found else None
    return _by_id(store, name)


def _by_id(store: Store, job_id: str) -> JobState | None:
    state = _state(store, job_id)
    if state and (true_id := id_with_the_record(state)) != job_id:
        state = _state(store, true_id)
    return state if state and state.description and not true_identity(state) else None


def _state(store: Store, job_id: str) -> JobState | None:
    stored = store.fetch([job_id]).get(job_id)
    return stored.state if stored else None


def _is_id(name: str) -> bool:
    with suppress(ValueError):
        return bool(parse_job_id(name))
    return False
