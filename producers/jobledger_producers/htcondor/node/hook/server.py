"""Serves the agent's socket. Anyone on the node can reach it, so each caller has a bounded share of time and memory."""

import fcntl
import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from jobledger_producers.htcondor.node import protocol
from jobledger_producers.htcondor.node.measure.procfs import Process, stat_of, uids_of
from jobledger_producers.htcondor.node.protocol import Hello, HookReport, Refusal
from jobledger_producers.htcondor.node.starters import Starter, starter_at
from jobledger_runtime.errors import JobledgerError

_CREDENTIALS = struct.Struct("iII")
_BACKLOG = 512
# For all callers together.
_PAUSE_SECONDS = 0.002
# For each starter, whose hook calls once in five minutes unless the site hurries it.
_BURST_CALLS = 10
_CALLS_PER_SECOND = 1
_MAX_CONNECTIONS = 3
_MAX_READS = 64
_HELLO_SECONDS = 10
_REPORT_SECONDS = 150
# No call lasts longer.
_KEPT_SECONDS = _MAX_READS * (_HELLO_SECONDS + _REPORT_SECONDS)


@dataclass
class HookCall:
    """Holds the state of one call of a hook, from its hello to its report."""

    starter: Starter
    hello: Hello | None = None
    may_report_scripts: bool = False


@dataclass
class _Share:
    """Limits the calls of one starter: a token bucket, and the connections that may yet be opened."""

    calls: float
    at: float
    connections: threading.Semaphore


class HookServer:
    """Serves each call of a hook in a thread. `reply_to` gives the reply to a message, and `refusals` counts them."""

    def __init__(
        self,
        path: Path,
        reply_to: Callable[[HookCall, Hello | HookReport], bytes | Refusal],
        refusals: dict[Refusal, int],
    ) -> None:
        self._path, self._reply_to, self._refusals = path, reply_to, refusals
        self._shares: dict[Process, _Share] = {}
        self._listener, self._is_closed = socket.socket(socket.AF_UNIX), False
        self._lock = _listen(self._listener, path)
        threading.Thread(target=self._accept, name="hook server", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._listener.shutdown(socket.SHUT_RDWR)
        with suppress(OSError):
            self._path.unlink()
        os.close(self._lock)

    def _accept(self) -> None:
        with self._listener:
            while not self._is_closed:
                # It may run out of descriptors or threads.
                with suppress(OSError, RuntimeError):
                    self._admit(self._listener.accept()[0], time.monotonic())
                time.sleep(_PAUSE_SECONDS)

    def _admit(self, client: socket.socket, now: float) -> None:
        pid, uid, _ = _CREDENTIALS.unpack(client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        if (starter := starter_of(pid, uid)) is None:
            return self._refuse(client, Refusal.NOT_A_HOOK)
        self._shares = {process: share for process, share in self._shares.items() if now - share.at < _KEPT_SECONDS}
        fresh = _Share(_BURST_CALLS, now, threading.Semaphore(_MAX_CONNECTIONS))
        share = self._shares.setdefault(starter.process, fresh)
        share.calls, share.at = min(share.calls + (now - share.at) * _CALLS_PER_SECOND, _BURST_CALLS), now
        if share.calls < 1 or not share.connections.acquire(blocking=False):
            return self._refuse(client, Refusal.TOO_OFTEN)
        share.calls -= 1
        return threading.Thread(target=self._serve, args=(client, HookCall(starter), share), daemon=True).start()

    def _serve(self, client: socket.socket, call: HookCall, share: _Share) -> None:
        with client, ExitStack() as cleanup, suppress(OSError):
            cleanup.callback(share.connections.release)
            for kind, seconds in ((Hello, _HELLO_SECONDS), (HookReport, _REPORT_SECONDS)):
                client.settimeout(seconds)
                longest = protocol.MAX_BYTES_WITH_SCRIPTS if call.may_report_scripts else protocol.MAX_MESSAGE_BYTES
                message = protocol.read_message(_read_line(client, longest))
                reply = self._reply_to(call, message) if message and type(message) is kind else Refusal.UNREADABLE
                if isinstance(reply, Refusal):
                    self._refuse(client, reply)
                    return
                client.sendall(reply)

    def _refuse(self, client: socket.socket, reason: Refusal) -> None:
        self._refusals[reason] += 1
        with client:
            client.send(protocol.refusal(reason), socket.MSG_DONTWAIT)


def _read_line(client: socket.socket, longest: int) -> bytes:
    """Nothing if it is too long, or comes in too many pieces. Raises OSError if the caller has gone."""
    line = b""
    for _ in range(_MAX_READS):
        if not (more := client.recv(longest + 1 - len(line))):
            raise ConnectionResetError
        line += more
        if len(line) > longest:
            break
        if line.endswith(b"\n"):
            return line
    return b""


def starter_of(pid: int, uid: int) -> Starter | None:
    """The starter whose child the caller is. A job is one too, so a caller is believed only about its own slot."""
    caller = stat_of(pid)
    # The uid shows that the pid has not passed to someone else since it called.
    return starter_at(caller.parent) if caller and uid in uids_of(pid) else None


def _listen(listener: socket.socket, path: Path) -> int:
    """Binds the socket. Returns the lock that keeps a second agent from taking it away."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        lock = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if path.is_socket():
            path.unlink()
        listener.bind(str(path))
        path.chmod(0o666)
        listener.listen(_BACKLOG)
    except BlockingIOError as error:
        raise JobledgerError(f"Another agent listens on {path}", "Stop it first: a node needs one.") from error
    except OSError as error:
        raise JobledgerError(
            f"Cannot listen on {path}: {error.strerror}",
            "Give this account that folder, with mode 755, or set [node] socket.",
        ) from error
    return lock
