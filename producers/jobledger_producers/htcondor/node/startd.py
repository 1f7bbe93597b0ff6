"""Asks this node's startd what its slots run. No schedd and no collector is asked."""

import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
from msgspec import Struct

from jobledger_producers.htcondor.node import startd_query
from jobledger_runtime.errors import SettingsError, UnavailableError

_QUERY_SECONDS = 30
_THROUGH_BINDINGS = (sys.executable, "-P", "-m", startd_query.__name__)


class Slot(Struct, frozen=True, rename="pascal"):
    """Holds the attributes of a busy slot's ad that say which job it runs."""

    name: str
    job_id: str = ""
    global_job_id: str = ""
    remote_user: str = ""


class Startd:
    """Queries the startd whose address is in a file, by default the one that HTCondor is configured with."""

    def __init__(self, address_file: Path | None) -> None:
        self._address_file = address_file or _configured_address_file()

    def busy_slots(self) -> list[Slot]:
        """The slots that run a job. It blocks, and raises UnavailableError."""
        try:
            address = self._address_file.read_text().split()[0]
        except (OSError, UnicodeError, IndexError) as error:
            raise UnavailableError(
                f"Cannot read the startd's address in {self._address_file}",
                "Start HTCondor, or set [node] startd_address_file.",
            ) from error
        # HTCondor's own tool costs a seventh of what loading the bindings does.
        if tool := shutil.which("condor_status"):
            wanted = ("-constraint", startd_query.BUSY, "-attributes", ",".join(startd_query.ATTRIBUTES))
            output = _run_query(tool, "-direct", address, "-json", *wanted)
        else:
            output = _run_query(*_THROUGH_BINDINGS, address)
        try:
            # An owner can put any bytes into GlobalJobId, and that must not cost the other slots.
            ads = msgspec.json.decode(output.decode(errors="replace").strip() or "[]", type=list[dict[str, object]])
        except msgspec.DecodeError as error:
            raise UnavailableError("The startd's answer is not a list of ads", "Check `condor_status`.") from error
        texts = ({name: value for name, value in ad.items() if isinstance(value, str)} for ad in ads)
        return [msgspec.convert(ad, Slot) for ad in texts if "Name" in ad]


def _configured_address_file() -> Path:
    if found := _run_query(*_THROUGH_BINDINGS).decode(errors="replace").strip():
        return Path(found)
    raise SettingsError(
        "This host has no HTCondor configuration that names a startd",
        "Run this on a worker node, or set CONDOR_CONFIG or [node] startd_address_file.",
    )


def _run_query(*command: str) -> bytes:
    remedy = "Check that it runs, and that ALLOW_READ admits this host."
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise UnavailableError(f"No answer from the startd in {_QUERY_SECONDS} s", remedy) from error
    except OSError as error:
        raise UnavailableError(f"Cannot run {command[0]}: {error.strerror}", "Check its permissions.") from error
    if done.returncode:
        errors = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit status {done.returncode}"]
        raise UnavailableError(f"Cannot ask the startd: {errors[-1][:200]}", remedy)
    return done.stdout
