"""From the lines of one ad to a job's ad."""

import re

from jobledger_producers.htcondor.classads.ad import Attributes, JobAd
from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.classads.names import TERMINAL

# A shadow that only transfers a cluster's common files has a ProcId from here down.
_FIRST_TRANSFER_PROC = -1000
_IDENTITY = re.compile(rb"^(clusterid|procid|globaljobid)\s*=\s*(.*)", re.IGNORECASE | re.MULTILINE)


def parse_ad(lines: list[bytes], reader: AdLineReader) -> tuple[JobAd | None, int]:
    """The ad, or None if it does not say which job it is of; and the number of lines left out."""
    attributes, damaged, secret = parse_attributes(lines, reader)
    if len(lines) - damaged - secret > len(attributes) and (second := _start_of_second_ad(lines)):
        # The first has lost its banner, and perhaps more.
        ad, damaged = parse_ad(lines[second:], reader)
        return ad, damaged + second
    unplaced = JobAd(0, 0, attributes, {}, {})
    if lacking_in(unplaced):
        return None, damaged
    return JobAd(unplaced.integer("clusterid") or 0, unplaced.integer("procid") or 0, attributes, {}, {}), damaged


def lacking_in(ad: JobAd) -> list[str]:
    """The attributes that an ad needs to be a job's, and does not have."""
    cluster, proc = ad.integer("clusterid"), ad.integer("procid")
    present = {
        "ClusterId": cluster is not None and cluster > 0,
        "ProcId": proc is not None and proc >= 0,
        "JobStatus": "jobstatus" in ad.own,
        "GlobalJobId or QDate": "globaljobid" in ad.own or "qdate" in ad.own,
    }
    return [name for name, is_present in present.items() if not is_present]


def is_side_record(ad: JobAd, *, has_banner: bool) -> bool:
    """Whether it is one of the other records of epoch history: of a start, a transfer or a transfer's shadow."""
    if (ad.integer("procid") or 0) <= _FIRST_TRANSFER_PROC:
        return True
    kind = ad.value("epochadtype")
    # An owner can set the attribute too, and must not hide a finished job by it.
    return (
        not has_banner and isinstance(kind, str) and kind.upper() != "EPOCH" and ad.integer("jobstatus") not in TERMINAL
    )


def parse_attributes(lines: list[bytes], reader: AdLineReader) -> tuple[Attributes, int, int]:
    """With the numbers of lines that are damaged, and that are not kept."""
    attributes: Attributes = {}
    damaged = secret = 0
    remembered = reader.remembered
    for line in lines:
        try:
            attribute = remembered.get(line) or reader.read(line)
        except ValueError:
            damaged += 1
            continue
        if attribute is None:
            secret += 1
        else:
            # Old releases repeat names, and the last value holds.
            attributes[attribute.key] = attribute
    return attributes, damaged, secret


def _start_of_second_ad(lines: list[bytes]) -> int | None:
    """If these lines name more than one job: where the last ad begins, as far as repeated names tell."""
    identity = {(name.lower(), value.rstrip()) for name, value in _IDENTITY.findall(b"\n".join(lines))}
    if len(identity) == len({name for name, _ in identity}):
        return None
    seen = set()
    for index in reversed(range(len(lines))):
        name = lines[index].partition(b"=")[0].rstrip().lower()
        if name in seen:
            return index + 1
        seen.add(name)
    return None
