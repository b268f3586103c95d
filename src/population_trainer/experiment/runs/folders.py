"""What a run or a sweep leaves in its folder, and how any number of them become one table.

This module does not import torch.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from textwrap import shorten
from typing import Any

import pandas as pd

from population_trainer.core.errors import InputError
from population_trainer.core.old_formats.tables import with_fingerprints
from population_trainer.core.statistics import tables
from population_trainer.core.statistics.folds import WITHIN_SETTING
from population_trainer.core.statistics.results import cell_of
from population_trainer.core.system.atomic import replacing
from population_trainer.core.system.ledger import Ledger

RESULTS, SUMMARY, UNFINISHED = "results.csv", "summary.csv", "unfinished.csv"
RUN, SWEEP, ERROR = "run.json", "sweep.json", "error.txt"
MULTIRUN, LOCK = "multirun.yaml", ".gatelab-lock"
CHECKPOINT = "checkpoints/last.ckpt"
FORMAT_VERSION = 2
#: Overrides that say nothing about what was learned, or that the rows carry themselves.
NOT_SETTINGS = {"seed", "replicas", "replica", "ckpt_path", "figures", "logger", "checkpoint_every"}


@dataclass
class Manifest:
    """The contents of run.json or sweep.json."""

    command: str  # that reruns it
    overrides: list[str]
    versions: dict[str, Any]  # of Python and the libraries, the git state, and "source", a digest of the code
    #: A run's resolved config with dotted keys, where a group's own key names the chosen option.
    config: dict[str, Any] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)  # that are swept: in a run, the folded ones
    jobs: dict[str, dict[str, Any]] = field(default_factory=dict)  # a sweep's, by folder
    #: For each job that is divided, the start and stop of the networks in each of its subfolders.
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    seed_followers: list[str] = field(default_factory=list)  # keys that differ only because the seed does
    format_version: int = FORMAT_VERSION

    def value_of(self, key: str) -> Any:
        """`config` holds lists whole, and a key such as optimizer.betas.0 reaches into one."""
        if key in self.config or "." not in key:
            return self.config.get(key)
        above, _, name = key.rpartition(".")
        node = self.value_of(above)
        items = dict(enumerate(node)) if isinstance(node, list) else node if isinstance(node, dict) else {}
        return next((item for place, item in items.items() if str(place) == name), None)

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(json.dumps(asdict(self), indent=2, default=str).encode())

    @staticmethod
    def read(path: Path) -> "Manifest":
        try:
            return Manifest(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged or from a later gatelab ({error}).") from error


@dataclass
class Collection:
    results: pd.DataFrame  # a row per network; `checkpoint` and `folder` are relative to `root`
    keys: list[str]  # the columns that tell settings apart
    runs: dict[Path, Manifest]  # the finished ones
    unfinished: pd.DataFrame  # "folder", "overrides" and "reason" of the others
    root: Path
    classes: dict[str, str] = field(default_factory=dict)  # that the user names, for opening checkpoints

    @property
    def config(self) -> dict[str, Any]:
        """The first run's, which says how they are all ranked."""
        return next((run.config for run in self.runs.values()), {})

    def rows_of(self, setting: Any) -> pd.DataFrame:
        """The networks of one row of the summary."""
        return self.results[(self.results[self.keys] == pd.Series(setting)[self.keys]).all(axis=1)]

    def write(self) -> pd.DataFrame:
        """Writes the tables into `root`, and returns the summary."""
        if (self.root / RUN).exists() and set(self.runs) - {self.root}:
            raise InputError(f"{self.root} is another run's folder; choose a new one with --out.")
        summary = (
            tables.summarise(self.results, self.keys, self.config) if len(self.results) else pd.DataFrame()
        )
        wanted = {UNFINISHED: self.unfinished, RESULTS: self.results, SUMMARY: summary}
        if self.root in self.runs:  # a run's own results.csv is the original
            del wanted[RESULTS]
        filled = {self.root / name: table for name, table in wanted.items() if len(table)}
        ledger = Ledger(self.root)
        ledger.check_replaceable(*filled)
        ledger.start()
        ledger.remove(UNFINISHED)
        for path, table in filled.items():
            tables.write_csv(table, path)
        return summary


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def pinned(overrides: list[str], values: dict[str, Any]) -> list[str]:
    """With these values for some of their keys."""
    return [
        f"{line.partition('=')[0]}={values[key_of(line)]}" if key_of(line) in values else line
        for line in overrides
    ]


def collect(folders: Sequence[Path], root: Path) -> Collection:
    """Every run in or below `folders`, finished or not."""
    planned: dict[Path, list[str]] = {}
    swept: list[str] = []
    for folder in folders:
        sweeps, runs = sorted(folder.rglob(SWEEP)), sorted(folder.rglob(RUN))
        if not sweeps + runs:
            raise InputError(f"{folder}: there is no run or sweep here; give a folder from outputs/.")
        for path in sweeps:
            sweep = Manifest.read(path)
            for name, job in sweep.jobs.items():
                planned |= {
                    path.parent / name / part: job["overrides"] for part in sweep.parts.get(name, [""])
                }
            swept += sweep.keys
        planned |= {path.parent: Manifest.read(path).overrides for path in runs if path.parent not in planned}

    finished = {folder: Manifest.read(folder / RUN) for folder in planned if (folder / RESULTS).exists()}
    missing = [
        (_relative(folder, root), " ".join(overrides), failure_in(folder) or "not finished")
        for folder, overrides in planned.items()
        if folder not in finished
    ]
    keys = _distinguishing_keys(list(finished.values()), swept)
    frames = [_rows_of(folder, manifest, keys, root) for folder, manifest in finished.items()]
    results = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    if frames:
        # The same network from two runs is one observation; counting it twice would narrow the intervals.
        results = results.drop_duplicates(
            [*keys, "seed", *results.columns.intersection(list(WITHIN_SETTING))]
        )
        results = results[[*keys, *results.columns.drop(keys)]]
    return Collection(
        results, keys, finished, pd.DataFrame(missing, columns=["folder", "overrides", "reason"]), root
    )


def failure_in(folder: Path) -> str | None:
    """The first line of a job's error file, which holds the reason; the traceback follows it."""
    path = folder / ERROR
    return shorten(path.read_text(encoding="utf-8").partition("\n")[0], 300) if path.exists() else None


def _distinguishing_keys(runs: list[Manifest], swept: list[str]) -> list[str]:
    def differs(key: str, among: list[Manifest]) -> bool:
        return len({repr(key in run.seed_followers or [run.value_of(key)]) for run in among}) > 1

    typed = [key_of(override) for run in runs for override in run.overrides]
    keys = [*swept, *(key for run in runs for key in run.keys), *(key for key in typed if differs(key, runs))]
    keys = [key for key in dict.fromkeys(keys) if key != "seed" and (key in swept or key not in NOT_SETTINGS)]
    # Runs with the same overrides can still differ, if a config file or the code was edited between them.
    alike: dict[str, list[Manifest]] = {}
    for run in runs:
        alike.setdefault(repr([run.value_of(key) for key in keys]), []).append(run)
    for group in alike.values():
        others = dict.fromkeys(key for run in group for key in run.config)
        keys += [
            key
            for key in others
            if key.split(".")[0] not in NOT_SETTINGS and key not in keys and differs(key, group)
        ]
    return keys


def _rows_of(folder: Path, run: Manifest, keys: list[str], root: Path) -> pd.DataFrame:
    rows = with_fingerprints(tables.read_results(folder / RESULTS), run.config)
    shared = {key: cell_of(run.value_of(key)) for key in keys if key not in rows or key == "engine"}
    has_checkpoint = rows["checkpoint"].notna().all()
    checkpoint = _relative(folder / CHECKPOINT, root) if has_checkpoint else ""
    return rows.assign(**shared, checkpoint=checkpoint, folder=_relative(folder, root))


def _relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()
