"""The `[node]` section."""

import re
from pathlib import Path

from msgspec import Struct, field

from jobledger_producers.htcondor.settings import is_scheduler_name

MAX_SITE_SCRIPTS = 8
USER_SCRIPT = "MetricsScript"
_LONGEST_SOCKET_PATH = 107
_RANGES = {
    "interval_seconds": (1, 86_400),
    "script_interval_seconds": (1, 86_400),
    "script_timeout_seconds": (1, 120),
    "stall_seconds": (0, 100_000_000),
    "stall_cores": (0, 1000),
    "stall_bytes_per_second": (0, 1_000_000_000),
    "queue_megabytes": (1, 100_000),
}


class NodeSettings(Struct, frozen=True):
    interval_seconds: float = 60
    socket: Path | None = None
    startd_address_file: Path | None = None
    schedd_names: dict[str, str] = field(default_factory=dict)
    queue_megabytes: int = 100
    scripts: tuple[Path, ...] = ()
    user_scripts: bool = False
    script_interval_seconds: float = 300
    script_timeout_seconds: float = 20
    chirp_summary: bool = False
    stall_seconds: float = 3600
    stall_cores: float = 0.01
    stall_bytes_per_second: float = 0

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if not least <= getattr(self, name) <= most:
                raise ValueError(f"{name} must be from {least} to {most}")
        if len(bytes(self.socket_path)) > _LONGEST_SOCKET_PATH:
            raise ValueError(f"the path of socket may have at most {_LONGEST_SOCKET_PATH} bytes")
        if not all(map(is_scheduler_name, self.schedd_names.values())):
            raise ValueError("each name in schedd_names must have 1 to 255 bytes, and no #")
        if len(self.scripts) > MAX_SITE_SCRIPTS:
            raise ValueError(f"scripts may list at most {MAX_SITE_SCRIPTS} programs")
        if len(self.named_scripts.keys() - {USER_SCRIPT}) < len(self.scripts):
            raise ValueError(f"each of scripts needs a file name of its own, other than {USER_SCRIPT}")

    @property
    def socket_path(self) -> Path:
        return (self.socket or Path("/run/jobledger/node.sock")).absolute()

    @property
    def named_scripts(self) -> dict[str, Path]:
        """By the names under which a record tells of their failures."""
        return {re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", path.stem)[:64]: path.absolute() for path in self.scripts}
