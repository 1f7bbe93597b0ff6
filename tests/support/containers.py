"""In place of a Docker engine: follows the Dockerfile in a host of the tests, and runs Compose's services in that."""

import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

from tests.servers import deploy_tools

PROJECT = Path(__file__).parents[2]


def compose_services(file, **variables):
    """As Compose itself reads them."""
    command = [deploy_tools.docker_compose(), "--file", PROJECT / file, "--profile", "*", "config", "--format", "json"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)["services"]


class Engine:
    """All stages are built in one root, which has Debian's Python in place of the base image's, and HTCondor."""

    def __init__(self, host):
        self._host, self.stages = host, {}
        host.run("ln", "-s", "/usr/bin/python3", "/usr/local/bin/python")
        for line in (PROJECT / ".dockerignore").read_text().splitlines():
            if line.startswith("!"):
                self._copy(PROJECT / line[1:], f"/context/{line[1:]}")
        pip = self._pip_settings()
        for verb, rest in re.findall(r"(?m)^([A-Z]+) (.*)", (PROJECT / "Dockerfile").read_text().replace("\\\n", "")):
            if verb == "FROM":
                base, _, name = rest.split()
                stage = self.stages[name] = dict(self.stages.get(base, {"ENV": "", "USER": "root", "WORKDIR": "/"}))
            elif verb == "COPY":
                if not rest.startswith("--from"):
                    host.run("env", "-C", "/context", "cp", "-rT", *rest.split())
            elif verb == "RUN":
                if not rest.startswith("apt-get"):
                    host.run("env", *pip, *stage["ENV"].split(), "sh", "-c", rest)
            else:
                stage[verb] = rest

    def _copy(self, source, inside):
        self._host.path(inside).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, self._host.path(inside), ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, self._host.path(inside))

    def _pip_settings(self):
        """The package index, as this machine reaches it."""
        listed = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
        settings = [f"PIP_INDEX_URL={url}" for url in re.findall(r"index-url='(.*)'", listed)]
        settings += [f"{name}={value}" for name, value in os.environ.items() if name.lower().endswith("_proxy")]
        if authorities := ssl.get_default_verify_paths().cafile:
            self._copy(Path(authorities), "/root/authorities.pem")
            settings.append("PIP_CERT=/root/authorities.pem")
        return settings

    def start(self, name, service, environment):
        stage = self.stages[service["build"]["target"]]
        command = [*(service.get("entrypoint") or json.loads(stage["ENTRYPOINT"])), *(service.get("command") or ())]
        return self._host.start(name, *self._inside(service, environment, command))

    def is_healthy(self, service, environment):
        kind, *command = service["healthcheck"]["test"]
        assert kind == "CMD"
        return bool(self._host.run(*self._inside(service, environment, command), check=False))

    def _inside(self, service, environment, command):
        stage, steps = self.stages[service["build"]["target"]], []
        for volume in service.get("volumes", ()):
            steps.append(["mount", "--bind", self.source_of(volume), volume["target"]])
            if volume.get("read_only"):
                steps.append(["mount", "-o", "remount,bind,ro", volume["target"]])
        steps += [["mount", "-t", "tmpfs", "private", path] for path in service.get("tmpfs", ())]
        if service.get("read_only"):
            steps.append(["mount", "-o", "remount,bind,ro", "/"])
        user, _, group = service.get("user", stage["USER"]).partition(":")
        account = ["setpriv", f"--reuid={user}", f"--regid={group or user}", "--clear-groups"]
        variables = [*stage["ENV"].split(), *(f"{name}={value}" for name, value in environment.items())]
        steps.append(["exec", "env", "-i", "-C", stage["WORKDIR"], *variables, *account, *command])
        return ["unshare", "--mount", "sh", "-ec", "\n".join(map(shlex.join, steps))]

    def source_of(self, volume):
        self._host.path(volume["target"]).mkdir(parents=True, exist_ok=True)
        if volume["type"] == "bind" and not Path(volume["source"]).is_relative_to(PROJECT):
            return volume["source"]
        source = f"/volumes/{Path(volume['source']).name}"
        if not self._host.path(source).exists():
            self._host.path("/volumes").mkdir(exist_ok=True)
            if volume["type"] == "bind":
                self._copy(Path(volume["source"]), source)
            else:
                # A new volume begins as the image's folder, with its owner.
                self._host.run("cp", "-a", volume["target"], source)
        return source
