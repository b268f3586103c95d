"""TensorBoard's logger and event files. A SummaryWriter makes an event for each value, which is too slow."""

import os
import socket
import struct
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import google_crc32c
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from population_trainer.core.statistics.results import cell_of

EVENTS = "events.out.tfevents.*"
FIRST_SEED = "first_seed"
IN_EVERY_ROW = {name: name for name in ("data", "model", "networks", "seed")} | {"steps": "trainer.max_steps"}


class _OnUse:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)


class Board(TensorBoardLogger):
    """It continues the curves that are in its folder, and writes its row of the HParams tab when closed."""

    def __init__(self, save_dir: str | Path, **keywords: Any) -> None:
        super().__init__(save_dir, **keywords)
        self.has_many_networks = False
        self._file: Path | None = None
        self._unwritten: list[bytes] = []
        self._events: dict[tuple[str, ...], tuple[Event, list[Any]]] = {}  # to fill in again, by their tags

    @property
    def experiment(self) -> Any:
        """Lightning asks for the SummaryWriter in every fit, but it is made only when something uses it."""
        return self._experiment or _OnUse(lambda: super(Board, self).experiment)

    @cached_property
    def _earlier(self) -> dict[str, int]:
        """The last step of each tag. A run that was killed has logged further than it has saved."""
        files = [
            path for kind in ("scalars", "population") for path in Path(self.log_dir).glob(f"{EVENTS}.{kind}")
        ]
        events = sorted((event for path in files for event in _read(path)), key=lambda event: event.step)
        return {value.tag: event.step for event in events for value in event.summary.value}

    @rank_zero_only
    def log_metrics(
        self, metrics: Mapping[str, Any], step: int | None = None, when: float | None = None
    ) -> None:
        """What a module or a callback logs is of one network, and must not pass for the population's."""
        if self.has_many_networks:
            metrics = {f"{FIRST_SEED}/{tag}": value for tag, value in metrics.items()}
        self.log_as_named(metrics, step, when)

    @rank_zero_only
    def log_as_named(self, metrics: Mapping[str, Any], step: int | None, when: float | None) -> None:
        step = int(step or 0)
        if self._prefix:
            metrics = {f"{self._prefix}{self.LOGGER_JOIN_CHAR}{tag}": value for tag, value in metrics.items()}
        if self._earlier:
            metrics = {tag: value for tag, value in metrics.items() if step > self._earlier.get(tag, -1)}
        if any(isinstance(value, dict) for value in metrics.values()):  # several lines in one chart
            return super().log_metrics(metrics, step)
        if (tags := tuple(metrics)) not in self._events:
            event = Event()
            self._events[tags] = event, [event.summary.value.add(tag=tag) for tag in tags]
        event, values = self._events[tags]
        event.step, event.wall_time = step, when or time.time()
        for value, number in zip(values, metrics.values(), strict=True):
            value.simple_value = float(number)
        self._unwritten += [_record(event)] if tags else []

    @rank_zero_only
    def log_hyperparams(self, params: Any, metrics: Any = None, step: int | None = None) -> None:
        self.hparams = {**self.hparams, **(params if isinstance(params, Mapping) else vars(params))}
        self.log_metrics(metrics or {}, step)

    @rank_zero_only
    def save(self) -> None:
        if self._unwritten:
            self._file = self._file or _new_file(Path(self.log_dir), "scalars")
            with self._file.open("ab") as file:
                file.write(b"".join(self._unwritten))
            self._unwritten = []

    @rank_zero_only
    def finalize(self, status: str) -> None:
        self.save()
        if self._experiment is not None:  # the user's code has asked for a SummaryWriter
            self._experiment.close()

    def close(self) -> None:
        """TensorBoard shows the first row that a run has, so an earlier attempt's is removed."""
        self.finalize("success")
        if not (self._file or self._earlier):  # the run was refused
            return
        folder = Path(self.log_dir)
        for path in folder.glob(f"{EVENTS}.hparams"):
            path.unlink()
        # It cannot sort a column of mixed types, so nulls are left out and lists get their own.
        columns = {
            f"{key}[]" if isinstance(value, list) else key: value
            if isinstance(value, bool)
            else cell_of(value)
            for key, value in dict(self.hparams).items()
            if value is not None
        }
        # It starts with five columns, and its plots leave out a run that lacks one. Every run has these.
        columns |= {f"With {name}": columns[key] for name, key in IN_EVERY_ROW.items() if key in columns}
        # It averages trials of one name, and two sweeps can have the same setting.
        trial = f"{columns.pop('setting', folder.name)} {zlib.crc32(bytes(folder.resolve())):08x}"
        # Without an experiment summary it finds the columns itself, so unlike runs can share a table.
        write_events(folder, "hparams", [(0, hparams_pb(columns, trial_id=trial))])


def write_events(folder: Path, kind: str, summaries: list[tuple[int, Summary]]) -> None:
    now = time.time()
    with _new_file(folder, kind).open("ab") as file:
        file.writelines(
            _record(Event(wall_time=now, step=step, summary=summary)) for step, summary in summaries
        )


def _new_file(folder: Path, kind: str) -> Path:
    """TensorBoard reads a run's files in the order of their names."""
    folder.mkdir(parents=True, exist_ok=True)
    now = time.time()
    path = folder / f"events.out.tfevents.{now:.6f}.{socket.gethostname()}.{os.getpid()}.{kind}"
    path.write_bytes(_record(Event(wall_time=now, file_version="brain.Event:2")))
    return path


def _record(event: Event) -> bytes:
    """In the TFRecord format. TensorBoard's own writer computes the checksums in Python, byte by byte."""
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _read(path: Path) -> Iterator[Event]:
    """Up to the first record that is cut short."""
    with path.open("rb") as file:
        while len(head := file.read(12)) == 12 and head[8:] == _checksum(head[:8]):
            data = file.read(struct.unpack("<Q", head[:8])[0])
            if file.read(4) != _checksum(data):
                return
            yield Event.FromString(data)
