"""The `[node]` section of the settings."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

from jobledger_producers.htcondor.settings import is_scheduler_name

MAX_SITE_SCRIPTS = 8
USER_SCRIPT = "MetricsScript"
_MAX_SOCKET_PATH_BYTES = 107
_RANGES = {
    "interval_seconds": (1, 86_400),
    "script_interval_seconds": (1, 86_400),
    "script_timeout_seconds": (1, 120),
    "stall_seconds": (0, 100_000_000),
    "stall_cores": (0, 1000),
    "stall_bytes_per_second": (0, 1_000_000_000),
    "stall_wakeups_per_second": (0, 1_000_000),
    "queue_megabytes": (1, 100_000),
}


class NodeSettings(Struct, frozen=True):
    """How the agent on a worker node samples running jobs. With this section, `run` samples too.

    The hook has `socket`, `scripts`, `user_scripts` and `script_timeout_seconds` written into it, so run
    `jobledger hook htcondor` again after changing them.
    """

    interval_seconds: Annotated[float, Meta(description="The time between samples of a job.")] = 60
    socket: Annotated[
        Path | None,
        Meta(
            description="Where hooks reach the agent: by default `/run/jobledger/node.sock`, if the agent may write "
            "there. The list of stalled jobs for the startd is beside it."
        ),
    ] = None
    startd_address_file: Annotated[
        Path | None, Meta(description="The startd's address file: by default HTCondor's `STARTD_ADDRESS_FILE`.")
    ] = None
    schedd_names: Annotated[
        dict[str, str], Meta(description='For each schedd with a `[schedd] name`: `{ "its own name" = "that name" }`.')
    ] = field(default_factory=dict)
    queue_megabytes: Annotated[
        int,
        Meta(
            description="The disk space for samples that wait for Kafka. Each takes 350 bytes, or 1 kB with a summary."
        ),
    ] = 100
    scripts: Annotated[tuple[Path, ...], Meta(description="Up to 8 of the site's scripts.")] = ()
    user_scripts: Annotated[bool, Meta(description="Run the script in a job's `+MetricsScript`.")] = False
    script_interval_seconds: Annotated[
        float,
        Meta(description="The least time between runs of the scripts. They run only when the starter calls the hook."),
    ] = 300
    script_timeout_seconds: Annotated[float, Meta(description="A script's time limit, at most 120.")] = 20
    chirp_summary: Annotated[
        bool,
        Meta(
            description="Write the summary into the job's ad, as `ChirpJobledger` followed by `Run`, `Samples`, "
            "`CpuCoresMean`, `CpuCoresPeak`, `MemoryBytesMean`, `MemoryBytesPeak`, `ReadBytes`, `WrittenBytes` "
            "or, for up to 16 script series, `Script_<name>`. This adds to the schedd's log every 15 minutes."
        ),
    ] = False
    stall_seconds: Annotated[float, Meta(description="How long a job must be inactive to stall; 0 for never.")] = 3600
    stall_cores: Annotated[float, Meta(description="A job using up to this many cores counts as inactive.")] = 0.01
    stall_bytes_per_second: Annotated[float, Meta(description="Disk I/O up to this rate counts as inactive.")] = 0
    stall_wakeups_per_second: Annotated[
        float,
        Meta(
            description="A job whose threads wake up to this often counts as inactive. Raise it to catch jobs that "
            "only poll, at the risk of catching those that use the network or a network file system slowly."
        ),
    ] = 0

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _RANGES.items():
            if not minimum <= getattr(self, name) <= maximum:
                raise ValueError(f"{name} must be from {minimum} to {maximum}")
        if len(bytes(self.socket_path)) > _MAX_SOCKET_PATH_BYTES:
            raise ValueError(f"the path of socket may have at most {_MAX_SOCKET_PATH_BYTES} bytes")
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
    def stalls_path(self) -> Path:
        return self.socket_path.with_name("stalled.ad")

    @property
    def named_scripts(self) -> dict[str, Path]:
        """The site's scripts, by the names that they have in a record's `metrics.script_problems`."""
        return {re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", path.stem)[:64]: path.absolute() for path in self.scripts}
