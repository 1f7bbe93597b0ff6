"""Defines the `[web]` section."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from jobledger_consumers.ledger.policy.patterns import check_group_pattern
from jobledger_runtime.service.metrics import host_and_port

DEFAULT_LISTEN = "127.0.0.1:9710"
ANY_DOMAIN = "*"
# Without a comma or a space, because a server joins a repeated header with those.
LOGIN_NAME = re.compile(r"[^\s,@]{1,256}(@[^\s,@]{1,256})?")


class WebSettings(Struct, frozen=True):
    """The site that `serve` shows. With `socket` it is behind your login proxy; without, it asks for a token."""

    listen: Annotated[
        str | None,
        Meta(
            description="The `HOST:PORT` of a site that asks for a token. The default is `127.0.0.1:9710`, or any free "
            "port if that one is taken. Whoever has the token sees all jobs, and there is no TLS."
        ),
    ] = None
    token_file: Annotated[
        Path | None,
        Meta(
            description="A file for a token that outlasts a restart, and is never printed. `serve` makes the file if "
            "it is missing. By default each start makes and prints a new token."
        ),
    ] = None
    socket: Annotated[
        Path | None,
        Meta(
            description="The Unix socket to which your login proxy passes requests. Only our account and "
            "`socket_group` can connect, and whoever connects is believed about the user's name."
        ),
    ] = None
    socket_group: Annotated[
        str | None,
        Meta(
            description="The Unix group of the proxy, such as `www-data`. Our account must be a member of it. By "
            "default, only our own account can connect."
        ),
    ] = None
    user_header: Annotated[
        str, Meta(description="The header in which the proxy names the user. It counts only on `socket`.")
    ] = "X-Remote-User"
    domains: Annotated[
        tuple[str, ...],
        Meta(
            description="The domains in which a login name is an account, such as HTCondor's `UID_DOMAIN` or OpenPBS's "
            'submit hosts; `socket` needs it. With `["example.org"]`, the logins `alice` and `alice@example.org` are '
            "one person, who has the jobs whose `user` is `alice@example.org`, and those of the owner `alice` that "
            "have no `user`. The login `alice@other.org` has only the jobs with that `user`. Add `*` if an owner's "
            "name is the same person in every domain that your jobs have."
        ),
    ] = ()
    admins: Annotated[
        tuple[str, ...], Meta(description="The logins that see all jobs, and the state of the pool, on `socket`.")
    ] = ()
    leaders: Annotated[
        dict[str, tuple[str, ...]],
        Meta(
            description='The groups that each login leads, such as `{ "ana" = ["physics.*"] }`, where `.*` adds the '
            "subgroups. A leader also sees those groups' jobs, usage, statements and budgets."
        ),
    ] = {}
    prefix: Annotated[str, Meta(description="The path under which the proxy shows the site, such as `/ledger`.")] = ""

    def __post_init__(self) -> None:
        if self.listen is not None:
            listen_address(self.listen)
        if self.socket and not self.domains:
            raise ValueError('socket needs domains, such as ["example.org"], to tell whose jobs a login has')
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", self.user_header):
            raise ValueError("user_header must be letters, digits and hyphens, such as X-Remote-User")
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", self.prefix, re.ASCII):
            raise ValueError("prefix must be a path, such as /ledger")
        for domain in self.domains:
            if domain != ANY_DOMAIN and not re.fullmatch(r"[\w.-]+", domain):
                raise ValueError(f"{domain!r} in domains is neither a name such as example.org, nor {ANY_DOMAIN}")
        for name in (*self.admins, *self.leaders):
            if not LOGIN_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is no login, such as alice or alice@example.org")
        for groups in self.leaders.values():
            for group in groups:
                check_group_pattern(group)


def listen_address(listen: str) -> tuple[str, int]:
    try:
        return host_and_port(listen)
    except ValueError:
        raise ValueError(f"listen must be HOST:PORT, such as {DEFAULT_LISTEN}") from None
