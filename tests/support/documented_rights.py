"""The ACLs of docs/operations/security.md, so that the tests grant what an admin would."""

import argparse
import re
import shlex
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

PAGE = (Path(__file__).parents[2] / "docs/operations/security.md").read_text()


class Right(NamedTuple):
    operation: str
    kind: str
    name: str
    prefixed: bool


def rights_by_account():
    """As the kafka-acls commands give them."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--allow-principal")
    parser.add_argument("--resource-pattern-type", choices=["prefixed"])
    for option in ("--operation", "--topic", "--group"):
        parser.add_argument(option, action="append", default=[])
    rights = defaultdict(set)
    for line in re.findall(r"^allow (.*)", PAGE, re.MULTILINE):
        given = parser.parse_args(shlex.split(line))
        rights[given.allow_principal.removeprefix("User:")] |= {
            Right(operation, kind, name, bool(given.resource_pattern_type))
            for operation in given.operation
            for kind in ("topic", "group")
            for name in getattr(given, kind)
        }
    return dict(rights)


def table():
    """For each command, its account and its rights."""
    section = PAGE.partition("## Least rights in Kafka")[2].partition("\n## ")[0]
    rows = {}
    for commands, account, *cells in re.findall(r"^\| (`.*?)\|(.*?)\|(.*?)\|(.*?)\|$", section, re.MULTILINE):
        rights = {
            Right(operation, kind, name, bool(star))
            for kind, cell in zip(("topic", "group"), cells, strict=True)
            for operation, name, star in re.findall(r"(\w+) `([^`*]+)(\*?)`", cell)
        }
        rows |= dict.fromkeys(re.findall("`(.*?)`", commands), (account.strip(" `"), rights))
    return rows


def rights_of(command):
    return rights_by_account().get(table()[command][0], set())
