"""Decides which attributes, and which parts of values, may not leave the host."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from jobledger_producers.htcondor.classads.excerpts import ARGUMENT_KEYS, Excerpt, dagman_options, listed_variables
from jobledger_producers.htcondor.classads.names import MAX_TEXT_LENGTH, keys
from jobledger_producers.htcondor.settings import AttributeSettings

# HTCondor copies attributes under these prefixes: when it expands $$(), spools a job, or hands it to another schedd.
_COPY_PREFIXES = re.compile(r"(?:match_exp_|match_|submit_|remote_|orig_?|osg_)*")
_PRIVATE = keys("Capability ChildClaimIds ClaimId ClaimIdList ClaimIds TransferKey")
_PRIVATE_PREFIX = "_condor_priv"
_SENSITIVE = keys("""
    Environment Env PreEnvironment PreEnv PostEnvironment PostEnv
    Arguments Args PreArguments PreArgs PostArguments PostArgs JavaVMArguments JavaVMArgs
    ToolDaemonArguments ToolDaemonArgs BatchExtraSubmitArgs EC2UserData GceMetadata
    NotifyUser x509UserProxyEmail x509UserProxySubject x509UserProxyFQAN AuthTokenSubject
""")
_OTHER_SPELLING = {"env": "environment", "environment": "env", "args": "arguments", "arguments": "args"}

_CLAIM_SECRET = re.compile(r"(>#[0-9]+#[0-9]+#)(?:\[[^][]*+\])?[0-9A-Za-z]+")
_URL_PASSWORD = re.compile(r"(://)[^/@\s:]{0,1000}:[^/@\s]{1,4000}@")
# It matches a URL without a query too, so that no text is searched twice.
_URL_QUERY = re.compile(r"(://[^\s?,;]*+)(\?[^\s,;]+)?")
# "Failed to execute '/bin/x' with arguments ...: (errno=2: ...)"
_QUOTED_ARGUMENTS = re.compile(r"( with arguments ).*?(: \(errno=[^()]*\)[^()]*)?\Z", re.DOTALL)


class Redactor:
    """Applies the built-in rules on secrets and the site's own. A key is an attribute's name in small letters."""

    def __init__(self, settings: AttributeSettings) -> None:
        self._kept = _any_of(settings.keep)
        self._dropped = _any_of(settings.drop)
        self._variables = frozenset(settings.environment)
        self.withholds_dag_files = any(map(self.is_dropped, ARGUMENT_KEYS))
        # Every job has nested ads with the same few members.
        self._is_secret_member = lru_cache(256)(lambda name: self.is_secret(name.lower()))

    def is_secret(self, key: str) -> bool:
        """Whether the attribute is not even kept in memory, so that no expression can reach it."""
        original = _original(key)
        if original in _PRIVATE or original.startswith(_PRIVATE_PREFIX):
            return True
        spellings = (key, original, _OTHER_SPELLING.get(original, original))
        return original in _SENSITIVE and not any(map(self._kept.match, spellings))

    def is_dropped(self, key: str) -> bool:
        """Whether the site does not want the attribute's value sent. It still counts toward figures."""
        return bool(self._dropped.match(key) or self._dropped.match(_original(key)))

    def excerpt(self, key: str, raw: bytes) -> Excerpt | None:
        """What is remembered of the arguments or the environment, even where they are secret."""
        if key in ARGUMENT_KEYS:
            options = dagman_options(key, raw)
            return Excerpt(_bounded(options), withheld=self.withholds_dag_files) if options else None
        if not self._variables:
            return None
        # Also when it is empty, since it may replace one that was not.
        variables = listed_variables(key, raw, self._variables)
        return Excerpt(_bounded({name: self.scrub(key, value) for name, value in variables.items()}))

    def scrub(self, key: str, value: Any) -> Any:
        """The value without the secrets that turn up inside other attributes."""
        if isinstance(value, str):
            return self._scrub_text(key, value)
        if isinstance(value, list):
            return [self.scrub(key, member) for member in value]
        if isinstance(value, dict):
            return {name: self.scrub(key, member) for name, member in value.items() if not self._is_secret_member(name)}
        return value

    def _scrub_text(self, key: str, text: str) -> str:
        if ">#" in text:
            text = _CLAIM_SECRET.sub(lambda claim: f"{claim[1]}...", text)
        if "://" in text and not self._kept.match(key):
            text = _URL_PASSWORD.sub(r"\1...@", text)
            # In the places where HTCondor takes or quotes a URL, a query is how it is signed.
            if "transfer" in key or "destination" in key or key.endswith("reason"):
                text = _URL_QUERY.sub(lambda url: f"{url[1]}?..." if url[2] else url[1], text)
        if key.endswith("reason") and " with arguments " in text and self.is_secret("arguments"):
            text = _QUOTED_ARGUMENTS.sub(r"\1...\2", text, count=1)
        return text


def _bounded(values: dict[str, str]) -> dict[str, str]:
    return {name: value[:MAX_TEXT_LENGTH] for name, value in values.items()}


def _original(key: str) -> str:
    """The key of the attribute that this one is a copy of, or else its own."""
    return _COPY_PREFIXES.sub("", key, count=1)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(pattern.lower()) for pattern in patterns) or "(?!)")
