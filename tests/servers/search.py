"""One node of Elasticsearch (Elastic's own minimal build) or of OpenSearch."""

import hashlib
import json
import os
import pwd
import re
import shutil
import signal
import ssl
import subprocess
import tempfile
import urllib.error
import urllib.request
import zipfile
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.servers import machine

PRIVILEGES_PAGE = Path(__file__).parents[2] / "docs/reference/search-privileges.md"


def documented_roles():
    return yaml.safe_load(re.search(r"```yaml\n(.*?)```", PRIVILEGES_PAGE.read_text(), re.DOTALL)[1])


def _roles_and_users():
    """A user for each documented role, and `<role>-<privilege>` for that role without that privilege."""
    roles = documented_roles()
    # Each test has a longer prefix.
    roles["jobledger_notifier"]["indices"][0]["names"] = ["jobledger-*-billing-*"]
    for name, role in list(roles.items()):
        for rights in role.get("indices", ()):
            for lacking in rights["privileges"]:
                rest = [each for each in rights["privileges"] if each != lacking]
                roles[f"{name}-{lacking}"] = {"indices": [rights | {"privileges": rest}] if rest else []}
    kinds = ("jobs", "runs", "samples", "gaps", "schedulers", "readings", "checkpoints")
    writer = roles["jobledger_writer"]["indices"][0]
    roles["without_billing"] = {"indices": [writer | {"names": [f"jobledger-*-{kind}-*" for kind in kinds]}]}
    users = {"admin": ["superuser"], "tenant": ["jobledger_writer"]} | {name: [name] for name in roles}
    users["jobledger_templates"].append("jobledger_setup")
    return roles, users


def _hashed(password):
    """As the server's own tool would, which takes seconds for each user."""
    salt = os.urandom(32)
    key = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, 1000, 32)
    return f"{{PBKDF2}}1000${b64encode(salt).decode()}${b64encode(key).decode()}"


def elasticsearch(version, *, secure=False):
    node = _elasticsearch_node(version)
    if secure:
        node.settings["xpack.security.enabled"] = True
        node.require_tls_and_passwords()
    node.start()
    return node


def _elasticsearch_node(version):
    def download(target):
        artifact = f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{version}:zip"
        machine.maven(target, "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={target}")
        with zipfile.ZipFile(target / f"elasticsearch-{version}.zip") as archive:
            archive.extractall(target)
        for script in target.glob("*/bin/*"):
            script.chmod(0o755)

    distribution = machine.install(f"elasticsearch-{version}", download) / f"elasticsearch-{version}"
    node = SearchServer("elasticsearch", "ES", distribution, machine.java_home(17 if version < "9" else 21))
    node.settings |= {"xpack.security.autoconfiguration.enabled": False, "xpack.security.enabled": False}
    return node


def opensearch(version):
    environment = machine.from_conda_forge(f"opensearch-{version}", f"opensearch={version}")
    node = SearchServer("opensearch", "OPENSEARCH", environment / "libexec/opensearch", environment / "lib/jvm")
    # This build does not start with them.
    for module in ("ingest-geoip", "repository-url", "transport-grpc"):
        shutil.rmtree(node.home / "modules" / module)
    node.start()
    return node


class SearchClient:
    def __init__(self, url):
        self.url, self.ca_file = url, None

    def ask(self, method, path, body=None):
        """As an admin would, with none of the product's code."""
        headers = {"content-type": "application/json"}
        if self.ca_file:
            headers["authorization"] = "Basic " + b64encode(b"admin:admin-secret").decode()
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        tls = (
            [urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca_file))]
            if self.ca_file
            else []
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), *tls).open(request, timeout=60) as answer:
            return json.load(answer)

    def search(self, indices, **body):
        return self.ask("POST", f"/{indices}/_search?allow_partial_search_results=false", {"size": 1000} | body)

    def documents(self, indices, **body):
        return [hit["_source"] for hit in self._hits(indices, **body)["hits"]]

    def count(self, indices, **body):
        return self._hits(indices, size=0, track_total_hits=True, **body)["total"]["value"]

    def _hits(self, indices, **body):
        def answer():
            try:
                return self.search(indices, **body)
            except urllib.error.HTTPError as error:
                # 503 while a new index's shard is starting.
                if error.code != 503:
                    raise

        return machine.wait_for(answer, "the shards")["hits"]

    def drop_indices(self, prefix):
        for index in self.ask("GET", f"/_resolve/index/{prefix}-*?expand_wildcards=open,closed")["indices"]:
            self.ask("DELETE", f"/{index['name']}")


class SearchServer(SearchClient):
    def __init__(self, product, variable_prefix, distribution, java_home):
        self._product = product
        self.home = Path(tempfile.mkdtemp(prefix=f"{product}-", dir=machine.folder("nodes")))
        shutil.copytree(distribution, self.home, dirs_exist_ok=True)
        for name in ("tmp", "plugins", "logs"):
            (self.home / name).mkdir(exist_ok=True)
        self._environment = {
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            f"{variable_prefix}_JAVA_HOME": str(java_home),
            f"{variable_prefix}_TMPDIR": str(self.home / "tmp"),
            f"{variable_prefix}_JAVA_OPTS": " ".join(["-Xms1g", "-Xmx1g", *machine.JAVA_OPTIONS]),
            # Elasticsearch's launcher.
            "CLI_JAVA_OPTS": " ".join(machine.LIGHT_JAVA),
        }
        port = machine.free_port()
        super().__init__(f"http://127.0.0.1:{port}")
        self.settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": 0,
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }

    def require_tls_and_passwords(self):
        config = self.home / "config"
        self.url, self.ca_file = self.url.replace("http:", "https:"), config / "ca.crt"
        make = [machine.program("openssl", "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "30"]
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
        for name, extras in (
            ("ca", ["-addext", "keyUsage=critical,keyCertSign"]),
            ("node", [*signed, "-addext", "basicConstraints=CA:false"]),
        ):
            files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
            subprocess.run([*make, *files, *extras], cwd=config, check=True, capture_output=True)
        roles, users = _roles_and_users()
        # Through JSON, because the server takes a YAML alias for a plain word.
        (config / "roles.yml").write_text(yaml.safe_dump(json.loads(json.dumps(roles))))
        # Each has the password <name>-secret.
        (config / "users").write_text("".join(f"{user}:{_hashed(f'{user}-secret')}\n" for user in users))
        members = {role: [user for user in users if role in users[user]] for role in ("superuser", *roles)}
        (config / "users_roles").write_text("".join(f"{role}:{','.join(names)}\n" for role, names in members.items()))
        self.settings["xpack.security.http.ssl"] = {"enabled": True, "certificate": "node.crt", "key": "node.key"}

    def start(self):
        lines = (f"{name}: {json.dumps(value)}\n" for name, value in self.settings.items())
        (self.home / "config" / f"{self._product}.yml").write_text("".join(lines))
        account = {}
        if machine.IS_ROOT:
            # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            subprocess.run(["chown", "-R", f"{nobody.pw_uid}:{nobody.pw_gid}", self.home], check=True)
        command, log = [self.home / "bin" / self._product], self.home / "logs/console.log"
        self._server = machine.ServerProcess(command, log, env=self._environment, cwd=self.home, **account)
        self._server.wait_until(self._is_ready)

    def kill(self):
        self._server.stop(signal.SIGKILL)
        # The script's child, which holds the lock on the data, dies a moment later.
        machine.wait_for(self._server.is_gone, "the server's end")

    def close(self):
        self.kill()
        shutil.rmtree(self.home, ignore_errors=True)

    def _is_ready(self):
        try:
            return self.ask("GET", "/_cluster/health?wait_for_status=yellow&timeout=1s")
        except (urllib.error.URLError, OSError):
            return False


class Cluster(ExitStack):
    """Two data nodes of Elasticsearch. A third, with no data, votes: of only two voters, one could not be lost."""

    def __init__(self, version):
        super().__init__()
        nodes = {name: _elasticsearch_node(version) for name in ("one", "two", "voter")}
        *self.data_nodes, self.voter = nodes.values()
        ports = {name: machine.free_port() for name in nodes}
        for name, node in nodes.items():
            node.settings |= {
                "discovery.type": "multi-node",
                "discovery.seed_hosts": [f"127.0.0.1:{port}" for port in ports.values()],
                "cluster.initial_master_nodes": list(nodes),
                "transport.port": ports[name],
                "node.name": name,
                "node.roles": ["master"] if node is self.voter else ["master", "data"],
            }
        try:
            # Together, because none is ready before they have a master.
            with ThreadPoolExecutor() as threads:
                list(threads.map(self._start, nodes.values()))
        except BaseException:
            self.close()
            raise

    def _start(self, node):
        node.start()
        self.callback(node.close)
