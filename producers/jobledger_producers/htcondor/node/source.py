"""The node agent as a source of samples, whose checkpoint is its watches."""

import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.htcondor.node.agent import Agent
from jobledger_producers.htcondor.node.measure.cgroups import MOUNT_POINT
from jobledger_producers.htcondor.node.measure.procfs import boot_id
from jobledger_producers.htcondor.node.runs.monitor import Watch
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import Slot
from jobledger_producers.source import DamagedCheckpointError
from jobledger_schemas.events import Sample

CHECKPOINT_VERSION = 1
_MAX_UNREAD = 5000


class _Checkpoint(Struct):
    version: int
    # Pids and the monotonic clock mean nothing after a reboot.
    boot_id: str
    watches: list[Watch]
    # The watches' totals count these already.
    unread: list[Sample]


class NodeSource:
    def __init__(
        self, settings: NodeSettings, busy_slots: Callable[[], list[Slot]], cgroup_root: Path = MOUNT_POINT
    ) -> None:
        self._unread: deque[Sample] = deque()
        self._is_saved = True
        self._agent = Agent(settings, busy_slots, cgroup_root, self._keep)
        self.stats, self.metrics = self._agent.stats, self._agent.metrics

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
        """A node may write nothing but samples."""

    def checkpoint(self) -> bytes | None:
        if self._is_saved:
            return None
        with self._agent.lock:
            self._is_saved = True
            watches = list(self._agent.watches.values())
            return msgspec.json.encode(_Checkpoint(CHECKPOINT_VERSION, boot_id(), watches, list(self._unread)))

    def restore(self, checkpoint: bytes) -> None:
        try:
            saved = decode_checkpoint(checkpoint, _Checkpoint, CHECKPOINT_VERSION)
        except DamagedCheckpointError as error:
            logging.getLogger(__name__).warning(
                "The saved watches are damaged (%s). Each job is taken up again when its hook next calls.", error
            )
            return
        with self._agent.lock:
            for sample in saved.unread:
                self._keep(sample)
            self._agent.take_up(saved.watches, same_boot=saved.boot_id == boot_id())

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
