"""A logger's run for each setting of a sweep. Workers send their curves here, so any launcher will do."""

import pickle
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from lightning.pytorch.loggers import Logger

from population_trainer.core import checkpoint
from population_trainer.core.grid.settings import values_of
from population_trainer.core.statistics.results import cell_of
from population_trainer.engines.logs.board import Board
from population_trainer.engines.logs.bookmark import Bookmark
from population_trainer.engines.logs.chart import Chart
from population_trainer.engines.logs.curves import Curves
from population_trainer.engines.logs.publisher import MOST_SETTINGS, Followed, Publisher, evenly
from population_trainer.experiment import loggers
from population_trainer.experiment.configs import targets
from population_trainer.experiment.runs import folders, provenance, run
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.sweeps.plan import Plan

#: The file in a part's folder that has its latest curves.
CURVES = ".curves"
LONGEST_FILE_NAME = 200


@dataclass
class _Setting:
    name: str
    values: dict[str, Any]  # of the swept keys
    places: list[tuple[Job, int]] = field(default_factory=list)  # each of its jobs, and its row of their grid
    pieces: dict[Path, list[Curves]] = field(default_factory=dict)  # by the folder of the part
    chart: Chart | None = None
    bookmark: Bookmark | None = None
    has_ended: bool = False


class Charts:
    """With too many settings, half the runs are an even sample that is logged live, and half the best."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.settings = plan, _settings_of(plan)
        most = MOST_SETTINGS if len(self.settings) <= MOST_SETTINGS else MOST_SETTINGS // 2
        self.shown = evenly(list(self.settings.values()), most)
        self.followed = self._followed(self.shown)

    def _followed(self, settings: list[_Setting]) -> dict[Job, list[Followed]]:
        followed: dict[Job, list[Followed]] = {job: [] for job in self.plan.jobs}
        for setting in settings:
            first_seed = min(self.plan.sizes[job].first_seed for job, _ in setting.places)
            for job, row in setting.places:
                values = {key: column[row].item() for key, column in self.plan.sizes[job].grid.items()}
                followed[job].append(Followed(setting.name, values, first_seed))
        return followed

    def receive(self, folder: Path, pieces: dict[str, list[Curves]], is_closing: bool) -> None:
        for name, own in pieces.items():
            setting = self.settings[name]
            if setting.has_ended:
                continue
            setting.pieces[folder] = own
            chart = self._chart(setting)
            chart.show(everyone := [piece for part in setting.pieces.values() for piece in part], is_closing)
            setting.bookmark.write(chart.logger, chart.logged)  # type: ignore[union-attr]
            if sum(piece.is_over.sum() for piece in everyone) == chart.networks:
                setting.pieces, setting.has_ended = {}, True
                if not isinstance(chart.logger, Board):  # whose row waits for the rank
                    loggers.end(chart.logger, is_finished=True)

    def look_in(self, folder: Path) -> None:
        """Takes what a worker in another process has left."""
        taken = folder / f"{CURVES}.taken"
        try:
            (folder / CURVES).replace(taken)
        except OSError:
            return
        message = pickle.loads(taken.read_bytes())
        taken.unlink()
        self.receive(folder, *message)

    def read_finished(self, followed: dict[Job, list[Followed]] | None = None) -> None:
        """The curves of the parts that are done already, from their checkpoints."""
        for job, own in (followed or self.followed).items():
            for part in self.plan.parts[job] if own else ():
                if part.is_done and (file := part.folder / folders.CHECKPOINT).exists():
                    population = checkpoint.read(file)
                    receive = partial(self.receive, part.folder)
                    Publisher(population, 0, own, receive).publish(population, None)

    def close(self, summary: pd.DataFrame, keys: list[str]) -> None:
        """`summary` has the finished settings, best first."""
        known = {_identity(s.values, keys): s for s in self.settings.values()}
        ranked = {
            known[identity].name: (rank, record)
            for rank, record in enumerate(summary.to_dict("records"), 1)
            if (identity := _identity(record, keys)) in known
        }
        live = {setting.name for setting in self.shown}
        best = [self.settings[name] for name in ranked if name not in live]
        if best := best[: MOST_SETTINGS - len(live)]:
            self.read_finished(self._followed(best))
        for setting in (*self.shown, *best):
            if setting.chart and isinstance(logger := setting.chart.logger, Board):
                # The table starts with its first five columns in ASCII order, hence the capitals.
                logger.log_hyperparams({f"Swept {key}": value for key, value in setting.values.items()})
                if setting.name in ranked:
                    rank, record = ranked[setting.name]
                    logger.log_hyperparams({"identical": record["identical"]})
                    logger.log_hyperparams({"Rank": rank} if len(self.settings) > 1 else {})
                loggers.end(logger, setting.has_ended)
            elif setting.chart and not setting.has_ended:
                loggers.end(setting.chart.logger, is_finished=False)

    def _chart(self, setting: _Setting) -> Chart:
        if setting.chart is None:
            job = setting.places[0][0]
            spec = job.config["logger"]
            kind = "tensorboard" if loggers.is_for_tensorboard(spec) else job.choices.get("logger") or "logs"
            name = _for_tensorboard(setting.values) if kind == "tensorboard" else setting.name
            folder = self.plan.folder / kind / _file_name(name)
            logger: Logger = targets.build(
                "logger", loggers.placed(spec, folder, setting.name, is_one_of_many=True)
            )
            sizes = [self.plan.sizes[job] for job, _ in setting.places]
            networks = sum(size.networks // size.settings for size in sizes)
            config = run.hparams_of(job, setting.values, setting.name, networks)
            loggers.begin(logger, config | {"sweep": self.plan.folder.name})
            setting.bookmark = Bookmark(folder)
            setting.chart = Chart(logger, networks, logged=setting.bookmark.step_for(logger))
        return setting.chart


def _for_tensorboard(values: dict[str, Any]) -> str:
    """Its list of runs is 30 characters wide and wraps at hyphens, so this gets a line of its own."""
    leaves = [key.rpartition(".")[2] for key in values]
    is_clear = len(set(leaves)) == len(leaves) and not any(leaf.isdigit() for leaf in leaves)
    pairs = zip(leaves if is_clear else values, values.values(), strict=True)
    return "with-" + ",".join(f"{key}={cell_of(value)}" for key, value in pairs) if values else "all"


def _file_name(text: str) -> str:
    name = quote(text, safe="=,[]() &^~!+")
    return name if len(name) <= LONGEST_FILE_NAME else f"{name[:LONGEST_FILE_NAME]}_{provenance.digest(name)}"


def _settings_of(plan: Plan) -> dict[str, _Setting]:
    """Those of the jobs that have a logger, by name."""
    settings: dict[str, _Setting] = {}
    for job in (job for job in plan.jobs if job.config["logger"]):
        size, manifest = plan.sizes[job], folders.Manifest("", [], {}, job.flat_config)
        keys = [key for key in dict.fromkeys([*plan.swept, *size.grid]) if key != "seed"]
        shared = {key: manifest.value_of(key) for key in keys}
        columns = [values_of(key, column, size.choices) for key, column in size.grid.items()]
        for row, own in enumerate(zip(*columns, strict=True) if columns else [()]):
            values = shared | dict(zip(size.grid, own, strict=True))
            name = ",".join(f"{key}={cell_of(value)}" for key, value in values.items()) or "all"
            settings.setdefault(name, _Setting(name, values)).places.append((job, row))
    return settings


def _identity(values: dict[Any, Any], keys: list[str]) -> tuple:
    return tuple(cell_of(values.get(key)) for key in keys)
