"""Recognises a file of ads and splits it into them, whether it has `Name = value` lines or JSON."""

import codecs
import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain, islice, pairwise, takewhile
from typing import Any, NamedTuple

from msgspec import Struct, field

from jobledger_producers.files.line_reader import MAX_LINE_BYTES
from jobledger_producers.files.opening import InputFile
from jobledger_producers.htcondor.classads.literals import MAX_NESTING
from jobledger_producers.htcondor.history import adstash_documents, cuts
from jobledger_producers.htcondor.history.adstash_documents import Document, Kind
from jobledger_runtime.errors import InputError

_MAX_AD_BYTES, _MAX_AD_LINES, _MAX_JSON_VALUES = 32 * 1024 * 1024, 100_000, 1_000_000
_MAX_WITHOUT_A_JOB = 1000
_MAX_STRAY_LINES = 1000
_COMMENTS = (b"#", b"--")
_TOO_LARGE = f"an ad is over the limit of {_MAX_AD_BYTES >> 20} MiB or {_MAX_AD_LINES:,} lines"
_TOO_LARGE_IN_JSON = f"an ad is over the limit of {_MAX_AD_BYTES >> 20} MiB or {_MAX_JSON_VALUES:,} values"
_decode_json = json.JSONDecoder(strict=False).raw_decode
_NOT_BETWEEN_JSON_ADS = re.compile(r"[^\s\[\],]")
# Nested ads are indented further, and a user's must not pass for a job's.
_NEXT_JSON_AD = re.compile(r"\n(?:\[|(?: {0,2}|[\t,])\{)")
_LOOKS_LIKE_ADS = re.compile(rb"\s*+(?:\w++\s*=|\*\*\*|--|[\[{])")
# For text in small letters, after a newline.
_NAMES_A_JOB = re.compile(rb'(?<!\\)(?:(?P<json>")clusterid"\s*:|[\r\n][ \t]{0,80}+clusterid\s*=)')
_ATTRIBUTE = re.compile(rb"[ \t]*+[A-Za-z_'][^\s=]*+[ \t]*+=[ \t]*+[^\s=]")
# Blank space, and after it either one line that may be a banner or a comment, or the lines up to the next such thing.
_STRETCH = re.compile(rb"(\s*+)([#*-].*|.*(?>\n[^\s#*-].*)*+)")
_BANNER = re.compile(rb"\*\*\*\s*+(?:$|(?:(?P<kind>\w+)\s+)?\w+\s*=)")
_REAL_BANNER = re.compile(rb"\n(\*\*\* (?:Offset = |[A-Z]+ ClusterId=).*)")


class AdEnd(Enum):
    """What followed an ad."""

    # In the output of a query, and in per-job files.
    NOTHING = auto()
    HISTORY_BANNER = auto()
    EPOCH_BANNER = auto()
    # The file ended where a banner was due.
    TORN = auto()


class RawAd(Struct, frozen=True, gc=False):
    """One ad as lines of `Name = value`, which are not parsed yet."""

    text: bytes
    closing: AdEnd
    banner: bytes = b""
    # The lines of an ad from JSON, where a value may have a newline in it.
    members: list[bytes] | None = None
    is_from_adstash: bool = False
    # The schedd whose history it is from, where that is known of the one ad.
    schedd: str | None = None

    def lines(self) -> list[bytes]:
        return self.text.split(b"\n") if self.members is None else self.members


class Skipped(NamedTuple):
    """Text between two ads that is left out."""

    lines: int
    reason: str


class _Block(Struct):
    """A run of lines, with the banner that ended it, if it was not a blank line."""

    stretches: list[bytes] = field(default_factory=list)
    lines: int = 0
    size: int = 0
    banner: bytes = b""
    # Of the last in a file: the newlines after it.
    newlines: int = 0
    names: set[bytes] = field(default_factory=set)

    def text(self) -> bytes:
        return b"\n".join(self.stretches)

    @property
    def is_too_large(self) -> bool:
        return self.lines > _MAX_AD_LINES or self.size > _MAX_AD_BYTES

    def add(self, stretch: bytes, lines: int) -> None:
        self.lines += lines
        self.size += len(stretch)
        if self.is_too_large:
            self.stretches.clear()
        else:
            self.stretches.append(stretch)


_CLOSINGS = {Kind.JOB: AdEnd.HISTORY_BANNER, Kind.RUN: AdEnd.EPOCH_BANNER, Kind.EPOCH_RECORD: AdEnd.NOTHING}


def ad_of_document(document: Document) -> RawAd | Kind:
    """The ad in a document of condor_adstash's, or else what kind it is."""
    kind = adstash_documents.kind_of(document)
    if kind not in _CLOSINGS:
        return kind
    lines = _lines_of(adstash_documents.attributes_of(document))
    schedd = adstash_documents.schedd_of(document)
    return RawAd(b"\n".join(lines), _CLOSINGS[kind], members=lines, is_from_adstash=True, schedd=schedd)


def begins_like_ads(head: bytes) -> bool:
    return _LOOKS_LIKE_ADS.match(head) is not None


def names_a_job(text: bytes) -> bool:
    return _first_job_in(text) is not None


def holds_ads(head: bytes) -> bool:
    """Whether a file that begins so is one of ads, and not only some text that quotes one."""
    if not names_a_job(head):
        return re.fullmatch(rb"\s*+\[\s*+\]\s*+", head) is not None
    if begins_like_ads(head):
        return True
    lines = [line for line in head.splitlines() if line.strip()]
    of_ads = sum(bool(_ATTRIBUTE.match(line)) or b'": ' in line or b'":"' in line for line in lines)
    return 2 * of_ads > len(lines) and bool(_REAL_BANNER.search(head) or _NAMES_A_JOB.findall(head.lower())[1:])


def read_ads(file: InputFile) -> Iterator[RawAd | Skipped | Kind]:
    """The ads, the damage between them, and a dump's other documents. Raises InputError if the rest is unreadable."""
    head = next(file.unchecked_chunks(), b"")
    job = _first_job_in(head)
    is_json = job["json"] if job else head.lstrip().startswith((b"[", b"{"))
    without_a_job = 0
    for each in _json_ads(file) if is_json else _text_ads(file, head):
        is_a_job = isinstance(each, RawAd) and each.text.count(b"\n") > 2 and _mentions_cluster_id(each.text)
        without_a_job = 0 if is_a_job or isinstance(each, Kind) else without_a_job + 1
        if without_a_job > _MAX_WITHOUT_A_JOB:
            raise InputError(
                f"{file.path} has over {_MAX_WITHOUT_A_JOB:,} ads in a row that name no job, so the rest is not read",
                "Each ad needs ClusterId, ProcId, JobStatus, and GlobalJobId or QDate.",
            )
        yield each


def _mentions_cluster_id(text: bytes) -> bool:
    return b"ClusterId" in text or b"clusterid" in text.lower()


def _first_job_in(text: bytes) -> re.Match[bytes] | None:
    lowered = b"\n" + text.lower()
    place = lowered.find(b"clusterid")
    return _NAMES_A_JOB.search(lowered, max(place - 100, 0)) if place >= 0 else None


def _spacing_of(head: bytes) -> int:
    """The blank lines between any two lines: a file can be double-spaced."""
    lines = head[: 64 * 1024].splitlines()
    places = [place for place, line in enumerate(lines) if _ATTRIBUTE.match(line)]
    return min((after - before - 1 for before, after in pairwise(places)), default=0)


def _text_ads(file: InputFile, head: bytes) -> Iterator[RawAd | Skipped]:
    stray, passages = _after_stray_lines(file.passages(MAX_LINE_BYTES), head)
    ads = _ads_of(_blocks(_without_floods(passages), _spacing_of(head)))
    # It takes three ads to tell whether the first is whole. If the file fails among them, those before still count.
    opening, error = list[RawAd | Skipped](), None
    try:
        opening += islice(ads, 3)
    except InputError as raised:
        error = raised
    if opening and isinstance(first := opening[0], RawAd) and _lacks_its_start(stray, opening):
        opening[0] = Skipped(len(stray) + len(first.lines()), "the file begins in the middle of an ad")
    elif lines := sum(not line.startswith(_COMMENTS) for line in map(bytes.strip, stray) if line):
        yield Skipped(lines, "it is no part of a whole ad")
    yield from opening
    if error:
        raise error
    yield from ads


def _after_stray_lines(passages: Iterator[bytes], head: bytes) -> tuple[list[bytes], Iterator[bytes]]:
    """The lines before the first attribute, and the passages from there on."""
    lines = next(passages).split(b"\n", _MAX_STRAY_LINES)
    banner = _REAL_BANNER.search(head)
    stray = [banner[1]] if banner and cuts.ends_a_banner(lines[0], banner[1]) else []
    stray += takewhile(lambda line: not _ATTRIBUTE.match(line), lines[len(stray) : _MAX_STRAY_LINES])
    return stray, chain([b"\n".join(lines[len(stray) :])], passages)


def _lacks_its_start(stray: list[bytes], opening: list[RawAd | Skipped]) -> bool:
    ads = [each for each in opening if isinstance(each, RawAd)]
    if (is_whole := cuts.is_whole_by_offsets([(ad.text, ad.banner) for ad in ads])) is not None:
        return not is_whole
    if len(stray) == 1 and stray[0].strip() and not _BANNER.match(stray[0]) and cuts.may_end_an_attribute(stray[0]):
        return True
    return cuts.lacks_start(cuts.names_in(ads[0].text), cuts.names_in(ads[1].text) if ads[1:] else [])


def _without_floods(passages: Iterator[bytes]) -> Iterator[bytes | None]:
    """None stands for passages that are not worth splitting, since they lie further from any job than an ad is long."""
    lines, held = 0, None
    for passage in passages:
        if passage.isspace() and held is None:
            yield passage
        elif _mentions_cluster_id(passage):
            # The ad may have begun in the passage before.
            yield from (passage,) if held is None else (held, passage)
            lines, held = 0, None
        elif (lines := lines + passage.count(b"\n")) <= _MAX_AD_LINES:
            yield passage
        else:
            if held is not None:
                yield None
            held = passage
    if held is not None:
        yield held


def _blocks(passages: Iterator[bytes | None], spacing: int) -> Iterator[_Block]:
    """Splits the text at banners, and at more than `spacing` blank lines. It leaves comments out."""
    block, newlines = _Block(), 0
    for passage in passages:
        if passage is None:
            block.add(b"", _MAX_AD_LINES + 1)
            continue
        for space, stretch in _STRETCH.findall(b"\n" + passage):
            newlines += space.count(b"\n")
            if not stretch:
                continue
            if _BANNER.match(stretch):
                block.banner = stretch.rstrip()
                yield block
                block = _Block()
            else:
                if block.lines and newlines - 1 > spacing:
                    yield block
                    block = _Block()
                if not stretch.startswith(_COMMENTS):
                    block.add(stretch, stretch.count(b"\n") + 1)
            newlines = 0
    block.newlines = newlines
    yield block


def _ads_of(blocks: Iterator[_Block]) -> Iterator[RawAd | Skipped]:
    """Joins the blocks that a stray blank line has parted. Two ads have names in common; two parts of one have none."""
    ad, previous, has_banners = _Block(), b"", False
    for block in blocks:
        names = cuts.names_in(block.text()) if ad.lines or not block.banner else []
        if ad.lines and (block.is_too_large or _is_another_ad(ad, block, names)):
            yield RawAd(previous := ad.text(), AdEnd.NOTHING)
            ad = _Block()
        if block.is_too_large:
            yield Skipped(block.lines, _TOO_LARGE)
        elif block.lines:
            ad.add(block.text(), block.lines)
            ad.names.update(names)
        if ad.is_too_large:
            yield Skipped(ad.lines, _TOO_LARGE)
            ad = _Block()
        if banner := _BANNER.match(block.banner):
            has_banners, kind = True, banner["kind"]
            # Epoch history also holds ads of starts, transfers and checkpoints.
            if ad.lines and (kind is None or kind.upper() == b"EPOCH"):
                yield RawAd(ad.text(), AdEnd.EPOCH_BANNER if kind else AdEnd.HISTORY_BANNER, block.banner)
            ad = _Block()
    if ad.lines:
        # A last block without names is a prompt or the like, which shows that the ad before it is whole.
        is_cut = bool(names) and cuts.is_cut_short(ad.text(), block.newlines, previous)
        yield _last_ad(ad, is_cut=is_cut, has_banners=has_banners)


def _is_another_ad(ad: _Block, block: _Block, names: list[bytes]) -> bool:
    # A few lines that a cut has left need have no name in common with their neighbour.
    return not ad.names.isdisjoint(names) or (len(ad.stretches) == 1 and cuts.are_of_two_ads(ad.text(), block.text()))


def _last_ad(ad: _Block, *, is_cut: bool, has_banners: bool) -> RawAd | Skipped:
    if not ad.names:
        return Skipped(ad.lines, "it is not `Name = value`")
    if has_banners:
        return RawAd(ad.text(), AdEnd.TORN)
    return Skipped(ad.lines, "the file ends in the middle of an ad") if is_cut else RawAd(ad.text(), AdEnd.NOTHING)


def _json_ads(file: InputFile) -> Iterator[RawAd | Skipped | Kind]:
    """An array, several arrays, or an ad on each line. After damage, reading goes on at a line that begins an ad."""
    text, is_after_damage = "", False
    # iterdecode gives no empty chunk, so one can mark the end.
    for chunk in chain(codecs.iterdecode(file.chunks(), "utf-8", "replace"), [""]):
        text, start = text + chunk, 0
        while found := (_NEXT_JSON_AD if is_after_damage else _NOT_BETWEEN_JSON_ADS).search(text, start):
            start = found.start()
            if is_after_damage:
                is_after_damage = False
            elif decoded := _json_ad(text, start, may_go_on=bool(chunk)):
                each, start = decoded
                is_after_damage = isinstance(each, Skipped)
                yield each
            else:
                break
        else:
            # All but these few characters, which may begin the line of the next ad, is damage or separators.
            start = max(len(text) - len("\n  "), start)
        text = text[start:]


def _json_ad(text: str, start: int, *, may_go_on: bool) -> tuple[RawAd | Skipped | Kind, int] | None:
    """The ad at `start`, and the place to go on from. None if the ad goes on in the next chunk."""
    if text[start] != "{":
        return Skipped(1, "it is not valid JSON"), start
    try:
        ad, end = _decode_json(text, start)
    except json.JSONDecodeError as error:
        is_at_end = error.msg.startswith("Unterminated") or len(text) - error.pos < len("\\uD800\\uD800")
        if not (may_go_on and is_at_end):
            return Skipped(1, f"it is not valid JSON: {error.msg}"), start
        is_too_large = len(text) - start > _MAX_AD_BYTES or text.count(",", start) > _MAX_JSON_VALUES
        return (Skipped(1, _TOO_LARGE_IN_JSON), start) if is_too_large else None
    except (ValueError, RecursionError):
        return Skipped(1, "a value is too long or too deep"), start
    if (document := adstash_documents.document_in(ad)) is not None:
        return ad_of_document(document), end
    lines = _lines_of(ad)
    return RawAd(b"\n".join(lines), AdEnd.NOTHING, members=lines), end


def _lines_of(ad: dict[str, Any]) -> list[bytes]:
    return [f"{name} = {_in_old_syntax(value, 0)}".encode(errors="replace") for name, value in ad.items()]


def _in_old_syntax(value: Any, depth: int) -> str:
    if isinstance(value, str):
        if value.startswith("/Expr(") and value.endswith(")/"):
            return value[len("/Expr(") : -len(")/")]
        return '"' + value.replace('"', '\\"') + '"'
    if not isinstance(value, list | dict):
        return "undefined" if value is None else json.dumps(value)
    if depth > MAX_NESTING:
        # Deep enough already to be set aside.
        return "{}"
    if isinstance(value, list):
        return "{ " + ",".join(_in_old_syntax(member, depth + 1) for member in value) + " }"
    quoted = {"'" + re.sub(r"(['\\])", r"\\\1", name) + "'": member for name, member in value.items()}
    return "[ " + "; ".join(f"{name} = {_in_old_syntax(member, depth + 1)}" for name, member in quoted.items()) + " ]"
