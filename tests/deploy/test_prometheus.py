"""A real Prometheus, with the shipped rules and the dashboard's queries, scraping real services on real Kafka."""

import re
import time
from contextlib import closing

from confluent_kafka import Producer

from tests.servers.machine import free_port, wait_for
from tests.servers.prometheus import Prometheus
from tests.support.monitoring import DASHBOARD, PANEL_QUERIES, RULES, hurried_rules, metrics_in
from tests.support.probes import probe, wait_for_fault, wait_until_ready
from tests.support.queue_logs import SCHEDD

LAG = 'jobledger_producer_lag_seconds{job="jobledger-schedd"}'
COMMANDS = {
    "schedd": ("produce", "schedd"),
    "node": ("produce", "node"),
    "consume": ("consume", "--db", "ledger.db"),
    "notify": ("notify",),
}


def scraping(addresses, folder):
    (folder / "alerts.yml").write_text(hurried_rules(seconds_a_minute=2))
    jobs = [
        {"job_name": f"jobledger-{name}", "static_configs": [{"targets": [address]}]}
        for name, address in addresses.items()
    ]
    pace = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    return Prometheus({"global": pace, "rule_files": [folder / "alerts.yml"], "scrape_configs": jobs})


def firing(prometheus):
    return {labels["alertname"].removeprefix("Jobledger") for labels in prometheus.firing()}


def wait_for_alerts(prometheus, condition):
    def holds():
        # They change once a second at most.
        time.sleep(0.5)
        return condition(firing(prometheus))

    wait_for(holds, lambda: f"other alerts than {prometheus.firing()}", 240)


def assert_that_rules_and_panels_find_their_metrics(prometheus):
    (variable,) = (each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query")
    producers = re.fullmatch(r"label_values\((.*), instance\)", variable)[1]
    ((labels, _),) = prometheus.query(producers)
    expressions = [*PANEL_QUERIES, *(rule["expr"] for rule in RULES)]
    served = set(prometheus.ask("label/__name__/values"))
    assert set().union(*map(metrics_in, expressions)) - served == set()
    for query in PANEL_QUERIES:
        filled = query.replace("$__rate_interval", "1m").replace("$producer", labels["instance"])
        wait_for(lambda filled=filled: prometheus.query(filled), f"any result of {filled}", 30)
    health = {rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]}
    assert health == {"ok"}


def test_alerts_fire_and_clear_as_kafka_and_a_producer_go_and_come(jobledger, kafka, prefix, log, receiver, promtool):
    jobledger.configure(
        heartbeat_seconds=1,
        webhooks=[receiver.endpoint()],
        kafka={"bootstrap_servers": kafka.address, "prefix": prefix, "partitions": 2},
        schedd={"queue_log": log.path},
        node={"socket": "node.sock", "startd_address_file": "none"},
    )
    jobledger("setup")
    log.run_through(1)
    addresses = {name: f"127.0.0.1:{free_port()}" for name in COMMANDS}
    services = {name: jobledger.start(*COMMANDS[name], JOBLEDGER_METRICS_LISTEN=addresses[name]) for name in COMMANDS}
    with closing(scraping(addresses, jobledger.folder)) as prometheus:
        for service in services.values():
            wait_until_ready(service)
        wait_for(lambda: prometheus.query("jobledger_scheduler_last_heard_timestamp_seconds"), "a heartbeat")
        wait_for(lambda: prometheus.query(f"{LAG} == 0"), "no lag")
        wait_for_alerts(prometheus, lambda names: not names)

        kafka.stop()
        try:
            log.run_through(2)
            ((_, early),) = wait_for(lambda: prometheus.query(f"{LAG} > 0"), "some lag")
            outage = {"ProducerBehind", "ProducerNotAcknowledged", "ConsumerNotReading"}
            wait_for_alerts(prometheus, lambda names: names >= outage)
            assert prometheus.query(LAG)[0][1] > early
            for service in services.values():
                wait_for_fault(service, "/readyz", "Kafka")
                assert probe(service, "/healthz") == (200, "ok\n")
            assert_that_rules_and_panels_find_their_metrics(prometheus)
            assert "SchedulerSilent" not in firing(prometheus)
        finally:
            kafka.start()
        wait_for(lambda: prometheus.query(f"{LAG} == 0"), "the lag to clear")
        for service in services.values():
            wait_until_ready(service)
        wait_for_alerts(prometheus, lambda names: not names)

        # The new consumer has never met this scheduler, and sets its one message aside as it starts.
        services["schedd"].stop()
        services["consume"].stop()
        stranger = Producer({"bootstrap.servers": kafka.address, "log_level": 0})
        stranger.produce(f"{prefix}.events", b"rubbish")
        assert stranger.flush(60) == 0
        consumer = jobledger.start(*COMMANDS["consume"], JOBLEDGER_METRICS_LISTEN=addresses["consume"])
        wait_for_alerts(prometheus, lambda names: "DeadLetters" in names)
        wait_for_alerts(prometheus, lambda names: names >= {"ProducerDown", "SchedulerSilent"})
        assert consumer.metric("jobledger_scheduler_last_heard_timestamp_seconds", scheduler=SCHEDD) > 0
    assert len(jobledger.export("jobs", "--db", "ledger.db")) == 2
