"""On a dataset, tells noise and overfitting from a failure to optimise.

The best score that any model is known to reach stands in for the best possible one.
"""

import torch
from torch import Tensor

from gatelab.analysis.causes import Cause
from gatelab.analysis.diagnosis.capacity import is_linear
from gatelab.analysis.diagnosis.evidence import trend
from gatelab.analysis.network import Network
from gatelab.analysis.references import LINEAR, references_on
from gatelab.baselines import STANDARD_ERRORS

SPLITS = 8  # the same for every run, since they describe the dataset
FEWEST_ROWS = 20  # fewer say nothing about noise
RISEN = 1.1  # the held-out loss is so many times its lowest


def signs_on_dataset(network: Network, replicas: Tensor) -> list[tuple[Cause, Tensor]]:
    population, data, baseline = network.population, network.data, network.baseline
    assert baseline is not None
    references = references_on(network, torch.arange(SPLITS))
    all_scores = population.scores[baseline.score_name]
    best = max(references.models.mean().max(), float(all_scores.nan_to_num(-torch.inf).median()))
    error, needed = baseline.standard_error(best, references.judged_rows), references.beyond_chance.mean()
    scores, has_enough_rows = all_scores[replicas], data.rows >= FEWEST_ROWS

    is_as_good, is_overfitted = scores >= best - STANDARD_ERRORS * error, torch.tensor(False)
    if data.judges_held_out:
        trained, loss = (
            population.scores[f"train_{baseline.score_name}"][replicas],
            trend(population, replicas, "loss"),
        )
        is_fitted, has_worsened = trained >= best - error, loss["final"] > RISEN * loss["best"]
        is_overfitted = (scores < best) & ((trained > best + error) | (is_fitted & has_worsened))
        is_as_good |= is_fitted  # a low held-out score is then the luck of the split
    is_curved = references.models[LINEAR].mean() < (best - baseline.noticeable if has_enough_rows else needed)
    return [
        (Cause.NO_SIGNAL, torch.tensor(has_enough_rows and bool(best < needed))),
        (Cause.TOO_SIMPLE, torch.tensor(bool(is_curved) and is_linear(network.head, data))),
        (Cause.OVERFITTING, is_overfitted),
        (Cause.NOISE, is_as_good & has_enough_rows),
    ]
