"""Whether a service's loops are alive, and whether they can do their work now."""

import time

# Any loop turns many times in this span, unless something holds it up.
SLOW_SECONDS = 30


class LoopHealth:
    """Of one loop, which beats at each turn: also while it only waits for a server."""

    def __init__(self) -> None:
        self.time = time.monotonic()
        self.not_ready_reason: object = "it is starting"

    def beat(self, not_ready_reason: object = None) -> None:
        """The obstacle says, through `str()`, what keeps the loop from its work."""
        self.time, self.not_ready_reason = time.monotonic(), not_ready_reason


class Health:
    """It is judged only when somebody asks."""

    def __init__(self) -> None:
        self._loops: dict[str, LoopHealth] = {}
        self.is_stopping = False

    def watch(self, loop: str, loop_health: LoopHealth | None = None) -> LoopHealth:
        """The loop is named by what it does, such as "reading events"."""
        self._loops[loop] = loop_health = loop_health or LoopHealth()
        return loop_health

    def stuck(self, seconds: float) -> list[str]:
        """A line for each loop that has not turned for that long."""
        ages = {loop: time.monotonic() - loop_health.time for loop, loop_health in self._loops.copy().items()}
        return [f"{loop}: it has stood still for {age:.0f} s" for loop, age in ages.items() if age > seconds]

    def not_ready_reasons(self, stuck_seconds: float) -> list[str]:
        """A line for each reason why the service is not ready."""
        if self.is_stopping or not self._loops:
            return [f"the service is {'stopping' if self.is_stopping else 'starting'}"]
        named = [
            f"{loop}: {not_ready_reason}"
            for loop, loop_health in self._loops.copy().items()
            if (not_ready_reason := loop_health.not_ready_reason)
        ]
        return named + self.stuck(min(stuck_seconds, SLOW_SECONDS))


# A process is one service.
HEALTH = Health()
