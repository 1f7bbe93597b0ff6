"""The `jobledger` command, run as a user would run it."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.servers.machine import wait_for
from tests.support.forked_command import STARTING_ENVIRONMENT, run_forked

_COMMAND = [str(Path(sys.executable).with_name("jobledger"))]
_USED = re.compile(r"^jobledger: Used (.*)\.\n", re.MULTILINE)
_READ_LATE = re.compile("HOME|JOBLEDGER_|PYTEST_")
_LONGEST_SECONDS = 300


class Jobledger:
    """With a working folder and a home of its own, so that it finds no settings but the test's."""

    # Not in a benchmark, which measures whole commands.
    may_fork = False

    def __init__(self, folder, command=_COMMAND):
        self._command = command
        self.folder = folder
        self.config = folder / "jobledger.toml"
        self.config.touch()
        # Without bytecode, each of the many commands would compile the package again.
        unwanted = re.compile("JOBLEDGER_|XDG_|CONDOR_|PYTHONDONTWRITEBYTECODE")
        inherited = {name: value for name, value in os.environ.items() if not unwanted.match(name)}
        self.environment = inherited | {"HOME": str(folder), "JOBLEDGER_CONFIG": str(self.config)}
        self._services = []

    def configure(self, **settings):
        plain = {key: value for key, value in settings.items() if not isinstance(value, dict)}
        sections = (f"[{name}]\n{_toml(keys)}" for name, keys in settings.items() if isinstance(keys, dict))
        self.config.write_text(_toml(plain) + "".join(sections))

    def __call__(self, *arguments, status=0, stdin="", **environment):
        done = self._run(list(map(str, arguments)), stdin, self.environment | environment)
        assert status in (None, done.returncode), done.stderr
        # Nearly every command says which store it used. That goes in `used`, and `stderr` keeps the rest.
        done.used, done.stderr = _USED.findall(done.stderr), _USED.sub("", done.stderr)
        return done

    def _run(self, arguments, stdin, environment):
        # Any other variable may be one that Python or a library reads only as it starts.
        changed = (name for name, _ in environment.items() - STARTING_ENVIRONMENT.items())
        is_usual = all(_READ_LATE.match(name) for name in changed) and self._command is _COMMAND and not stdin
        if is_usual and self.may_fork and threading.current_thread() is threading.main_thread():
            return run_forked(arguments, self.folder, environment, _LONGEST_SECONDS)
        return subprocess.run(
            [*self._command, *arguments],
            cwd=self.folder,
            env=environment,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=_LONGEST_SECONDS,
            check=False,
        )

    def error(self, *arguments, status, **environment):
        """The one line that it fails with."""
        done = self(*arguments, status=status, **environment)
        (line,) = done.stderr.splitlines()
        assert (line.startswith("jobledger: "), done.used) == (True, [])
        return line

    def export(self, kind, *arguments):
        return [
            json.loads(line, parse_constant=_refuse) for line in self("export", kind, *arguments).stdout.splitlines()
        ]

    def start(self, *arguments, **environment):
        log = self.folder / f"{arguments[0]}-{len(self._services)}.log"
        environment = self.environment | {"JOBLEDGER_METRICS_LISTEN": "127.0.0.1:0"} | environment
        self._services.append(Service([*self._command, *map(str, arguments)], log, cwd=self.folder, env=environment))
        return self._services[-1]

    def close(self):
        for service in self._services:
            service.kill()


class Service:
    def __init__(self, command, log, **options):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
        self.wait_for_log("Following|Folding|Waiting|Open http|Listening on")

    @property
    def log(self):
        return self._log.read_text()

    def wait_until(self, condition, what):
        def holds():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_for(holds, lambda: f"{what}; the log has: {self.log}")

    def wait_for_log(self, pattern):
        return self.wait_until(lambda: re.search(pattern, self.log), pattern)

    def metric(self, name, **labels):
        """The sum over all series with those labels. A topic that is not named is that of the events."""
        labels = {"topic": "events"} | labels
        url = self.wait_for_log(r"Metrics are at (\S+)")[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
            families = text_string_to_metric_families(answer.read().decode())
        named = [sample for family in families for sample in family.samples if sample.name == name]
        values = [
            each.value for each in named if all(each.labels.get(key, want) == want for key, want in labels.items())
        ]
        assert values, f"there is no metric {name}"
        return sum(values)

    def wait_for_metric(self, name, condition, **labels):
        self.wait_until(lambda: condition(self.metric(name, **labels)), name)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(120) == 0, self.log
        assert "Traceback" not in self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


def _toml(keys):
    return "".join(f"{key} = {_toml_value(value)}\n" for key, value in keys.items())


def _toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {_toml_value(member)}' for key, member in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return json.dumps(value, default=str)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
