"""Turns what scripts printed into values, and into the reasons why some are missing."""

import re
import signal
from collections.abc import Mapping

from msgspec import Struct, field

from jobledger_producers.htcondor.node.protocol import ScriptResult
from jobledger_producers.htcondor.node.settings import USER_SCRIPT
from jobledger_schemas.events import MAX_SERIES, SERIES_NAME

# So that a job's own script cannot crowd out the site's.
_MAX_USER_SERIES = MAX_SERIES // 2
_LARGEST_VALUE = 1e100
_LINE = re.compile(rf"({SERIES_NAME.pattern})\s+([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")
_ENDINGS = {
    "late": "it ran past its time limit",
    "flooded": "it printed more than 8192 bytes",
    "forbidden": "this node does not run users' scripts; its admin can set [node] user_scripts",
    "unnamed": f"{USER_SCRIPT} is not a file's name in double quotes",
}
_EXIT_CODES = {
    126: "it could not be run (exit code 126); it must be executable and begin with a #! line",
    127: "it, or a program that it needs, was not found (exit code 127)",
}


class ScriptSeries(Struct):
    """Keeps the names of series that one run's scripts have used, and the scripts' failures."""

    site_names: set[str] = field(default_factory=set)
    user_names: set[str] = field(default_factory=set)
    problems: dict[str, str] = field(default_factory=dict)

    def collect(self, results: Mapping[str, ScriptResult]) -> tuple[dict[str, float], set[str], int]:
        """Returns the values, the names that the site has just taken from the user, and how many scripts failed."""
        values: dict[str, float] = {}
        user_names_before, failures = set(self.user_names), 0
        for script in sorted(results, key=lambda name: name == USER_SCRIPT):
            printed, problem = read_result(results[script])
            for name, value in printed.items():
                if refused := self._reserve_name(name, is_site=script != USER_SCRIPT):
                    problem = problem or refused
                else:
                    values[name] = value
            failures += problem is not None and results[script].ending != "forbidden"
            if problem and (script in self.problems or len(self.problems) < MAX_SERIES):
                self.problems[script] = problem
        return values, user_names_before - self.user_names, failures

    def _reserve_name(self, name: str, *, is_site: bool) -> str | None:
        """Returns why the script may not use the name, if it may not. A site's script displaces a user's."""
        if not is_site and name in self.site_names:
            return f"the name {name} belongs to a script of the site"
        if name not in self.site_names and name not in self.user_names:
            if not is_site and len(self.user_names) >= _MAX_USER_SERIES:
                return f"it printed more than {_MAX_USER_SERIES} names"
            if len(self.site_names) + len(self.user_names) >= MAX_SERIES:
                return f"the run's scripts printed more than {MAX_SERIES} names"
        self.user_names.discard(name)
        (self.site_names if is_site else self.user_names).add(name)
        return None


def read_result(result: ScriptResult) -> tuple[dict[str, float], str | None]:
    """The values that a script printed, and why any are missing. That never quotes the output, which may be secret."""
    if result.ending == "signalled":
        return {}, f"it died of signal {result.code}" + (" (time limit)" if result.code == signal.SIGXCPU else "")
    if result.ending != "exited":
        return {}, _ENDINGS.get(result.ending, "it failed")
    if result.code:
        return {}, _EXIT_CODES.get(result.code, f"it exited with code {result.code}")
    values: dict[str, float] = {}
    problem = None
    for number, line in enumerate(map(str.strip, result.output.splitlines()), 1):
        if (found := _LINE.fullmatch(line)) and abs(value := float(found[2])) < _LARGEST_VALUE:
            values[found[1]] = value
        elif line and not line.startswith("#"):
            problem = problem or f"line {number} is not a name and a number, such as `events_done 12.5`"
    return values, problem
