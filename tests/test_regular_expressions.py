"""Our patterns mean the same on every Python that we support."""

import pkgutil
import re
from importlib import import_module
from re import _parser

import pytest

PACKAGES = ["jobledger", "jobledger_consumers", "jobledger_producers", "jobledger_runtime", "jobledger_schemas"]
# The last is a program for the PBS server, which has modules of its own.
NOT_IMPORTED = ("__main__", "jobobit")
_ONE_STEP = (_parser.ATOMIC_GROUP, _parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY)


def parts_of(tree):
    for each in tree:
        if isinstance(each, _parser.SubPattern | tuple | list):
            yield each
            yield from parts_of(each)


def is_safe(pattern):
    """Before 3.11.5, as on Debian 12, `(?:ab)*+` keeps an `a` that no `b` follows. `(?>ab)*+` gives it back."""
    parts = parts_of(_parser.parse(pattern.pattern, pattern.flags))
    repeated = (part[1][2] for part in parts if len(part) == 2 and part[0] is _parser.POSSESSIVE_REPEAT)
    return all(len(body) == 1 and body[0][0] in _ONE_STEP for body in repeated)


@pytest.mark.parametrize(("text", "safe"), [("x|(a(?:ab)*+)", False), ("(?:a|bc)?+", False), ("(?>ab)*+[ab]++", True)])
def test_the_check_tells_the_two_forms_apart(text, safe):
    assert is_safe(re.compile(text)) is safe


def test_only_an_atomic_group_is_repeated_possessively():
    found = (each for name in PACKAGES for each in pkgutil.walk_packages(import_module(name).__path__, f"{name}."))
    modules = [import_module(each.name) for each in found if not each.name.endswith(NOT_IMPORTED)]
    patterns = {value for module in modules for value in vars(module).values() if isinstance(value, re.Pattern)}
    assert len(patterns) > 50
    assert [pattern for pattern in patterns if not is_safe(pattern)] == []
