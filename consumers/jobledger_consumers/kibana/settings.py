"""The `[kibana]` section."""

import re
from pathlib import Path

from msgspec import Struct

from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.urls import check_url


class KibanaSettings(Struct, frozen=True):
    url: str
    username: str | None = None
    password: str | None = None
    password_file: Path | None = None
    api_key: str | None = None
    api_key_file: Path | None = None
    ca_file: Path | None = None
    space: str | None = None
    tenant: str | None = None

    def __post_init__(self) -> None:
        check_url(self.url, example="https://kibana.example.org:5601", instead="use username and password")
        if re.search("[?#]", self.url):
            raise ValueError("url must end before /app/, unlike that of a page")
        # The same rules hold for these credentials as for those that they replace.
        ElasticsearchSettings(
            self.url,
            username=self.username,
            password=self.password,
            password_file=self.password_file,
            api_key=self.api_key,
            api_key_file=self.api_key_file,
        )
        if self.space is not None and self.tenant is not None:
            raise ValueError("give space for Kibana or tenant for OpenSearch Dashboards, not both")
        if self.space is not None:
            check_space(self.space)
        if self.tenant is not None and not re.fullmatch(r"[!-~]([ -~]*[!-~])?", self.tenant):
            raise ValueError("tenant must be a name in ASCII")

    def has_credentials(self) -> bool:
        return bool(self.username is not None or self.api_key or self.api_key_file)


def check_space(space: str) -> None:
    if not re.fullmatch(r"[a-z0-9_-]+", space):
        raise ValueError("space must be its id, as in /s/<id>/: small letters, digits, dashes and underscores")
