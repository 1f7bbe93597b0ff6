"""Shows on a terminal how far a long command has come. Where standard error is no terminal, it prints nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from jobledger_runtime.service.logs import printable


class Update(Protocol):
    """Sets the text beside the bar, and how full the bar is. Without a total, the bar only moves."""

    def __call__(self, note: str, done: float = 0, total: float | None = None) -> None: ...


def is_on_a_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def progress(title: str) -> Iterator[Update]:
    """Shows one line, which is gone afterwards. What is printed meanwhile appears above it."""
    if not is_on_a_terminal():
        yield lambda note, done=0, total=None: None
        return
    # Here, so that a command in a script does not load it.
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True, soft_wrap=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        bars.TimeElapsedColumn(),
    )
    # Rich sends what it takes from standard output to its own stream, so a pipe or a file must be left alone.
    with bars.Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_interactive,
    ) as bar:
        task = bar.add_task(printable(title), total=None, note="")
        yield lambda note, done=0, total=None: bar.update(task, completed=done, total=total, note=printable(note))
