"""`jobledger hook NAME` writes the hook of a kind of source that has one."""

from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.wiring.service import start_command
from jobledger.wiring.sources import source_context
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.kind import HookCommand, HookOption


def _option_of(option: HookOption) -> click.Option:
    is_path = isinstance(option.default, Path)
    return click.Option(
        [f"--{option.name}"],
        type=PATH if is_path else str,
        default=str(option.default),
        metavar="FILE" if is_path else "NAME",
        help=f"{option.help} Default: {option.default}.",
    )


def _command_of(spec: HookCommand) -> click.Command:
    @click.command(spec.name, help=spec.help, params=[_option_of(option) for option in spec.options])
    @click.argument("folder", metavar="DIR", type=PATH)
    @config_option
    def command(folder: Path, config: Path | None, **options: str | Path) -> None:
        context = source_context(start_command(config))
        click.echo(spec.install(folder.absolute(), context, **options), nl=False)

    return command


@click.group(commands=[_command_of(kind.hook) for kind in SOURCE_KINDS if kind.hook])
def hook() -> None:
    """Write a batch system's hook, and print the configuration that turns it on."""
