"""Whether a service's loops are alive, and whether they can do their work now."""

import time

# Any loop turns many times in this span, unless something holds it up.
SLOW_SECONDS = 30


class Pulse:
    """Of one loop, which beats at each turn: also while it only waits for a server."""

    def __init__(self) -> None:
        self.time = time.monotonic()
        self.obstacle: object = "it is starting"

    def beat(self, obstacle: object = None) -> None:
        """The obstacle says, through `str()`, what keeps the loop from its work."""
        self.time, self.obstacle = time.monotonic(), obstacle


class Health:
    """It is judged only when somebody asks."""

    def __init__(self) -> None:
        self._pulses: dict[str, Pulse] = {}
        self.is_stopping = False

    def watch(self, loop: str, pulse: Pulse | None = None) -> Pulse:
        """The loop is named by what it does, such as "reading events"."""
        self._pulses[loop] = pulse = pulse or Pulse()
        return pulse

    def stuck(self, seconds: float) -> list[str]:
        """A line for each loop that has not turned for that long."""
        ages = {loop: time.monotonic() - pulse.time for loop, pulse in self._pulses.copy().items()}
        return [f"{loop}: it has stood still for {age:.0f} s" for loop, age in ages.items() if age > seconds]

    def obstacles(self, stuck_seconds: float) -> list[str]:
        """A line for each reason why the service is not ready."""
        if self.is_stopping or not self._pulses:
            return [f"the service is {'stopping' if self.is_stopping else 'starting'}"]
        named = [f"{loop}: {obstacle}" for loop, pulse in self._pulses.copy().items() if (obstacle := pulse.obstacle)]
        return named + self.stuck(min(stuck_seconds, SLOW_SECONDS))


# A process is one service.
HEALTH = Health()
