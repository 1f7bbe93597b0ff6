"""How far the acknowledged events are behind a source."""

from collections import deque


class Lag:
    """Amounts are running totals of bytes; the caller gives the time."""

    def __init__(self) -> None:
        self._available = 0
        self._safe = 0
        # When each amount was first seen to exist, and how many events had been sent once each was read.
        self._appeared: deque[tuple[int, float]] = deque()
        self._read: deque[tuple[int, int]] = deque()

    def note_read(self, amount: int, events_sent: int) -> None:
        if self._read and self._read[-1][1] == events_sent:
            self._read.pop()
        self._read.append((amount, events_sent))

    def note_available(self, amount: int, now: float) -> None:
        if amount > self._available:
            # One entry a second keeps a long outage small.
            merged = self._appeared and now - self._appeared[-1][1] < 1
            self._appeared.append((amount, self._appeared.pop()[1] if merged else now))
        self._available = amount

    def note_acknowledged(self, events: int) -> None:
        while self._read and self._read[0][1] <= events:
            self._safe = self._read.popleft()[0]
        while self._appeared and (self._appeared[0][0] <= self._safe or not self.bytes):
            self._appeared.popleft()

    @property
    def bytes(self) -> int:
        return max(self._available - self._safe, 0)

    @property
    def since(self) -> float | None:
        """When the oldest of those bytes was first seen."""
        return self._appeared[0][1] if self._appeared else None
