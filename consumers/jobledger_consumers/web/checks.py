"""Checks for `doctor` that `serve` can listen, and that the right people can reach it."""

import errno
import ipaddress
import os
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

from jobledger_consumers.web.login import read_token
from jobledger_consumers.web.serving import group_id, is_answering, require_safe_place
from jobledger_consumers.web.settings import DEFAULT_LISTEN, WebSettings, listen_address
from jobledger_runtime.accounts import account_name
from jobledger_runtime.checks.files import check_writing
from jobledger_runtime.checks.findings import Finding, fine, problem, skipped, warning


def check_site(settings: WebSettings) -> Iterator[Finding]:
    if settings.socket:
        yield from _check_group(settings.socket_group)
        yield from _check_socket(settings.socket)
        if not settings.admins:
            yield warning("Nobody can see the whole pool on the site", "Name someone in [web] admins.")
        return
    if settings.admins or settings.leaders:
        yield warning(
            "[web] admins and leaders have no effect: whoever has the token sees all jobs",
            "Set [web] socket, as docs/guides/site.md shows.",
        )
    yield from _check_address(settings.listen or DEFAULT_LISTEN)
    if settings.token_file and settings.token_file.exists():
        read_token(settings.token_file)
        yield fine(f"{settings.token_file} holds a token")
    elif settings.token_file:
        yield from check_writing(f"the token file {settings.token_file}", settings.token_file.absolute().parent, ())


def _check_group(name: str | None) -> Iterator[Finding]:
    account = account_name(os.geteuid())
    if name is None:
        yield warning(f"Only {account} can connect to the socket", "Set [web] socket_group to the proxy's group.")
    elif group_id(name) in (os.getegid(), *os.getgroups()):
        yield fine(f"{account} can give the socket to the group {name}")
    else:
        yield skipped(f"Whether the service is in the group {name}", "its unit needs that in SupplementaryGroups")


def _check_socket(path: Path) -> Iterator[Finding]:
    if not path.parent.exists():
        yield warning(f"There is no folder {path.parent} for the socket", "Make it, unless the service's unit does.")
        return
    require_safe_place(path)
    if not (path.exists() and is_answering(path)):
        yield from check_writing(f"the socket {path}", path.absolute().parent, ())
    elif path.stat().st_mode & stat.S_IWOTH:
        yield problem(f"Any account can connect to {path}, and claim to be anyone", "Restart `jobledger serve`.")
    else:
        yield fine(f"A server has the socket {path}, which is closed to other accounts")


def _check_address(listen: str) -> Iterator[Finding]:
    host, port = listen_address(listen)
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not ipaddress.ip_address(address[0]).is_loopback:
            yield warning(f"The token would travel to {listen} without TLS", "Listen on loopback, or on [web] socket.")
        with socket.socket(family, kind) as probe:
            # Bound thus, and never listening, it keeps out no service that starts meanwhile.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            yield skipped(f"Whether it is `jobledger serve` that has {listen}", f"`ss -ltnp sport = {port}` tells")
        else:
            yield problem(f"The site cannot listen on {listen}: {error.strerror}", "Set another [web] listen.")
    else:
        yield fine(f"The site's address {listen} is free")
