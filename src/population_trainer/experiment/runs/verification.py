"""Checks that a checkpoint's networks, as today's code builds them, still get their stored scores."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from population_trainer.core import lightning_internals, scoring
from population_trainer.core.errors import Unsupported, stepping_down_on_errors
from population_trainer.core.loop.trainers import SILENT, new_trainer, quiet_lightning
from population_trainer.core.metrics import metrics_of
from population_trainer.core.population import Population
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.statistics.results import loss_among
from population_trainer.core.tensors import Tensors
from population_trainer.engines.eager.aside import validated_aside

SAMPLED_NETWORKS = 24
SAMPLING_SECONDS = 1.0  # after which the rest of the sample is left out
NUDGES = 6
MARGIN = 4  # over the largest change that a nudge makes
#: Past these, whether a sum overflows depends on the order in which an engine adds it up.
HUGE_WEIGHT, HUGE_LOSS = 1e15, 1e30


def sample_of(population: Population) -> Iterator[int]:
    """The best and the worst, where an edit that spares most may show, and then evenly spread networks."""
    judged = _is_judged(population).nonzero().flatten()
    if len(judged):
        scores, until = _telling_score(population)[judged], time.monotonic() + SAMPLING_SECONDS
        spread = torch.linspace(0, len(judged) - 1, SAMPLED_NETWORKS, dtype=torch.float64).long().tolist()
        for count, place in enumerate(dict.fromkeys([int(scores.argmin()), int(scores.argmax()), *spread])):
            if count < 2 or time.monotonic() < until:
                yield int(judged[place])


def _telling_score(population: Population) -> Tensor:
    return population.scores[loss_among(population.scores) or next(iter(population.scores))].double()


def _is_judged(population: Population) -> Tensor:
    """Not the diverged networks, nor those that eager has not reached, whose scores are still blank."""
    if not population.scores:
        return torch.zeros(len(population), dtype=torch.bool)
    score = _telling_score(population)
    return ((population.progress["steps"] > 0) | (score != 0)) & (score.abs() < HUGE_LOSS)


def rounding_of(trainer: Mapping[str, Any]) -> float:
    """A generous bound on the relative error of one value, where these Trainer options computed it."""
    if "16" in str(trainer.get("precision")):
        return 2**-7
    return 2**-17 if trainer.get("accelerator") == "cpu" else 2**-10  # a GPU may multiply in TF32


def _scorer(population: Population, replica: int) -> tuple[torch.nn.Module, Callable[[], Tensors]]:
    """A network, and a function that gives those of its scores that follow from its weights alone."""
    module, data_source = population.module(replica), population.factory.data_source
    population.data(replica)
    if scoring.has_judge(module):
        return module, lambda: scoring.judged(module, data_source.judged(module).parts["table"])
    options = {name: data_source.options.get(name) for name in ("precision", "limit_val_batches")}
    steps, seed = (int(t[replica]) for t in (population.progress["steps"], population.settings["seed"]))

    def validation_loss() -> Tensors:
        if {"current_epoch", "trainer"} & Snapshot(module).names_in_code:
            raise Unsupported("a checkpoint does not hold the Trainer that validated the network")
        for metric in metrics_of(module).values():
            metric.reset()
        with quiet_lightning(), stepping_down_on_errors("validation"):
            trainer = new_trainer({**SILENT, **options, "accelerator": "cpu"})
            lightning_internals.seek(trainer, steps, steps, 0)
            scores = scoring.as_scores(validated_aside(module, trainer, data_source, seed, 0), None)
        # The others may be the best so far, say.
        return {name: score for name, score in scores.items() if name == loss_among(scores)}

    return module, validation_loss


def discrepancy(population: Population, replica: int, rounding: float) -> str | None:
    """How one network's scores differ from the stored ones, if rounding cannot explain it."""
    if population.extras.get(replica, {}).get("unchecked"):  # its scores are of another moment of the fit
        return None
    module, scorer = _scorer(population, replica)
    parameters = list(module.parameters())
    if not _is_judged(population)[replica] or any((p.abs() > HUGE_WEIGHT).any() for p in parameters):
        return None

    def scores() -> Tensor:
        found = scorer()
        return torch.tensor([float(found[name]) for name in names], dtype=torch.float64)

    with torch.no_grad(), isolate_rng(include_cuda=False):
        try:
            names = [name for name in scorer() if name in population.scores]
        except Unsupported:  # its scores depend on more than a checkpoint holds
            return None
        fresh = scores()
        stored = torch.tensor(
            [float(population.scores[name][replica]) for name in names], dtype=torch.float64
        )
        # A loss near 0 is the difference of larger numbers.
        allowed = MARGIN * rounding * (stored.abs() + torch.tensor([name.endswith("loss") for name in names]))
        if ((fresh - stored).abs() <= allowed).all():
            return None
        if not torch.allclose(scores(), fresh, rtol=0, atol=0, equal_nan=True):
            return None  # it is random even in evaluation, so no score can be repeated

        # A row on the boundary, or large weights that cancel, magnify rounding. Nudging the weights by as
        # little, in opposite pairs so that any boundary is crossed, measures by how much.
        originals, generator = [p.clone() for p in parameters], torch.Generator().manual_seed(0)
        reach = torch.zeros_like(fresh)
        for _ in range(NUDGES):
            nudges = [rounding * (p.abs() + 1) * torch.randn(p.shape, generator=generator) for p in originals]
            for sign in (1, -1):
                for parameter, original, nudge in zip(parameters, originals, nudges, strict=True):
                    parameter.copy_(original + sign * nudge)
                reach = reach.maximum((scores() - fresh).abs())
    if "solved" in names:  # any row that can turn can change the verdict
        reach[names.index("solved")] = any(reach[k] > 0 for k, name in enumerate(names) if name != "loss")
    if ((fresh - stored).abs() <= allowed + MARGIN * reach).all():
        return None
    return f"network {replica} was saved {_described(names, stored)}, but is now {_described(names, fresh)}"


def _described(names: list[str], scores: Tensor) -> str:
    values = dict(zip(names, scores.tolist(), strict=True))
    verdict = {1: "solved ", 0: "unsolved ", None: ""}[values.pop("solved", None)]
    return f"{verdict}with {' and '.join(f'{name} {value:.6g}' for name, value in values.items())}"
