"""Why a job was held or removed, as a failure class. HTCondor's codes decide; its text does where they do not tell."""

import errno
import re

from jobledger_producers.htcondor.classads.names import MAX_TEXT_LENGTH
from jobledger_schemas.terms import FailureClass

_CANNOT_EXECUTE, _OUT_OF_RESOURCES = 6, 34
_MEMORY_SUBCODE, _DISK_SUBCODE = 102, 104
_STARTD_POLICY = 21
# Each HoldReasonCode that has a class, with its name in NumHoldsByReason.
_CODES = {
    FailureClass.USER_HOLD: {1: "UserRequest", 15: "SubmittedOnHold", 16: "SpoolingInput"},
    FailureClass.POLICY: {
        3: "JobPolicy",
        5: "JobPolicyUndefined",
        _STARTD_POLICY: "StartdHeldJob",
        26: "SystemPolicy",
        27: "SystemPolicyUndefined",
    },
    FailureClass.MISSING_PROGRAM: {_CANNOT_EXECUTE: "FailedToCreateProcess", 35: "InvalidDockerImage"},
    FailureClass.INPUT_TRANSFER: {
        8: "UnableToOpenInput",
        10: "UnableToOpenInputStream",
        13: "TransferInputError",
        32: "MaxTransferInputSizeExceeded",
    },
    FailureClass.OUTPUT_TRANSFER: {
        7: "UnableToOpenOutput",
        9: "UnableToOpenOutputStream",
        12: "TransferOutputError",
        33: "MaxTransferOutputSizeExceeded",
    },
    FailureClass.OUT_OF_MEMORY: {_OUT_OF_RESOURCES: "JobOutOfResources"},
    FailureClass.TIME_LIMIT: {46: "JobDurationExceeded", 47: "JobExecuteExceeded"},
    FailureClass.NODE_FAULT: {
        19: "HookPrepareJobFailure",
        45: "SingularityTestFailed",
        1002: "ShadowException",
        1006: "FailedToActivateClaim",
        1007: "StarterError",
        1008: "ReconnectFailed",
        1012: "StartdException",
        1020: "VMError",
        1021: "ContainerError",
        1024: "ScratchDirError",
    },
}
_BY_CODE = {code: kind for kind, codes in _CODES.items() for code in codes}
_BY_NAME = {name.lower(): kind for kind, codes in _CODES.items() for name in codes.values()}
# Old releases mean download by 12 and upload by 13, of input and output alike. 11 and 18 never tell which.
_TRANSFER_CODES = frozenset({11, 12, 13, 18})
_NODE_IS_EXHAUSTED = frozenset({errno.EIO, errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EMFILE, errno.ENOSPC})

_INPUT = re.compile(r"Transfer input files|SHADOW( at \S+)? failed to send|STARTER( at \S+)? failed to receive")
_OUTPUT = re.compile(r"Transfer output files|STARTER( at \S+)? failed to send|SHADOW( at \S+)? failed to receive")
_MEMORY = re.compile(
    r"(MemoryUsage|ResidentSetSize\w*|ImageSize\w*)[^<&|]{0,30}>|out.of.memory"
    r"|(exceed|over |too much|more ).{0,40}memory|memory.{0,40}(exceed|limit|too high)",
    re.IGNORECASE,
)
_TIME = re.compile(
    r"(RemoteWallClockTime|JobCurrentStart\w*Date|JobStartDate|ShadowBday)[^<&|]{0,30}>"
    r"|JobStatus *=[=?]=? *2\b[^|]{0,60}EnteredCurrentStatus[^<&|]{0,30}>"
    r"|(exceed|over |max).{0,40}(wall|run|cpu).?(clock.?)?time|(wall|run|cpu).?(clock.?)?time.{0,40}(exceed|limit)"
    r"|time limit|ran too long",
    re.IGNORECASE,
)
# A site's own reason needs only to name the limit.
_NAMES_MEMORY = re.compile(r"memory|resident.?set|(?<![a-z])(mem|ram|rss|oom|vmem)(?![a-z])", re.IGNORECASE)
_NAMES_TIME = re.compile(
    r"wall.?(clock|time)|(run|running|cpu|execution|elapsed).?time|time.?(limit|out)|timed.out|duration|too.long"
    r"|(ran|run|running) (for )?(more|longer|over)|(max|maximum|allowed|allotted|requested).{0,12}time|out.of.time"
    r"|exceed.{0,30}\btime\b|\d.?(hour|day|minute)s?.limit",
    re.IGNORECASE,
)
# Another limit, a time that is not run time, or a request that was refused before any was used.
_NAMES_MORE = re.compile(
    r"(?<![a-z])(disk|scratch|idle|queued|waiting|pending|transfer|proxy|token|lease|missing|invalid|must"
    r"|not (set|given|specified)|(held|hold) (for )?(too long|longer|more than|time|duration))(?![a-z])",
    re.IGNORECASE,
)
_FROM_A_NODE = re.compile(r"Error from (slot|starter)|(starter|shadow) exception", re.IGNORECASE)
# The schedd appends the user to whatever reason a tool gives, and DAGMan and the router are such tools.
_BY_A_USER = re.compile(r"\(by user [^()]*\)\s*\Z|\Avia condor_(rm|hold)")
_BY_DAGMAN = re.compile(r"DAG (Abort|Limit)|Node Error")
_WITH_ITS_DAG = re.compile(r"OtherJobRemoveRequirements")


def of_hold(code: int | None, subcode: int | None, reason: str | None, program: str | None = None) -> FailureClass:
    """The class of a hold. `program` is the path of the job's executable."""
    text = (reason or "")[:MAX_TEXT_LENGTH]
    if not code:
        return _by_text(text)
    kind = _by_code(code, subcode, text)
    if code in _TRANSFER_CODES:
        kind = _transfer(text) or kind
        if kind is FailureClass.INPUT_TRANSFER and program and f"reading from file {program}: (errno 2)" in text:
            return FailureClass.MISSING_PROGRAM
    if kind is FailureClass.POLICY:
        return _limit_in(text) or kind
    return kind


def of_hold_named(name: str) -> FailureClass:
    """The class of a hold, by its key in NumHoldsByReason, in small letters."""
    return _BY_NAME.get(name, FailureClass.UNKNOWN if name == "unspecified" else FailureClass.OTHER)


def of_removal(reason: str | None, held_for: FailureClass | None) -> FailureClass:
    """The class of a removal, which has no code. `held_for` is the class of the hold that the job was removed from."""
    if held_for and held_for not in (FailureClass.USER_HOLD, FailureClass.UNKNOWN):
        return held_for
    if not reason:
        return FailureClass.UNKNOWN
    if reason.startswith("JobRouter orphan"):
        return FailureClass.OTHER
    if _BY_DAGMAN.match(reason):
        return FailureClass.POLICY
    if _BY_A_USER.search(reason[-MAX_TEXT_LENGTH:]) or _WITH_ITS_DAG.search(reason):
        return FailureClass.USER_REMOVAL
    return _limit_in(reason[:MAX_TEXT_LENGTH]) or FailureClass.POLICY


def _by_code(code: int, subcode: int | None, text: str) -> FailureClass:
    if code == _CANNOT_EXECUTE and subcode in _NODE_IS_EXHAUSTED:
        return FailureClass.NODE_FAULT
    if code == _OUT_OF_RESOURCES and (subcode == _DISK_SUBCODE or (not subcode and " disk " in text.lower())):
        return FailureClass.OTHER
    if code == _STARTD_POLICY and subcode == _MEMORY_SUBCODE:
        return FailureClass.OUT_OF_MEMORY
    return _BY_CODE.get(code, FailureClass.OTHER)


def _transfer(text: str) -> FailureClass | None:
    if _INPUT.search(text):
        return FailureClass.INPUT_TRANSFER
    return FailureClass.OUTPUT_TRANSFER if _OUTPUT.search(text) else None


def _limit_in(text: str) -> FailureClass | None:
    """The limit that a policy enforced. Of an expression with alternatives, nothing says which one fired."""
    memory, time = _MEMORY.search(text), _TIME.search(text)
    if "evaluated to" not in text and not _NAMES_MORE.search(text):
        memory, time = memory or _NAMES_MEMORY.search(text), time or _NAMES_TIME.search(text)
    if "||" in text or bool(memory) == bool(time):
        return None
    return FailureClass.OUT_OF_MEMORY if memory else FailureClass.TIME_LIMIT


def _by_text(text: str) -> FailureClass:
    if not text:
        return FailureClass.UNKNOWN
    if _BY_A_USER.search(text):
        return FailureClass.USER_HOLD
    if "node is out of memory" in text:
        return FailureClass.NODE_FAULT
    if "Failed to execute" in text:
        return FailureClass.MISSING_PROGRAM
    if found := _transfer(text) or _limit_in(text):
        return found
    if "evaluated to" in text:
        return FailureClass.POLICY
    return FailureClass.NODE_FAULT if _FROM_A_NODE.search(text) else FailureClass.OTHER
