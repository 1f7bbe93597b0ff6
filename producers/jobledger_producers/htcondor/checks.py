"""What `doctor` checks of a schedd and of event logs. It reads files and the configuration, and asks no daemon."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jobledger_producers.files.paths import reading
from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.history.source import history_files
from jobledger_producers.htcondor.jobs.runs.machines import GPU_TYPE_ATTRIBUTES
from jobledger_producers.htcondor.recognition import DAG, EVENT_LOG, QUEUE_LOG
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.kind import SourceContext
from jobledger_runtime.checks.files import allowed, may_exist
from jobledger_runtime.checks.findings import Finding, fine, problem, skipped, warning

_ROTATIONS = 5
_FLUSH_SECONDS = 1
# Not the times of runs: where those are protected, routed and grid jobs never end.
_IMMUTABLE = ("GlobalJobId", "QDate")
_TRANSFORM = "JobledgerQDate"
_SETS_QDATE = re.compile(r"^\s*EVALSET\s+QDate\b|\beval_set_QDate\b", re.IGNORECASE | re.MULTILINE)
_CHANNEL_BINDING = "SEC_FS_ENFORCE_CHANNEL_BINDING"
# Series that ended before HTCondor tied FS authentication to the connection.
_WITHOUT_CHANNEL_BINDING = re.compile(r"CondorVersion: ((?:[0-9]|1[0-9]|2[0-3])\.[0-9.]+) ")
_ADD = "Add this to HTCondor's configuration, and run condor_reconfig:"


def check_event_log(path: Path, context: SourceContext) -> Iterator[Finding]:
    if not may_exist(path):
        yield warning(f"There is no event log {path} yet", "If jobs have been submitted, check [eventlog] paths.")
        return
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path's own raises if a folder above is closed to us)
    found = None if is_folder else context.format_to_follow(path)
    folder = path if is_folder else path.parent
    with reading(folder):
        # Rotated files are found by listing.
        os.scandir(folder).close()
    if found in (None, EVENT_LOG, DAG):
        yield allowed(f"read {path}")
    else:
        yield problem(f"{path} is neither an event log nor a DAG file", "Take it out of [eventlog] paths.")


def check_queue_log(path: Path, context: SourceContext) -> Iterator[Finding]:
    if context.format_to_follow(path) not in (None, QUEUE_LOG):
        yield problem(f"{path} is not a queue log", "Check [schedd] queue_log.")
        return
    with reading(path):
        # It lists the folder, and opens each generation that is kept.
        QueueLogFiles(path.resolve()).bytes_after(None)
    yield allowed(f"read the queue log {path}")


def check_history(path: Path) -> Iterator[Finding]:
    if not may_exist(path):
        yield warning(
            f"There is no history {path}, which would fill a gap in the queue log",
            "If a job has ended, check [schedd] history and HTCondor's HISTORY.",
        )
        return
    for file in history_files(path) or [path]:
        with reading(file):
            file.open("rb").close()
    yield allowed(f"read the history {path}")


def check_machine_attributes_are_sent(context: SourceContext) -> Iterator[Finding]:
    """Checks that the producer drops none of the machine attributes from which the policy takes scores or GPU types."""
    attributes = context.section(AttributeSettings)
    needed = dict.fromkeys(context.score_attributes, "score")
    if context.prices_gpu_types:
        needed |= dict.fromkeys(GPU_TYPE_ATTRIBUTES, "GPU type")
    for name, use in needed.items():
        key = f"machineattr{name.lower()}0"
        for pattern in (each for each in attributes.drop if Redactor(AttributeSettings(drop=(each,))).is_dropped(key)):
            yield problem(
                f"[attributes] drop removes MachineAttr{name}0, so no run gets its {use} from {name}",
                f'Take "{pattern}" out of it, or make that narrower.',
            )


def check_configuration(
    queue_log: Path, scores: Sequence[str] = (), *, resyncs: bool = True, prices_gpu_types: bool = False
) -> Iterator[Finding]:
    """Checks this host's HTCondor configuration, if it is that of the schedd which writes the queue log."""
    configured = bindings.schedd_setting("JOB_QUEUE_LOG")
    if configured is None or os.path.realpath(configured) != os.path.realpath(queue_log):
        found = f"the one here is of {configured}" if configured else "none can be read here"
        yield skipped(
            "This schedd's HTCondor configuration", f"{found}; set CONDOR_CONFIG, or see docs/operations/doctor.md"
        )
        return
    yield _check_rotations()
    yield _check_flush_delay()
    yield _check_edits()
    yield _check_submits()
    if scores:
        yield _check_machine_attributes(scores)
    if prices_gpu_types:
        yield _check_gpu_type_is_copied()
        yield _check_gpu_type_edits()
    if resyncs:
        yield from _check_channel_binding(queue_log.with_name(".schedd_address"))


def _check_rotations() -> Finding:
    name, count = _number("MAX_JOB_QUEUE_LOG_ROTATIONS")
    if count is not None and count >= _ROTATIONS:
        return fine(f"The schedd keeps {count:g} old queue logs")
    return warning(
        f"The schedd keeps fewer than {_ROTATIONS} old queue logs, so a producer that is down over some of its "
        "restarts must fall back on history",
        _ADD,
        f"{name} = {_ROTATIONS}",
    )


def _check_flush_delay() -> Finding:
    name, seconds = _number("SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY")
    if seconds is not None and 0 <= seconds <= _FLUSH_SECONDS:
        return fine(f"The schedd writes a job's end within {seconds:g} s")
    how_long = f"up to {seconds:g} s" if seconds and seconds > 0 else "a long time"
    return warning(f"A quiet schedd holds a job's end back for {how_long}", _ADD, f"{name} = {_FLUSH_SECONDS}")


def _check_edits() -> Finding:
    if editable := _editable(_IMMUTABLE):
        cause = f"Owners can edit {' and '.join(editable)}, and so the id or the submit time in a record"
        return warning(cause, _ADD, _extending("IMMUTABLE_JOB_ATTRS", *editable))
    return fine(f"Owners cannot edit {' or '.join(_IMMUTABLE)}")


def _check_submits() -> Finding:
    transforms = (bindings.schedd_setting(f"JOB_TRANSFORM_{name}") for name in _words("JOB_TRANSFORM_NAMES"))
    if any(_SETS_QDATE.search(text or "") for text in transforms):
        return fine("A job transform sets QDate, whatever is submitted")
    return warning(
        "Owners can submit a job with any QDate, and so falsify its submit time and its wait",
        _ADD,
        _extending("JOB_TRANSFORM_NAMES", _TRANSFORM),
        f"JOB_TRANSFORM_{_TRANSFORM} = EVALSET QDate time()",
    )


def _check_machine_attributes(scores: Sequence[str]) -> Finding:
    if missing := _not_copied(scores):
        cause = f"The schedd does not copy {' or '.join(missing)} to jobs, so [[policy.scores]] gets no score from it"
        return problem(cause, _ADD, _extending("SYSTEM_JOB_MACHINE_ATTRS", *missing))
    return fine(f"The schedd copies {' and '.join(scores)} to jobs, for their scores")


def _check_gpu_type_is_copied() -> Finding:
    # Both, even where machines have only one: the schedd then overwrites whatever a job was submitted with.
    if missing := _not_copied(GPU_TYPE_ATTRIBUTES):
        cause = f"The schedd does not copy {' or '.join(missing)} to jobs, which gpu_types in [[policy.prices]] needs"
        return problem(cause, _ADD, _extending("SYSTEM_JOB_MACHINE_ATTRS", *missing))
    return fine("The schedd copies the type of their GPUs to jobs")


def _check_gpu_type_edits() -> Finding:
    if editable := _editable([f"MachineAttr{name}0" for name in GPU_TYPE_ATTRIBUTES]):
        cause = "Owners can edit a job's GPU type, and so the price of a run whose start the producer misses"
        return warning(cause, _ADD, _extending("PROTECTED_JOB_ATTRS", *editable))
    return fine("Owners cannot edit a job's GPU type")


def _editable(job_attributes: Sequence[str]) -> list[str]:
    lists = (f"{kind}_JOB_ATTRS" for level in ("IMMUTABLE", "PROTECTED") for kind in (level, f"SYSTEM_{level}"))
    closed = {word.lower() for name in lists for word in _words(name)}
    return [name for name in job_attributes if name.lower() not in closed]


def _not_copied(machine_attributes: Sequence[str]) -> list[str]:
    copied = {word.lower() for word in _words("SYSTEM_JOB_MACHINE_ATTRS")}
    return [name for name in machine_attributes if name.lower() not in copied]


def _check_channel_binding(address_file: Path) -> Iterator[Finding]:
    address = address_file.read_text(errors="replace") if os.access(address_file, os.R_OK) else ""
    old = _WITHOUT_CHANNEL_BINDING.search(address)
    is_enforced = bindings.evaluate(f"Value = {bindings.schedd_setting_in_force(_CHANNEL_BINDING)[1]}", "Value")
    if old and is_enforced not in (False, 0) and _queries_authenticate_by_fs():
        yield warning(
            f"Resyncs fail: queries must authenticate, and HTCondor {old[1]} cannot pass a check that jobledger's "
            "newer bindings make of FS authentication",
            "Set [schedd] resync_seconds = 0, or turn that check off with this line until you upgrade HTCondor:",
            f"{_CHANNEL_BINDING} = false",
        )


def _queries_authenticate_by_fs() -> bool:
    """Either side can ask for it, and encryption and integrity need it too."""

    def setting(side: str, feature: str) -> str:
        given = bindings.schedd_setting(f"SEC_{side}_{feature}") or bindings.schedd_setting(f"SEC_DEFAULT_{feature}")
        return (given or "").upper()

    sides, features = ("READ", "CLIENT"), ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")
    is_wanted = any(setting(side, feature) in ("REQUIRED", "PREFERRED") for side in sides for feature in features)
    return is_wanted and all(re.search(r"\bFS\b", setting(side, "AUTHENTICATION_METHODS") or "FS") for side in sides)


def _number(setting: str) -> tuple[str, float | None]:
    name, text = bindings.schedd_setting_in_force(setting)
    value = bindings.evaluate(f"Value = {text}", "Value")
    return name, value if isinstance(value, int | float) else None


def _words(setting: str) -> list[str]:
    return re.findall(r"[^\s,]+", bindings.schedd_setting_in_force(setting)[1])


def _extending(setting: str, *words: str) -> str:
    name, _ = bindings.schedd_setting_in_force(setting)
    return f"{name} = $({name}) {' '.join(words)}"
