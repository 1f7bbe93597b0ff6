"""The policy that a store holds, with its earlier versions.

Each version is the billing document `policy/N`. Only one process can add the next number, so none needs a lock.
`reprocess-begun/N` and `reprocess-done/N` say whether the records that were stored before version N have it yet.
"""

import logging
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobledger_consumers.ledger.erasure.records import Erasure, Erasures
from jobledger_consumers.ledger.policy import NO_POLICY, Policy, PolicySettings
from jobledger_consumers.ledger.policy.hidden_names import with_names_hidden
from jobledger_consumers.stores.protocols import PolicyVersion, Store
from jobledger_consumers.stores.queries import Exists
from jobledger_runtime.checks.findings import Finding, Level, fine
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.timezones import zone_named
from jobledger_runtime.versions import require_known_format, version_of_json

POLICY_VERSION = 1
# Only a version that hides a name, or gives VOs by token group or owner, has this format.
_EXTENDED_VERSION = 2
# The ids of the documents are these, a slash, and the number of the version.
POLICY = "policy"
BEGUN = "reprocess-begun"
DONE = "reprocess-done"
_SAMPLED_RUNS = 500


class PolicyHolder(Protocol):
    """As much of a `Store` as it takes to read its policy."""

    known_policies: Sequence[PolicyVersion]

    def document(self, document_id: str) -> bytes | None: ...

    def first_time(self) -> int | None: ...


class _PolicyDocument(Struct, kw_only=True, omit_defaults=True):
    """One version of the policy, as it is stored. Times are seconds since 1970."""

    version: int
    installed_time: int
    # Random, so that two stores have the same document only if one was restored from the other.
    token: str
    timezone: str
    # If it is given, the runs that started earlier keep the version before.
    since: int | None
    settings: PolicySettings
    # The erasures whose names are hidden in any version.
    hidden: tuple[Erasure, ...] = ()


def stored_policy(store: Store) -> Policy:
    """Returns the policy that is in force in the store now, or NO_POLICY if it holds none."""
    return latest(policy_versions(store))


def policy_for_reading(store: Store) -> Policy:
    """Returns the policy by which this process would write: the store's, or else the one that it would adopt."""
    versions = policy_versions(store)
    return latest(versions) if versions else store.settings_policy


def versions_for_writing(store: Store) -> Sequence[PolicyVersion]:
    """Returns the store's versions. If it has none, it first adopts the policy in this process's settings."""
    versions = policy_versions(store)
    if versions or is_empty(store.settings_policy):
        return versions
    has_other_prices = is_priced_otherwise(store)
    # Another writer may be first, and then its policy holds.
    if store.add_document(f"{POLICY}/1", encode_version(store.settings_policy, since=None)) and has_other_prices:
        add_mark(store, BEGUN, 1)
    return policy_versions(store)


def is_priced_otherwise(store: Store) -> bool:
    """Returns whether a store that holds no policy has runs that an earlier release priced by other settings.

    It looks only at a sample of the priced runs, so that a writer's first batch is not held up.
    """
    runs = list(islice(store.runs_where([Exists("cost")], 0), _SAMPLED_RUNS))
    jobs = store.fetch({run.job for run in runs}).values()
    return any(job.state.policy_checksum != store.settings_policy.checksum for job in jobs)


def policy_versions(store: PolicyHolder) -> Sequence[PolicyVersion]:
    """Returns the store's versions, oldest first. It reads on from those that it has read before."""
    versions = store.known_policies
    # Indices can be deleted and filled again under a running service.
    if versions and store.document(f"{POLICY}/{len(versions)}") != versions[-1].body:
        versions = ()
    while (body := store.document(f"{POLICY}/{len(versions) + 1}")) is not None:
        versions = (*versions, next_version(versions, body, str(store)))
    store.known_policies = versions
    return versions


def latest(versions: Sequence[PolicyVersion]) -> Policy:
    return versions[-1].policy if versions else NO_POLICY


def is_superseded(store: Store, versions: Sequence[PolicyVersion]) -> bool:
    """Returns whether the store has a version after these."""
    return store.document(f"{POLICY}/{len(versions) + 1}") is not None


def next_version(versions: Sequence[PolicyVersion], body: bytes, place: str) -> PolicyVersion:
    """Decodes the document that follows these versions. `place` names the store or backup that has it."""
    number = len(versions) + 1
    what = f"Version {number} of the policy in {place}"
    try:
        require_known_format(what, version_of_json(body), _EXTENDED_VERSION)
        document = msgspec.json.decode(body, type=_PolicyDocument)
        zone = zone_named(document.timezone)
    except (msgspec.DecodeError, ValueError) as error:
        raise JobledgerError(f"{what} cannot be read: {error}", "Restore a sound backup into a new store.") from error
    earlier = None if document.since is None else latest(versions)
    return PolicyVersion(number, Policy(document.settings, zone, earlier, document.since, document.hidden), body)


def versions_of(bodies: Iterable[bytes], place: str) -> list[PolicyVersion]:
    versions: list[PolicyVersion] = []
    for body in bodies:
        versions.append(next_version(versions, body, place))
    return versions


def encode_version(policy: Policy, since: int | None) -> bytes:
    is_extended = policy.hidden or policy.settings.vo_of_token_group or policy.settings.vo_of_owner
    document = _PolicyDocument(
        version=_EXTENDED_VERSION if is_extended else POLICY_VERSION,
        installed_time=int(time.time()),
        token=uuid.uuid4().hex,
        timezone=str(policy.zone),
        since=since,
        settings=policy.settings,
        hidden=policy.hidden,
    )
    return msgspec.json.encode(document, order="deterministic" if policy.hidden else None)


def without_erased_names(
    versions: Sequence[PolicyVersion], erasures: Erasures, cleared: Sequence[PolicyVersion] = ()
) -> list[bytes]:
    """Returns the versions' documents with those names hidden. If any changes all do, so that every writer notices."""
    known = [each.policy.settings for each in cleared]
    results = [with_names_hidden(each.policy.settings, erasures, known) for each in versions]
    found = [erasure for _, hidden in results for erasure in hidden]
    found += (erasure for each in (*versions, *cleared) for erasure in each.policy.hidden)
    hidden = tuple(sorted({each.pseudonym: each for each in found}.values(), key=lambda each: each.pseudonym))
    bodies = []
    for version, (settings, _) in zip(versions, results, strict=True):
        old = msgspec.json.decode(version.body, type=_PolicyDocument)
        new = replace(old, version=_EXTENDED_VERSION, settings=settings, hidden=hidden) if hidden else old
        bodies.append(version.body if new == old else msgspec.json.encode(new, order="deterministic"))
    return bodies


def add_mark(store: Store, mark: str, number: int) -> None:
    """Records that the rewriting of the records under that version is BEGUN, or DONE."""
    store.add_document(f"{mark}/{number}", msgspec.json.encode({"version": POLICY_VERSION, "time": int(time.time())}))


def unfinished_versions(store: PolicyHolder, versions: Sequence[PolicyVersion]) -> list[PolicyVersion]:
    """Returns those that may not have reached all of their records. A `reprocess` finishes all before its own too."""
    unfinished: list[PolicyVersion] = []
    for version in reversed(versions):
        if store.document(f"{DONE}/{version.number}"):
            break
        if store.document(f"{BEGUN}/{version.number}"):
            unfinished.insert(0, version)
    return unfinished


def is_empty(policy: Policy) -> bool:
    """Returns whether its own settings, without any earlier version, leave every record as it is."""
    return _without_budgets(policy) == PolicySettings()


def has_same_settings(one: Policy, other: Policy) -> bool:
    """Compares their own settings but for the budgets, and the moments at which the dates in those begin."""
    first, second = (Policy(_without_budgets(each), each.zone) for each in (one, other))
    return first.settings == second.settings and first.checksum == second.checksum


def _without_budgets(policy: Policy) -> PolicySettings:
    """Budgets change no record. The rest is converted as if it were stored, so that 1 and 1.0 are the same."""
    settings: dict[str, Any] = msgspec.to_builtins(policy.settings)
    settings.pop("budgets", None)
    return msgspec.convert(settings, PolicySettings)


def unfinished_reprocess(store: PolicyHolder) -> str | None:
    """Returns a sentence if some records may still have an earlier policy than the store."""
    versions = policy_versions(store)
    if not unfinished_versions(store, versions):
        return None
    policy = latest(versions)
    start = "" if policy.since is None else f" --from {datetime.fromtimestamp(policy.since, policy.zone).isoformat()}"
    return (
        "Some records may not have the store's policy yet, because a reprocess is due, running or was interrupted: "
        f"finish it with `jobledger reprocess{start}`."
    )


def policy_warning(store: PolicyHolder, own: Policy) -> str | None:
    """Returns a sentence if the settings have another policy than the store, or its records may have."""
    if unfinished := unfinished_reprocess(store):
        return unfinished
    if is_empty(own):
        return None
    if not (versions := policy_versions(store)):
        if store.first_time() is None:
            return None
        return "The store holds no policy yet: `jobledger reprocess` applies the one in the settings to its records."
    if has_same_settings(own.hidden_like(latest(versions)), latest(versions)):
        return None
    return (
        "The [policy] in the settings differs from the store's, which is the one in force: "
        "`jobledger reprocess --dry-run` shows what installing it would change."
    )


def check_policy(store: PolicyHolder, own: Policy) -> Iterator[Finding]:
    """Checks for `doctor` that the store's policy can be read, and is the one in the settings."""
    if sentence := policy_warning(store, own):
        yield Finding(Level.WARNING, sentence)
    elif versions := policy_versions(store):
        agreement = "" if is_empty(own) else ", which is the one in the settings"
        yield fine(f"The store prices by version {len(versions)} of its policy{agreement}")


def log_policy_warning(store: Store) -> None:
    """Logs the warning about this process's settings, once for each version of the store's policy."""
    if sentence := policy_warning(store, store.settings_policy):
        _log_once(sentence, (store.identity(), len(store.known_policies)))


@cache
def _log_once(sentence: str, _occasion: object) -> None:
    logging.getLogger(__name__).warning("%s", sentence)
