"""Checks the webhooks and their outbox. Only the test message reaches an endpoint; `doctor`'s checks send nothing."""

import ipaddress
import os
import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from jobledger_consumers.notify.notices import Notification, encode_body, webhook_id, with_metrics
from jobledger_consumers.notify.outbox import OUTBOX
from jobledger_consumers.notify.senders import DeliveryFailure, open_sender
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.sqlite.checks import check_format, has_content, peek
from jobledger_runtime.checks.findings import Finding, Level, fine, problem, skipped, warning
from jobledger_schemas.events import End, Finished, Job, Position, Run, Status
from jobledger_schemas.terms import NoticeType, Outcome, RunEnding, State

_TEST_TYPE = "test"
_BACKLOGS = """
    SELECT endpoint, count(due), count(due) FILTER (WHERE attempts > 0), count(*) - count(due),
           (SELECT problem FROM notices WHERE endpoint = each.endpoint AND problem IS NOT NULL ORDER BY number DESC)
    FROM notices AS each GROUP BY endpoint
"""


def check_webhook(endpoint: WebhookSettings) -> Iterator[Finding]:
    """Checks that the endpoint's secrets, authorities or program can be used, and that it is reached safely."""
    open_sender(endpoint).close()
    yield fine(f"The settings of the webhook {endpoint.name} can be used; `jobledger webhooks test` tries it")
    if endpoint.url and endpoint.secret is None and endpoint.secret_file is None:
        yield warning(
            f"The webhook {endpoint.name} has no secret, so its receiver cannot tell our notices from forged ones",
            "Set secret_file, to a file made with: echo whsec_$(openssl rand -base64 32)",
        )
    if endpoint.url and (url := urlsplit(endpoint.url)).scheme == "http" and not _is_this_host(url.hostname or ""):
        yield warning(f"The webhook {endpoint.name} sends records and headers unencrypted", "Give it an https url.")


def check_wishes(
    endpoint: WebhookSettings, labels: Collection[str], variables: Collection[str], *, own_producers: bool
) -> Iterator[Finding]:
    """Checks that producers with these settings send the labels and variables that the endpoint asks for."""
    for place, unlisted in endpoint.unmet_wishes(labels, variables).items():
        cause = f"The webhook {endpoint.name} asks for {', '.join(unlisted)}, which these settings give to no job"
        if own_producers:
            yield problem(cause, f"Add it to {place}.")
        else:
            # The producers run elsewhere, and may have other settings.
            yield warning(cause, f"Add it to {place}, here and for the producers.")


def check_outbox(path: Path, endpoints: Sequence[WebhookSettings]) -> Iterator[Finding]:
    """Checks the outbox's format, and reports what waits in it for each endpoint."""
    of_format = list(check_format(path, OUTBOX))
    yield from of_format
    if not has_content(path) or any(finding.level is not Level.FINE for finding in of_format):
        return
    try:
        backlogs = peek(path, _BACKLOGS)
    except sqlite3.Error as error:
        yield skipped(f"The notices in {path}", str(error))
        return
    for name, waiting, failing, given_up, reason in backlogs:
        if name not in {endpoint.name for endpoint in endpoints}:
            yield warning(
                f"The outbox keeps notices for {name}, which is not in the settings: {waiting + given_up:,}",
                f"Configure it again, or run `jobledger webhooks discard --all {name}`.",
            )
            continue
        if failing:
            cause = f"Notices for {name} that have failed, and will be tried again: {failing:,} ({reason})"
            yield warning(cause, "Fix the endpoint; `jobledger webhooks test` tries it.")
        if given_up:
            cause = f"Notices for {name} that are given up: {given_up:,} ({reason})"
            yield warning(cause, f"Fix the endpoint, and run `jobledger webhooks resend {name}`.")
        if not (failing or given_up):
            yield fine(f"Notices that wait for {name}, none of which has failed: {waiting:,}")
    if not backlogs:
        yield fine("No notice waits in the outbox")


def send_test_message(endpoint: WebhookSettings) -> DeliveryFailure | None:
    """Sends a message that looks like a finished job's, but has a type of its own, so that no receiver acts on it."""
    now = int(time.time())
    job = Job(f"example#1.0#{now - 70}", "htcondor", "example", "1.0", owner="example", submit_time=now - 70)
    run = Run(now - 60, 1, cores=1, gpus=0, ended=RunEnding.EXITED, end_time=now, wall_seconds=60, cpu_seconds=55)
    end = End(Outcome.SUCCEEDED, now, exit_code=0)
    status = Status(State.FINISHED, now, 1)
    event = Finished(job, status, Position("test"), observed=True, read_time=now, end=end, runs=(run,))
    data = msgspec.json.decode(Notification(NoticeType.JOB_FINISHED, event).body_for(endpoint))["data"]
    body = encode_body(_TEST_TYPE, now, data)
    if endpoint.metrics:
        body = with_metrics(body, [], None)
    with closing(open_sender(endpoint)) as sender:
        return sender.deliver(webhook_id(os.urandom(16)), _TEST_TYPE, body)


def _is_this_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
