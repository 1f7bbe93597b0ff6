"""The `[elasticsearch]` section."""

import re
from pathlib import Path

from msgspec import Struct, structs

from jobledger_runtime.urls import bare_url, check_url
from jobledger_schemas.events import SERIES_NAME

_MAX_SCRIPT_SERIES = 50


class ElasticsearchSettings(Struct, frozen=True):
    url: str
    prefix: str = "jobledger"
    username: str | None = None
    password: str | None = None
    password_file: Path | None = None
    api_key: str | None = None
    api_key_file: Path | None = None
    ca_file: Path | None = None
    shards: int = 1
    script_series: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_url(self.url, example="https://es.example.org:9200", instead="use username and password")
        # A query is never sent. It may hold a token, so it must not be printed either.
        structs.force_setattr(self, "url", bare_url(self.url))
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,199}", self.prefix):
            raise ValueError("prefix may hold only small letters, digits, dots, dashes and underscores")
        passwords = [given for given in (self.password, self.password_file) if given is not None]
        api_keys = [given for given in (self.api_key, self.api_key_file) if given is not None]
        if len(passwords + api_keys) > 1:
            raise ValueError("give only one of password, password_file, api_key and api_key_file")
        if bool(passwords) != (self.username is not None):
            raise ValueError("username and password go together")
        if self.shards < 1:
            raise ValueError("shards must be at least 1")
        if len(self.script_series) > _MAX_SCRIPT_SERIES or not all(map(SERIES_NAME.fullmatch, self.script_series)):
            raise ValueError(f"script_series may list up to {_MAX_SCRIPT_SERIES} names, such as events_done")
