"""What carries a notice to its endpoint."""

from typing import NamedTuple, Protocol


class Failure(NamedTuple):
    problem: str
    # The endpoint asked us to wait this long.
    retry_after: float | None = None
    # It said that it will never take this.
    is_final: bool = False


class Courier(Protocol):
    def deliver(self, webhook_id: str, notice_type: str, body: bytes) -> Failure | None:
        """One attempt. Many threads call it at once."""

    def close(self) -> None:
        """End whatever attempts would outlive the process."""
