"""The test message. It looks like a finished job's, but has a type of its own, so that no receiver acts on it."""

import os
import time

import msgspec

from jobledger_consumers.notify.endpoint_worker import courier_of
from jobledger_consumers.notify.notices import Notice, encode_body, webhook_id, with_metrics
from jobledger_consumers.notify.sender import Failure
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_schemas.events import End, Finished, Job, Position, Run, Status
from jobledger_schemas.terms import NoticeType, Outcome, RunEnding, State

_TYPE = "test"


def send_test(endpoint: WebhookSettings) -> Failure | None:
    now = int(time.time())
    job = Job(f"example#1.0#{now - 70}", "htcondor", "example", "1.0", owner="example", submit_time=now - 70)
    run = Run(now - 60, 1, cores=1, gpus=0, ended=RunEnding.EXITED, end_time=now, wall_seconds=60, cpu_seconds=55)
    end = End(Outcome.SUCCEEDED, now, exit_code=0)
    event = Finished(job, Status(State.FINISHED, now, 1), Position("test"), True, now, end, (run,))
    data = msgspec.json.decode(Notice(NoticeType.JOB_FINISHED, event).body_for(endpoint))["data"]
    body = encode_body(_TYPE, now, data)
    courier = courier_of(endpoint)
    try:
        return courier.deliver(
            webhook_id(os.urandom(16)), _TYPE, with_metrics(body, [], None) if endpoint.metrics else body
        )
    finally:
        courier.close()
