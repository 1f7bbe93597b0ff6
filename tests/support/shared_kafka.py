"""A site on a Kafka that others run: each command has an account of its own, with the documented rights."""

import tempfile
from contextlib import closing
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.storage.disk_queue import DiskQueue, Queued
from jobledger_schemas import encode
from tests.servers.machine import wait_for
from tests.support.documented_rights import rights_of


class Site:
    def __init__(self, jobledger, kafka, prefix):
        self.jobledger, self.kafka, self.prefix = jobledger, kafka, prefix
        self.group_prefix = f"tenant-{prefix}"
        self.settings = {"state_dir": jobledger.folder / "state", "heartbeat_seconds": 0}
        self._accounts = {}
        # The path of a socket must be short.
        self._sockets = tempfile.TemporaryDirectory()

    def make_topics(self):
        shapes = {"events": 3, "samples": 1, "dead": 2}
        topics = [NewTopic(f"{self.prefix}.{name}", partitions) for name, partitions in shapes.items()]
        for name, made in self.kafka.admin.create_topics(topics).items():
            made.result()
            wait_for(lambda name=name: not self.kafka.admin.list_topics(name).topics[name].error, name)

    def user(self, command):
        """Producers log in with certificates, and the rest with passwords."""
        name = f"{self.prefix}-{command.replace(' ', '-')}"
        return f"CN={name}" if command.startswith("produce") else name

    def account(self, command, *, without=lambda _right: False):
        """Keys of `[kafka]`. The rights are granted when the account is first asked for."""
        if command not in self._accounts:
            user = self.user(command)
            make = self.kafka.certificate_account if user.startswith("CN=") else self.kafka.password_account
            names = {"prefix": self.prefix, "group_prefix": self.group_prefix}
            self._accounts[command] = make(user.removeprefix("CN=")) | names
            self.grant(command, without=without)
        return self._accounts[command]

    def kafka_settings(self, command, **options):
        return KafkaSettings(**self.account(command, **options))

    def grant(self, command, *, without=lambda _right: False):
        for right in rights_of(command):
            if not without(right):
                name = right.name.replace("jobledger", self.prefix if right.kind == "topic" else self.group_prefix)
                self.kafka.grant(self.user(command), right.operation, right.kind, name, prefixed=right.prefixed)

    def run(self, command, *arguments, status=0, **more_kafka):
        self._configure(command, more_kafka)
        return self.jobledger(*command.split(), *arguments, status=status)

    def start(self, command, *arguments, **more_kafka):
        self._configure(command, more_kafka)
        return self.jobledger.start(*command.split(), *arguments)

    def start_node(self, samples, **more_kafka):
        """An agent on a host with no startd, which finds these samples in its disk queue."""
        self.settings["state_dir"].mkdir(exist_ok=True)
        with closing(DiskQueue(self.settings["state_dir"] / "node.queue", 10_000_000)) as queue:
            queue.append([Queued(sample.id.encode(), encode(sample)) for sample in samples])
        self.settings["node"] = {"socket": Path(self._sockets.name, "node.sock"), "startd_address_file": "none"}
        return self.start("produce node", **more_kafka)

    def send(self, command, topic, values, headers=None):
        """As a program of someone's own would, with that command's credentials. Returns each delivery's error."""
        producer, errors = Producer(self.kafka_settings(command).client_properties() | {"log_level": 0}), []
        for value in values:
            producer.produce(
                f"{self.prefix}.{topic}", value, b"key", headers=headers, on_delivery=lambda e, _: errors.append(e)
            )
        assert producer.flush(120) == 0
        return errors

    def assert_no_secret_in(self, *texts):
        assert not any("secret-" in text for text in texts)

    def close(self):
        self.jobledger.close()
        self._sockets.cleanup()

    def _configure(self, command, more_kafka):
        self.jobledger.configure(**self.settings, kafka=self.account(command) | more_kafka)
