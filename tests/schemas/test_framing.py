"""The conversion between the framings, and the settings that turn it on."""

import json

import pytest

from jobledger.settings.loading import read_settings
from jobledger.settings.sections import Settings
from jobledger_runtime.errors import SettingsError
from jobledger_schemas import DecodeError, encode
from jobledger_schemas.confluent import Framing, schema_id_of, subjects
from tests.support.samples import watch

MESSAGE = encode(watch("1.0", 10, [5])[0])
SCHEMA = subjects("t", samples=True)["t-jobledger.Sample"]


def test_only_the_header_changes_however_the_registry_spells_the_schema():
    framing = Framing()
    framing.add(258, json.dumps(json.loads(SCHEMA), indent=2, sort_keys=True))
    framed = framing.to_confluent(MESSAGE)
    assert (framed, schema_id_of(framed)) == (b"\0\0\0\1\2" + MESSAGE[10:], 258)
    assert framing.to_single_object(framed) == framing.to_single_object(MESSAGE) == MESSAGE
    assert (258 in framing, 259 in framing) == (True, False)


@pytest.mark.parametrize("message", [b"", b"\0\0\0\1", bytes(9), b"\0\x80\0\0\0", MESSAGE])
def test_other_messages_have_no_id(message):
    assert (schema_id_of(message), Framing().to_single_object(message)) == (None, message)


@pytest.mark.parametrize("schema", ['syntax = "proto3";', '"jobledger.Elsewhere"', "{}", "[" * 10_000])
def test_a_schema_that_is_not_avro_spoils_only_its_own_messages(schema):
    framing = Framing()
    framing.add(1, schema)
    with pytest.raises(DecodeError, match="id 1 is not ours"):
        framing.to_single_object(b"\0\0\0\0\1body")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"URL": "registry:8081"}, "schema_registry_url must look like"),
        ({"URL": "https://me:secret-1@registry"}, "must hold no credentials; use schema_registry_username"),
        ({"URL": "https://registry/?token=secret-1"}, "must hold no"),
        ({"URL": "https://registry", "PASSWORD": "secret-1"}, "go together"),
        ({"USERNAME": "me", "PASSWORD": "secret-1"}, "need schema_registry_url"),
    ],
)
def test_wrong_settings_are_refused_without_their_secrets(keys, complaint):
    environment = {f"JOBLEDGER_KAFKA_SCHEMA_REGISTRY_{key}": value for key, value in keys.items()}
    with pytest.raises(SettingsError, match=complaint) as refusal:
        read_settings(Settings, None, environment | {"JOBLEDGER_KAFKA_BOOTSTRAP_SERVERS": "unused"})
    assert "secret-1" not in str(refusal.value)
