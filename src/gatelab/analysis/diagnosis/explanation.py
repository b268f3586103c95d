"""One network's diagnosis in words, with the figures that support it."""

import torch
from torch import Tensor

from gatelab.analysis.causes import MEANINGS, Cause
from gatelab.analysis.diagnosis.capacity import capacity_of
from gatelab.analysis.diagnosis.evidence import optimised_loss, symptoms, ties, trend
from gatelab.analysis.diagnosis.rules import has_saturated_layer
from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.network import Network
from gatelab.objectives import PerceptronRule
from population_trainer.core.loop.limits import limit_of, updates_allowed
from population_trainer.core.statistics.results import NEVER
from population_trainer.core.statistics.tables import score_text_of
from population_trainer.core.tensors import Tensors, picked

SHOWN_INPUTS = 12


def explain(network: Network, cause: str) -> list[str]:
    """A line for the cause, if there is one, and a line if some row is right only through the tie rule."""
    population, stack, one = network.population, Stack(network), torch.tensor([network.replica])
    found = picked(
        stack.each(ties, one) | stack.each(symptoms, one) | trend(population, one, optimised_loss(network)), 0
    )
    found |= picked(population.scores | population.progress, network.replica)
    lines = []
    if cause and cause != Cause.TIE_RULE:
        lines.append(f"Diagnosis ({cause}): {_evidence_for(Cause(cause), network, found)}.")
    if count := int(found["lucky_rows"]):
        row = _inputs_of(network, found["lucky_row"])
        rows = f"Row {row} is" if count == 1 else f"{count:,} rows, such as {row}, are"
        lines.append(
            f"{rows} exactly on the boundary, and right only through the tie rule: the lower class wins."
        )
    return lines


def epoch_limit_of(network: Network) -> list[str]:
    """A line if the epoch limit ended the run, which is easy to overlook beside `trainer.max_steps`."""
    trainer = network.config["trainer"]
    epochs, steps = limit_of(trainer, "max_epochs"), limit_of(trainer, "max_steps")
    allowed = updates_allowed(trainer, network.population.factory.data_source.batches_per_epoch)
    if epochs is None or network.last_step != allowed or allowed == steps:
        return []
    unused = "" if steps is None else f", whatever trainer.max_steps={steps} says"
    return [f"The epoch limit ended it: trainer.max_epochs={epochs} allows {allowed:,} updates{unused}."]


def _inputs_of(network: Network, row: Tensor) -> str:
    inputs = [f"{value:.3g}" for value in network.table.x[row].tolist()]
    return f"({', '.join(inputs[:SHOWN_INPUTS] + ['...'] * (len(inputs) > SHOWN_INPUTS))})"


def _evidence_for(cause: Cause, network: Network, found: Tensors) -> str:
    worst, rival = (_inputs_of(network, found[name]) for name in ("worst_row", "rival_row"))

    def units(state: str) -> str:
        return f"{int(found[state].sum()):,} of {int(found['units'].sum()):,} hidden units"

    match cause:
        case Cause.CANNOT_REPRESENT:
            return f"{_obstacle(network)}, so no training can help"
        case Cause.DIVERGED:
            step = found["steps" if found["diverged_step"] == NEVER else "diverged_step"]
            return f"the loss had overflowed by update {int(step):,}"
        case Cause.MISSING_ROWS:
            return f"the sample never contained row {worst}; every row in it is right"
        case Cause.OVERFITTING:
            name = network.score_name
            trained, held_out = (score_text_of(name, float(found[key])) for key in (f"train_{name}", name))
            return f"{MEANINGS[cause]}; it scores {trained} on those, and {held_out} on these"
        case Cause.DEAD_UNITS:
            return f"no gradient passes {units('dead')}, which give no response on any row"
        case Cause.SATURATED_UNITS if has_saturated_layer(found):
            return f"almost no gradient passes {units('saturated')}, whose curve is flat on every row"
        case Cause.SATURATED_UNITS:
            return f"the output is wrong on row {worst}, where its sigmoid is flat"
        case Cause.UNSTABLE:
            return f"{MEANINGS[cause]}; it has been as low as {min(found['final'], found['best']):.3g}"
        case Cause.PLATEAU:
            return f"{MEANINGS[cause]}; it may just be under-trained"
        case Cause.LOCAL_MINIMUM:
            rows = f"{worst} and {rival}"
            return f"the loss has stalled, and rows {rows} get the same output though their targets differ"
        case Cause.STILL_IMPROVING:
            fall = f"{found['halfway']:.4g} to {found['final']:.4g}"
            return f"under-trained so far; the loss fell from {fall} in the second half of the run"
        case Cause.UNCLEAR if isinstance(network.objective, PerceptronRule):
            return "the perceptron rule's loss does not measure progress, and nothing else stands out"
        case Cause.UNCLEAR if found["halfway"].isnan():
            return "the weights do not point to one cause, and there is no learning curve to read"
    return MEANINGS[cause]


def _obstacle(network: Network) -> str:
    capacity = capacity_of(network.population, network.replica, network.table)
    assert capacity, "only a proof gives this cause"
    if capacity.lacks_only_bias(network.table):
        if capacity.misses_origin(network.table):
            return "this model always gives 0 where every input is 0, and that is wrong for this table"
        return "a linear model needs a bias to separate this table"
    if capacity.degree != 1:
        return f"no polynomial of degree {capacity.degree} separates this table"
    model = "a chain of single monotone units" if capacity.is_chain else "a linear model"
    if network.task.classes is None:
        return f"{model} only rises or only falls, and this curve does both"
    return f"{model} draws a straight boundary, and this table is not linearly separable"
