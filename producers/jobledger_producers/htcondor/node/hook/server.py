"""Serves the agent's socket. Anyone on the node can reach it, so each caller has a bounded share of time and memory."""

import fcntl
import os
import selectors
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from jobledger_producers.htcondor.node import protocol
from jobledger_producers.htcondor.node.measure.procfs import Process, stat_of, uids_of
from jobledger_producers.htcondor.node.protocol import Hello, HookReport, Refusal
from jobledger_producers.htcondor.node.starters import Starter, starter_at
from jobledger_runtime.errors import JobledgerError

_CREDENTIALS = struct.Struct("iII")
_BACKLOG = 512
# For all callers together: so many, and then a pause.
_CALLS_PER_WINDOW = 50
_WINDOW_SECONDS = 0.1
# For each starter, whose hook calls once in five minutes unless the site hurries it.
_BURST_CALLS = 10
_CALLS_PER_SECOND = 1
_MAX_CONNECTIONS = 3
_MAX_READS = 64
_HELLO_SECONDS = 10
_REPORT_SECONDS = 150


@dataclass(eq=False)
class HookConnection:
    """Holds the state of one call of a hook, from its hello to its report."""

    socket: socket.socket
    starter: Starter
    deadline: float
    hello: Hello | None = None
    may_report_scripts: bool = False
    received: bytearray = field(default_factory=bytearray)
    reads: int = 0


@dataclass
class _RateLimit:
    """Limits the calls of one starter: a token bucket, and the connections that are open."""

    calls: float
    at: float
    connections: set[HookConnection] = field(default_factory=set)


class HookServer:
    """Accepts the connections of hooks, and passes their messages to the agent.

    `reply_to` gives the reply to a message, and `on_refusal` is called for each caller that is refused.
    """

    def __init__(
        self,
        path: Path,
        selector: selectors.BaseSelector,
        reply_to: Callable[[HookConnection, Hello | HookReport, float], bytes | Refusal],
        on_refusal: Callable[[Refusal], None],
    ) -> None:
        self._path, self._selector, self._reply_to, self._on_refusal = path, selector, reply_to, on_refusal
        self._limits: dict[Process, _RateLimit] = {}
        self._window_ends, self._calls_left = 0.0, 0
        self.reopens_at: float | None = None
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._lock = _listen(self._listener, path)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def close(self) -> None:
        for limit in self._limits.values():
            for connection in limit.connections:
                connection.socket.close()
        self._listener.close()
        with suppress(OSError):
            self._path.unlink()
        os.close(self._lock)

    def reopen_if_due(self, now: float) -> None:
        """Accepts callers again, after the pause that too many of them caused."""
        if self.reopens_at is not None and now >= self.reopens_at:
            self.reopens_at = None
            self._selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def close_expired(self, now: float) -> None:
        """Closes the connections that are past their deadline, and forgets the starters that have been idle."""
        for starter, limit in list(self._limits.items()):
            for connection in [connection for connection in limit.connections if now > connection.deadline]:
                self._disconnect(connection)
            if not limit.connections and now - limit.at > _BURST_CALLS / _CALLS_PER_SECOND:
                del self._limits[starter]

    def _accept(self, now: float) -> None:
        if now >= self._window_ends:
            self._window_ends, self._calls_left = now + _WINDOW_SECONDS, _CALLS_PER_WINDOW
        self._calls_left -= 1
        if not self._calls_left:
            self._selector.unregister(self._listener)
            self.reopens_at = self._window_ends
        try:
            client, _ = self._listener.accept()
        except OSError:
            return
        client.settimeout(0)
        pid, uid, _ = _CREDENTIALS.unpack(client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        if (starter := starter_of(pid, uid)) is None:
            self._refuse(client, Refusal.NOT_A_HOOK)
            return
        limit = self._limits.setdefault(starter.process, _RateLimit(_BURST_CALLS, now))
        limit.calls, limit.at = (
            min(limit.calls + (now - limit.at) * _CALLS_PER_SECOND, _BURST_CALLS),
            now,
        )
        if limit.calls < 1 or len(limit.connections) >= _MAX_CONNECTIONS:
            self._refuse(client, Refusal.TOO_OFTEN)
            return
        limit.calls -= 1
        limit.connections.add(connection := HookConnection(client, starter, now + _HELLO_SECONDS))
        self._selector.register(client, selectors.EVENT_READ, partial(self._receive, connection))

    def _receive(self, connection: HookConnection, now: float) -> None:
        longest = protocol.MAX_BYTES_WITH_SCRIPTS if connection.may_report_scripts else protocol.MAX_MESSAGE_BYTES
        try:
            more = connection.socket.recv(longest + 1 - len(connection.received))
        except BlockingIOError:
            return
        except OSError:
            more = b""
        connection.received += more
        connection.reads += 1
        if not more:
            self._disconnect(connection)
        elif len(connection.received) > longest or connection.reads > _MAX_READS:
            self._disconnect(connection, Refusal.UNREADABLE)
        elif more.endswith(b"\n"):
            message = protocol.read_message(bytes(connection.received))
            connection.received.clear()
            self._reply(connection, message, now)

    def _reply(self, connection: HookConnection, message: Hello | HookReport | None, now: float) -> None:
        is_in_order = message is not None and isinstance(message, Hello) == (connection.hello is None)
        reply = self._reply_to(connection, message, now) if message and is_in_order else Refusal.UNREADABLE
        if isinstance(reply, Refusal):
            self._disconnect(connection, reply)
            return
        with suppress(OSError):
            connection.socket.send(reply)
        if isinstance(message, Hello):
            connection.hello, connection.deadline = message, now + _REPORT_SECONDS
        else:
            self._disconnect(connection)

    def _disconnect(self, connection: HookConnection, reason: Refusal | None = None) -> None:
        self._selector.unregister(connection.socket)
        self._limits[connection.starter.process].connections.discard(connection)
        if reason:
            self._refuse(connection.socket, reason)
        connection.socket.close()

    def _refuse(self, client: socket.socket, reason: Refusal) -> None:
        self._on_refusal(reason)
        with client, suppress(OSError):
            client.send(protocol.refusal(reason))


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
