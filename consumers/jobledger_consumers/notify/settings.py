"""The settings of one webhook endpoint: a `[[webhooks]]` table."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from jobledger_runtime.urls import check_url
from jobledger_schemas.terms import DagResult, NoticeType, Outcome

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_RESERVED_HEADERS = re.compile(r"webhook-.*|content-(?:length|type)|transfer-encoding|connection", re.IGNORECASE)
_OUTCOMES = sorted({*map(str, Outcome), *map(str, DagResult)})
_MAX_CONCURRENCY = 256
_MAX_WAIT_SECONDS = 86_400


class WebhookSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """One website or command that receives notifications.

    A notification must pass every filter that is set. Owners, groups, schedulers, the values of labels and the names of
    attributes are patterns, in which `*` and `?` are wildcards.
    """

    name: Annotated[str, Meta(description="Names its queue, so the URL can change without losing anything.")]
    url: Annotated[
        str | None,
        Meta(description="Where to POST, with no proxy and no redirects. It is never printed, so it may hold a token."),
    ] = None
    command: Annotated[tuple[str, ...], Meta(description="A program and its arguments, in place of `url`.")] = ()
    secret: Annotated[
        str | None,
        Meta(description="The signing key: `whsec_` and base64. Give two, separated by a space, while replacing one."),
    ] = None
    secret_file: Annotated[Path | None, Meta(description="A file that holds the secret.")] = None
    headers: Annotated[
        dict[str, str], Meta(description='More headers, such as `{ X-Site = "north", Authorization_file = "token" }`.')
    ] = {}
    ca_file: Annotated[Path | None, Meta(description="A PEM file of the CAs to trust.")] = None

    events: Annotated[tuple[str, ...], Meta(description="The types of notification to send.")] = (
        NoticeType.JOB_FINISHED,
        NoticeType.DAG_FINISHED,
    )
    owners: Annotated[tuple[str, ...], Meta(description="Only jobs of these owners.")] = ()
    groups: Annotated[tuple[str, ...], Meta(description="Only jobs of these groups.")] = ()
    schedulers: Annotated[tuple[str, ...], Meta(description="Only jobs of these schedulers.")] = ()
    outcomes: Annotated[
        tuple[str, ...], Meta(description="Only ends with these outcomes or DAG results. `failed` includes `aborted`.")
    ] = ()
    labels: Annotated[
        dict[str, str], Meta(description='Only jobs that have all these labels, such as `{ PortalId = "*" }`.')
    ] = {}
    top_level_only: Annotated[bool, Meta(description="Leave out the nodes and sub-DAGs of DAGs.")] = False

    attributes: Annotated[tuple[str, ...], Meta(description="Attributes to send in `data.ad`.")] = ()
    environment: Annotated[
        tuple[str, ...], Meta(description="Variables from `[attributes] environment` to send in `data.environment`.")
    ] = ()
    metrics: Annotated[bool, Meta(description="Send the summary of the job's samples in `data.metrics`.")] = False
    metrics_wait_seconds: Annotated[
        float, Meta(description="How long to wait for a run's last sample. A run that no node sampled waits this long.")
    ] = 10

    timeout_seconds: Annotated[float, Meta(description="The time limit of a whole request or command.")] = 30
    concurrency: Annotated[
        int | None, Meta(description="How many attempts may run at once: by default 40 for a URL and 4 for a command.")
    ] = None
    retry_days: Annotated[float, Meta(description="How long to retry after a first failure; 0 for no retry.")] = 3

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
        _require_known("events", self.events, list(NoticeType))
        _require_known("outcomes", self.outcomes, _OUTCOMES)
        if not 0 < self.timeout_seconds <= _MAX_WAIT_SECONDS:
            raise ValueError(f"timeout_seconds must be above 0, and at most {_MAX_WAIT_SECONDS}")
        if not 0 <= self.metrics_wait_seconds <= _MAX_WAIT_SECONDS:
            raise ValueError(f"metrics_wait_seconds must be from 0 to {_MAX_WAIT_SECONDS}")
        if not self.retry_days >= 0:
            raise ValueError("retry_days must be 0 or more")
        if not 1 <= self.max_concurrency <= _MAX_CONCURRENCY:
            raise ValueError(f"concurrency must be from 1 to {_MAX_CONCURRENCY}")

    @property
    def max_concurrency(self) -> int:
        default = 4 if self.command else 40
        return default if self.concurrency is None else self.concurrency

    def unmet_wishes(self, labels: Collection[str], variables: Collection[str]) -> dict[str, list[str]]:
        """Returns the labels and variables that it needs and producers do not send, by the setting that lacks them."""
        sent_labels = {name.lower() for name in labels}
        unlisted = {
            "labels, above the first section": [name for name in self.labels if name.lower() not in sent_labels],
            "[attributes] environment": [name for name in self.environment if name not in variables],
        }
        return {setting: names for setting, names in unlisted.items() if names}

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
            if not _HEADER_NAME.fullmatch(name) or _RESERVED_HEADERS.fullmatch(name.removesuffix("_file")):
                raise ValueError(f"{name!r} cannot be set in headers")


def _require_known(key: str, given: tuple[str, ...], known: list[str]) -> None:
    for word in given:
        if word not in known:
            raise ValueError(f"{word!r} in {key} must be {', '.join(known[:-1])} or {known[-1]}")
