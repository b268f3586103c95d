"""The population that users hold, which can also be tested, summarised and saved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import pandas as pd
from lightning import LightningModule

from population_trainer.core import checkpoint
from population_trainer.core.building.factory import NetworkFactory
from population_trainer.core.data.source import DataSource, data_among
from population_trainer.core.errors import refuse
from population_trainer.core.grid import settings
from population_trainer.core.population import Population
from population_trainer.core.statistics import objective, results, tables
from population_trainer.core.statistics.folds import WITHIN_SETTING
from population_trainer.engines import evaluation


class TrainedPopulation(Population):
    @classmethod
    def of(cls, population: Population, **changes: Any) -> Self:
        return cls(**{field.name: getattr(population, field.name) for field in fields(cls)} | changes)

    @classmethod
    def load(
        cls,
        path: str | Path,
        make_module: Callable[..., LightningModule],
        datamodule: Any = None,
        grid: Mapping[str, Sequence[Any]] | None = None,
    ) -> Self:
        """A checkpoint holds no code, so these are as for `fit`. Only a grid of objects is needed again."""
        saved = checkpoint.read(path, "path")
        stored = saved.notes.get("grid", {})
        choices = dict(stored.get("choices", {}))
        for key in stored.get("objects", ()):
            given = list((grid or {}).get(key, ()))
            if checkpoint.described(given) != checkpoint.described(choices[key]):
                fix = "a checkpoint holds only the names of such values; pass the grid of its fit too."
                raise refuse(f"grid.{key}", choices[key], fix)
            choices[key] = given
        saved.notes["grid"] = stored | {"choices": choices}
        first, data = settings.settings_of(saved.settings, choices, 0), data_among(None, None, datamodule)
        data_source = DataSource(data, saved.notes.get("trainer", {}), first, choices)
        factory = NetworkFactory(make_module, data_source, stored.get("keywords", []), choices)
        population = cls.of(saved, factory=factory)
        population.check_weights_fit()
        return population

    def save(self, path: str | Path) -> None:
        """Writes one file, for `load_population` and `fit(ckpt_path=...)`."""
        if (file := Path(path).expanduser()).is_dir():
            raise refuse("path", path, f"this is a folder; name a file, such as {file / checkpoint.LAST}.")
        checkpoint.save(file, self)

    def test(self, dataloaders: Any = None, datamodule: Any = None) -> pd.DataFrame:
        """A row for each network, with what `Trainer.test` logs. By default it gets the data of its fit."""
        return self._evaluated("test", dataloaders, datamodule)

    def validate(self, dataloaders: Any = None, datamodule: Any = None) -> pd.DataFrame:
        """The same for `Trainer.validate`."""
        return self._evaluated("validate", dataloaders, datamodule)

    def _evaluated(self, stage: evaluation.Stage, dataloaders: Any, datamodule: Any) -> pd.DataFrame:
        scores = evaluation.evaluated(self, stage, dataloaders, datamodule)
        table = self.results()
        columns = {name: values.double().numpy() for name, values in scores.items()}
        return table.loc[:, :"status"].assign(
            **results.named_apart(columns, self.settings), replica=table["replica"]
        )

    def summary(self, score: str | None = None, direction: str | None = None) -> pd.DataFrame:
        """A row for each setting, as in a sweep's summary.csv. Without verdicts, `score` ranks them."""
        table, keys = self.results(), [key for key in self.settings if key not in ("seed", *WITHIN_SETTING)]
        config = {"optimized_metric": score or objective.DEFAULT, "optimized_direction": direction}
        if score is not None and results.has_verdicts(table):
            raise refuse("score", score, "these networks have verdicts, which rank them; leave it out.")
        if score is not None:
            objective.check_measured(
                config, f"median_{score}", [f"median_{name}" for name in results.scores_in(table)]
            )
        return tables.summarise(table, keys, config)
