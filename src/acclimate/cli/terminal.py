"""Messages and progress on standard error, tables on standard output. Users' text is never markup."""

import logging
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_SECONDS_BETWEEN_LOG_LINES = 30
_PIPE_WIDTH = 200


def say(message: str) -> None:
    print(_printable(message), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


_HANDLER = _Handler()


def show_logs() -> None:
    logger = logging.getLogger("acclimate")
    logger.addHandler(_HANDLER)
    logger.setLevel(logging.INFO)
    logger.propagate = False


def track(steps: Iterable[Any], description: str, total: int) -> Generator[Any]:
    """A bar on a terminal, and a line now and then in a log."""
    if sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        label = progress.TextColumn("{task.description}", markup=False)
        columns = label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        console = Console(stderr=True, soft_wrap=True)
        with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(steps, total, description=_printable(description))
        return
    last = time.monotonic()
    for done, step in enumerate(steps):
        if time.monotonic() - last > _SECONDS_BETWEEN_LOG_LINES:
            say(f"{description}: {done:,} of {total:,}")
            last = time.monotonic()
        yield step


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yield a function that sets the terminal's last line. Messages appear above it."""
    from rich.live import Live
    from rich.text import Text

    with Live(refresh_per_second=8, transient=True) as line:
        yield lambda text: line.update(Text(_printable(text), no_wrap=True))


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that work stops between two images. A second one interrupts at once."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with `>` is aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_printable(str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    console.print(_printable(title), style="bold")
    console.print(table)
    console.print()


def _printable(text: str) -> str:
    """Control characters in a file's name could otherwise drive the terminal. An address loses its password."""
    text = re.sub(r"(?<=\w:/)(/?)\S*@|\b\w+:[^\s/\\]+@", r"\1", text)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
