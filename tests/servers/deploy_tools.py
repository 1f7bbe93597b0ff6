"""Ansible with its linter, and Docker Compose, which needs no engine to read a file."""

import hashlib
import sys
from pathlib import Path

from tests.servers import machine

_CONSTRAINTS = Path(__file__).parents[2] / "deploy/ansible/constraints.txt"


def ansible(program):
    def build(target):
        machine.install_step(sys.executable, "-m", "venv", "--without-pip", target)
        pip = (sys.executable, "-m", "pip", "--python", target / "bin/python")
        machine.install_step(*pip, "install", "-q", "--no-compile", "-c", _CONSTRAINTS, "ansible-core", "ansible-lint")

    pins = hashlib.sha256(_CONSTRAINTS.read_bytes()).hexdigest()[:8]
    return machine.install(f"ansible-{pins}", build) / "bin" / program


def docker_compose():
    return next(machine.from_conda_forge("docker-compose-5.5.1", "docker-compose=5.5.1").glob("**/*/docker-compose"))
