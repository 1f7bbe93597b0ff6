"""TLS for the tests' own small servers."""

import subprocess

from tests.servers.machine import program


def self_signed(folder):
    """The files of a certificate for 127.0.0.1, and of its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = [program("openssl", "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=t"]
    subprocess.run(
        [*request, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate], check=True
    )
    return certificate, key


class Authority:
    """A certificate authority of the test's own."""

    def __init__(self, folder):
        self._folder = folder
        self.ca_file, self._key = self._make("authority", "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, name):
        """The files of a certificate for CN=<name> and for 127.0.0.1, but not for localhost, and of its key."""
        extensions = ["-addext", "basicConstraints=CA:false", "-addext", "subjectAltName=IP:127.0.0.1"]
        return self._make(name, "-CA", self.ca_file, "-CAkey", self._key, *extensions)

    def _make(self, name, *options):
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        request = [program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}"]
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", key]
        subprocess.run([*request, *new_key, *options, "-out", certificate], check=True, capture_output=True)
        return certificate, key
