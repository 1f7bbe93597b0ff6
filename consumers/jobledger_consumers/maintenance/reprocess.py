"""Installs the policy in the settings as the store's, and derives and writes the stored jobs again under it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobledger_consumers.billing.calendar import closings_in
from jobledger_consumers.indexer.fold import index_jobs
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.state import new_state
from jobledger_consumers.stores import policies
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import PolicyVersion, Store
from jobledger_runtime.errors import SettingsError

BATCH_SIZE = 500


class Plan(NamedTuple):
    """What a `reprocess` is to do."""

    # The store's versions, and after them any that is to be installed.
    versions: Sequence[PolicyVersion]
    installs: bool
    # The jobs that ended before this are left alone.
    since: int | None


def plan_reprocess(store: Store, since: int | None, *, remove_policy: bool = False) -> Plan:
    """Plans for the settings' policy to hold for all runs, or for those that start from `since`. It writes nothing."""
    versions = policies.policy_versions(store)
    wanted = (NO_POLICY if remove_policy else store.settings_policy).hidden_like(policies.latest(versions))
    unfinished = policies.unfinished_versions(store, versions)
    # An earlier release priced records without storing its policy.
    has_unknown_policy = not versions and any(state.policy_checksum for state in store.states())
    holds_since = since or _start_to_keep(store, policies.latest(versions))
    installs = has_unknown_policy or not _holds_since(policies.latest(versions), wanted, holds_since)
    if installs and policies.is_empty(wanted) and not remove_policy:
        if not unfinished:
            raise SettingsError(
                "These settings have no [policy], so the records would lose their costs, scores and derived groups",
                "Give the site's settings with --config; or, if that is meant, add --remove-policy.",
            )
        installs = False
    if has_unknown_policy and since is not None:
        raise SettingsError(
            "The store does not hold the policy that its records were priced by, so runs before --from cannot keep it",
            "First run `jobledger reprocess` without --from, with the settings that priced them.",
        )
    if installs:
        body = policies.encode_version(wanted, holds_since)
        versions = (*versions, policies.next_version(versions, body, str(store)))
    return Plan(versions, installs, min(each or 0 for each in (since, *(v.policy.since for v in unfinished))) or None)


def _start_to_keep(store: Store, in_force: Policy) -> int | None:
    """An earlier --from has kept a change out of closed months. They are not billed for it unless that is asked for."""
    if in_force.since and any(closing.start < in_force.since for closing in closings_in(store)):
        return in_force.since
    return None


def _holds_since(in_force: Policy, wanted: Policy, since: int | None) -> bool:
    # The store has the budgets too, for readers whose settings have no [policy]. They alone are no policy.
    has_budgets = policies.is_empty(wanted) or in_force.settings.budgets == wanted.settings.budgets
    return has_budgets and policies.has_same_settings(in_force, wanted) and (in_force.since or 0) <= (since or 0)


def reprocess(store: Store, since: int | None, *, remove_policy: bool = False) -> Iterator[int]:
    """Carries out `plan_reprocess`. After each batch it yields how many jobs are done."""
    while not _begin(store, plan := plan_reprocess(store, since, remove_policy=remove_policy)):
        pass
    # Whoever writes a job after this takes up the new version, and whatever was written before is listed.
    store.refresh()
    done = 0
    for batch in batched(store.job_ids(plan.since), BATCH_SIZE):
        # An empty state adds nothing, and has the job and all its runs derived and written anew.
        index_jobs(store, map(new_state, batch))
        done += len(batch)
        yield done
    store.refresh()
    if _covers_latest_version(plan):
        policies.add_mark(store, policies.DONE, len(plan.versions))


def _begin(store: Store, plan: Plan) -> bool:
    """Returns False if another process has installed a version since the plan was made."""
    number = len(plan.versions)
    # Before the version, so that a kill leaves none without its mark.
    if _covers_latest_version(plan):
        policies.add_mark(store, policies.BEGUN, number)
    return not plan.installs or store.add_document(f"{policies.POLICY}/{number}", plan.versions[-1].body)


def _covers_latest_version(plan: Plan) -> bool:
    return bool(plan.versions) and (plan.since or 0) <= (policies.latest(plan.versions).since or 0)
