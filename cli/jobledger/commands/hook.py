"""`jobledger hook NAME` writes the hook of a kind of source that has one, or prints its rule."""

from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.wiring.service import start_command
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.kind import HookCommand, RuleCommand


def _option(name: str, *, default: str | Path | bool, help_text: str) -> click.Option:
    if default is False:
        return click.Option([f"--{name}"], is_flag=True, help=help_text)
    kind, metavar = (PATH, "FILE") if isinstance(default, Path) else (click.STRING, "NAME")
    help_text += f" Default: {default}."
    return click.Option([f"--{name}"], type=kind, default=str(default), metavar=metavar, help=help_text)


def _command_of(spec: HookCommand) -> click.Command:
    params: list[click.Parameter] = [
        _option(name, default=default, help_text=text) for name, (default, text) in spec.options.items()
    ]

    @click.command(spec.name, help=spec.help, params=params)
    @click.argument("folder", metavar="DIR", type=PATH)
    @config_option
    def command(folder: Path, config: Path | None, **options: str | Path | bool) -> None:
        context = start_command(config).source_context()
        click.echo(spec.install(folder.absolute(), context, **options), nl=False)

    return command


def _command_of_rule(spec: RuleCommand) -> click.Command:
    @click.command(spec.name, help=spec.help)
    @click.argument("action", type=click.Choice(spec.actions))
    @config_option
    def command(action: str, config: Path | None) -> None:
        click.echo(spec.text(action, start_command(config).source_context()), nl=False)

    return command


@click.group(
    commands=[_command_of(kind.hook) for kind in SOURCE_KINDS if kind.hook]
    + [_command_of_rule(kind.rule) for kind in SOURCE_KINDS if kind.rule]
)
def hook() -> None:
    """Write a batch system's hook, and print the configuration that turns it on."""
