"""This module reads all parts of the status at once, so that a server that is away delays it by a fixed time."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import UTC, datetime, tzinfo
from threading import Thread

from jobledger_consumers.status import parts
from jobledger_consumers.status.model import Status
from jobledger_consumers.status.parts import NotVisibleError, Site
from jobledger_consumers.status.verdict import problems_in
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.kafka.lag import NotAllowedError

# Kafka's client gives up a little sooner than we do, because it can name the cause.
_KAFKAS_SHARE = 0.8


def status_of(site: Site, zone: tzinfo, now: int, seconds: float) -> Status:
    """Returns within that many seconds. A server that fails or is late makes a problem, and its parts unknown."""
    deadline = time.monotonic() + _KAFKAS_SHARE * seconds
    # By the field of Status: who is asked, and the answer.
    questions = {
        "schedulers": ("The store", _started(lambda: parts.read_schedulers(site, now))),
        "gaps": ("The store", _started(lambda: parts.read_gaps(site))),
        "lag": ("Kafka", _started(lambda: parts.read_lag(site, now, deadline))),
        "dead_letters": ("Kafka", _started(lambda: parts.read_dead_letters(site, now, deadline))),
        "webhooks": ("The outbox", _started(lambda: parts.read_webhooks(site))),
    }
    wait([answer for _, answer in questions.values()], seconds)
    status = Status(time=datetime.fromtimestamp(now, UTC))
    failures: dict[str, str] = {}
    for name, (server, answer) in questions.items():
        try:
            setattr(status, name, answer.result(0))
        except NotVisibleError as error:
            status.unknown[name] = f"{error}."
        except NotAllowedError as error:
            status.unknown[name] = str(error)
        except (JobledgerError, TimeoutError) as error:
            status.unknown[name] = f"{server} could not be read."
            failures.setdefault(
                server, str(error) or f"{server} has not answered in {seconds:g} s. Run `jobledger doctor`."
            )
    status.problems = [*dict.fromkeys(failures.values()), *problems_in(status, zone)]
    return status


def _started(read: Callable[[], object]) -> Future[object]:
    """An executor's threads would keep the process from ending while a server hangs."""
    answer: Future[object] = Future()

    def run() -> None:
        try:
            answer.set_result(read())
        except Exception as error:
            answer.set_exception(error)

    Thread(target=run, name="status", daemon=True).start()
    return answer
