"""Signals to stop only raise a flag, so that training can save at a clean step and then exit."""

import signal
import threading
from types import FrameType
from typing import Any, Self

#: A closed terminal sends SIGHUP, and Submitit warns of a timeout or preemption with SIGUSR2.
#: Windows has neither.
HANG_UP, WARNING = (getattr(signal, name, None) for name in ("SIGHUP", "SIGUSR2"))


class Interrupted(SystemExit):
    """Training saved and stopped. The exit status is the shell's own for that signal."""


class Interruption:
    def __init__(self) -> None:
        self.signal: int | None = None
        self._is_warned = False

    def __enter__(self) -> Self:
        # nohup has SIGHUP ignored, and then the run goes on.
        heeded = [n for n in (HANG_UP, WARNING) if n and signal.getsignal(n) != signal.SIG_IGN]
        self._earlier = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, *heeded)}
        self._install(dict.fromkeys(self._earlier, self._note))
        return self

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal = number
        self._is_warned |= number == WARNING

    def error(self) -> Interrupted:
        return Interrupted(128 + (self.signal or signal.SIGTERM))

    def __exit__(self, *_: object) -> None:
        self._install(self._earlier)
        if WARNING and self._is_warned and callable(self._earlier[WARNING]):
            signal.raise_signal(WARNING)  # now that all is saved, Submitit's handler requeues the job

    def _install(self, handlers: dict[signal.Signals, Any]) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)
