"""Options that several commands share."""

from pathlib import Path

import click

# Click's own checks are off: ours say more, such as which account can read a file.
PATH = click.Path(path_type=Path, readable=False)

config_option = click.option(
    "--config",
    type=PATH,
    metavar="FILE",
    help="The settings file. Default: JOBLEDGER_CONFIG, ~/.config/jobledger/jobledger.toml, then "
    "/etc/jobledger/jobledger.toml.",
)
db_option = click.option(
    "--db",
    type=PATH,
    metavar="FILE",
    help="Use this SQLite file. Default: jobledger.db, unless Kafka or Elasticsearch is configured.",
)
