"""A population's table of results, with the diagnosis of each network."""

import numpy as np
import pandas as pd

from gatelab.analysis.diagnosis import diagnose
from gatelab.analysis.standing import thresholds_of
from population_trainer import Population
from population_trainer.core.statistics.results import THRESHOLD


def diagnosed_results(population: Population) -> pd.DataFrame:
    results = population.results()
    diagnoses, thresholds = np.empty(len(population), object), np.empty(len(population))
    for members in population.factory.data_source.groups_in(population.settings):
        part = population if len(members) == len(population) else population.part(members)
        diagnoses[members.numpy()], thresholds[members.numpy()] = diagnose(part), thresholds_of(part)
    results.insert(list(results).index("status") + 1, "diagnosis", diagnoses)
    if not np.isnan(thresholds).all():
        results.insert(list(results).index("diagnosis") + 1, THRESHOLD, thresholds)
    return results
