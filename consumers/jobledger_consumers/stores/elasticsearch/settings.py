"""The `[elasticsearch]` section of the settings."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, structs

from jobledger_runtime.urls import bare_url, check_url
from jobledger_schemas.events import SERIES_NAME

_MAX_SCRIPT_SERIES = 50


class ElasticsearchSettings(Struct, frozen=True):
    """The Elasticsearch 8 or 9, or OpenSearch, that stores the records."""

    url: Annotated[
        str | tuple[str, ...],
        Meta(
            description="An address, such as `https://es.example.org:9200`, or a list of the nodes of one cluster. A "
            "process uses the first that answers, until that fails. To outlast the loss of any one node, a cluster "
            "needs two data nodes and three master-eligible ones; the third may be small, and hold no data."
        ),
    ]
    prefix: Annotated[str, Meta(description="The start of the names of indices and templates.")] = "jobledger"
    username: Annotated[str | None, Meta(description="The user for basic authentication.")] = None
    password: Annotated[str | None, Meta(description="That user's password.")] = None
    password_file: Annotated[Path | None, Meta(description="A file that holds the password.")] = None
    api_key: Annotated[str | None, Meta(description="An encoded API key, in place of a user.")] = None
    api_key_file: Annotated[Path | None, Meta(description="A file that holds the API key.")] = None
    ca_file: Annotated[Path | None, Meta(description="A PEM file of the CAs to trust.")] = None
    shards: Annotated[
        int, Meta(description="The shards of each new index. Each has a replica if there is a second node.")
    ] = 1
    script_series: Annotated[
        tuple[str, ...],
        Meta(description="Up to 50 names that scripts print, to index as numbers. Others are only stored."),
    ] = ()

    def __post_init__(self) -> None:
        if not self.urls:
            raise ValueError("url must list at least one address")
        for url in self.urls:
            check_url(url, example="https://es.example.org:9200", instead="use username and password")
        # A query is never sent. It may hold a token, so it must not be printed either.
        structs.force_setattr(self, "url", tuple(map(bare_url, self.urls)))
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

    @property
    def urls(self) -> tuple[str, ...]:
        """The address of each node. One text may list several, with commas between them."""
        return tuple(re.split(r"\s*,\s*(?=https?://)", self.url) if isinstance(self.url, str) else self.url)

    @property
    def address(self) -> str:
        """Names the cluster for a person."""
        return ", ".join(self.urls)
