"""Ctrl-C and SIGTERM only raise a flag, so that training can save at a clean step and then exit."""

import signal
import threading
from types import FrameType
from typing import Any, Self

SIGNALS = signal.SIGINT, signal.SIGTERM


class Interrupted(SystemExit):
    """Training saved and stopped. The exit status is the shell's own for that signal."""


class Interruption:
    def __init__(self) -> None:
        self.signal: int | None = None

    def __enter__(self) -> Self:
        self._earlier = {number: signal.getsignal(number) for number in SIGNALS}
        self.listen()
        return self

    def listen(self) -> None:
        """Call this again inside `fit`, where Lightning installs a handler that exits with status 0."""
        self._install(dict.fromkeys(SIGNALS, self._note))

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal = number

    def error(self) -> Interrupted:
        return Interrupted(128 + (self.signal or signal.SIGTERM))

    def __exit__(self, *_: object) -> None:
        self._install(self._earlier)

    def _install(self, handlers: dict[signal.Signals, Any]) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)
