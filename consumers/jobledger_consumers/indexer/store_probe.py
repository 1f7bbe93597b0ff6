"""Checks every few seconds that the store responds, and reads each scheduler's last heartbeat from it.

The heartbeats come from the store, so that every consumer knows them all, also after a restart.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from msgspec import MsgspecError
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.service.health import HEALTH, LoopHealth
from jobledger_runtime.service.logs import OutageLog, printable
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_schemas.records import SchedulerRecord

_INTERVAL_SECONDS = 10
_RETRY_SECONDS = 2
_MAX_SCHEDULERS = 1000
_NO_SUCH_JOB = "-#0.0#0"


class StoreProbe(Collector):
    """Probes the store in a thread of its own, and gives the results to Prometheus and to the readiness check."""

    def __init__(self, open_store: Callable[[], AbstractContextManager[Store]]) -> None:
        self._open_store = open_store
        self._outage = OutageLog("an answer from the store")
        self._last_heartbeats: dict[str, float] = {}
        self._read_time = 0.0
        self._is_up = False
        self._has_warned = False

    def start(self, stop: StopRequest) -> None:
        loop_health = HEALTH.watch("asking the store")
        # A daemon: a store that hangs must not keep us from stopping.
        threading.Thread(target=self._run, args=(loop_health, stop), name="store-probe", daemon=True).start()

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "jobledger_store_up", "1 if the store responded to the last probe, else 0.", self._is_up
        )
        # Before the times themselves, which are then at least that fresh.
        yield GaugeMetricFamily(
            "jobledger_store_schedulers_read_timestamp_seconds",
            "When the schedulers' heartbeats were last read from the store.",
            self._read_time,
        )
        heard = GaugeMetricFamily(
            "jobledger_scheduler_last_heard_timestamp_seconds",
            "The time of the scheduler's last heartbeat in the store.",
            labels=["scheduler"],
        )
        for scheduler, moment in self._last_heartbeats.items():
            heard.add_metric([scheduler], moment)
        yield heard

    def _run(self, loop_health: LoopHealth, stop: StopRequest) -> None:
        while not stop:
            try:
                with self._open_store() as store:
                    # It takes no right that folding does not.
                    store.fetch([_NO_SUCH_JOB])
                    self._is_up = True
                    self._outage.clear()
                    loop_health.beat()
                    self._read_heartbeats(store)
            except JobledgerError as error:
                self._is_up = False
                self._outage.report(error)
                loop_health.beat(error)
            for _ in range(_INTERVAL_SECONDS if self._is_up else _RETRY_SECONDS):
                time.sleep(1)
                loop_health.beat(loop_health.not_ready_reason)

    def _read_heartbeats(self, store: Store) -> None:
        began = time.time()
        try:
            records = sorted(store.records(SchedulerRecord), key=lambda record: record.timestamp)
        except (JobledgerError, MsgspecError) as error:
            if not self._has_warned:
                logging.getLogger(__name__).warning("A silent scheduler would not be noticed now: %s", error)
            self._has_warned = True
        else:
            # Of a scheduler's several sources, the one that was heard last counts.
            latest = records[-_MAX_SCHEDULERS:]
            self._last_heartbeats = {printable(each.scheduler): each.timestamp.timestamp() for each in latest}
            self._read_time = began
            self._has_warned = False
