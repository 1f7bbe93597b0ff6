"""Prometheus and promtool, from Debian's package."""

import json
import shutil
import signal
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from tests.servers import machine


def _unpack(target):
    """Unpacked and not installed, so that no system service starts."""
    if not shutil.which("apt-get"):
        raise machine.CannotRunHereError("put prometheus and promtool on the PATH")
    target.mkdir()
    machine.apt_get("download", "prometheus", cwd=target)
    (package,) = target.glob("*.deb")
    machine.install_step("dpkg", "-x", package, target)
    package.unlink()


def _program(name):
    return Path(shutil.which(name) or machine.install("prometheus", _unpack) / "usr/bin" / name)


def promtool():
    return _program("promtool")


class Prometheus:
    """With that configuration, which is a dictionary."""

    def __init__(self, configuration):
        program = _program("prometheus")
        self._home = Path(tempfile.mkdtemp(prefix="prometheus-", dir=machine.folder("nodes")))
        self._address = f"127.0.0.1:{machine.free_port()}"
        (self._home / "prometheus.yml").write_text(json.dumps(configuration, default=str))
        options = {"config.file": "prometheus.yml", "storage.tsdb.path": "data", "web.listen-address": self._address}
        command = [program, *(f"--{name}={value}" for name, value in options.items())]
        self._server = machine.ServerProcess(command, self._home / "log", cwd=self._home)
        self._server.wait_until(lambda: b"Server is ready" in self._server.log.read_bytes())

    def ask(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from error

    def query(self, expression):
        """The labels and the value of each series."""
        return [(each["metric"], float(each["value"][1])) for each in self.ask("query", query=expression)["result"]]

    def firing(self):
        """The labels of each alert."""
        return [alert["labels"] for alert in self.ask("alerts")["alerts"] if alert["state"] == "firing"]

    def close(self):
        self._server.stop(signal.SIGKILL)
        shutil.rmtree(self._home)
