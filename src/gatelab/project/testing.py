"""The test scores that a run and `eval.py` add to the results."""

import pandas as pd
import torch

from gatelab.sampling import TaskSampler
from population_trainer import Population
from population_trainer.core.scoring import has_judge
from population_trainer.core.statistics.divergence import is_of_test_rows
from population_trainer.core.statistics.results import scores_in
from population_trainer.engines.evaluation import can_be_tested
from population_trainer.engines.trained import TrainedPopulation


def with_test_scores(population: Population, results: pd.DataFrame) -> pd.DataFrame:
    """Each is named so that `is_of_test_rows` knows it, which keeps it out of every ranking."""
    if not _has_more_to_test(trained := TrainedPopulation.of(population)):
        return results
    tested, results = trained.test(), results.copy()
    for name in scores_in(tested):
        column = name if is_of_test_rows(name) and name not in results else f"test/{name}"
        results.insert(list(results).index("fingerprint"), column, tested[name])
    return results


def _has_more_to_test(population: TrainedPopulation) -> bool:
    if not can_be_tested(population):
        return False
    if not isinstance(sampler := getattr(population.factory.data_source.data, "sampler", None), TaskSampler):
        return True
    if not sampler.test_rows:  # then the test loader has the whole table
        return False
    # The stock test_step only logs what `judge` has said of these rows already.
    judged = {f"test/{name}" for name in population.scores} if has_judge(population.module(0)) else set()
    return not {*scores_in(population.part(torch.tensor([0])).test())} <= judged
