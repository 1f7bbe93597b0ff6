"""Asks this node's startd what its slots run. No schedd and no collector is asked."""

import json
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from msgspec import Struct, field
from msgspec.structs import fields

from jobledger_producers.htcondor.jobs.identity import parse_global_id
from jobledger_producers.htcondor.node import startd_query
from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_schemas.ids import MAX_ID_BYTES, JobId

_QUERY_SECONDS = 30
_THROUGH_BINDINGS = (sys.executable, "-P", "-m", startd_query.__name__)
_BUSY = "JobId =!= undefined"
_MAX_NAME_LENGTH = 255
_MAX_START_DELAY_SECONDS = 60


class Run(Struct, frozen=True):
    """Identifies a run, as its samples name it."""

    id: str
    start_time: int
    host: str
    slot: str
    owner: str


class Slot(Struct, frozen=True, rename="pascal"):
    """Holds the attributes of a busy slot's ad."""

    # The startd's own word.
    name: str = ""
    job_id: str = ""
    job_start: float = 0
    remote_user: str = ""
    remote_schedd_name: str = ""
    activity: str = ""
    # It keeps the id and the starter of a job that has ended.
    is_data_slot: bool = False
    gpus: float = field(default=0, name="GPUs")
    gpus_busy: float | None = field(default=None, name="GPUsAverageUsage")
    gpu_megabytes: float | None = field(default=None, name="GPUsMemoryUsage")
    # Copied from the job's ad, where the owner may have written them. The last two only with STARTD_JOB_ATTRS.
    global_job_id: str = ""
    job_universe: float = 0
    disk_usage: float | None = None
    cpus_usage: float = field(default=0, name="CPUsUsage")
    job_current_start_date: float = 0
    q_date: float = 0

    @classmethod
    def of(cls, ad: Mapping[str, object]) -> Self:
        """Leaves out each value that is of the wrong type or out of range."""
        given = {name.lower(): value for name, value in ad.items()}
        values = ((each, given.get(each.encode_name.lower())) for each in fields(cls))
        return cls(**{each.name: value for each, value in values if _fits(value, each.type)})  # type: ignore[arg-type]

    def run(self, schedd_names: Mapping[str, str]) -> Run | None:
        """The slot's run, or None if the ad does not give its job's id."""
        # Only GlobalJobId has the time in the id. If an owner edits that, the schedd's producer sends an alias.
        scheduler, _, epoch = parse_global_id(self.global_job_id)
        scheduler = self.remote_schedd_name or scheduler
        if not (scheduler and self.remote_user and self.job_start) or (epoch is None and not self.q_date):
            return None
        job = JobId(schedd_names.get(scheduler, scheduler), self.job_id, int(self.q_date) if epoch is None else epoch)
        # A run is known by the schedd's time of its start. Failing that, the ledger finds it by the startd's.
        is_plausible = abs(self.job_current_start_date - self.job_start) <= _MAX_START_DELAY_SECONDS
        slot, _, host = self.name.partition("@") if "@" in self.name else ("slot1", "", self.name)
        names = (
            name[:_MAX_NAME_LENGTH] for name in (host.rpartition("@")[2], slot, self.remote_user.rsplit("@", 1)[0])
        )
        run = Run(str(job), int(self.job_current_start_date if is_plausible else self.job_start), *names)
        return run if len(run.id.encode()) <= MAX_ID_BYTES else None


class StartdAnswer(Struct, frozen=True):
    """Holds the busy slots of a startd, and its pid, since a host may have several whose slots are named alike."""

    pid: int
    slots: list[Slot]

    def slot_named(self, name: str) -> Slot | None:
        """The slot that a starter names, which is no name at all where there is only one."""
        named = [slot for slot in self.slots if not name or slot.name.partition("@")[0] == name]
        return named[0] if len(named) == 1 else None


class Startd:
    """Queries the startd whose address is in a file, by default the one that HTCondor is configured with."""

    def __init__(self, address_file: Path | None) -> None:
        self._address_file = address_file or _configured_address_file()
        self._pid, self._pid_is_of = 0, ("", 0.0)

    def ask(self) -> StartdAnswer:
        """It blocks, and raises UnavailableError."""
        text, _ = written = self._read_address_file()
        address, attributes = text.split()[0], [each.encode_name for each in fields(Slot)]
        # HTCondor's own tools cost a seventh of what loading the bindings does.
        if (status := shutil.which("condor_status")) and (config_val := shutil.which("condor_config_val")):
            for_slots = [status, "-direct", address, "-json", "-constraint", _BUSY, "-attributes", ",".join(attributes)]
            for_pid = [config_val, "-address", address, "-startd", "PID"]
        else:
            for_slots = [*_THROUGH_BINDINGS, "slots", address, _BUSY, *attributes]
            for_pid = [*_THROUGH_BINDINGS, "pid", address]
        try:
            if written != self._pid_is_of:
                self._pid, self._pid_is_of = int(_run_query(*for_pid)), written
            ads = json.loads(_run_query(*for_slots) or "[]", strict=False)
        except ValueError as error:
            raise UnavailableError("The startd's answer cannot be read", "Check `condor_status`.") from error
        return StartdAnswer(self._pid, [Slot.of(ad) for ad in ads])

    def _read_address_file(self) -> tuple[str, float]:
        """The text, and when it was written: a new startd may have the same address."""
        try:
            if text := self._address_file.read_text().strip():
                return text, self._address_file.stat().st_mtime
        except (OSError, UnicodeError):
            pass
        raise UnavailableError(
            f"Cannot read the startd's address in {self._address_file}",
            "Start HTCondor, or set [node] startd_address_file.",
        )


def _fits(value: object, kind: object) -> bool:
    if kind is str:
        return isinstance(value, str) and value.isprintable()
    return isinstance(value, int | float) and 0 <= value < 2**53


def _configured_address_file() -> Path:
    if found := _run_query(*_THROUGH_BINDINGS, "address-file"):
        return Path(found)
    raise SettingsError(
        "This host has no HTCondor configuration that names a startd",
        "Run this on a worker node, or set CONDOR_CONFIG or [node] startd_address_file.",
    )


def _run_query(*command: str) -> str:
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
    # An owner can put any bytes into GlobalJobId, and that must not cost the other slots.
    return done.stdout.decode(errors="replace").strip()
