"""One Apache Kafka broker, from Apache's own jars."""

import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.servers import machine

VERSION = "4.3.1"
_LIBRARIES = (("org.apache.kafka", "kafka_2.13", VERSION), ("org.slf4j", "slf4j-simple", "1.7.36"))
_SCRAM_LOGIN = "org.apache.kafka.common.security.scram.ScramLoginModule required;"


def _download(target):
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version></dependency>"
        for group, name, version in _LIBRARIES
    )
    target.mkdir()
    (target / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>broker</artifactId>"
        f"<version>1</version><packaging>pom</packaging><dependencies>{dependencies}</dependencies></project>"
    )
    machine.maven(target, "dependency:copy-dependencies", "-DoutputDirectory=libs")


class Kafka:
    def __init__(self):
        libraries = machine.install(f"kafka-{VERSION}", _download) / "libs"
        java = machine.java_home(17) / "bin/java"
        self._java = [java, "-Xmx512m", *machine.JAVA_OPTIONS, "-cp", f"{libraries}/*"]
        self._home = Path(tempfile.mkdtemp(prefix="kafka-", dir=machine.folder("nodes")))
        self._properties = self._home / "server.properties"
        self.address, self.password_address, controller = (f"127.0.0.1:{machine.free_port()}" for _ in range(3))
        listeners = f"PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.password_address}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": _SCRAM_LOGIN,
            "log.dirs": self._home / "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
        }
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        formatting = ["kafka.tools.StorageTool", "format", "-t", "jobledgerTestCluster0A", "-c", self._properties]
        subprocess.run([*self._java, *formatting], check=True, capture_output=True)
        self.start()

    def start(self):
        self._server = machine.ServerProcess([*self._java, "kafka.Kafka", self._properties], self._home / "log")
        self._server.wait_until(lambda: b"Kafka Server started" in self._server.log.read_bytes())

    def stop(self, how=signal.SIGTERM):
        self._server.stop(how)

    def close(self):
        self._server.stop(signal.SIGKILL)
        shutil.rmtree(self._home)
