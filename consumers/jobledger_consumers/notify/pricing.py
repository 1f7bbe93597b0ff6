"""Gives a notifier the store's policy, so that a notification has the record's price or none at all."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from msgspec.structs import replace

from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.stores.erasures import erasures_in
from jobledger_consumers.stores.policies import latest, log_policy_warning, policy_versions
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import JobledgerError

_log = logging.getLogger(__name__)

_WAIT_SECONDS = 5


class ConfirmedPolicy:
    """Asks the store for its policy at each call. Without a timely answer it gives one that has no prices or scores.

    That one has the rules for groups that were last confirmed, or else those in the settings, as filters need them.
    """

    def __init__(self, open_store: Callable[[], Store], own: Policy, wait_seconds: float = _WAIT_SECONDS) -> None:
        self._open_store = open_store
        self._wait_seconds = wait_seconds
        self._store: Store | None = None
        self._last_known = own
        self._erasures = Erasures()
        self._asking: Future[Policy | str] | None = None
        self._doubt: str | None = None
        self._lock = threading.Lock()

    def __call__(self) -> Policy:
        with self._lock:
            answer = self._answer()
            if isinstance(answer, str):
                self._note_doubt(answer)
                return _without_prices(self._last_known)
            if self._doubt:
                _log.info("The store's policy is confirmed, and notifications follow it")
            self._doubt = None
            self._last_known = answer
            return answer

    def erasures(self) -> Erasures:
        """Asks the store likewise, and returns the erasures that it last gave."""
        self()
        return self._erasures

    def _answer(self) -> Policy | str:
        """Returns the policy, or why it is unknown. A store that hangs delays one call, and not each."""
        if self._asking is None or self._asking.done():
            self._asking = Future()
            # A daemon: a store that hangs must not keep us from stopping.
            threading.Thread(target=self._ask, args=(self._asking,), name="policy", daemon=True).start()
            if wait([self._asking], self._wait_seconds).done:
                return self._asking.result()
        return f"The store has not answered within {self._wait_seconds:g} s."

    def _ask(self, answer: Future[Policy | str]) -> None:
        try:
            store = self._store = self._store or self._open_store()
            self._erasures = erasures_in(store)
            known = store.known_policies
            versions = policy_versions(store)
            if versions != known:
                log_policy_warning(store)
            # A consumer may be about to adopt a policy, which need not be the one in our settings.
            answer.set_result(latest(versions) if versions else f"{store} holds no policy yet.")
        except JobledgerError as error:
            answer.set_result(str(error))
        except Exception as error:
            answer.set_exception(error)

    def _note_doubt(self, doubt: str) -> None:
        if doubt != self._doubt:
            # A site that shows no sign of prices or scores misses nothing.
            level = logging.WARNING if self._last_known.has_prices or self._last_known.has_scores else logging.INFO
            _log.log(
                level, "Notifications have null for cost and HS23 until the store's policy is confirmed: %s", doubt
            )
        self._doubt = doubt


def _without_prices(policy: Policy) -> Policy:
    given = policy.settings
    rules = replace(given, scores=(), prices=(), currency=None, budgets=())
    return Policy(rules, policy.zone, policy.earlier and _without_prices(policy.earlier), policy.since, policy.hidden)
