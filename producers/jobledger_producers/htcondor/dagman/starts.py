"""Works out which job a start in `.dagman.out` belongs to. Since HTCondor 25.11 that file no longer says."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

from jobledger_producers.htcondor.eventlog.clock import dated_headings

UNKNOWN_CLUSTER = 0
_SUBMIT, _EXECUTE = "000", "001"
# The schedd logs a start at once, but DAGMan may take a while to write its first line.
_SLACK_SECONDS = 60
_MAX_OPENING_BYTES = 256 * 1024
_END_OF_OPENING = re.compile(rb" Default node log file is: | EXITING WITH STATUS |\(CONDOR_DAGMAN\) STARTING UP")
# A sub-DAG has the batch id of the DAG at the top, which is the one that is no node.
_BATCH_ID = re.compile(rb" Workflow batch-id: <([0-9]{1,10})\.0>")
_IS_NO_NODE = b" failed to get attribute DAGNodeName"
# The default, an ISO date, and D_TIMESTAMP.
_STAMP = re.compile(rb"(\d\d/\d\d/\d\d|\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)|\(?(\d{10})\b")


class StartIndex:
    """The submits and starts of DAGMan jobs in `.dagman.log`, which is read when first needed and not again."""

    def __init__(self, manager_log: Path) -> None:
        self._manager_log = manager_log

    @cached_property
    def submitted(self) -> dict[int, int]:
        """The time of each cluster's submit event."""
        return {cluster: moment for kind, cluster, moment in self._logged if kind == _SUBMIT}

    def cluster_of(self, text: bytes, counted: Mapping[int, int]) -> int | None:
        """The cluster of the start with which the text begins. None until the files have grown enough to tell.

        `counted` has the number of each cluster's starts that came before this one.
        """
        end = _END_OF_OPENING.search(text, text.find(b"\n") + 1, _MAX_OPENING_BYTES)
        if end is None:
            return None if len(text) < _MAX_OPENING_BYTES else UNKNOWN_CLUSTER
        opening = text[: end.start()]
        batch = int(found[1]) if (found := _BATCH_ID.search(opening)) else None
        if batch and (_IS_NO_NODE in opening or batch in self.submitted):
            return batch
        began = _time_of(opening)
        return UNKNOWN_CLUSTER if began is None else self._started_at(began, counted)

    def _started_at(self, began: float, counted: Mapping[int, int]) -> int | None:
        seen = Counter[int]()
        near = []
        for kind, cluster, moment in self._logged:
            seen[cluster] += kind == _EXECUTE
            is_new = kind == _EXECUTE and seen[cluster] > counted.get(cluster, 0)
            if is_new and abs(began - moment) <= _SLACK_SECONDS and self.submitted.get(cluster, 0) <= began:
                near.append((abs(began - moment), cluster))
        if near:
            return min(near)[1]
        # `-force` deletes the log, but leaves the earlier runs in `.dagman.out`.
        is_past = any(moment > began + _SLACK_SECONDS * (kind != _SUBMIT) for kind, _, moment in self._logged)
        return UNKNOWN_CLUSTER if is_past else None

    @cached_property
    def _logged(self) -> list[tuple[str, int, int]]:
        """Each event's kind, cluster and time."""
        return [(each["kind"], int(each["cluster"]), moment) for each, moment in dated_headings(self._manager_log)]


def _time_of(line: bytes) -> float | None:
    if (stamp := _STAMP.match(line)) is None:
        return None
    if stamp[3]:
        return int(stamp[3])
    with suppress(ValueError):
        layout = "%m/%d/%y %H:%M:%S" if b"/" in stamp[1] else "%Y-%m-%d %H:%M:%S"
        return datetime.strptime(f"{stamp[1].decode()} {stamp[2].decode()}", layout).timestamp()  # noqa: DTZ007
    return None
