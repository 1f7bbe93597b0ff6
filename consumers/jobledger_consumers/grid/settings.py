"""The `[apel]` section of the settings."""

from typing import Annotated

from msgspec import Meta, Struct, field

from jobledger_consumers.grid.messages import is_name, is_submit_host


class ApelSettings(Struct, frozen=True):
    """What `export apel` reports. The VOs of jobs and the scores of hosts are in `[policy]`."""

    site: Annotated[str | None, Meta(description="The site's name in GOCDB. `--site` overrides it.")] = None
    vos: Annotated[tuple[str, ...], Meta(description="The VOs to report, in any case. By default all.")] = ()
    schedulers: Annotated[
        tuple[str, ...], Meta(description="The schedds or servers that belong to the site. By default all.")
    ] = ()
    submit_hosts: Annotated[
        dict[str, str],
        Meta(
            description="The `SubmitHost` for each scheduler, such as `ce.example.org:9619/ce.example.org-condor`. "
            "The default is the scheduler's name."
        ),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in (*self.vos, *([] if self.site is None else [self.site])):
            if not is_name(name):
                raise ValueError(f"{name!r} is no name for APEL: use letters, digits, dots, hyphens and underscores")
        hosts = set(self.submit_hosts.values())
        for host in hosts:
            if not is_submit_host(host):
                raise ValueError(f"{host!r} is no submit host, such as ce.example.org:9619/ce.example.org-condor")
        if len({host.lower() for host in hosts}) < len(hosts):
            raise ValueError("two submit hosts differ only in case, so APEL may take them for one")
