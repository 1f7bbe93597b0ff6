"""Presents the node agent as a source of samples."""

import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from jobledger_producers.htcondor.node.agent import NodeAgent
from jobledger_producers.htcondor.node.measure.cgroups import MOUNT_POINT
from jobledger_producers.htcondor.node.measure.procfs import boot_id
from jobledger_producers.htcondor.node.runs.monitor import RunMonitor
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import StartdAnswer
from jobledger_producers.source import DamagedCheckpointError, decode_checkpoint
from jobledger_schemas.events import Sample

CHECKPOINT_VERSION = 2
_MAX_UNREAD = 5000


class _NodeCheckpoint(Struct):
    """Holds what the agent needs to go on with its jobs after a restart."""

    version: int
    # Pids and the monotonic clock mean nothing after a reboot.
    boot_id: str
    monitors: list[Any] = field(name="watches")
    # The monitors' totals count these already.
    unread: list[Sample]


class NodeSource:
    """Hands the samples that the agent's thread takes to the pipeline, and saves the agent's monitors."""

    def __init__(
        self, settings: NodeSettings, ask_startd: Callable[[], StartdAnswer], cgroup_root: Path = MOUNT_POINT
    ) -> None:
        self._unread: deque[Sample] = deque()
        self._is_saved = True
        self._agent = NodeAgent(settings, ask_startd, cgroup_root, self._keep)
        self.stats, self.metrics = self._agent.stats, self._agent.metrics
        self.backlog, self.queue_bytes = self.metrics.backlog, settings.queue_megabytes * 1_000_000

    def __str__(self) -> str:
        return "the jobs on this node"

    def read(self) -> list[Sample] | None:
        if not self._unread:
            return None
        with self._agent.lock:
            samples, self._unread, self._is_saved = list(self._unread), deque(), False
        return samples

    def bytes_read(self) -> int:
        return 0

    def bytes_unread(self) -> int:
        return 0

    def heartbeat(self, now: float) -> None:
        """Gives none, because a node may write nothing but samples."""

    def checkpoint(self) -> bytes | None:
        if self._is_saved:
            return None
        with self._agent.lock:
            self._is_saved = True
            monitors = list(self._agent.monitors.values())
            return msgspec.json.encode(_NodeCheckpoint(CHECKPOINT_VERSION, boot_id(), monitors, list(self._unread)))

    def restore(self, checkpoint: bytes) -> None:
        try:
            saved = decode_checkpoint(checkpoint, _NodeCheckpoint, CHECKPOINT_VERSION)
            monitors = msgspec.convert([_upgraded(each) for each in saved.monitors], list[RunMonitor])
        except (DamagedCheckpointError, msgspec.ValidationError) as error:
            logging.getLogger(__name__).warning("The checkpoint is damaged (%s). Each job is taken up again.", error)
            return
        with self._agent.lock:
            for sample in saved.unread:
                self._keep(sample)
            self._agent.resume(monitors, same_boot=saved.boot_id == boot_id())

    def close(self) -> None:
        self._agent.close()

    def _keep(self, sample: Sample) -> None:
        self._is_saved = False
        self._unread.append(sample)
        if len(self._unread) > _MAX_UNREAD:
            # A summary stands for all the samples before it, so it goes last.
            plain = (place for place, unread in enumerate(self._unread) if unread.summary is None)
            del self._unread[next(plain, 0)]
            self.metrics.dropped += 1


def _upgraded(monitor: object) -> object:
    """Version 1 kept the run's start apart, among what the hook had claimed."""
    match monitor:
        case {"identity": dict(identity), "claim": {"run_start_time": start_time}, **rest}:
            return {**rest, "run": identity | {"start_time": start_time}}
    return monitor
