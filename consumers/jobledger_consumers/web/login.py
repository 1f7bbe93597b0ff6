"""Finds out who is asking, and guards every request and response of the site."""

import hmac
import ipaddress
import os
import re
import secrets
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from flask import Flask, abort, g, redirect, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import BadRequest, Forbidden, ServiceUnavailable, Unauthorized
from werkzeug.wrappers import Response

from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.web.access import TOKEN_HOLDER, Viewer, VisibleStore, viewer_named
from jobledger_consumers.web.drafts import Drafts
from jobledger_consumers.web.settings import LOGIN_NAME, WebSettings
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.storage.state_files import create_private

StoreOpener = Callable[[], AbstractContextManager[Store]]
_Answer = TypeVar("_Answer")

_METHODS = ("GET", "HEAD")
_RETRY_SECONDS = 10
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Login(Protocol):
    """A way to tell who sent the current request."""

    def viewer(self) -> Viewer:
        """Raises an HTTPException unless the request shows who sent it."""


class TokenLogin:
    """Lets in whoever has the token: in the printed link, in the cookie that the link sets, or as a bearer."""

    def __init__(self, token: str, host: str) -> None:
        self._token = token
        self._host = host.lower()

    def viewer(self) -> Viewer:
        # Cookies take no account of ports. This is the port that the browser sees, which a tunnel may have changed.
        cookie = f"jobledger-{self._checked_port()}"
        if "token" in request.args:
            # An old link does no harm in a browser that has the cookie.
            self._require(request.args["token"], request.cookies.get(cookie))
            response = redirect(_address_without_token(), 303)
            response.set_cookie(cookie, self._token, httponly=True, samesite="Lax")
            abort(response)
        given = request.authorization
        self._require(given.token if given and given.type == "bearer" else None, request.cookies.get(cookie))
        return TOKEN_HOLDER

    def _require(self, *tokens: str | None) -> None:
        if not any(hmac.compare_digest(each.encode(errors="replace"), self._token.encode()) for each in tokens if each):
            raise Unauthorized(
                "Open the link that `jobledger serve` printed, with its token. A program sends the token in the header "
                "`Authorization: Bearer TOKEN`.",
                www_authenticate=WWWAuthenticate("bearer"),
            )

    def _checked_port(self) -> int:
        """Refuses other names than ours, because a stranger's site can point its own name at this machine."""
        with suppress(ValueError):
            address = urlsplit(f"//{request.headers.get('Host', '')}")
            if address.hostname in ("localhost", self._host) or ipaddress.ip_address(address.hostname or ""):
                return address.port or 80
        raise BadRequest("This site answers only as localhost, by an IP address, or by the name that it listens on.")


class ProxyLogin:
    """Believes the header in which a login proxy names the user. It is only for a socket that nobody else can reach."""

    def __init__(self, settings: WebSettings) -> None:
        self._settings = settings

    def viewer(self) -> Viewer:
        header = self._settings.user_header
        with suppress(UnicodeError):
            # WSGI gives a header's bytes as Latin-1.
            name = request.headers.get(header, "").encode("latin-1").decode()
            # Apache sends this word for a variable that is not set.
            if LOGIN_NAME.fullmatch(name) and name.isprintable() and name != "(null)":
                return viewer_named(name, self._settings)
        raise Forbidden(f"The login proxy did not name one user in the header {header}.")


def token_of(file: Path | None) -> str:
    """Returns the token in that file, or else a new one. A file that is missing is made."""
    token = secrets.token_urlsafe(32)
    if file is None:
        return token
    if not os.access(file, os.F_OK):
        try:
            create_private(file)
            file.write_text(f"{token}\n")
        except OSError as error:
            cause = f"Cannot make [web] token_file {file}: {error.strerror}"
            raise SettingsError(cause, "Correct the path, or let this account write its folder.") from error
    return read_token(file)


def read_token(file: Path) -> str:
    token = read_secret("[web] token_file", file)
    if not re.fullmatch(r"[A-Za-z0-9_-]{32,512}", token):
        raise SettingsError(
            f"The token in {file} is not 32 to 512 letters, digits, - or _", "Delete the file to get a new token."
        )
    return token


def protect(app: Flask, login: Login, open_store: StoreOpener) -> None:
    """Makes every route of the app, whenever it is added, read-only and closed to anyone who has not logged in."""
    outage = OutageLog("the store to answer a page")
    drafts = Drafts()

    @app.before_request
    def require_login() -> None:
        if request.method not in _METHODS:
            abort(405, valid_methods=_METHODS, description="This site is read-only.")
        if request.endpoint != "static":
            g.viewer = login.viewer()
            g.open_store, g.drafts = open_store, drafts

    @app.errorhandler(JobledgerError)
    def store_is_away(error: JobledgerError) -> Response:
        outage.report(error)
        # The cause may name a server, a file, or another user's job.
        cause = str(error) if "viewer" in g and current_viewer().is_admin else "Try again in a few minutes."
        refusal = ServiceUnavailable(f"The records cannot be read just now. {cause}", retry_after=_RETRY_SECONDS)
        return app.make_response(app.handle_http_exception(refusal))

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        if request.endpoint != "static":
            response.headers["Cache-Control"] = "no-store"
        # Behind a proxy we know neither the site's name nor its scheme.
        if response.location and response.location.startswith(request.host_url):
            response.location = "/" + response.location.removeprefix(request.host_url).lstrip("/")
        return response

    @app.teardown_request
    def close_store(_error: BaseException | None) -> None:
        g.pop("store", None)
        g.pop("cleanup", ExitStack()).close()


def current_viewer() -> Viewer:
    viewer: Viewer = g.viewer
    return viewer


def current_store() -> VisibleStore:
    """Returns the records that this request's viewer may see. Views have no other way to the store."""
    if "store" not in g:
        g.store = _visible_store()
    store: VisibleStore = g.store
    return store


def started(question: Callable[[VisibleStore], _Answer]) -> Future[_Answer]:
    """Asks about the same records in a thread of its own, with a store of its own."""
    store = _visible_store()
    # Entered after the store, so that the thread has ended when that is closed.
    thread: ThreadPoolExecutor = g.cleanup.enter_context(ThreadPoolExecutor(1))
    return thread.submit(question, store)


def _visible_store() -> VisibleStore:
    store = g.setdefault("cleanup", ExitStack()).enter_context(g.open_store())
    return VisibleStore(store, current_viewer(), g.drafts)


def _address_without_token() -> str:
    query = urlencode([(name, value) for name, value in request.args.items(multi=True) if name != "token"])
    return quote(request.script_root + request.path) + (f"?{query}" if query else "")
