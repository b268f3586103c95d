"""Printing must not end a run: not on a closed terminal, nor on one that lacks a character."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


@contextmanager
def forgiving_streams() -> Iterator[None]:
    with redirect_stdout(_Forgiving(sys.stdout)), redirect_stderr(_Forgiving(sys.stderr)):
        yield


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        encoding = self.stream.encoding or "utf-8"
        with self._silenced_if_closed():
            self.stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        self.flush()  # or else Python's last flush would find the stream closed, and change the exit status
        return len(text)

    def flush(self) -> None:
        with self._silenced_if_closed():
            self.stream.flush()

    @contextmanager
    def _silenced_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self.stream.fileno())
            os.close(nowhere)
