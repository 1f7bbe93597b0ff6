from pathlib import Path

import click

from jobledger.commands.options import config_option, db_option

_PARTS = ("topics", "schemas", "templates", "dashboards", "database")


@click.command()
@click.argument("parts", metavar=f"[{'|'.join(_PARTS)}]...", nargs=-1, type=click.Choice(_PARTS))
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="With `templates` or `dashboards`: print them for a server's admins, and ask no server.",
)
@click.option("--space", metavar="NAME", help="The Kibana space for the dashboards, in place of [kibana] space.")
@db_option
@config_option
def setup(
    parts: tuple[str, ...], dry_run: bool, as_json: bool, space: str | None, db: Path | None, config: Path | None
) -> int:
    """Create or upgrade those parts; with none, all that are configured.

    It is safe to repeat. Run it again after an upgrade, and after changing [attributes] types. It replaces the
    dashboards that it installed, so save your own changes to them under another name.
    """
    from jobledger.setting_up import Setup
    from jobledger.settings.sections import load_settings
    from jobledger_consumers.kibana.settings import check_space
    from jobledger_runtime.service.logs import start_logging

    if as_json and parts not in (("templates",), ("dashboards",)):
        raise click.UsageError("--json needs one part, templates or dashboards.")
    if space is not None and parts and "dashboards" not in parts:
        raise click.UsageError("--space is for dashboards.")
    try:
        if space is not None:
            check_space(space)
    except ValueError as error:
        raise click.UsageError(f"The {error}.") from None
    start_logging(service=False)
    work = Setup(load_settings(config), db, space, dry_run=dry_run)
    if as_json:
        work.print_json(parts[0])
        return 0
    return work.run(parts)
