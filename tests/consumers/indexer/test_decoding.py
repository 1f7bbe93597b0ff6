"""What the consumer leaves unread must be only what the fold would drop."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from jobledger_consumers.indexer.decoding import TopicDecoder
from jobledger_consumers.indexer.framings import Framings
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas import DecodeError, encode
from jobledger_schemas.events import Finished, RunEnded, Submitted
from tests.support.arbitrary import arbitrary_event
from tests.support.folding import events_of, states_of

KAFKA = KafkaSettings(bootstrap_servers="127.0.0.1:1")


def for_the_fold(values):
    return TopicDecoder(KAFKA, KAFKA.events_topic, Framings(KAFKA)).for_the_fold(values)


def whole_life(log):
    log.start(job := log.submit(1), 5)
    log.complete(job, 9)
    return events_of(log.path)


@settings(max_examples=300)
@given(st.randoms(use_true_random=True), st.integers(1, 8))
def test_the_state_is_that_of_the_whole_events(random, count):
    events = [arbitrary_event(random) for _ in range(count)]
    # Messages without a key come together, whichever jobs they are of.
    events = [replace(each, job=replace(each.job, id=random.choice("aab") + "#1.0#1")) for each in events]
    assert states_of(for_the_fold(list(map(encode, events)))) == states_of(events)


def test_only_the_ads_of_ends_are_read(log):
    events = for_the_fold(list(map(encode, whole_life(log))))
    assert [type(event) for event in events if event.ad] == [RunEnded, Finished]


def test_a_damaged_end_does_not_cost_the_job_its_earlier_ad(log):
    *earlier, end = map(encode, whole_life(log))
    *events, error = for_the_fold([*earlier, end[:-5]])
    assert isinstance(error, DecodeError)
    assert [type(event) for event in events if event.ad] == [Submitted, RunEnded]
