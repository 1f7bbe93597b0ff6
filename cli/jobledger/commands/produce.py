from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.doctor.roles import Role, default_listen


@click.group()
def produce() -> None:
    """Follow a source and send its events to Kafka."""


@produce.command()
@config_option
def schedd(config: Path | None) -> None:
    """Follow a schedd's job_queue.log.

    Run it as the account that owns the log. It only reads, and goes on where it stopped.
    """
    from jobledger.producing import produce_from
    from jobledger.wiring.sources import configured_schedd

    produce_from(config, default_listen(Role.SCHEDD), lambda settings: {"schedd": configured_schedd(settings)})


@produce.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=PATH)
@config_option
def eventlog(paths: tuple[Path, ...], config: Path | None) -> None:
    """Follow job event logs, which needs no privilege.

    With no PATH it follows [eventlog] paths, or else this host's EVENT_LOG. It is for a schedd whose queue log the site
    does not follow. For your own jobs, use `jobledger run`.
    """
    import logging
    from hashlib import sha256

    from jobledger.producing import produce_from
    from jobledger.settings.sections import Settings
    from jobledger.wiring.sources import event_logs
    from jobledger_producers.source import LiveSource

    def open_logs(settings: Settings) -> dict[str, LiveSource]:
        logs = event_logs(paths, settings)
        if paths:
            # Only the consumer can tell, and it has no way to answer.
            logging.getLogger(__name__).warning(
                "If the site has this schedd's queue log or history, these events become dead letters. "
                "For your own jobs, use `jobledger run`."
            )
        return {f"eventlog-{sha256(str(log).encode()).hexdigest()[:16]}": log for log in logs}

    produce_from(config, default_listen(Role.EVENTLOG), open_logs)


@produce.command()
@config_option
def node(config: Path | None) -> None:
    """Sample the jobs that run on this worker node.

    Run it under an account of its own, with no privilege. `jobledger hook htcondor` writes the hook that tells it of
    each job.
    """
    from jobledger.wiring.node_agent import produce_samples

    produce_samples(config, default_listen(Role.NODE))


@produce.command()
@config_option
def openpbs(config: Path | None) -> None:
    """Follow an OpenPBS server's accounting log, and the spool of its hook.

    Either is enough; together they give every figure. `jobledger hook openpbs` writes the hook.
    """
    from jobledger.producing import produce_from
    from jobledger.wiring.sources import configured_openpbs

    produce_from(config, default_listen(Role.OPENPBS), lambda settings: {"openpbs": configured_openpbs(settings)})
