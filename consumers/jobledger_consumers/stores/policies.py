"""The policy that a store holds, with its earlier versions."""

from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.stores.protocols import Store


def stored_policy(store: Store) -> Policy:
    """Returns the policy that is in force in the store now."""
    return store.policy
