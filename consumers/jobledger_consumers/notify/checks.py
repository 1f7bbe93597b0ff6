"""What `doctor` checks of the webhooks and their outbox. No endpoint hears of it."""

import ipaddress
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from jobledger_consumers.notify.endpoint_worker import courier_of
from jobledger_consumers.notify.outbox import OUTBOX
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.sqlite.checks import check_format, has_content, peek
from jobledger_runtime.checks.findings import Finding, Level, fine, problem, skipped, warning

_BACKLOGS = """
    SELECT endpoint, count(due), count(due) FILTER (WHERE attempts > 0), count(*) - count(due),
           (SELECT problem FROM notices WHERE endpoint = each.endpoint AND problem IS NOT NULL ORDER BY number DESC)
    FROM notices AS each GROUP BY endpoint
"""


def check_webhook(endpoint: WebhookSettings) -> Iterator[Finding]:
    # It reads the secrets and the authorities, and finds the program, but connects only to deliver.
    courier_of(endpoint).close()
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
    """Against what these settings make producers send. Producers elsewhere may have other settings."""
    for place, unlisted in endpoint.unmet_wishes(labels, variables).items():
        cause = f"The webhook {endpoint.name} asks for {', '.join(unlisted)}, which these settings give to no job"
        if own_producers:
            yield problem(cause, f"Add it to {place}.")
        else:
            yield warning(cause, f"Add it to {place}, here and for the producers.")


def check_outbox(path: Path, endpoints: Sequence[WebhookSettings]) -> Iterator[Finding]:
    yield from (of_format := list(check_format(path, OUTBOX)))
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
            yield warning(cause, "Mend the endpoint; `jobledger webhooks test` tries it.")
        if given_up:
            cause = f"Notices for {name} that are given up: {given_up:,} ({reason})"
            yield warning(cause, f"Mend the endpoint, and run `jobledger webhooks resend {name}`.")
        if not (failing or given_up):
            yield fine(f"Notices that wait for {name}, none of which has failed: {waiting:,}")
    if not backlogs:
        yield fine("No notice waits in the outbox")


def _is_this_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
