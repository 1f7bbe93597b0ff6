"""What the consumer and the notifier make of a message, whole or damaged."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from jobledger_consumers.indexer.decoding import TopicDecoder
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas import DecodeError, encode
from jobledger_schemas.events import Ad, Finished, Held, RunEnded, RunStarted, Submitted, Updated
from tests.support import released
from tests.support.arbitrary import arbitrary_event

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
