"""Takes erased people out of what the outbox keeps: bodies, sample summaries and aliases."""

from datetime import datetime

import msgspec

from jobledger_consumers.ledger.erasure.fields import Renaming
from jobledger_consumers.ledger.erasure.records import Erasures, submitted_at
from jobledger_consumers.ledger.state import SampleSummary


def erased_body(job_id: str, body: bytes, erasures: Erasures) -> bytes:
    if not erasures:
        return body
    document = msgspec.json.decode(body)
    job = document["data"]
    submit_time = int(datetime.fromisoformat(job["submit_time"]).timestamp()) if job.get("submit_time") else None
    erasure = erasures.of(job.get("owner"), submitted_at(job_id, submit_time))
    return msgspec.json.encode(document | {"data": Renaming(erasure, job["owner"]).fields(job)}) if erasure else body


def erased_summary(job_id: str, summary: SampleSummary, erasures: Erasures) -> SampleSummary:
    erasure = erasures.of(summary.owner, submitted_at(job_id, summary.run_start_time))
    return Renaming(erasure, summary.owner).summary(summary) if erasure else summary


def owner_of_alias(owner: str | None, erasures: Erasures) -> str:
    """An edited id has no time to go by. So an erased name is replaced for a later person too, where nobody sees it."""
    erasure = erasures.of(owner)
    return erasure.pseudonym if erasure else owner or ""
