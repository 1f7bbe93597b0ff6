"""One Apache Kafka broker, from Apache's own jars."""

import secrets
import shutil
import signal
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.servers import machine
from tests.support.certificates import Authority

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
    """At `address` anyone may do anything. At the others, an account may do only what it is granted."""

    def __init__(self, password_host="127.0.0.1"):
        """`password_host` is where the clients of `password_address` find this machine."""
        libraries = machine.install(f"kafka-{VERSION}", _download) / "libs"
        java = machine.java_home(17) / "bin/java"
        self._java = [java, "-Xmx512m", *machine.JAVA_OPTIONS, "-cp", f"{libraries}/*"]
        self._home = Path(tempfile.mkdtemp(prefix="kafka-", dir=machine.folder("nodes")))
        self._properties = self._home / "server.properties"
        addresses = {
            protocol: f"127.0.0.1:{machine.free_port()}"
            for protocol in ("PLAINTEXT", "SASL_PLAINTEXT", "SASL_SSL", "SSL")
        }
        self.address, self.password_address, self.tls_password_address, self.certificate_address = addresses.values()
        controller = f"127.0.0.1:{machine.free_port()}"
        listeners = ",".join(f"{protocol}://{address}" for protocol, address in addresses.items())
        self.authority = Authority(self._home)
        certificate, key = self.authority.issue("broker")
        (self._home / "broker.pem").write_bytes(key.read_bytes() + certificate.read_bytes())
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners.replace(
                "SASL_PLAINTEXT://127.0.0.1", f"SASL_PLAINTEXT://{password_host}"
            ),
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT," + ",".join(f"{n}:{n}" for n in addresses),
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": _SCRAM_LOGIN,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": _SCRAM_LOGIN,
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._home / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.ca_file,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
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

    @cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def password_account(self, name):
        """A new account, with no rights: the `[kafka]` keys that log in as User:<name> by SCRAM over TLS."""
        password = f"secret-{secrets.token_hex(8)}"
        self.set_password(name, password)
        properties = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.authority.ca_file),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": name,
            "sasl.password": password,
        }
        return {"bootstrap_servers": self.tls_password_address, "properties": properties}

    def certificate_account(self, name):
        """The same for User:CN=<name>, by a client certificate."""
        certificate, key = self.authority.issue(name)
        properties = {
            "security.protocol": "SSL",
            "ssl.ca.location": str(self.authority.ca_file),
            "ssl.certificate.location": str(certificate),
            "ssl.key.location": str(key),
        }
        return {"bootstrap_servers": self.certificate_address, "properties": properties}

    def set_password(self, name, password):
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        change = UserScramCredentialUpsertion(name, scram, password.encode())
        self.admin.alter_user_scram_credentials([change])[name].result()
        described = self.admin.describe_user_scram_credentials
        machine.wait_for(lambda: not described([name])[name].exception(), "the broker to learn of the account")

    def grant(self, user, operation, kind, name, *, prefixed=False):
        """Such as `grant("alice", "Write", "topic", "jobledger.events")`. In force on return."""
        parts = (
            ResourceType[kind.upper()],
            name,
            ResourcePatternType.PREFIXED if prefixed else ResourcePatternType.LITERAL,
            f"User:{user}",
            "*",
            AclOperation[operation.upper()],
            AclPermissionType.ALLOW,
        )
        (created,) = self.admin.create_acls([AclBinding(*parts)]).values()
        created.result()
        machine.wait_for(lambda: self.admin.describe_acls(AclBindingFilter(*parts)).result(), "the broker's new ACL")

    def revoke_all(self, user):
        anything = (ResourceType.ANY, None, ResourcePatternType.ANY, f"User:{user}", None)
        theirs = AclBindingFilter(*anything, AclOperation.ANY, AclPermissionType.ANY)
        self.admin.delete_acls([theirs])[theirs].result()
        machine.wait_for(lambda: not self.admin.describe_acls(theirs).result(), "the broker to forget the ACLs")

    def close(self):
        self._server.stop(signal.SIGKILL)
        shutil.rmtree(self._home)
