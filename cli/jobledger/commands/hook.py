"""`jobledger hook NAME` writes the hook of a kind of source that has one."""

from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.wiring.service import start_command
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.kind import HookCommand


def _option(name: str, default: str | Path, help_text: str) -> click.Option:
    kind, metavar = (PATH, "FILE") if isinstance(default, Path) else (click.STRING, "NAME")
    help_text += f" Default: {default}."
    return click.Option([f"--{name}"], type=kind, default=str(default), metavar=metavar, help=help_text)


def _command_of(spec: HookCommand) -> click.Command:
    @click.command(spec.name, help=spec.help, params=[_option(name, *rest) for name, rest in spec.options.items()])
    @click.argument("folder", metavar="DIR", type=PATH)
    @config_option
    def command(folder: Path, config: Path | None, **options: str | Path) -> None:
        context = start_command(config).source_context()
        click.echo(spec.install(folder.absolute(), context, **options), nl=False)

    return command


@click.group(commands=[_command_of(kind.hook) for kind in SOURCE_KINDS if kind.hook])
def hook() -> None:
    """Write a batch system's hook, and print the configuration that turns it on."""
