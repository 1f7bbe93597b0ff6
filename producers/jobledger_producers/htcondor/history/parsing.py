"""Parses the lines of one printed ad, and tells whether it is a job's."""

import re

from jobledger_producers.htcondor.classads.ad import Attributes, JobAd
from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.classads.names import TERMINAL

# A shadow that only transfers a cluster's common files has a ProcId from here down.
_FIRST_TRANSFER_PROC = -1000
_IDENTITY = re.compile(rb"^(clusterid|procid|globaljobid)\s*=\s*(.*)", re.IGNORECASE | re.MULTILINE)


def parse_ad(lines: list[bytes], reader: AdLineReader) -> tuple[JobAd, int, str]:
    """The ad, the number of lines left out, and what it lacks to be a job's, which is empty if it is one."""
    attributes, damaged, secret = parse_attributes(lines, reader)
    ad = JobAd(0, 0, attributes)
    if len(lines) - damaged - secret > len(attributes) and (second := _start_of_second_ad(lines)):
        # The first has lost its banner, and perhaps more.
        last, damaged, lacking = parse_ad(lines[second:], reader)
        return (ad, damaged, _lacking_in(ad) or "its start") if lacking else (last, damaged + second, "")
    return JobAd(ad.integer("clusterid") or 0, ad.integer("procid") or 0, attributes), damaged, _lacking_in(ad)


def _lacking_in(ad: JobAd) -> str:
    proc = ad.integer("procid")
    present = {
        "ClusterId": (ad.integer("clusterid") or 0) > 0,
        "ProcId": proc is not None and proc >= 0,
        "JobStatus": "jobstatus" in ad.own,
        "GlobalJobId or QDate": "globaljobid" in ad.own or "qdate" in ad.own,
    }
    return ", ".join(name for name, is_present in present.items() if not is_present)


def is_side_record(ad: JobAd, *, has_banner: bool) -> bool:
    """Whether it is one of the other records of epoch history: of a start, a transfer or a transfer's shadow."""
    if (ad.integer("procid") or 0) <= _FIRST_TRANSFER_PROC:
        return True
    # An owner can set EpochAdType too, and must not hide a finished job by it.
    kind = ad.value("epochadtype")
    return isinstance(kind, str) and kind.upper() != "EPOCH" and not has_banner and ad.status not in TERMINAL


def parse_attributes(lines: list[bytes], reader: AdLineReader) -> tuple[Attributes, int, int]:
    """The attributes, the number of lines that are damaged, and the number that are not kept."""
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
