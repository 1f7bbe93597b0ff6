"""One `[[webhooks]]` table."""

import re
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct, field

from jobledger_runtime.urls import check_url
from jobledger_schemas.terms import DagResult, NoticeType, Outcome

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_OUR_HEADERS = re.compile(r"webhook-.*|content-(?:length|type)|transfer-encoding|connection", re.IGNORECASE)
_OUTCOMES = sorted({*map(str, Outcome), *map(str, DagResult)})
_MAX_AT_ONCE = 256
_LONGEST_WAIT_SECONDS = 86_400


class WebhookSettings(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    url: str | None = None
    command: tuple[str, ...] = ()
    secret: str | None = None
    secret_file: Path | None = None
    headers: dict[str, str] = field(default_factory=dict)
    ca_file: Path | None = None

    events: tuple[str, ...] = (NoticeType.JOB_FINISHED, NoticeType.DAG_FINISHED)
    owners: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    schedulers: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    top_level_only: bool = False

    attributes: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()
    metrics: bool = False
    metrics_wait_seconds: float = 10

    timeout_seconds: float = 30
    concurrency: int | None = None
    retry_days: float = 3

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError("name may hold up to 64 letters, digits, dots, dashes and underscores")
        if (self.url is None) == (not self.command):
            raise ValueError("give either url or command")
        if self.url is None:
            self._check_command()
        else:
            self._check_request(self.url)
        if not self.events:
            raise ValueError("events is empty, so nothing would be sent")
        _require_among("events", self.events, list(NoticeType))
        _require_among("outcomes", self.outcomes, _OUTCOMES)
        if not 0 < self.timeout_seconds <= _LONGEST_WAIT_SECONDS:
            raise ValueError(f"timeout_seconds must be above 0, and at most {_LONGEST_WAIT_SECONDS}")
        if not 0 <= self.metrics_wait_seconds <= _LONGEST_WAIT_SECONDS:
            raise ValueError(f"metrics_wait_seconds must be from 0 to {_LONGEST_WAIT_SECONDS}")
        if not self.retry_days >= 0:
            raise ValueError("retry_days must be 0 or more")
        if not 1 <= self.most_at_once <= _MAX_AT_ONCE:
            raise ValueError(f"concurrency must be from 1 to {_MAX_AT_ONCE}")

    @property
    def most_at_once(self) -> int:
        return (4 if self.command else 40) if self.concurrency is None else self.concurrency

    def unmet_wishes(self, labels: Collection[str], variables: Collection[str]) -> dict[str, list[str]]:
        """What it asks for that producers with these settings do not send, by the setting that lacks it."""
        sent_labels = {name.lower() for name in labels}
        unlisted = {
            "labels, above the first section": [name for name in self.labels if name.lower() not in sent_labels],
            "[attributes] environment": [name for name in self.environment if name not in variables],
        }
        return {place: names for place, names in unlisted.items() if names}

    def _check_command(self) -> None:
        if self.secret or self.secret_file or self.headers or self.ca_file:
            raise ValueError("secret, headers and ca_file go with a url, not with a command")
        if not self.command[0] or any("\0" in word for word in self.command):
            raise ValueError('command must be a program and its arguments, such as ["/usr/local/bin/after-job", "-v"]')

    def _check_request(self, url: str) -> None:
        instead = "put an Authorization in headers"
        check_url(url, example="https://portal.example.org/hooks/jobs", instead=instead, is_printed=False)
        if self.secret is not None and self.secret_file is not None:
            raise ValueError("give only one of secret and secret_file")
        for name in self.headers:
            if not _HEADER_NAME.fullmatch(name) or _OUR_HEADERS.fullmatch(name.removesuffix("_file")):
                raise ValueError(f"{name!r} cannot be set in headers")


def _require_among(key: str, given: tuple[str, ...], known: list[str]) -> None:
    for word in given:
        if word not in known:
            raise ValueError(f"{word!r} in {key} must be {', '.join(known[:-1])} or {known[-1]}")
