"""Checks that a checkpoint's networks, as today's code builds them, still get their stored scores."""

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from gatelab.engine.judging import evaluating
from gatelab.population import Population

SAMPLED_NETWORKS = 24
AFFORDABLE_PRODUCTS = 2e8  # judged rows times weights, over the whole sample
NUDGES = 6
MARGIN = 4  # over the largest change that a nudge makes
#: Past these, whether a sum overflows depends on the order in which an engine adds it up.
HUGE_WEIGHT, HUGE_LOSS = 1e15, 1e30


def sample_of(population: Population) -> list[int]:
    """Evenly spread networks, and the best and the worst, where an edit that spares most may show."""
    judged = _is_judged(population).nonzero().flatten()
    if not len(judged):
        return []
    weights = sum(values[0].numel() for values in population.weights.values())
    rows = len(population.data().served.parts["table"].x)
    count = min(SAMPLED_NETWORKS, len(judged), int(AFFORDABLE_PRODUCTS / (rows * weights + 1)))
    loss = population.scores["loss"][judged]
    spread = torch.linspace(0, len(judged) - 1, count, dtype=torch.float64).long().tolist()
    return judged[[int(loss.argmin()), int(loss.argmax()), *spread]].unique().tolist()


def _is_judged(population: Population) -> Tensor:
    """Not the diverged networks, nor those that eager has not reached, whose scores are still zeros."""
    if not population.scores:
        return torch.zeros(len(population), dtype=torch.bool)
    loss = population.scores["loss"]
    return ((population.progress["steps"] > 0) | (loss != 0)) & (loss.abs() < HUGE_LOSS)


def rounding_of(trainer: dict) -> float:
    """A generous bound on the relative error of one value, where these Trainer options computed it."""
    if "16" in str(trainer.get("precision")):
        return 2**-7
    return 2**-17 if trainer.get("accelerator") == "cpu" else 2**-10  # a GPU may multiply in TF32


def discrepancy(population: Population, replica: int, rounding: float) -> str | None:
    """How one network's scores differ from the stored ones, if rounding cannot explain it."""
    module, table = population.module(replica), population.data(replica).served.parts["table"]
    parameters = list(module.parameters())
    if not _is_judged(population)[replica] or any((p.abs() > HUGE_WEIGHT).any() for p in parameters):
        return None
    names = "loss", "accuracy", "solved"

    def scores() -> Tensor:
        judged = module.judge(table)
        return torch.tensor([float(judged[name]) for name in names], dtype=torch.float64)

    stored = torch.tensor([float(population.scores[name][replica]) for name in names], dtype=torch.float64)
    with evaluating(module), isolate_rng(include_cuda=False):
        fresh = scores()
        cells = float(table.w.sum()) if module.objective.reduction == "sum" else 1
        allowed = MARGIN * rounding * (stored.abs() + torch.tensor([cells, 0, 0]))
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
    reach[2] = reach[1:].max() > 0  # any row that can turn can change the verdict
    if ((fresh - stored).abs() <= allowed + MARGIN * reach).all():
        return None
    return f"network {replica} was saved {_described(stored)}, but is now {_described(fresh)}"


def _described(scores: Tensor) -> str:
    loss, accuracy, solved = scores.tolist()
    return f"{'solved' if solved else 'unsolved'} with loss {loss:.6g} and accuracy {accuracy:.1%}"
