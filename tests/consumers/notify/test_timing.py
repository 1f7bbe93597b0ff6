"""The rules that depend on the clock, which the tests own here."""

from contextlib import closing

import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from jobledger_consumers.notify import intake
from jobledger_consumers.notify.checks import send_test_message
from jobledger_consumers.notify.endpoint_worker import Backoff, after_failure
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.notices import notice_of, webhook_id
from jobledger_consumers.notify.outbox import Choice, Outbox, OutboxEntry
from jobledger_consumers.notify.senders import DeliveryFailure
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_producers.pipeline import follow
from jobledger_runtime.storage.state_files import StateFile
from jobledger_schemas.events import Finished
from tests.support import captures
from tests.support.folding import events_of, history_events, source_of
from tests.support.queue_logs import T0
from tests.support.samples import watch

DAY = 86_400
ENTRY = OutboxEntry(1, "portal", b"", "job.finished", "", None, 0, 0, 0, None, None, b"")


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        at = 0

    monkeypatch.setattr("time.time", lambda: T0 + Clock.at)
    return Clock


@pytest.fixture
def outbox(tmp_path):
    with closing(Outbox(tmp_path / "outbox", create=True)) as opened:
        yield opened


def intake_of(outbox, at, name="portal", **settings):
    outbox.register([name], T0 + at)
    endpoint = WebhookSettings(name, "http://127.0.0.1:1/", **settings)
    return intake.Intake(outbox, [endpoint], NotifyMetrics(CollectorRegistry(), []), lambda: None)


def news_of(log):
    return [replace(event, news=True) for event in events_of(log.path)]


class ListSink(list):
    send = list.extend
    sent = acknowledged = property(len)


def ends_in_the_news(log, saved):
    feed, sink = follow.CheckpointedSource(source_of(log.path, history=log.history), saved, 0), ListSink()
    while feed.read_into(sink):
        pass
    feed.take_checkpoint(sink, now=True)
    feed.save_if_acknowledged(sink)
    return sorted({event.job.job_id for event in sink if isinstance(event, Finished) and event.news})


@pytest.mark.parametrize("log_is_kept", [True, False])
def test_what_ends_in_an_outage_of_weeks_is_news_and_older_history_is_not(log, tmp_path, clock, log_is_kept):
    def end_on(day):
        job = log.submit(day, day * DAY - 20)
        log.start(job, day * DAY - 10)
        log.complete(job, day * DAY)

    saved = StateFile(tmp_path / "state/checkpoint")
    for ended, look, news in (([1], 2, []), ([3], 6, ["3.0"])):
        end_on(*ended)
        clock.at = look * DAY
        assert ends_in_the_news(log, saved) == news
    for day in (7, 8):
        end_on(day)
        log.compact(keep=log_is_kept)
    clock.at = 20 * DAY
    assert ends_in_the_news(log, saved) == ["7.0", "8.0"]


def test_the_first_start_is_remembered_though_nothing_was_acknowledged(log, tmp_path, clock):
    saved = StateFile(tmp_path / "state/checkpoint")
    follow.CheckpointedSource(source_of(log.path), saved, 0).save_if_acknowledged(ListSink())
    log.run_through(1)
    clock.at = 3 * DAY
    assert ends_in_the_news(log, saved) == ["1.0"]


def test_ids_are_those_that_receivers_have_stored(log):
    log.run_through(1)
    notices = filter(None, map(notice_of, events_of(log.path)))
    assert {notice.type: webhook_id(notice.key) for notice in notices} == {
        "job.submitted": "msg_36a127d1a6148a4af371158e09feedc3",
        "run.ended": "msg_31b469a6a3118cc2d4cb7739e95cd6cc",
        "job.finished": "msg_902ad0bae859cf6c6e613a5d50b7a84c",
    }


@pytest.mark.parametrize("name", captures.NAMES)
def test_an_end_has_one_id_whichever_source_tells_of_it(name):
    def ids(events):
        return {each.job.id: notice_of(each).key for each in events if isinstance(each, Finished)}

    assert ids(history_events(*captures.history(name))) == ids(events_of(captures.queue_log(name)))


def test_a_new_endpoint_is_not_told_the_weeks_that_the_topic_holds(log, outbox, clock):
    log.run_through(1)
    clock.at = DAY
    intake_of(outbox, 0, "old")
    intake_of(outbox, DAY, "new").take(news_of(log))
    intake_of(outbox, DAY, "old").take(news_of(log))
    assert [entry.endpoint for entry in outbox.entries(Choice(all=True))] == ["old"]


def test_a_replay_repeats_nothing_before_or_after_the_id_is_forgotten(log, outbox, clock, tmp_path):
    log.run_through(1)
    clock.at = 200
    taking, events = intake_of(outbox, 0), news_of(log)
    key = int.from_bytes(notice_of(events[-1]).key[:2]) // 16
    for day in (0, 14, 16):
        clock.at = 200 + day * DAY
        outbox.forget_old(T0 + clock.at, key)
        taking.forget_old()
        taking.take(events)
    assert outbox.backlogs()["portal"].waiting == 1
    assert outbox.earliest_times()["portal"] > T0 + DAY


@pytest.mark.parametrize(("samples_come", "nodes_start"), [("before", 10), ("after", 10), ("after", 11), ("never", 10)])
def test_a_notice_waits_for_the_last_sample_but_not_for_ever(log, outbox, clock, samples_come, nodes_start):
    log.run_through(1)
    clock.at = 110
    taking, (*earlier, last) = intake_of(outbox, 0, metrics=True), watch("1.0", nodes_start, [1.0, 2.0, 3.0])
    taking.take([*earlier, *([last] if samples_come == "before" else [])])
    taking.take(news_of(log))
    clock.at = 112
    taking.take([last] if samples_come == "after" else [])
    (entry,) = outbox.entries(Choice(all=True))
    assert entry.due - T0 == {"before": 110, "after": 112, "never": 120}[samples_come]


def test_retries_back_off_and_last_for_days():
    entry, waits = ENTRY._replace(due=1.0), []
    while (now := entry.due) is not None:
        entry = after_failure(entry, DeliveryFailure("refused"), now, retry_days=3)
        waits += [entry.due - now] if entry.due else []
    assert all(2**number <= wait <= 1.25 * 2**number for number, wait in enumerate(waits[:10]))
    assert max(waits) <= 750
    assert 3 * DAY <= sum(waits) <= 3 * DAY + 750


def test_only_an_outage_slows_retries_and_it_never_slows_new_notices():
    backoff = Backoff(40)
    for number in range(500):
        backoff.note_failure(ENTRY._replace(number=number), DeliveryFailure("404"), 0)
    assert (backoff.max_in_flight(0), backoff.max_retries_in_flight(0)) == (60, 20)
    for number in range(500):
        backoff.note_failure(ENTRY._replace(number=number, attempts=1), DeliveryFailure("refused", is_outage=True), 0)
    assert (backoff.max_in_flight(0), backoff.max_retries_in_flight(0), backoff.max_retries_in_flight(1)) == (40, 0, 1)
    backoff.note_success()
    assert backoff.max_retries_in_flight(1) == 20


@pytest.mark.parametrize(
    ("numbers", "attempts", "is_rate_limit", "pauses"),
    [((1, 2), 0, False, True), ((1, 2), 3, True, True), ((1, 2), 3, False, False), ((1, 1), 3, True, False)],
)
def test_retry_after_pauses_the_endpoint_if_it_is_about_the_endpoint(numbers, attempts, is_rate_limit, pauses):
    backoff, failure = Backoff(40), DeliveryFailure("", retry_after=60, is_rate_limit=is_rate_limit)
    for number in numbers:
        backoff.note_failure(ENTRY._replace(number=number, attempts=attempts), failure, 0)
    assert (backoff.max_in_flight(59) == 0, backoff.max_in_flight(60) == 0) == (pauses, False)


def test_each_endpoint_hears_of_a_job_though_another_process_has_told_its_own(log, outbox, clock):
    log.run_through(1)
    clock.at = 200
    for name in ("first", "second"):
        intake_of(outbox, 0, name).take(news_of(log))
    assert [entry.endpoint for entry in outbox.entries(Choice(all=True))] == ["first", "second"]


def test_an_error_page_that_repeats_a_token_is_not_quoted_with_it(receiver):
    receiver.answer = lambda request: (404, {}, f"Cannot POST {request.path} as {request.headers['authorization']}")
    endpoint = receiver.endpoint(headers={"Authorization": "Bearer open-sesame"})
    failure = send_test_message(WebhookSettings(**endpoint | {"url": f"{endpoint['url']}/hunter2hunter2"}))
    assert failure.problem == "it answered 404: Cannot POST /portal/... as Bearer ..."
