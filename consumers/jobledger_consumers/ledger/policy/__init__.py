"""A site's policy: the `[policy]` settings, and how they give a run its score, price, group, project and VO.

- `in_force`: `Policy`, which applies the settings and their earlier versions. Start here.
- `settings`: the section, with its scores, rules and budgets.
- `prices`: its price entries, and which of them a run pays. `vos`: the VO of a job without a proxy.
- `patterns`: how an entry names groups, hosts and GPU types.
- `hidden_names`: how an entry names an erased person.
"""

from jobledger_consumers.ledger.policy.in_force import NO_POLICY, Policy
from jobledger_consumers.ledger.policy.patterns import is_in_group
from jobledger_consumers.ledger.policy.prices import Price
from jobledger_consumers.ledger.policy.settings import MAX_VALUE_LENGTH, Budget, PolicySettings, Rule, Score

__all__ = [
    "MAX_VALUE_LENGTH",
    "NO_POLICY",
    "Budget",
    "Policy",
    "PolicySettings",
    "Price",
    "Rule",
    "Score",
    "is_in_group",
]
