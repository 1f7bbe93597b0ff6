"""The single variables that a site lists, and nothing else of a job's environment."""

import msgspec
import pytest

from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.history.source import HistorySource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas.events import Finished
from tests.support import captures
from tests.support.folding import events_of, read_all, source_of
from tests.support.queue_logs import text

LISTED = ("RUN", "SITE")


def final_ad(events):
    (end,) = (event for event in events if isinstance(event, Finished))
    return end.ad


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("Environment", "RUN=7 T=CANARYTOKEN SITE=", {"RUN": "7", "SITE": ""}),
        ("Environment", "T='CANARYTOKEN RUN=1' 'RUN=it''s \"a\"; b=c'", {"RUN": 'it\'s "a"; b=c'}),
        ("Environment", "run=CANARYTOKEN RUN_KEY=CANARYTOKEN MY_RUN=CANARYTOKEN SITE", {}),
        ("Environment", "RUN=CANARYTOKEN RUN=C:\\new", {"RUN": "C:\\new"}),
        ("Environment", "RUN='1 T=CANARYTOKEN", {}),
        ("Environment", "SITE=https://me:CANARYTOKEN@host/", {"SITE": "https://...@host/"}),
        pytest.param("Environment", f"T={'x' * 200_000} RUN={'y' * 5000}", {"RUN": "y" * 1024}, id="long"),
        ("Env", "T=CANARYTOKEN RUN=1;RUN=it's a b; SITE=x", {"RUN": "it's a b", "SITE": "x"}),
        ("env", "RUN=a|b|T=CANARYTOKEN", {"RUN": "a|b"}),
    ],
)
def test_from_the_log_and_from_history(log, name, value, expected):
    job = log.submit(1, **{name: text(value)})
    log.start(job, 10)
    source = source_of(log.path, environment=LISTED)
    events, checkpoint = read_all(source), source.checkpoint()
    kept = repr([ad.merged() for ad in source._mirrored()]) + repr(source._attributes.remembered)
    log.complete(job, 20)
    events += read_all(source)
    past = read_all(HistorySource([log.history], None, (), AttributeSettings(environment=LISTED)))
    assert [event.ad.environment for event in (*events, *past) if getattr(event, "ad", None)] == [expected] * 4
    assert name not in final_ad(events).attributes
    assert not final_ad(events).truncated
    captures.assert_no_canary(msgspec.json.encode(events + past) + checkpoint + kept.encode())


@pytest.mark.parametrize(("edit", "expected"), [(text("RUN=2"), {"RUN": "2"}), (text("A=1"), {}), (None, {})])
def test_an_edit_replaces_them(log, edit, expected):
    job = log.submit(1, Environment=text("RUN=1"))
    log.set(job, Environment=edit)
    log.start(job, 10)
    log.complete(job, 20)
    assert final_ad(events_of(log.path, environment=LISTED)).environment == expected


def test_none_unless_listed_and_none_in_records(log):
    log.run_through(1, Environment=text("RUN=seventeen"), Copy="Environment")
    assert final_ad(events_of(log.path)).environment == {}
    assert "seventeen" not in repr(log.records(environment=LISTED, labels=("Copy", "Environment")))


def test_from_an_event_log_that_is_told_to_show_the_environment(tmp_path):
    (path := tmp_path / "my.log").write_text(
        "000 (001.000.000) 2026-03-02 10:00:00 Job submitted from host: <127.0.0.1:9618>\n...\n"
        "028 (001.000.000) 2026-03-02 10:00:00 Job ad information event triggered.\n"
        'Environment = "RUN=7 T=CANARYTOKEN"\nTriggerEventTypeNumber = 0\n...\n'
        "009 (001.000.000) 2026-03-02 10:00:09 Job was aborted.\n\tvia condor_rm\n...\n"
    )
    source = EventLogSource(path, None, (), AttributeSettings(environment=LISTED))
    events = read_all(source)
    assert (final_ad(events).environment, final_ad(events).attributes) == ({"RUN": "7"}, {})
    captures.assert_no_canary(msgspec.json.encode(events) + source.checkpoint())


@pytest.mark.parametrize("names", [("RUN_*",), ("A=B",), ("",), tuple(f"V{number}" for number in range(33))])
def test_only_a_few_exact_names_can_be_listed(names):
    with pytest.raises(ValueError, match="environment"):
        AttributeSettings(environment=names)
