"""Apicurio, a schema registry that speaks Confluent's API. It keeps its schemas in memory."""

import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.servers import machine

VERSION = "2.3.1.Final"
API_PATH = "/apis/ccompat/v6"


def _download(target):
    artifact = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
    machine.maven(target, "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={target}")
    (archive,) = target.glob("*.tar.gz")
    subprocess.run(["tar", "-xzf", archive, "-C", target], check=True)
    archive.unlink()


class Registry:
    def __init__(self):
        (program,) = machine.install(f"apicurio-{VERSION}", _download).glob("*-runner.jar")
        self._home = Path(tempfile.mkdtemp(prefix="registry-", dir=machine.folder("nodes")))
        self.port = machine.free_port()
        self.url = f"http://127.0.0.1:{self.port}{API_PATH}"
        java = [machine.java_home(17) / "bin/java", "-Xmx512m", *machine.JAVA_OPTIONS]
        listening = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self.port}"]
        self._server = machine.ServerProcess([*java, *listening, "-jar", program], self._home / "log", cwd=self._home)
        self._server.wait_until(lambda: b"Listening on" in self._server.log.read_bytes())

    def close(self):
        self._server.stop(signal.SIGKILL)
        shutil.rmtree(self._home)
