"""TLS, passwords and client certificates, on the real broker."""

import re
import shutil
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from jobledger.settings.loading import read_settings
from jobledger.settings.sections import Settings
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Subscriber
from jobledger_runtime.kafka.topics import Topics
from tests.servers.machine import free_port, program, wait_for
from tests.support.certificates import Authority
from tests.support.documented_rights import PAGE
from tests.support.pipeline import messages_in


def changed(account, properties, address=None):
    kept = {name: str(value) for name, value in (account["properties"] | properties).items() if value is not None}
    return KafkaSettings(**account | {"properties": kept} | ({"bootstrap_servers": address} if address else {}))


def test_the_documented_logins_work_with_files_beside_the_settings(site, tmp_path):
    by_password, by_certificate = (site.account(name)["properties"] for name in ("ingest", "produce schedd"))
    (tmp_path / "kafka-password").write_text(by_password["sasl.password"] + "\r\n")
    for name, key in (("ca.pem", "ca"), ("client.pem", "certificate"), ("client.key", "key")):
        shutil.copy(by_certificate[f"ssl.{key}.location"], tmp_path / f"kafka-{name}")
    examples = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)[:2]
    encrypt = ["pkey", "-in", "kafka-client.key", "-aes256", "-passout", "pass:sesame", "-out", "locked.key"]
    subprocess.run([program("openssl", "openssl"), *encrypt], cwd=tmp_path, check=True)
    (tmp_path / "passphrase").write_text("sesame\n")
    examples.append(examples[1].replace("kafka-client.key", "locked.key") + '"ssl.key.password_file" = "passphrase"')
    for example in examples:
        is_sasl = "sasl.username" in tomllib.loads(example)["kafka"]["properties"]
        address = site.kafka.tls_password_address if is_sasl else site.kafka.certificate_address
        (tmp_path / "site.toml").write_text(example.replace("jobledger-producer", site.user("ingest")))
        kafka = read_settings(Settings, tmp_path / "site.toml", {"JOBLEDGER_KAFKA_BOOTSTRAP_SERVERS": address}).kafka
        assert Topics(kafka).end_offsets(f"{site.prefix}.events") == {0: 0, 1: 0, 2: 0}


def test_each_mistake_is_named_with_its_remedy(site, tmp_path):
    password, certificate, kafka = site.account("ingest"), site.account("produce schedd"), site.kafka
    other = Authority(tmp_path)
    own_certificate = ("ssl.certificate.location", "ssl.key.location")
    by_name = kafka.tls_password_address.replace("127.0.0.1", "localhost")
    mistakes = [
        (changed(password, {"sasl.password": "secret-but-wrong"}), "Check the credentials .* sasl.password"),
        (changed(password, {"ssl.ca.location": other.ca_file}), "verify failed.* Set ssl.ca.location"),
        (changed(password, {"broker.address.family": "v4"}, by_name), "name the broker .* as that certificate does"),
        (changed(password, {"sasl.mechanism": "PLAIN"}), "SCRAM-SHA-512.* Set sasl.mechanism"),
        (changed(password, {}, kafka.address), "security.protocol"),
        (changed(password, {"security.protocol": "PLAINTEXT"}), "security.protocol"),
        (changed(certificate, dict.fromkeys(own_certificate)), "wants a client certificate"),
        (changed(certificate, dict(zip(own_certificate, other.issue("x"), strict=True))), "wants a client certificate"),
    ]
    topic = f"{site.prefix}.events"
    for settings, remedy in mistakes:
        publisher = Publisher(settings, topic)
        publisher.publish(b"key", b"value")
        with closing(Subscriber(settings, topic, "none")) as subscriber:
            for client, step in ((publisher, publisher.poll), (subscriber, subscriber.wait)):
                wait_for(lambda c=client, s=step, r=remedy: s(0.05) or re.search(r, str(c.problem)), remedy)
                site.assert_no_secret_in(str(client.problem))
        assert publisher.acknowledged == 0
        # Or it would knock at the broker for the rest of the session.
        publisher._producer.purge()
        publisher._producer.close()
    assert not messages_in(kafka, topic)


def test_a_wrong_password_stops_a_command_and_a_service_waits_until_it_is_right(site, log):
    site.settings["schedd"] = {"queue_log": log.path}
    log.run_through(1)
    account = site.account("ingest")
    wrong = account | {"properties": account["properties"] | {"sasl.password": "secret-to-come"}}
    producer = site.start("produce schedd", **wrong)
    reader = site.account("consume")
    reader = reader | {"properties": reader["properties"] | {"sasl.password": "secret-to-come"}}
    consumer = site.start("consume", "--db", "ledger.db", **reader)
    (line,) = site.run("ingest", log.path, status=1, **wrong).stderr.splitlines()
    assert "Check the credentials" in line
    waiting = {producer: "jobledger_producer_waiting", consumer: "jobledger_consumer_waiting"}
    for service, metric in waiting.items():
        service.wait_for_log("Check the credentials")
        service.wait_for_metric(metric, lambda value: value == 1)
    for command in ("ingest", "consume"):
        site.kafka.set_password(site.user(command), "secret-to-come")
    producer.wait_for_log("No longer waiting")
    producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
    sent = producer.metric("jobledger_producer_events_sent_total")
    assert len(messages_in(site.kafka, f"{site.prefix}.events")) == sent > 0
    consumer.wait_for_metric("jobledger_store_events_total", lambda count: count == sent)
    for service, metric in waiting.items():
        service.wait_for_metric(metric, lambda value: value == 0)
    site.assert_no_secret_in(line, producer.log, consumer.log)


def test_settings_that_cannot_work_are_refused_at_once_and_show_no_secret(tmp_path):
    authority = Authority(tmp_path)
    (certificate, key), (_, other_key) = authority.issue("one"), authority.issue("other")
    files = {"ssl.certificate.location": certificate, "ssl.key.location": key}
    account = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "properties": {"security.protocol": "SSL"} | files}
    for properties, remedy in (
        ({"ssl.ca.location": tmp_path / "none"}, "Cannot read the file that ssl.ca.location names"),
        ({"ssl.key.location": "secret-pasted"}, "Cannot read the file that ssl.key.location names"),
        ({"ssl.key.location": other_key}, "the key of that very certificate"),
        ({"ssl.key.location": None, "ssl.key.pem": "secret-rubbish"}, "the key of that very certificate"),
        ({"sasl.password_file": Path("/none")}, "Cannot read sasl.password_file"),
        ({"sasl.jaas.config": 'password="secret-in-java"'}, "JAAS"),
        ({"sasl.pasword": "secret-misspelt"}, "sasl.pasword"),
    ):
        with pytest.raises(SettingsError, match=remedy) as refusal:
            Topics(changed(account, properties))
        assert "secret-" not in str(refusal.value)
