"""Splitting a file into ads, whether it has `Name = value` lines or JSON."""

import codecs
import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain
from typing import Any

from msgspec import Struct

from jobledger_producers.follow import LONGEST_LINE
from jobledger_producers.htcondor.values import DEEPEST_NESTING
from jobledger_producers.saved_files import SavedFile
from jobledger_runtime.errors import InputError

_LARGEST_JSON_AD = 64 * 1024 * 1024
_BETWEEN_JSON_ADS = re.compile(r"[\s\[\],]*")
_LOOKS_LIKE_ADS = re.compile(rb"\s*(?:\w+\s*=|\*\*\*|--|[\[{])")
_NAMES_A_JOB = re.compile(rb'(?:^|[\r"])\s*ClusterId(?:\s*=|"\s*:)', re.IGNORECASE | re.MULTILINE)
# Before each line that may be blank, indented, a comment or a banner.
_BEFORE_ODD_LINE = re.compile(rb"\n(?=[\s#*-])")
_BANNER_KIND = re.compile(rb"\*\*\*\s*(\w+)\s+(?![\s=])")


class Closing(Enum):
    """What followed an ad."""

    # In the output of a query, and in per-job files.
    NOTHING = auto()
    HISTORY_BANNER = auto()
    EPOCH_BANNER = auto()
    # The file ended where a banner was due.
    TORN = auto()


class RawAd(Struct, frozen=True, gc=False):
    # Lines of `Name = value`, as far as the file is sound.
    text: bytes
    closing: Closing
    banner: bytes = b""
    # Of JSON, where a value may have a newline in it.
    members: list[bytes] | None = None

    def lines(self) -> list[bytes]:
        return self.text.split(b"\n") if self.members is None else self.members


def holds_ads(head: bytes) -> bool:
    is_empty_answer = re.fullmatch(rb"\s*\[\s*\]\s*", head)
    return bool(is_empty_answer or (_LOOKS_LIKE_ADS.match(head) and _NAMES_A_JOB.search(head)))


def read_ads(file: SavedFile) -> Iterator[RawAd]:
    is_json = file.head(4096).lstrip().startswith((b"[", b"{"))
    return _json_ads(file) if is_json else _text_ads(_stretches(file))


def _stretches(file: SavedFile) -> Iterator[bytes]:
    """The file's lines, but with those that are plainly attributes left joined."""
    for passage in file.passages(LONGEST_LINE):
        for piece in _BEFORE_ODD_LINE.split(passage):
            odd_line, newline, plain = piece.partition(b"\n")
            yield odd_line
            if plain:
                yield plain
            if newline and piece.endswith(b"\n"):
                yield b""


def _text_ads(lines: Iterator[bytes]) -> Iterator[RawAd]:
    ad: list[bytes] = []
    names: set[bytes] = set()
    has_banners = False
    for block, banner in _blocks(lines):
        # A blank line may be a stray one. Two ads always have names in common; two parts of one have none.
        block_names = _names(block) if ad or not banner else set()
        if not names.isdisjoint(block_names):
            yield RawAd(b"\n".join(ad), Closing.NOTHING)
            ad, names = [], set()
        names |= block_names
        ad += block
        if banner:
            has_banners = True
            kind = _BANNER_KIND.match(banner)
            # Epoch history also holds ads of transfers and checkpoints.
            if ad and (kind is None or kind[1].upper() == b"EPOCH"):
                yield RawAd(b"\n".join(ad), Closing.EPOCH_BANNER if kind else Closing.HISTORY_BANNER, banner)
            ad, names = [], set()
    if ad:
        yield RawAd(b"\n".join(ad), Closing.TORN if has_banners else Closing.NOTHING)


def _blocks(lines: Iterator[bytes]) -> Iterator[tuple[list[bytes], bytes]]:
    """Runs of lines, each with the banner that ended it, if it was not a blank line."""
    block: list[bytes] = []
    # The blank lines between the first two lines, and so between any two: a file can be double-spaced.
    spacing: int | None = None
    blanks = 0
    for line in lines:
        line = line.strip()
        if not line:
            blanks += 1
            continue
        if spacing is None and block:
            spacing = blanks
        if line.startswith(b"***"):
            yield block, line
            block = []
        elif not line.startswith((b"#", b"--")):
            if block and blanks > (spacing or 0):
                yield block, b""
                block = []
            block.append(line)
            if spacing is None and b"\n" in line:
                spacing = 0
        blanks = 0
    yield block, b""


def _names(stretches: list[bytes]) -> set[bytes]:
    return {line.partition(b"=")[0].rstrip() for stretch in stretches for line in stretch.lower().split(b"\n")}


def _json_ads(file: SavedFile) -> Iterator[RawAd]:
    """An array, several arrays, or an ad on each line."""
    to_text = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
    decode = json.JSONDecoder(strict=False).raw_decode
    text, count, problem = "", 0, ""
    for chunk in chain(file.chunks(), [b""]):
        text += to_text(chunk)
        start = 0
        while (start := _skip_separators(text, start)) < len(text):
            try:
                ad, start = decode(text, start)
            except (ValueError, RecursionError) as error:
                # Usually the ad only goes on in the next chunk.
                problem = getattr(error, "msg", "a value is too large")
                break
            count += 1
            members = ad.items() if isinstance(ad, dict) else ()
            lines = [f"{name} = {_in_old_syntax(value, 0)}".encode(errors="replace") for name, value in members]
            yield RawAd(b"\n".join(lines), Closing.NOTHING, members=lines)
        text = text[start:]
        if len(text) > _LARGEST_JSON_AD:
            break
    if text:
        raise InputError(
            f"{file.path} is not valid JSON after {count} ads: {problem}", "Print it again with `condor_history -json`."
        )


def _skip_separators(text: str, start: int) -> int:
    found = _BETWEEN_JSON_ADS.match(text, start)
    return found.end() if found else start


def _in_old_syntax(value: Any, depth: int) -> str:
    if isinstance(value, str):
        if value.startswith("/Expr(") and value.endswith(")/"):
            return value[len("/Expr(") : -len(")/")]
        return '"' + value.replace('"', '\\"') + '"'
    if not isinstance(value, list | dict):
        return "undefined" if value is None else json.dumps(value)
    if depth > DEEPEST_NESTING:
        # Deep enough already to be set aside.
        return "{}"
    if isinstance(value, list):
        return "{ " + ",".join(_in_old_syntax(member, depth + 1) for member in value) + " }"
    quoted = {"'" + re.sub(r"(['\\])", r"\\\1", name) + "'": member for name, member in value.items()}
    return "[ " + "; ".join(f"{name} = {_in_old_syntax(member, depth + 1)}" for name, member in quoted.items()) + " ]"
