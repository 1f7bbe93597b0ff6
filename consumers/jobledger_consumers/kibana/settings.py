"""The `[kibana]` section of the settings."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.urls import check_url


class KibanaSettings(Struct, frozen=True):
    """The Kibana or OpenSearch Dashboards in which `setup` installs the dashboards.

    Without credentials of its own it uses those of `[elasticsearch]`. Without `ca_file` it trusts the system's CAs.
    """

    url: Annotated[str, Meta(description="The address up to `/app/`. Redirects are not followed.")]
    username: Annotated[str | None, Meta(description="A user who may manage saved objects and data views.")] = None
    password: Annotated[str | None, Meta(description="That user's password.")] = None
    password_file: Annotated[Path | None, Meta(description="A file that holds the password.")] = None
    api_key: Annotated[str | None, Meta(description="An encoded API key, in place of a user.")] = None
    api_key_file: Annotated[Path | None, Meta(description="A file that holds the API key.")] = None
    ca_file: Annotated[Path | None, Meta(description="A PEM file of the CAs to trust.")] = None
    space: Annotated[str | None, Meta(description="The id of an existing space in Kibana.")] = None
    tenant: Annotated[
        str | None,
        Meta(description="A tenant of OpenSearch Dashboards, or `global`. The user's default one may be private."),
    ] = None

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
    """Raises ValueError unless this can be the id of a Kibana space."""
    if not re.fullmatch(r"[a-z0-9_-]+", space):
        raise ValueError("space must be its id, as in /s/<id>/: small letters, digits, dashes and underscores")
