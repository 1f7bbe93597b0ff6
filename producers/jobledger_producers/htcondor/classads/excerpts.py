"""Picks out the little that is needed of a job's arguments and environment, which are secret as a whole."""

import re
from collections.abc import Collection

from msgspec import Struct

from jobledger_producers.htcondor.classads.literals import parse_scalar

# The newer spelling first: it wins where a job has both.
ARGUMENT_KEYS = ("arguments", "args")
ENVIRONMENT_KEYS = ("environment", "env")

_WORD = re.compile(r"(?>'(?>[^']++|'')*+'|[^ \t\r\n']++)++")
_QUOTED = re.compile(r"'((?>[^']++|'')*+)'")
# Windows has bars between variables. Cutting a value short is better than sending its neighbour with it.
_OLD_SEPARATOR = re.compile(r";|\|(?=[^=|;]+=)")
_OPTIONS_WITH_VALUES = ("-dag", "-autorescue", "-dorescuefrom")


class Excerpt(Struct, frozen=True):
    """Holds the DAGMan options, or the listed variables, that are kept of such an attribute."""

    values: dict[str, str]
    # It may be worked with, but not sent.
    withheld: bool = False


def dagman_options(key: str, raw: bytes) -> dict[str, str]:
    """The options that say which DAG is run and from where, in small letters. Empty for any other program."""
    lowered = raw.lower()
    if b"-dag" not in lowered or not (b"-lockfile" in lowered or b"-csdversion" in lowered):
        return {}
    text = _string(raw)
    words = iter(_words(text) if key == "arguments" else text.split())
    options: dict[str, str] = {}
    for word in map(str.lower, words):
        if word in _OPTIONS_WITH_VALUES:
            options.setdefault(word, next(words, ""))
        elif word == "-force":
            options[word] = ""
    return options


def listed_variables(key: str, raw: bytes, names: Collection[str]) -> dict[str, str]:
    """Those variables of an environment that the site has listed by name."""
    if not any(name.encode() in raw for name in names):
        return {}
    text = _string(raw)
    entries = _words(text) if key == "environment" else map(str.lstrip, _OLD_SEPARATOR.split(text))
    assignments = (entry.partition("=") for entry in entries)
    return {name: value for name, equals, value in assignments if equals and name in names}


def _string(raw: bytes) -> str:
    value = parse_scalar(raw.strip().decode(errors="replace"))
    return value if isinstance(value, str) else ""


def _words(text: str) -> list[str]:
    """Splits the newer syntax, in which single quotes keep spaces, and within them two stand for one."""
    if text.count("'") % 2:
        # HTCondor refuses it, and nobody can say where one value ends and the next begins.
        return []
    return [_QUOTED.sub(lambda quoted: quoted[1].replace("''", "'"), word) for word in _WORD.findall(text)]
