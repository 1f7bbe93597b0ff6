"""What `doctor` prints, and what one check finds."""

import re
from typing import NamedTuple

from jobledger_runtime.checks.findings import findings_of


class Report(NamedTuple):
    text: str

    def __getattr__(self, level):
        """The lines of one level: `ok`, `skipped`, `warning` or `problem`."""
        return "\n".join(re.findall(rf"(?im)^  {level} +(.*)", self.text))

    @property
    def parts(self):
        return re.findall(r"(?m)^\S.* \((\w+)\)$", self.text)

    @property
    def configuration(self):
        """As it would be copied from a terminal."""
        return "".join(re.findall(r"(?m)^ {13}.*\n", self.text))

    @property
    def is_content(self):
        return bool(self.ok) and not (self.warning or self.problem)


def doctor(jobledger, *arguments, status=0, **environment):
    """The services' usual ports are not the test's own, so it looks at none unless it is told to."""
    done = jobledger("doctor", *arguments, status=None, **{"JOBLEDGER_METRICS_LISTEN": "off"} | environment)
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    return Report(done.stdout)


def found(check, *arguments, **options):
    """In this process, which costs far less."""
    findings = findings_of(lambda: check(*arguments, **options))
    return Report("".join(f"  {each.level} {each.text}\n" for each in findings))
