"""`jobledger audit`: history against the store."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from math import inf
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger.wiring.pipes import as_plain_file
from jobledger.wiring.sources import configured_history
from jobledger.wiring.stores import open_store
from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.fold import index_jobs
from jobledger_consumers.maintenance.audit import differences
from jobledger_producers.catalog import find_inputs
from jobledger_producers.htcondor.history.source import HistorySource, history_files
from jobledger_producers.htcondor.location import queue_log_of
from jobledger_runtime.errors import InputError
from jobledger_runtime.service.logs import printable
from jobledger_schemas.events import Finished

_log = logging.getLogger(__name__)


def audit_history(
    paths: Sequence[Path], settings: Settings, db: Path | None, start: float | None, end: float | None, *, repair: bool
) -> bool:
    checked = found = left = 0
    oldest = inf
    with ExitStack() as cleanup:
        history = HistorySource(
            _history_files(paths, settings, cleanup), settings.schedd.name, settings.labels, settings.attributes
        )
        store = cleanup.enter_context(closing(open_store(settings, db, writable=repair)))
        guard = DuplicateSourceGuard(store)
        for events in iter(history.read, None):
            guard.require_one_source(event.job for event in events)
            ends = [each for each in events if isinstance(each, Finished) and each.position.source == "history"]
            oldest = min([oldest, *(each.end.time or inf for each in ends)])
            ends = [each for each in ends if (start or -inf) <= (each.end.time or start or 0) < (end or inf)]
            wrong = list(differences(store, ends)) if ends else []
            checked, found = checked + len(ends), found + len(wrong)
            still_wrong = wrong
            if repair and wrong:
                job_ids = {difference.event.job.id for difference in wrong}
                index_jobs(store, [event for event in events if event.job.id in job_ids])
                still_wrong = list(differences(store, [difference.event for difference in wrong]))
            left += len(still_wrong)
            unrepaired = {difference.event.job.id for difference in still_wrong}
            for event, problem in wrong:
                print(printable(f"{event.job.id}: {problem}{'' if event.job.id in unrepaired else ' (repaired)'}"))
    print(f"Jobs checked: {checked:,}. Missing or different: {found:,}." + (f" Repaired: {found - left:,}." * repair))
    falls_short = oldest == inf or (start is not None and start < oldest)
    if falls_short:
        begins = (
            "has no job" if oldest == inf else f"begins at {datetime.fromtimestamp(oldest, UTC):%Y-%m-%dT%H:%M:%SZ}"
        )
        _log.warning("This history %s, so it proves nothing of any earlier time", begins)
    return not left and history.stats.is_whole and bool(checked or not falls_short)


def _history_files(paths: Sequence[Path], settings: Settings, cleanup: ExitStack) -> list[Path]:
    if not paths:
        current = settings.schedd.history or configured_history(settings, queue_log_of(settings.schedd))
        paths = history_files(current) or [current]
    inputs = find_inputs([as_plain_file(path, cleanup) for path in paths])
    if inputs.errors:
        raise inputs.errors[0]
    if not inputs.ad_files:
        raise InputError(f"There is no history in {paths[0]}", "Give the schedd's history files, or their folder.")
    return inputs.ad_files
