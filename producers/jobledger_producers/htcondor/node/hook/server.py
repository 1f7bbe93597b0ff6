"""The agent's socket. Anyone on the node can reach it, so each caller is given a bounded share of time and memory."""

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
from jobledger_producers.htcondor.node.hook.auth import Refusal, Starter, starter_of
from jobledger_producers.htcondor.node.measure.procfs import Process
from jobledger_producers.htcondor.node.protocol import Hello, Report
from jobledger_runtime.errors import JobledgerError

_CREDENTIALS = struct.Struct("iII")
_BACKLOG = 512
# For all callers together: so many, and then a pause.
_CALLS_PER_TURN = 50
_TURN_SECONDS = 0.1
# For each starter, whose hook calls once in five minutes unless the site hurries it.
_BURST_CALLS = 10
_CALLS_PER_SECOND = 1
_MAX_OPEN_CALLS = 3
_MAX_READS = 64
_HELLO_SECONDS = 10
_REPORT_SECONDS = 150


@dataclass(eq=False)
class Call:
    connection: socket.socket
    starter: Starter
    deadline: float
    hello: Hello | None = None
    may_bring_scripts: bool = False
    received: bytearray = field(default_factory=bytearray)
    reads: int = 0


@dataclass
class _Allowance:
    calls: float
    at: float
    open_calls: set[Call] = field(default_factory=set)


class HookServer:
    """`answer` gives the reply to a message; `refused` is told of each caller that is turned away."""

    def __init__(
        self,
        path: Path,
        selector: selectors.BaseSelector,
        answer: Callable[[Call, Hello | Report, float], bytes | Refusal],
        refused: Callable[[Refusal], None],
    ) -> None:
        self._path, self._selector, self._answer, self._refused = path, selector, answer, refused
        self._allowances: dict[Process, _Allowance] = {}
        self._turn_ends, self._calls_left = 0.0, 0
        self.reopens_at: float | None = None
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._lock = _listen(self._listener, path)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def close(self) -> None:
        for allowance in self._allowances.values():
            for call in allowance.open_calls:
                call.connection.close()
        self._listener.close()
        with suppress(OSError):
            self._path.unlink()
        os.close(self._lock)

    def reopen_if_due(self, now: float) -> None:
        if self.reopens_at is not None and now >= self.reopens_at:
            self.reopens_at = None
            self._selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def remove_read_input(self, now: float) -> None:
        for starter, allowance in list(self._allowances.items()):
            for call in [call for call in allowance.open_calls if now > call.deadline]:
                self._hang_up(call)
            if not allowance.open_calls and now - allowance.at > _BURST_CALLS / _CALLS_PER_SECOND:
                del self._allowances[starter]

    def _accept(self, now: float) -> None:
        if now >= self._turn_ends:
            self._turn_ends, self._calls_left = now + _TURN_SECONDS, _CALLS_PER_TURN
        self._calls_left -= 1
        if not self._calls_left:
            self._selector.unregister(self._listener)
            self.reopens_at = self._turn_ends
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        connection.setblocking(False)
        pid, uid, _ = _CREDENTIALS.unpack(
            connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        )
        if (starter := starter_of(pid, uid)) is None:
            self._turn_away(connection, Refusal.NOT_A_HOOK)
            return
        allowance = self._allowances.setdefault(starter.process, _Allowance(_BURST_CALLS, now))
        allowance.calls, allowance.at = (
            min(allowance.calls + (now - allowance.at) * _CALLS_PER_SECOND, _BURST_CALLS),
            now,
        )
        if allowance.calls < 1 or len(allowance.open_calls) >= _MAX_OPEN_CALLS:
            self._turn_away(connection, Refusal.TOO_OFTEN)
            return
        allowance.calls -= 1
        allowance.open_calls.add(call := Call(connection, starter, now + _HELLO_SECONDS))
        self._selector.register(connection, selectors.EVENT_READ, partial(self._receive, call))

    def _receive(self, call: Call, now: float) -> None:
        longest = protocol.LONGEST_WITH_SCRIPTS if call.may_bring_scripts else protocol.LONGEST_MESSAGE
        try:
            more = call.connection.recv(longest + 1 - len(call.received))
        except BlockingIOError:
            return
        except OSError:
            more = b""
        call.received += more
        call.reads += 1
        if not more:
            self._hang_up(call)
        elif len(call.received) > longest or call.reads > _MAX_READS:
            self._hang_up(call, Refusal.UNREADABLE)
        elif more.endswith(b"\n"):
            message = protocol.read_message(bytes(call.received))
            call.received.clear()
            self._reply(call, message, now)

    def _reply(self, call: Call, message: Hello | Report | None, now: float) -> None:
        is_in_order = message is not None and isinstance(message, Hello) == (call.hello is None)
        answer = self._answer(call, message, now) if message and is_in_order else Refusal.UNREADABLE
        if isinstance(answer, Refusal):
            self._hang_up(call, answer)
            return
        with suppress(OSError):
            call.connection.send(answer)
        if isinstance(message, Hello):
            call.hello, call.deadline = message, now + _REPORT_SECONDS
        else:
            self._hang_up(call)

    def _hang_up(self, call: Call, reason: Refusal | None = None) -> None:
        self._selector.unregister(call.connection)
        self._allowances[call.starter.process].open_calls.discard(call)
        if reason:
            self._turn_away(call.connection, reason)
        call.connection.close()

    def _turn_away(self, connection: socket.socket, reason: Refusal) -> None:
        self._refused(reason)
        with connection, suppress(OSError):
            connection.send(protocol.refusal(reason))


def _listen(listener: socket.socket, path: Path) -> int:
    """Returns the lock that keeps a second agent from taking the socket away."""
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
