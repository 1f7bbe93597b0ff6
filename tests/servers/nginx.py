"""nginx, from Debian's package."""

import grp
import os
import shutil
import socket
import tempfile
from pathlib import Path

from tests.servers import machine
from tests.support.certificates import Authority

_CONFIGURATION = """
daemon off;
{user}
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    {temporary_folders}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        {locations}
    }}
}}
"""


def _unpack(target):
    """Unpacked and not installed, so that no system service starts."""
    if not shutil.which("apt-get"):
        raise machine.CannotRunHereError("put nginx on the PATH")
    target.mkdir()
    machine.apt_get("download", "nginx", cwd=target)
    (package,) = target.glob("*.deb")
    machine.install_step("dpkg", "-x", package, target)
    package.unlink()
    if not (target / "usr/sbin/nginx").exists():
        raise machine.CannotRunHereError("put nginx on the PATH")


class Nginx:
    """An HTTPS server. Under root its workers are www-data, so the files that they need belong in `home`."""

    def __init__(self):
        self._program = shutil.which("nginx") or machine.install("nginx", _unpack) / "usr/sbin/nginx"
        self.home = Path(tempfile.mkdtemp(prefix="nginx-", dir=machine.folder("nodes")))
        self.home.chmod(0o755)
        self.group = grp.getgrgid(os.getegid()).gr_name if os.geteuid() else "www-data"
        self._port = machine.free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.authority = Authority(self.home)
        self._server = None

    def start(self, locations):
        certificate, key = self.authority.issue("nginx")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        configuration = _CONFIGURATION.format(
            user="" if os.geteuid() else "user www-data;",
            temporary_folders=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
            port=self._port,
            certificate=certificate,
            key=key,
            locations=locations,
        )
        (self.home / "nginx.conf").write_text(configuration)
        self._server = machine.ServerProcess([self._program, "-p", self.home, "-c", "nginx.conf"], self.home / "log")
        self._server.wait_until(self._is_listening)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def close(self):
        if self._server:
            self._server.stop()
        shutil.rmtree(self.home)
