"""The project with its diagnosis and its figures.

Those are imported only for a run that has a truth table, so that a fork may replace the module and the data
with any others.
"""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from gatelab.analysis import causes
from gatelab.project.checks import can_be_diagnosed
from gatelab.project.gatelab_project import GatelabProject
from gatelab.project.testing import with_test_scores
from population_trainer import Population
from population_trainer.core.statistics.tables import threshold_score
from population_trainer.experiment.runs import ranking
from population_trainer.experiment.runs.folders import Collection
from population_trainer.experiment.runs.job import Job


class AnalysedProject(GatelabProject):
    def results_of(self, population: Population) -> pd.DataFrame:
        if not can_be_diagnosed(population):
            return super().results_of(population)
        from gatelab.analysis.diagnosed_results import diagnosed_results

        return with_test_scores(population, diagnosed_results(population))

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
