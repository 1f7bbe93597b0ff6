"""What carries a notice to its endpoint."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from jobledger_runtime.urls import without_secrets

QUOTED_LENGTH = 200


class Failure(NamedTuple):
    problem: str
    # The endpoint asked us to wait this long.
    retry_after: float | None = None
    # It said that it will never take this.
    is_final: bool = False
    # It gave no answer, or one that is about itself and not about this notice.
    is_outage: bool = False
    is_rate_limit: bool = False


def quoting(problem: str, said: bytes, secrets: Iterable[str] = ()) -> str:
    """With a few of the endpoint's own words, on one line."""
    words = " ".join(without_secrets(said.decode(errors="replace"), secrets).split())[:QUOTED_LENGTH]
    return f"{problem}: {words}" if words else problem


class Sender(Protocol):
    def deliver(self, webhook_id: str, notice_type: str, body: bytes) -> Failure | None:
        """One attempt. Many threads call it at once."""

    def close(self) -> None:
        """End whatever attempts would outlive the process."""
