"""A sender makes one attempt to deliver a notification, to a website or to a program.

Its `deliver` returns None if the attempt succeeded, and many threads call it at once. Its `close` ends whatever
attempts would outlive the process.
"""

import base64
import logging
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import urllib3
from standardwebhooks import Webhook

from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.http_client import HttpClient, RequestError, Response, UntrustedError, tls_context
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.urls import secrets_in, without_secrets

_log = logging.getLogger(__name__)

_EXCERPT_LENGTH = 200
_OUTAGE_STATUSES = (429, 502, 503, 504)
_MAX_RESPONSE_BYTES = 4 * 1024 * 1024
_MAKE_A_SECRET = "Make one with: echo whsec_$(openssl rand -base64 32)"


class DeliveryFailure(NamedTuple):
    """Why an attempt failed, and what that means for the next."""

    problem: str
    # The endpoint asked for a wait of this many seconds.
    retry_after: float | None = None
    # It will never accept this notification.
    is_final: bool = False
    # It gave no response, or one that is about itself and not about this notification.
    is_outage: bool = False
    is_rate_limit: bool = False


def _with_excerpt(problem: str, output: bytes, secrets: Iterable[str] = ()) -> str:
    """The problem, followed on the same line by the beginning of the endpoint's output."""
    words = " ".join(without_secrets(output.decode(errors="replace"), secrets).split())[:_EXCERPT_LENGTH]
    return f"{problem}: {words}" if words else problem


class HttpSender:
    """Sends a POST for each attempt, signed by the Standard Webhooks rules."""

    def __init__(self, endpoint: WebhookSettings, url: str) -> None:
        self._name = endpoint.name
        self._seconds = endpoint.timeout_seconds
        self._signers = _signers(endpoint)
        own_headers = _own_headers(endpoint)
        self._headers = {"content-type": "application/json", "user-agent": "jobledger"} | own_headers
        # An error page may repeat the request.
        self._secrets = secrets_in(url, own_headers.values())
        tls = tls_context(endpoint.ca_file) if url.lower().startswith("https") else None
        self._client = HttpClient(url, tls, _MAX_RESPONSE_BYTES)
        self._has_warned = False

    def deliver(self, webhook_id: str, notice_type: str, body: bytes) -> DeliveryFailure | None:
        now = datetime.now(UTC)
        headers = self._headers | {"webhook-id": webhook_id, "webhook-timestamp": str(int(now.timestamp()))}
        if self._signers:
            headers["webhook-signature"] = " ".join(each.sign(webhook_id, now, body.decode()) for each in self._signers)
        try:
            response = self._client.request("POST", "", headers, body, seconds=self._seconds)
        except RequestError as error:
            if error.begun is None:
                hint = "; check ca_file" if isinstance(error, UntrustedError) else ""
                return DeliveryFailure(f"{error}{hint}", is_outage=True)
            # The status says whether the notification was accepted. Sending it again for days would fix nothing.
            response = error.begun._replace(body=str(error).encode())
            if not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "The webhook %s answered %d, and the rest is given up: %s", self._name, response.status, error
                )
        if 200 <= response.status < 300:
            return None
        explanation = b"redirects are not followed" if 300 <= response.status < 400 else response.body
        return DeliveryFailure(
            _with_excerpt(f"it answered {response.status}", explanation, self._secrets),
            _retry_after(response),
            is_final=response.status == HTTPStatus.GONE,
            is_outage=response.status in _OUTAGE_STATUSES,
            is_rate_limit=response.status == HTTPStatus.TOO_MANY_REQUESTS,
        )

    def close(self) -> None:
        self._client.close()


def _retry_after(response: Response) -> float | None:
    try:
        return urllib3.Retry().parse_retry_after(response.headers["retry-after"])
    except (KeyError, urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return None


def _signers(endpoint: WebhookSettings) -> list[Webhook]:
    """One signer for each secret. There are several while a secret is being replaced."""
    secrets = read_secret("secret_file", endpoint.secret_file) if endpoint.secret_file else endpoint.secret
    if secrets is None:
        _log.warning("The webhook %s has no secret, so it is sent unsigned", endpoint.name)
        return []
    encoded = [secret.removeprefix("whsec_").rstrip("=") for secret in secrets.split()]
    if not encoded or not all(re.fullmatch(r"[A-Za-z0-9+/]{2,}", each) and len(each) % 4 != 1 for each in encoded):
        raise SettingsError(f"The secret of the webhook {endpoint.name} is not whsec_ and base64", _MAKE_A_SECRET)
    return [Webhook(base64.b64decode(f"{each}==")) for each in encoded]


def _own_headers(endpoint: WebhookSettings) -> dict[str, str]:
    headers = {
        name.removesuffix("_file").lower(): read_secret(name, Path(value)) if name.endswith("_file") else value
        for name, value in endpoint.headers.items()
    }
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise SettingsError(f"The header {name} of the webhook {endpoint.name} is not one line of ASCII", "Fix it.")
    return headers


class CommandSender:
    """Runs the program once for each attempt. No shell is involved, and nothing of a job is in its arguments."""

    def __init__(self, endpoint: WebhookSettings) -> None:
        if shutil.which(endpoint.command[0]) is None:
            raise SettingsError(
                f"The webhook {endpoint.name} cannot run {endpoint.command[0]}",
                "Give an executable file first in command, and each argument as a word of its own.",
            )
        self._command = endpoint.command
        self._seconds = endpoint.timeout_seconds
        # Settings that are given this way may be secrets.
        ours = {name for name in os.environ if name.startswith("JOBLEDGER_")} - {"JOBLEDGER_CONFIG"}
        self._environment = {name: value for name, value in os.environ.items() if name not in ours}
        self._running: set[subprocess.Popen[bytes]] = set()

    def deliver(self, webhook_id: str, notice_type: str, body: bytes) -> DeliveryFailure | None:
        environment = self._environment | {"WEBHOOK_ID": webhook_id, "WEBHOOK_TYPE": notice_type}
        try:
            # Files, because a pipe would hold us for as long as any child of the program keeps it open.
            with TemporaryFile() as record, TemporaryFile() as output:
                record.write(body + b"\n")
                record.seek(0)
                program = subprocess.Popen(
                    self._command, stdin=record, stdout=output, stderr=output, env=environment, start_new_session=True
                )
                return self._outcome(program, output)
        except OSError as error:
            return DeliveryFailure(f"it cannot be started: {error.strerror}", is_outage=True)

    def close(self) -> None:
        for program in self._running.copy():
            _kill(program)

    def _outcome(self, program: "subprocess.Popen[bytes]", output: IO[bytes]) -> DeliveryFailure | None:
        self._running.add(program)
        try:
            status = program.wait(self._seconds)
        except subprocess.TimeoutExpired:
            _kill(program)
            program.wait()
            return DeliveryFailure(f"it was killed after {self._seconds:g} s")
        finally:
            self._running.discard(program)
        if status == 0:
            return None
        output.seek(max(output.seek(0, os.SEEK_END) - _EXCERPT_LENGTH, 0))
        ended = f"it exited with {status}" if status > 0 else f"it died of signal {-status}"
        return DeliveryFailure(_with_excerpt(ended, output.read(_EXCERPT_LENGTH)))


def _kill(program: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(program.pid, signal.SIGKILL)


def open_sender(endpoint: WebhookSettings) -> HttpSender | CommandSender:
    """Reads the endpoint's secrets and finds its program, or raises SettingsError. It does not connect yet."""
    return CommandSender(endpoint) if endpoint.url is None else HttpSender(endpoint, endpoint.url)
