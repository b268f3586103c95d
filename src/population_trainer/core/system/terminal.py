"""What the commands print. Users' text is never read as markup."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hydra.utils import to_absolute_path
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

UNWRAPPED = 10_000
SECONDS_TO_REDRAW = 0.1
_IS_SILENCED = ContextVar("is_silenced", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    token = _IS_SILENCED.set(True)
    try:
        yield
    finally:
        _IS_SILENCED.reset(token)


def console() -> Console:
    """In a file or a pipe, lines are as long as they need to be."""
    options: dict[str, Any] = {
        "markup": False,
        "highlight": False,
        "emoji": False,
        "quiet": _IS_SILENCED.get(),
    }
    return Console(**options, width=None if Console().is_terminal else UNWRAPPED)


def say(text: str, style: str | None = None) -> None:
    console().print(text, style=style, soft_wrap=True)


def starting_folder() -> Path:
    """Where the command was typed, which `hydra.job.chdir=true` leaves."""
    return Path(to_absolute_path("."))


def short(path: Path) -> str:
    start = starting_folder()
    return (path.relative_to(start) if path.is_relative_to(start) else path).as_posix()


def show_table(headings: Iterable[str], rows: Iterable[Iterable[Any]], left: Iterable[str] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row))
    console().print("", table, "")


@contextmanager
def progress_bar(label: str, is_shown: Any = True) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share done. The bar appears at its first call, below any log lines."""
    columns = (
        TextColumn(label),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    is_hidden = _IS_SILENCED.get() or not is_shown
    # Rich would redraw it from a thread, and a process with another thread cannot fork.
    progress = Progress(*columns, console=Console(), disable=is_hidden, auto_refresh=False)
    task, drawn = progress.add_task(label, total=1.0), 0.0

    def update(share: float) -> None:
        nonlocal drawn
        progress.start()
        progress.update(task, completed=share)
        if time.monotonic() > drawn + SECONDS_TO_REDRAW:
            progress.refresh()
            drawn = time.monotonic()

    try:
        yield update
    finally:
        if progress.live.is_started:
            progress.stop()
