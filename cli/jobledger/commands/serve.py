"""`jobledger serve` shows the records as a read-only site."""

import ipaddress
import logging
import socket
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option
from jobledger.wiring.service import SERVE_PORT, default_listen, start_service
from jobledger.wiring.status import read_status
from jobledger.wiring.stores import Use, choose_store, name_of_search, open_for_policy, store_for_requests
from jobledger_consumers.indexer.store_probe import StoreProbe
from jobledger_consumers.web.app import create_app
from jobledger_consumers.web.login import Login, ProxyLogin, TokenLogin, token_of
from jobledger_consumers.web.serving import RequestMetrics, serve_until_stopped, tcp_listener, unix_listener
from jobledger_consumers.web.settings import DEFAULT_LISTEN, WebSettings, listen_address
from jobledger_runtime.service.metrics import OFF, serve_metrics
from jobledger_runtime.timezones import zone_named

_log = logging.getLogger(__name__)


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help=f"Listen here and ask for a token, even if the settings have a socket. Default: {DEFAULT_LISTEN}, or a free "
    "port if that is taken.",
)
@lookup_db_option
@config_option
def serve(listen: str | None, db: Path | None, config: Path | None) -> None:
    """Show jobs, DAGs, usage and statements in a browser.

    It prints a link with a random token, and whoever has that sees all jobs. The same data is JSON under /api/, for a
    program that sends the header `Authorization: Bearer TOKEN`. From another machine, use `ssh -L 9710:localhost:9710`.

    With [web] socket in the settings it listens there instead, behind your login proxy. Then users see their own jobs,
    leaders their groups' too, and admins all. It never writes to the store, and runs until it is stopped.
    """
    try:
        if listen is not None:
            listen_address(listen)
    except ValueError as error:
        raise click.UsageError(f"--{error}.") from None
    settings, stop = start_service(config)
    web, file = settings.web, choose_store(settings, db, Use.LOOKUP)
    site_socket = None if listen else web.socket
    with ExitStack() as cleanup:
        open_store = cleanup.enter_context(store_for_requests(settings, file))
        # Several people may each run one with a token, so those take no fixed port for metrics.
        registry = serve_metrics(settings.metrics, default_listen(SERVE_PORT) if site_socket else OFF)
        _log.info("Reading %s", file.absolute() if file else name_of_search(settings))
        login: Login
        if site_socket:
            listener = cleanup.enter_context(unix_listener(site_socket, web.socket_group))
            login = ProxyLogin(web)
            _log.info("Listening on %s for a proxy that names the user in %s", site_socket, web.user_header)
        else:
            listener, login = _listen_with_token(listen or web.listen, web)
        zone, status = zone_named(settings.timezone), partial(read_status, settings, file)
        app = create_app(login, open_store, zone=zone, labels=settings.labels, read_status=status)
        RequestMetrics(registry).watch(app)
        # Opened for reading, a server that has no job yet would count as away.
        probe = StoreProbe(open_store if file else lambda: closing(open_for_policy(settings, None)))
        registry.register(probe)
        probe.start(stop)
        serve_until_stopped(app, listener, web.prefix, stop)


def _listen_with_token(listen: str | None, web: WebSettings) -> tuple[socket.socket, Login]:
    token, listener = token_of(web.token_file), tcp_listener(listen)
    host, _ = listen_address(listen or DEFAULT_LISTEN)
    bound, port, *_ = listener.getsockname()
    address = ipaddress.ip_address(bound)
    if not address.is_loopback:
        _log.warning("%s is not loopback, and there is no TLS: whoever can read its traffic can read the token", host)
    shown = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
    link = f"http://{shown}:{port}{web.prefix.rstrip('/')}/?token="
    # On standard output, because the log may be kept, and read by others.
    print(
        f"Open {link}TOKEN, with the token in {web.token_file}" if web.token_file else f"Open {link}{token}", flush=True
    )
    return listener, TokenLogin(token, host)
