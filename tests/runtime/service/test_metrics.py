"""The times of rare losses, on which alerts rest."""

import time

from prometheus_client import CollectorRegistry, generate_latest

from jobledger_producers.htcondor.node.metrics import NodeMetrics
from jobledger_producers.pipeline.metrics import ProducerMetrics, SourceReading
from jobledger_producers.source import SourceStats


def registry_of(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    return registry


def test_a_loss_has_the_time_at_which_it_was_first_served(monkeypatch):
    stats, node = SourceStats(gaps=1), NodeMetrics()
    of_producer, of_node = registry_of(ProducerMetrics({"log": SourceReading(0, None, stats)})), registry_of(node)

    def times_at(now):
        monkeypatch.setattr(time, "time", lambda: now)
        return (
            of_producer.get_sample_value("jobledger_producer_last_gap_timestamp_seconds", {"source": "log"}),
            of_producer.get_sample_value("jobledger_producer_last_skip_timestamp_seconds", {"source": "log"}),
            of_node.get_sample_value("jobledger_node_last_drop_timestamp_seconds"),
        )

    assert times_at(100) == times_at(200) == (100, 0, 0)
    stats.damaged_lines = node.backlog.dropped = 1
    assert times_at(300) == (100, 300, 300)
    stats.gaps = stats.failed_jobs = node.dropped = 2
    assert times_at(400) == (400, 400, 400)


def test_a_source_whose_name_is_not_utf8_does_not_spoil_the_scrape():
    assert b"udcff" in generate_latest(registry_of(ProducerMetrics({"\udcff": SourceReading(0, None, SourceStats())})))
