"""A sweep from Python or a notebook."""

import shutil
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path

import hydra
import pandas as pd
import torch
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import HydraContext, RunMode

from gatelab.api.analysed_project import ANALYSED_PROJECT
from gatelab.project import CONF
from gatelab.project.arguments import rewritten
from gatelab.project.loading import load_population
from population_trainer.core.errors import InputError, whole_number
from population_trainer.core.statistics import tables
from population_trainer.core.system import terminal
from population_trainer.engines.trained import TrainedPopulation
from population_trainer.experiment import sweeps
from population_trainer.experiment.configs.keys import typed
from population_trainer.experiment.hydra_internals import Callbacks
from population_trainer.experiment.runs import folders
from population_trainer.experiment.sweeps.conclusion import RETEST

#: Hydra would replace the handlers of the notebook's own logging.
WITHOUT_LOGGING = "hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.job_logging.root=null"


class Swept:
    """`results` and `summary` are as in a sweep's files, and so is `retest` after a search."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._collection = folder, folders.collect([folder], folder)
        self.results, self.keys = self._collection.results, self._collection.keys
        self.summary = tables.summarise(self.results, self.keys, self._collection.config)
        self.retest = tables.read_results(folder / RETEST) if (folder / RETEST).exists() else None

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        return self.summary.to_html(max_rows=40, notebook=True)

    def population(self, row: int = 0) -> TrainedPopulation:
        """The networks of a row of the summary. By default that is the best setting."""
        rows = self._collection.rows_of(self.summary.iloc[whole_number("row", row, 0, len(self.summary) - 1)])
        if rows["folder"].nunique() > 1:
            fix = "open each with gatelab.load_population(swept.folder / checkpoint)."
            raise InputError(f"row={row}: this setting's networks are in several checkpoints; {fix}")
        return load_population(self.folder / rows["folder"].iloc[0]).part(
            torch.tensor(rows["replica"].tolist())
        )

    def curves(self) -> pd.DataFrame:
        """A row for each network and recorded step, with the swept keys and a column for each score."""
        frames = []
        for folder, rows in self.results.groupby("folder", sort=False):
            curves = load_population(self.folder / str(folder)).curves()
            keys = rows[["replica", *(key for key in self.keys if key not in curves)]]
            frames.append(keys.merge(curves, on="replica"))
        return pd.concat(frames, ignore_index=True)


def sweep(*overrides: str) -> Swept:
    """Sweeps as `train.py -m` would, but prints nothing.

    Unless `hydra.sweep.dir` is given, its files are temporary, and last as long as the result.
    """
    arguments, keys = rewritten(["-m", *overrides], [CONF])[1:], set(map(folders.key_of, overrides))
    with ExitStack() as unless_returned:
        if scratch := None if "hydra.sweep.dir" in keys else tempfile.mkdtemp(prefix="gatelab-"):
            unless_returned.callback(shutil.rmtree, scratch, ignore_errors=True)
            arguments += [f"hydra.sweep.dir={QuotedString(scratch, Quote.double).with_quotes()}"]
            arguments += [
                line for line in ("figures=false", "logger=none") if folders.key_of(line) not in keys
            ]
        swept = Swept(_run([*arguments, *WITHOUT_LOGGING]))
        weakref.finalize(swept, unless_returned.pop_all().close)
    return swept


def _run(arguments: list[str]) -> Path:
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"), terminal.silenced():
        loader = GlobalHydra.instance().config_loader()
        config = loader.load_configuration("train", [*arguments, "hydra.mode=MULTIRUN"], RunMode.MULTIRUN)
        grid = [f"{key}={values}" for key, values in (config.hydra.sweeper.params or {}).items()]
        context = HydraContext(loader, Callbacks(config))
        if not sweeps.sweep(ANALYSED_PROJECT, context, config, [*grid, *typed(config.hydra.overrides.task)]):
            folder = Path(config.hydra.sweep.dir)
            failed = folders.collect([folder], folder).unfinished.iloc[0]
            raise InputError(f"A job failed ({failed.overrides}): {failed.reason}")
    return Path(config.hydra.sweep.dir)
