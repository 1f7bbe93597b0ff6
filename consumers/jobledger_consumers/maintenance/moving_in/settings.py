"""The `[adstash]` section of the settings."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, structs

from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.urls import bare_url


class AdstashSettings(Struct, frozen=True):
    """The server that has condor_adstash's indices, for `ingest --adstash`. Its user needs only `read` on them.

    Without this section or `--adstash-url`, the server and login of `[elasticsearch]` are used. That login is never
    sent to an address that is given here or in `--adstash-url`.
    """

    url: Annotated[str | None, Meta(description="The address. If it is set, the login below is sent to no other.")] = (
        None
    )
    username: Annotated[str | None, Meta(description="The user for basic authentication.")] = None
    password: Annotated[str | None, Meta(description="That user's password.")] = None
    password_file: Annotated[Path | None, Meta(description="A file that holds the password.")] = None
    api_key: Annotated[str | None, Meta(description="An encoded API key, in place of a user.")] = None
    api_key_file: Annotated[Path | None, Meta(description="A file that holds the API key.")] = None
    ca_file: Annotated[Path | None, Meta(description="A PEM file of the CAs to trust.")] = None

    def __post_init__(self) -> None:
        checked = self._at(self.url or "http://localhost")
        structs.force_setattr(self, "url", self.url and checked.address)

    def server(self, url: str | None, own: ElasticsearchSettings | None) -> tuple[ElasticsearchSettings, str]:
        """Returns the server to read, given `--adstash-url`, and the name of the section that has its login."""
        if url:
            try:
                anonymous = ElasticsearchSettings(url, ca_file=self.ca_file)
            except ValueError as error:
                raise SettingsError(f"--adstash-url: {error}", "Put a login in [adstash].") from error
            is_the_same = self.url is None or bare_url(self.url).rstrip("/") == anonymous.address.rstrip("/")
            return self._at(url) if is_the_same else anonymous, "adstash"
        if self.url:
            return self._at(self.url), "adstash"
        if own is None:
            raise SettingsError("No server is named for --adstash", "Give --adstash-url, or set [adstash] url.")
        if self.username or self.api_key or self.api_key_file:
            return structs.replace(self._at(own.url), ca_file=self.ca_file or own.ca_file), "adstash"
        return own, "elasticsearch"

    def _at(self, url: str | tuple[str, ...]) -> ElasticsearchSettings:
        login = {name: value for name, value in structs.asdict(self).items() if name != "url"}
        return ElasticsearchSettings(url, **login)
