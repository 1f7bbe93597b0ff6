"""A sender makes one attempt to deliver a notification, and says why it failed."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from jobledger_runtime.urls import without_secrets

EXCERPT_LENGTH = 200


class DeliveryFailure(NamedTuple):
    """Why an attempt failed, and what that means for the next."""

    problem: str
    # The endpoint asked for a wait of this many seconds.
    retry_after: float | None = None
    # It will never accept this notification.
    is_final: bool = False
    # It gave no response, or one that is about itself and not about this notification.
    is_outage: bool = False
    is_rate_limit: bool = False


def with_excerpt(problem: str, output: bytes, secrets: Iterable[str] = ()) -> str:
    """The problem, followed on the same line by the beginning of the endpoint's output."""
    words = " ".join(without_secrets(output.decode(errors="replace"), secrets).split())[:EXCERPT_LENGTH]
    return f"{problem}: {words}" if words else problem


class Sender(Protocol):
    """Delivers notifications to one endpoint."""

    def deliver(self, webhook_id: str, notice_type: str, body: bytes) -> DeliveryFailure | None:
        """Makes one attempt, and returns None if it succeeded. Many threads call it at once."""

    def close(self) -> None:
        """Ends whatever attempts would outlive the process."""
