import json
from io import BytesIO
from pathlib import Path

import fastavro
import msgspec
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import jobledger_schemas
from jobledger_schemas import DecodeError, decode, encode
from jobledger_schemas._avro import EVENT_CLASSES, derive_schema, shipped_schemas
from jobledger_schemas.events import Ad, Finished
from jobledger_schemas.ids import JobId, parse_job_id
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
    assert versions[-1] == derive_schema(event_class), "run `make generated`"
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
