"""What the terminal and the report say after the verdict: what was learned, why not, and what to try."""

from typing import NamedTuple

import pandas as pd
import torch

from gatelab.analysis.causes import Cause, commonest_failure, described
from gatelab.analysis.diagnosis import advice_for, causes_of_lag, explain
from gatelab.analysis.diagnosis.explanation import epoch_limit_of
from gatelab.analysis.learned_circuits import circuit_lines
from gatelab.analysis.network import Network
from gatelab.analysis.standing import standing_of
from population_trainer.core.population import Population
from population_trainer.core.statistics.results import is_solved


class Remarks(NamedTuple):
    explanation: list[str]
    advice: list[str]


def remarks_on(population: Population, results: pd.DataFrame, with_advice: bool = True) -> Remarks:
    """For the networks of one setting. `results` has a row for each, in order."""
    first = Network(population, 0)
    explanation = circuit_lines(population, is_solved(results).to_numpy())
    if (standing := standing_of(first, results)) and standing.is_behind:
        # To beat the baseline is not enough here, so the solved networks need a cause as well.
        causes = causes_of_lag(first, torch.arange(len(results)))
        results = pd.DataFrame({"diagnosis": causes, "status": "unsolved"})
        explanation.append(standing.lag_line())
    if len(results) > 1:
        explanation += described(results).splitlines()
    elif cause := results["diagnosis"].iloc[0]:
        explanation += explain(first, cause)
    solved = is_solved(results)
    if solved.all():
        return Remarks(explanation, [])
    cause, replica = commonest_failure(results)
    network = Network(population, replica)
    if cause != Cause.CANNOT_REPRESENT:
        explanation += epoch_limit_of(network)
    return Remarks(explanation, advice_for(network, cause, int(solved.sum())) if with_advice else [])
