"""A notice as a POST, signed by the Standard Webhooks rules."""

import base64
import logging
import re
import ssl
import time
from datetime import UTC, datetime
from pathlib import Path

import urllib3
from standardwebhooks import Webhook

from jobledger_consumers.notify.couriers import QUOTED_LENGTH, Failure, quoting
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.tls import tls_context

_GONE, _TOO_MANY = 410, 429
_OUTAGES = (_TOO_MANY, 502, 503, 504)
_LONGEST_ANSWER = 65_536
_SHORTEST_SECRET = 8
_MAKE_A_SECRET = "Make one with: echo whsec_$(openssl rand -base64 32)"


class HttpCourier:
    def __init__(self, endpoint: WebhookSettings, url: str) -> None:
        self._seconds = endpoint.timeout_seconds
        self._signers = _signers(endpoint)
        own_headers = _own_headers(endpoint)
        self._headers = {"content-type": "application/json", "user-agent": "jobledger"} | own_headers
        tls = {"ssl_context": tls_context(endpoint.ca_file)} if url.lower().startswith("https") else {}
        self._target = urllib3.util.parse_url(url).request_uri
        # An error page may repeat the request, and any long word of these may be a token.
        words = re.split(r"[/?&=\s]", " ".join((self._target, *own_headers.values())))
        self._secrets = [word for word in words if len(word) >= _SHORTEST_SECRET]
        self._pool = urllib3.connection_from_url(
            url,
            maxsize=endpoint.most_at_once,
            retries=False,
            timeout=urllib3.Timeout(total=self._seconds),
            **tls,
        )

    def deliver(self, webhook_id: str, notice_type: str, body: bytes) -> Failure | None:
        now = datetime.now(UTC)
        headers = self._headers | {"webhook-id": webhook_id, "webhook-timestamp": str(int(now.timestamp()))}
        if self._signers:
            headers["webhook-signature"] = " ".join(each.sign(webhook_id, now, body.decode()) for each in self._signers)
        deadline = time.monotonic() + self._seconds
        try:
            answer = self._pool.urlopen(
                "POST", self._target, body=body, headers=headers, redirect=False, preload_content=False
            )
        except (urllib3.exceptions.HTTPError, OSError, UnicodeError) as error:
            return Failure(self._in_words(error), is_outage=True)
        text = _start_of(answer, deadline)
        if 200 <= answer.status < 300:
            return None
        said = b"redirects are not followed" if answer.get_redirect_location() else text
        return Failure(
            quoting(f"it answered {answer.status}", said, self._secrets),
            _retry_after(answer),
            is_final=answer.status == _GONE,
            is_outage=answer.status in _OUTAGES,
            is_rate_limit=answer.status == _TOO_MANY,
        )

    def close(self) -> None:
        self._pool.close()

    def _in_words(self, error: BaseException) -> str:
        """Without the URL, which may hold a token."""
        while inner := error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None):
            error = inner
        if isinstance(error, TimeoutError):
            return f"no answer in {self._seconds:g} s"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message}); check ca_file"
        return (error.strerror if isinstance(error, OSError) else None) or str(error)[:QUOTED_LENGTH]


def _start_of(answer: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
    """The connection can be used again only if all is read, but no endless answer may hold us."""
    text = b""
    try:
        while len(text) < _LONGEST_ANSWER and time.monotonic() < deadline:
            if not (chunk := answer.read1(_LONGEST_ANSWER, decode_content=False)):
                break
            text += chunk
        else:
            answer.close()
    except (urllib3.exceptions.HTTPError, OSError):
        answer.close()
    answer.release_conn()
    return text


def _retry_after(answer: urllib3.BaseHTTPResponse) -> float | None:
    try:
        return urllib3.Retry().get_retry_after(answer)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return None


def _signers(endpoint: WebhookSettings) -> list[Webhook]:
    """Several, while a secret is being replaced."""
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
            raise SettingsError(
                f"The header {name} of the webhook {endpoint.name} is not one line of ASCII", "Mend it."
            )
    return headers
