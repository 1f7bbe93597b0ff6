"""What the consumer and the notifier make of a message, whole or damaged."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from jobledger_consumers.indexer.decoding import TopicDecoder
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.state import new_state
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas import DecodeError, encode
from jobledger_schemas.events import Ad, Finished, Held, RunEnded, RunStarted, Submitted, Updated
from tests.support import captures, released
from tests.support.arbitrary import JOB, arbitrary_event
from tests.support.folding import events_of

KAFKA = KafkaSettings(bootstrap_servers="127.0.0.1:1")
EVENTS = TopicDecoder(KAFKA, KAFKA.events_topic)
SAMPLES = TopicDecoder(KAFKA, KAFKA.samples_topic)


def with_damaged_ad(event):
    return encode(replace(event, ad=Ad({"damage": 1}, {}))).replace(b'{"damage":1}', b'{"damage":1,')


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_the_store_is_given_whole_events(random):
    event = arbitrary_event(random)
    assert EVENTS.decode_for_store(encode(event)) == event


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_an_ad_is_left_unread_only_if_the_state_comes_out_the_same(random):
    end = next(each for each in iter(lambda: arbitrary_event(random), None) if isinstance(each, Finished))
    for event in (arbitrary_event(random) for _ in range(5)):
        if hasattr(event, "ad"):
            event = replace(event, ad=Ad({"a": "earlier"}, {}))
        whole, spared = new_state(JOB.id), new_state(JOB.id)
        for state, earlier in ((whole, event), (spared, EVENTS.decode_for_store(encode(event), end))):
            merge(state, earlier, ["a"])
            merge(state, end, ["a"])
        assert spared == whole


def test_the_end_of_a_job_spares_all_its_ads_but_those_of_its_earlier_runs():
    events = events_of(captures.queue_log("reruns"))
    end = next(each for each in events if isinstance(each, Finished) and len(each.runs) == 2)
    earlier = [each for each in events[: events.index(end)] if each.job.id == end.job.id]
    decoded = [EVENTS.decode_for_store(encode(each), end) for each in earlier]
    (with_ad,) = [each for each in decoded if getattr(each, "ad", None)]
    assert (type(with_ad), with_ad.run.start_time) == (RunEnded, end.runs[0].start_time)
    other = replace(earlier[0], job=replace(end.job, id=JOB.id))
    assert EVENTS.decode_for_store(encode(other), end).ad


@pytest.mark.parametrize("event_class", [RunStarted, RunEnded, Held])
def test_a_damaged_ad_that_no_record_keeps_is_dropped(event_class):
    event = released.filled(event_class)
    assert EVENTS.decode_for_store(with_damaged_ad(event)) == replace(event, ad=None)
    with pytest.raises(DecodeError):
        EVENTS.decode(with_damaged_ad(event))


@pytest.mark.parametrize("event_class", [Submitted, Updated, Finished])
def test_a_damaged_ad_that_a_record_keeps_is_refused_and_the_rest_is_salvaged(event_class):
    event = released.filled(event_class)
    with pytest.raises(DecodeError):
        EVENTS.decode_for_store(with_damaged_ad(event))
    salvaged = EVENTS.salvage(with_damaged_ad(event))
    assert "ad_truncated" in salvaged.job.flags
    assert replace(salvaged, job=event.job) == replace(event, ad=None)


def test_a_cut_message_cannot_be_salvaged():
    assert EVENTS.salvage(encode(released.filled(Finished))[:-5]) is None


@pytest.mark.parametrize("event_class", [RunEnded, Finished])
def test_no_job_event_is_taken_from_the_samples_topic(event_class):
    event = released.filled(event_class)
    for message in (encode(event), with_damaged_ad(event)):
        with pytest.raises(DecodeError):
            SAMPLES.decode_for_store(message)
        assert SAMPLES.salvage(message) is None
