import json
import tracemalloc
from io import BytesIO
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints
from unittest.mock import patch

import fastavro
import msgspec
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import jobledger_schemas
from jobledger_schemas import DecodeError, decode, encode
from jobledger_schemas._avro import EVENT_CLASSES, header_of, shipped_schemas, without_docs
from jobledger_schemas.codec import JSON_FIELDS, Decoder
from jobledger_schemas.events import Ad, Finished
from jobledger_schemas.ids import JobId, parse_job_id
from scripts.avro_schemas import derive_schema
from tests.support import captures, released
from tests.support.folding import events_of

SCHEMAS = Path(jobledger_schemas.__file__).with_name("avro")
MESSAGES = sorted(released.FOLDER.glob("messages/*.avro"))
FINISHED = released.filled(Finished)


def assert_contains(now, then):
    """Fields may have been added since."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_contains(now[name], value)
    elif isinstance(then, list):
        for each_now, each_then in zip(now, then, strict=True):
            assert_contains(each_now, each_then)
    else:
        assert now == then


@pytest.mark.parametrize("event_class", EVENT_CLASSES)
def test_the_newest_schema_is_that_of_the_class_and_has_a_sample(event_class):
    versions = shipped_schemas(event_class)
    assert without_docs(versions[-1]) == without_docs(derive_schema(event_class)), "run `make generated`"
    assert len([path for path in MESSAGES if path.name.startswith(f"{event_class.__name__}.")]) == len(versions)


@pytest.mark.parametrize("path", MESSAGES, ids=lambda path: path.stem)
def test_every_released_message_still_says_what_it_said(path):
    event = decode(path.read_bytes())
    assert type(event).__name__ == path.name.split(".")[0]
    assert_contains(json.loads(msgspec.json.encode(event)), json.loads(path.with_suffix(".json").read_bytes()))


@pytest.mark.parametrize("path", MESSAGES, ids=lambda path: path.stem)
def test_any_avro_reader_can_read_a_released_message_with_the_newest_schema(path):
    message, writer = path.read_bytes(), json.loads((SCHEMAS / f"{path.stem}.avsc").read_bytes())
    assert message[:10].hex() == "c301" + fingerprint(to_parsing_canonical_form(writer), "CRC-64-AVRO")
    newest = shipped_schemas(type(decode(message)))[-1]
    as_written = fastavro.schemaless_reader(BytesIO(message[10:]), writer)
    assert_contains(fastavro.schemaless_reader(BytesIO(message[10:]), writer, newest), as_written)


@pytest.mark.parametrize("event_class", EVENT_CLASSES)
def test_no_later_schema_is_narrower_than_an_earlier_one(event_class):
    """A sample shows one value of each field; this covers the nulls and symbols that it does not."""

    def allowed(schema, path=""):
        if isinstance(schema, list):
            return {each for branch in schema for each in allowed(branch, path)}
        if isinstance(schema, str):
            return {(path, schema)}
        parts = [allowed(field["type"], f"{path}.{field['name']}") for field in schema.get("fields", ())]
        parts += [allowed(schema[inner], f"{path}[]") for inner in ("items", "values") if inner in schema]
        return {(path, symbol) for symbol in schema.get("symbols", ())}.union(*parts)

    for older in shipped_schemas(event_class):
        assert allowed(older) <= allowed(derive_schema(event_class))


def test_real_events_come_back_equal():
    events = [event for name in captures.NAMES for event in events_of(captures.queue_log(name))]
    assert [decode(encode(event)) for event in events] == events


@given(st.data())
def test_damaged_bytes_raise_nothing_but_decode_error(data):
    message = bytearray(encode(FINISHED))
    with pytest.raises(DecodeError):
        decode(bytes(message[: data.draw(st.integers(0, len(message) - 1))]))
    message[data.draw(st.integers(10, len(message) - 1))] = data.draw(st.integers(0, 255))
    try:
        event = decode(bytes(message))
    except DecodeError:
        return
    assert isinstance(event, Finished)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b'{"job": 1}', "single-object"),
        (b"\xc3\x01" + bytes(30), "upgrade consumers"),
        (encode(FINISHED) + b"x", "left over"),
        (encode(replace(FINISHED, job=replace(FINISHED.job, id="12.0"))), "a job id is"),
        (encode(replace(FINISHED, job=replace(FINISHED.job, id="x" * 600 + "#1.0#5"))), "at most"),
        (encode(replace(FINISHED, job=replace(FINISHED.job, labels={"a.b": ""}))), "labels"),
        (encode(replace(FINISHED, read_time=float("nan"))), "finite"),
        (encode(replace(FINISHED, earlier=replace(FINISHED.earlier, wall_seconds=float("inf")))), "finite"),
        (encode(replace(FINISHED, ad=Ad({"a": json.loads("[" * 200 + "]" * 200)}, {}))), "nested"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_what_no_store_could_keep_is_refused_with_the_reason(message, reason):
    with pytest.raises(DecodeError, match=reason):
        decode(message)


def test_job_ids_split_and_join():
    assert parse_job_id("a@b#8[1].pbs1#17") == JobId("a@b", "8[1].pbs1", 17)
    assert str(JobId("a@b", "12.0", 17)) == "a@b#12.0#17"


def values_of(annotation):
    """Anything that the annotation allows, at the edges of each length of number too."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return st.one_of(*map(values_of, arguments))
    if origin is tuple:
        return st.lists(values_of(arguments[0]), max_size=2).map(tuple)
    if origin is dict:
        return st.dictionaries(st.text(max_size=3), values_of(int if arguments[1] is Any else arguments[1]), max_size=2)
    if annotation is int:
        edges = [edge for bits in range(6, 64, 7) for edge in (2**bits - 1, 2**bits, -(2**bits), -(2**bits) - 1)]
        return st.sampled_from([0, 1, -1, 2**63 - 1, -(2**63), *edges])
    if annotation is float:
        return st.floats(allow_nan=False, allow_infinity=False)
    if annotation is str:
        return st.sampled_from(["", "a", "\0é😀", "x" * 63, "x" * 64, "é" * 9000])
    if issubclass(annotation, msgspec.Struct):
        return st.builds(annotation, **{name: values_of(hint) for name, hint in get_type_hints(annotation).items()})
    return st.from_type(annotation)


def written_by_fastavro(event, schema):
    body, stream = msgspec.to_builtins(event), BytesIO()
    for name in JSON_FIELDS if body.get("ad") else ():
        body["ad"][name] = msgspec.json.encode(body["ad"][name]).decode()
    fastavro.schemaless_writer(stream, schema, body)
    return stream.getvalue()


@pytest.mark.parametrize("event_class", EVENT_CLASSES)
@settings(max_examples=15)
@given(st.data())
def test_our_bytes_are_those_of_the_shipped_schema(event_class, data):
    event, schema = data.draw(values_of(event_class)), shipped_schemas(event_class)[-1]
    body = written_by_fastavro(event, schema)
    assert encode(event)[10:] == body
    with patch("jobledger_schemas.codec.require_storable"), patch("jobledger_schemas.codec.require_storable_job"):
        assert decode(encode(event)) == event


def test_a_job_that_changes_between_its_events_is_not_taken_for_the_one_before():
    edits = ({}, {"labels": {"a": "b"}}, {"labels": {"a": "c"}}, {"group": "x" * 5000}, {"forwarded_from": None}, {})
    for edit in edits * 2:
        event = replace(FINISHED, job=replace(FINISHED.job, **edit))
        assert encode(event)[10:] == written_by_fastavro(event, shipped_schemas(Finished)[-1])
        assert decode(encode(event)) == event


def test_a_schema_that_lacks_a_later_field_gives_its_default():
    older = shipped_schemas(Finished)[0]
    assert FINISHED.job.forwarding
    assert "forwarding" not in json.dumps(older)
    assert decode(header_of(older) + written_by_fastavro(FINISHED, older)).job.forwarding is None


def test_a_list_may_come_in_blocks_that_state_their_size():
    event = replace(FINISHED, job=replace(FINISHED.job, flags=("one", "two")))
    in_blocks = encode(event).replace(b"\x04\x06one\x06two\0", b"\x01\x08\x06one\x02\x06two\0")
    assert in_blocks != encode(event)
    assert decode(in_blocks) == event


@pytest.mark.parametrize("number", [2**63, -(2**63) - 1, 2**64])
def test_a_number_that_avro_cannot_hold_is_not_written(number):
    with pytest.raises(ValueError, match="64 bits"):
        encode(replace(FINISHED, job=replace(FINISHED.job, submit_time=number)))
    with pytest.raises(ValueError, match="64 bits"):
        encode(replace(FINISHED, status=replace(FINISHED.status, attempt=number)))


@pytest.mark.parametrize("damage", [b'{"damage":1,', b'{"dam\xff\xfee":1}', b'["damage",1]'])
def test_damage_in_the_ad_spares_the_rest(damage):
    message = encode(replace(FINISHED, ad=Ad({"damage": 1}, {}))).replace(b'{"damage":1}', damage)
    with pytest.raises(DecodeError):
        decode(message)
    assert decode(message, with_ad=False) == replace(FINISHED, ad=None)


@pytest.mark.parametrize("depth", [99, 100, 900, 100_000])
def test_an_ad_may_be_nested_a_hundred_deep(depth):
    nested = b"[" * depth + b"]" * depth
    filler = "x" * (len(nested) - len('""'))
    message = encode(replace(FINISHED, ad=Ad({"a": filler}, {}))).replace(f'"{filler}"'.encode(), nested)
    if depth < 100:
        assert decode(message).ad
    else:
        with pytest.raises(DecodeError):
            decode(message)


def test_the_ad_can_be_left_unread():
    assert FINISHED.ad
    assert decode(encode(FINISHED), with_ad=False) == replace(FINISHED, ad=None)


@pytest.mark.parametrize("bits", range(64))
def test_numbers_of_every_length(bits):
    for number in (2**bits - 1, -(2**bits), 2**bits * 2 // 3):
        event = replace(FINISHED, job=replace(FINISHED.job, submit_time=number))
        assert decode(encode(event)) == event


def test_a_cut_message_does_not_spoil_the_next():
    whole = encode(FINISHED)
    for length in range(len(whole)):
        decoder = Decoder()
        with pytest.raises(DecodeError):
            decoder.decode(whole[:length])
        assert decoder.decode(whole) == FINISHED


@pytest.mark.parametrize("event_class", EVENT_CLASSES)
@pytest.mark.parametrize("huge", ["feffffffffffffffff01", "ffffffffffffffffff01", "8080808004", "ff" * 20 + "01"])
def test_a_huge_number_at_any_place_is_read_or_refused_in_little_memory(event_class, huge):
    whole = encode(released.filled(event_class))
    decode(whole)
    refused = 0
    tracemalloc.start()
    try:
        for at in range(10, len(whole)):
            try:
                decode(whole[:at] + bytes.fromhex(huge) + whole[at + 1 :])
            except DecodeError:
                refused += 1
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert refused
    assert peak_bytes < 2**20


@pytest.mark.parametrize("event_class", EVENT_CLASSES)
def test_no_array_has_items_of_no_bytes(event_class):
    """With such items, a huge count in a small message would fill the memory."""

    def check(part):
        assert part.get("items") != "null"
        assert part.get("fields") != []
        return part

    json.loads(json.dumps(shipped_schemas(event_class)), object_hook=check)
