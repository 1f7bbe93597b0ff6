"""Lets the startd act on stalled jobs: the agent lists them in a file, and a cron job puts that into the slots' ads.

The list names each run by its slot, job and start, and expires, so that it can strike no other run and no later one.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

from jobledger_producers.htcondor.node.runs.monitor import RunMonitor
from jobledger_producers.htcondor.node.settings import NodeSettings

ACTIONS = ("hold", "requeue", "remove")
_HOLD_SUBCODE, _REMOVE_SUBCODE = 9714, 9716

# The prefix keeps the agent's account from setting any other attribute. MY keeps the job's own ad out of it.
_PUBLISH = """\
# jobledger: {action} stalled jobs. On each worker node, keep this as /etc/condor/config.d/99-jobledger-stalls.conf,
# after any file that sets PREEMPT or WANT_HOLD, and run condor_reconfig.
STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) JOBLEDGER
STARTD_CRON_JOBLEDGER_EXECUTABLE = /bin/cat
STARTD_CRON_JOBLEDGER_ARGS = "'{file}'"
STARTD_CRON_JOBLEDGER_PREFIX = Jobledger
STARTD_CRON_JOBLEDGER_PERIOD = 10s
JOBLEDGER_STALLED = ((MY.Activity != "Suspended" && TARGET.InteractiveJob =!= true \\
    && time() >= MY.JobledgerStalledAt && time() < MY.JobledgerStalledAt + 30 \\
    && stringListMember(strcat(MY.Name, "/", MY.JobId, "/", MY.JobStart), MY.JobledgerStalledRuns)) =?= true)
"""
_RULES = {
    "hold": f"use POLICY : WANT_HOLD_IF(JOBLEDGER_STALLED, {_HOLD_SUBCODE}, {{reason}})\n",
    "requeue": f"""\
use POLICY : PREEMPT_IF(JOBLEDGER_STALLED)
# From its third start on, it is held. The startd's count leaves out the present start.
JOBLEDGER_STALLED_AGAIN = ($(JOBLEDGER_STALLED) && (TARGET.NumJobStarts >= 2) =?= true)
use POLICY : WANT_HOLD_IF(JOBLEDGER_STALLED_AGAIN, {_HOLD_SUBCODE}, {{reason}})
""",
    "remove": f"""\
use POLICY : WANT_HOLD_IF(JOBLEDGER_STALLED, {_REMOVE_SUBCODE}, {{reason}})
# A startd can only hold a job. Each schedd needs these lines too, to remove it.
SYSTEM_PERIODIC_REMOVE_NAMES = $(SYSTEM_PERIODIC_REMOVE_NAMES) JobledgerStalled
SYSTEM_PERIODIC_REMOVE_JobledgerStalled = JobStatus == 5 && HoldReasonCode =?= 21 \\
    && HoldReasonSubCode =?= {_REMOVE_SUBCODE}
SYSTEM_PERIODIC_REMOVE_JobledgerStalled_REASON = "{{reason}}"
""",
}


def configuration(action: str, settings: NodeSettings) -> str:
    """HTCondor's configuration for one of the ACTIONS."""
    seconds = settings.stall_seconds
    period = f"{seconds / 60:g} minutes" if seconds >= 120 and not seconds % 60 else f"{seconds:g} seconds"
    reason = f"The job stalled: it showed no sign of life for {period}"
    return (_PUBLISH + _RULES[action]).format(action=action, file=settings.stalls_path, reason=reason)


class StallList:
    """Keeps the file of stalled runs up to date."""

    def __init__(self, path: Path) -> None:
        self._path, self._written = path, ""

    def update(self, monitors: Iterable[RunMonitor]) -> None:
        """Lists those runs, as of the oldest of their last samples."""
        times = {each.stall_key: int(each.totals.last_time) for each in monitors if each.stall_key}
        text = f'StalledRuns = "{",".join(times)}"\nStalledAt = {min(times.values(), default=0)}\n'
        if text == self._written:
            return
        self._written, draft = text, self._path.with_suffix(".new")
        try:
            draft.write_text(text)
            draft.chmod(0o644)
            draft.replace(self._path)
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot list stalled jobs in %s: %s", self._path, error.strerror)
