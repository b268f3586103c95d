"""Writes one setting as a TensorBoard run: curves across its networks, and a row of the HParams table."""

import socket
import time
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from population_trainer.population import Population
from population_trainer.runs.results import cell_of

QUANTILES = {"median": 0.5, "q10": 0.1, "q90": 0.9}

Curves = dict[str, np.ndarray]  # each [steps, networks]


def curves_of(population: Population) -> Curves:
    return {name: population.curve(name).numpy() for name in population.history.curves}


def joined(pieces: list[tuple[list[int], Curves]]) -> tuple[list[int], Curves]:
    """The networks of several populations together. One that ended early keeps its last scores."""
    steps = max((own for own, _ in pieces), key=lambda own: own[-1])
    aligned = [(np.searchsorted(own, steps).clip(max=len(own) - 1), curves) for own, curves in pieces]
    names = [name for name in pieces[0][1] if all(name in curves for _, curves in pieces)]
    return steps, {name: np.hstack([curves[name][rows] for rows, curves in aligned]) for name in names}


def hparams_of(shown: dict[str, Any]) -> dict[str, Any]:
    """TensorBoard cannot sort a column of mixed types, so nulls are left out and lists get their own."""
    return {
        f"{key}[]" if isinstance(value, list) else key: value if isinstance(value, bool) else cell_of(value)
        for key, value in shown.items()
        if value is not None and not key.endswith("_")
    }


def write_run(
    folder: Path, steps: list[int], curves: Curves, hparams: dict[str, Any], summary: dict[str, Any]
) -> None:
    """`summary` is the setting's row of summary.csv."""
    lines = _aggregated(curves)
    # The HParams tab starts with the first five metrics in ASCII order, hence the capital.
    finals: tuple[str, ...] = ("rate", "rate_low", "rate_high", "median_steps_to_solve", "median_loss")
    if "rate" not in summary:
        finals = tuple(name for name in summary if name.startswith("median_"))
    scalars = [{tag: line[k] for tag, line in lines.items()} for k in range(len(steps))]
    scalars[-1] |= {
        f"Result/{name}": float(summary[name]) for name in finals if summary.get(name) is not None
    }
    # TensorBoard averages trials of one name, and two sweeps can have the same setting.
    trial = f"{folder.name} {zlib.crc32(bytes(folder.resolve())):08x}"
    # Without an experiment summary TensorBoard finds the columns itself, so unlike runs can share a table.
    counted = {name: summary[name] for name in ("networks", "identical")}
    summaries = [(0, hparams_pb(hparams | counted, trial_id=trial))]
    for step, row in zip(steps, scalars, strict=True):
        values = [Summary.Value(tag=tag, simple_value=v) for tag, v in row.items() if not np.isnan(v)]
        summaries.append((step, Summary(value=values)))
    write_events(folder, "population", summaries)


def write_events(folder: Path, name: str, summaries: list[tuple[int, Summary]]) -> None:
    """One event for each step: a SummaryWriter makes one for each value, and a thread for each run."""
    now = time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    events += [Event(wall_time=now, step=step, summary=summary) for step, summary in summaries]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"events.out.tfevents.{int(now)}.{socket.gethostname()}.{name}").open("wb") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())


def _aggregated(curves: Curves) -> dict[str, np.ndarray]:
    lines = {"solved/share": curves["solved"].mean(axis=1)} if "solved" in curves else {}
    for name, curve in curves.items():
        if name == "solved":
            continue
        if name.endswith("loss"):
            curve = np.nan_to_num(
                curve, nan=np.inf, posinf=np.inf
            )  # a diverged network is the worst, not absent
        wanted = QUANTILES if curve.shape[1] > 1 else {"median": 0.5}
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            quantiles = np.quantile(curve, list(wanted.values()), axis=1, method="nearest")
        lines |= {f"{name}/{label}": line for label, line in zip(wanted, quantiles, strict=True)}
    return lines
