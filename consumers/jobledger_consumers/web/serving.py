"""Opens the site's socket, and answers requests on it until the service is stopped."""

import errno
import grp
import logging
import os
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flask import Flask, g, request
from prometheus_client import CollectorRegistry, Counter, Histogram
from waitress import wasyncore
from waitress.server import BaseWSGIServer, create_server
from werkzeug.wrappers import Response

from jobledger_consumers.web.settings import DEFAULT_LISTEN, listen_address
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.service.health import HEALTH
from jobledger_runtime.service.shutdown import StopRequest

_THREADS = 8
_MAX_CONNECTIONS = 500
_POLL_SECONDS = 0.2
_DRAIN_SECONDS = 10


def tcp_listener(listen: str | None) -> socket.socket:
    """Listens at that address. Without one it takes the default port, or a free one if that is taken."""
    host, port = listen_address(listen or DEFAULT_LISTEN)
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except OSError as error:
        if listen is None and error.errno == errno.EADDRINUSE:
            return tcp_listener(f"{host}:0")
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise JobledgerError(
            f"Cannot listen on {listen or DEFAULT_LISTEN}: {cause}", "Give another address with --listen."
        ) from error


def group_id(name: str) -> int:
    """Returns the number of `socket_group`, which in a container may be all that the group has."""
    try:
        return int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except (KeyError, ValueError):
        raise SettingsError(f"There is no Unix group {name}", "Set [web] socket_group to the proxy's group.") from None


def require_safe_place(path: Path) -> None:
    """Whoever can replace the socket is sent the users' requests, with their passwords or cookies."""
    mode = path.parent.stat().st_mode
    if mode & stat.S_IWOTH:
        raise SettingsError(
            f"Any account could take the place of the socket {path}, because anyone may write its folder",
            "Set [web] socket to a path in a folder of this account's own.",
        )
    if os.path.lexists(path) and not stat.S_ISSOCK(path.lstat().st_mode):
        raise SettingsError(f"{path} exists, and is no socket", "Set [web] socket to another path.")


def is_answering(path: Path) -> bool:
    """Returns whether a server may have the socket. One that was killed leaves it behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(str(path)) not in (errno.ECONNREFUSED, errno.ENOENT)


@contextmanager
def unix_listener(path: Path, group: str | None) -> Iterator[socket.socket]:
    """Listens on a socket that only this account and that group can connect to, and removes it afterwards."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            require_safe_place(path)
            if is_answering(path):
                raise JobledgerError(f"Another server has the socket {path}", "Stop it, or set another [web] socket.")
            path.unlink(missing_ok=True)
            listener.bind(str(path))
        except OSError as error:
            raise JobledgerError(
                f"Cannot make the socket {path}: {error.strerror or error}",
                "Set [web] socket to a short path in a folder that this account may write.",
            ) from error
        try:
            # Nobody can connect before `listen`, so it is never open to more than these.
            path.chmod(0o600)
            if group is not None:
                _share(path, group)
            listener.listen()
            yield listener
        finally:
            # A successor may have made its own while our last requests were answered.
            listener.close()
            if not is_answering(path):
                path.unlink(missing_ok=True)


def _share(path: Path, group: str) -> None:
    try:
        os.chown(path, -1, group_id(group))
    except PermissionError as error:
        raise SettingsError(
            f"Cannot give the socket {path} to the group {group}",
            f"Make this account a member of it; in a systemd unit, with SupplementaryGroups={group}.",
        ) from error
    path.chmod(0o660)


class RequestMetrics:
    """Counts and times the site's answers. Its labels are routes, so they name no job or user."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._requests = Counter(
            "jobledger_web_requests", "Requests that the site has answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "jobledger_web_request_seconds",
            "How long the site took to answer.",
            ["route"],
            buckets=(0.1, 0.3, 1, 3, 10),
            registry=registry,
        )

    def watch(self, app: Flask) -> None:
        # Unlike a `before_request`, this runs even if the login is refused.
        @app.url_value_preprocessor
        def note_start(*_route: object) -> None:
            g.start_time = time.monotonic()

        @app.after_request
        def count(response: Response) -> Response:
            route = request.url_rule.rule if request.url_rule else "none"
            self._requests.labels(route, response.status_code).inc()
            self._seconds.labels(route).observe(time.monotonic() - g.start_time)
            return response


def serve_until_stopped(app: Flask, listener: socket.socket, prefix: str, stop: StopRequest) -> None:
    """After a stop it takes no new connection, and gives the requests that it has some seconds to finish."""
    # It warns of every request that waits for a thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    channels: dict[int, Any] = {}
    server = create_server(
        app,
        map=channels,
        sockets=[listener],
        url_prefix=prefix,
        ident="jobledger",
        threads=_THREADS,
        connection_limit=_MAX_CONNECTIONS,
        max_request_body_size=65_536,
    )
    assert isinstance(server, BaseWSGIServer)
    health = HEALTH.watch("answering requests")
    stop.note_started()
    while not stop:
        health.beat()
        wasyncore.loop(_POLL_SECONDS, use_poll=True, map=channels, count=1)
    wasyncore.dispatcher.close(server)
    deadline = time.monotonic() + _DRAIN_SECONDS
    while time.monotonic() < deadline and any(map(_is_busy, channels.values())):
        wasyncore.loop(_POLL_SECONDS, use_poll=True, map=channels, count=1)
    server.task_dispatcher.shutdown(timeout=1)
    wasyncore.close_all(channels)


def _is_busy(channel: object) -> bool:
    return bool(getattr(channel, "requests", None) or getattr(channel, "total_outbufs_len", 0))
