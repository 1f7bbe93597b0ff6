"""Delivers a notification as an HTTP request."""

import base64
import logging
import re
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path

import urllib3
from standardwebhooks import Webhook

from jobledger_consumers.notify.sender import DeliveryFailure, with_excerpt
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.http_client import HttpClient, RequestError, Response, UntrustedError, tls_context
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.urls import secrets_in

_OUTAGE_STATUSES = (429, 502, 503, 504)
_MAX_RESPONSE_BYTES = 4 * 1024 * 1024
_MAKE_A_SECRET = "Make one with: echo whsec_$(openssl rand -base64 32)"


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
                logging.getLogger(__name__).warning(
                    "The webhook %s answered %d, and the rest is given up: %s", self._name, response.status, error
                )
        if 200 <= response.status < 300:
            return None
        explanation = b"redirects are not followed" if 300 <= response.status < 400 else response.body
        return DeliveryFailure(
            with_excerpt(f"it answered {response.status}", explanation, self._secrets),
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
        logging.getLogger(__name__).warning("The webhook %s has no secret, so it is sent unsigned", endpoint.name)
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
