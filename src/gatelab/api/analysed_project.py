"""The project with its diagnosis and its figures.

Those are imported only for a run that has a truth table, so that a fork may replace the module and the data
with any others.
"""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from gatelab.analysis import causes
from gatelab.project.checks import is_of_gates
from gatelab.project.gatelab_project import GatelabProject
from population_trainer import Population
from population_trainer.core.statistics.tables import threshold_score
from population_trainer.experiment.runs import ranking
from population_trainer.experiment.runs.folders import Collection
from population_trainer.experiment.runs.job import Job


class AnalysedProject(GatelabProject):
    def results_of(self, population: Population) -> pd.DataFrame:
        if not is_of_gates(population.module(0), population.factory.data_source.data):
            return population.results()
        from gatelab.analysis.diagnosed_results import diagnosed_results

        return diagnosed_results(population)

    def drawings_of_run(
        self, job: Job, population: Population, results: pd.DataFrame, events: Path | None
    ) -> list[Callable[[], None]]:
        if "diagnosis" not in results:
            return []
        from gatelab.analysis import figures

        return figures.drawings_of_run(population, results, job.config["replica"], job.folder, events)

    def show_sweep(self, collection: Collection, summary: pd.DataFrame) -> None:
        ranking.show(collection, summary, causes.described(collection.results))
        if "diagnosis" in collection.results and threshold_score(collection.results):
            from gatelab.analysis.description import show_baselines_of_best

            show_baselines_of_best(collection, summary)

    def draw_sweep(self, collection: Collection, summary: pd.DataFrame, events: Path | None) -> None:
        if "diagnosis" in collection.results:
            from gatelab.analysis import figures

            figures.draw_sweep(collection, summary, events)


ANALYSED_PROJECT = AnalysedProject()
