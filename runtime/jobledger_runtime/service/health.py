"""Knows whether a service's loops are alive, and whether they can do their work now."""

import time

# Every loop iterates many times in this span, unless something holds it up.
SLOW_SECONDS = 30


class LoopHealth:
    """The state of one loop, which calls `beat` on each iteration, even while it only waits for a server."""

    def __init__(self) -> None:
        self.time = time.monotonic()
        self.not_ready_reason: object = "it is starting"

    def beat(self, not_ready_reason: object = None) -> None:
        """Record that the loop is alive. A reason says, through `str()`, what keeps it from its work."""
        self.time = time.monotonic()
        self.not_ready_reason = not_ready_reason


class Health:
    """The state of all of a service's loops, as `/healthz` and `/readyz` report it."""

    def __init__(self) -> None:
        self._loops: dict[str, LoopHealth] = {}
        self.is_stopping = False

    def watch(self, loop: str, loop_health: LoopHealth | None = None) -> LoopHealth:
        """Add a loop, named by what it does, such as "reading events"."""
        self._loops[loop] = loop_health or LoopHealth()
        return self._loops[loop]

    def stuck(self, seconds: float) -> list[str]:
        """Return a line for each loop that has not iterated for that long."""
        ages = {loop: time.monotonic() - health.time for loop, health in self._loops.copy().items()}
        return [f"{loop}: it has stood still for {age:.0f} s" for loop, age in ages.items() if age > seconds]

    def not_ready_reasons(self, stuck_seconds: float) -> list[str]:
        """Return a line for each reason why the service is not ready."""
        if self.is_stopping or not self._loops:
            return [f"the service is {'stopping' if self.is_stopping else 'starting'}"]
        reasons = {loop: health.not_ready_reason for loop, health in self._loops.copy().items()}
        lines = [f"{loop}: {reason}" for loop, reason in reasons.items() if reason]
        return lines + self.stuck(min(stuck_seconds, SLOW_SECONDS))


# A process is one service.
HEALTH = Health()
