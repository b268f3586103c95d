"""Picks each network's cause: the first, in a fixed order, for which there is evidence."""

import numpy as np
import torch
from torch import Tensor, nn

from gatelab.analysis.causes import Cause
from gatelab.analysis.diagnosis.capacity import capacity_of, is_linear
from gatelab.analysis.diagnosis.evidence import FLAT, is_squashed_twice, optimised_loss, symptoms, ties, trend
from gatelab.analysis.diagnosis.generalisation import signs_on_dataset
from gatelab.analysis.diagnosis.separability import INSEPARABLE, NO_OBSTACLE, UNDECIDED
from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.network import Network
from gatelab.objectives import PerceptronRule, SigmoidMSE
from gatelab.sampling import Batch
from gatelab.schedules import Schedule
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors

STALLED = 0.03  # the loss moved by less than this share
NO_BETTER = 0.05  # the loss is within this share of a constant output's
JUMP, BATCH_JUMP = 0.05, 0.25  # a rise of the loss by this share is more than drift, or than batch noise
SETTLING_STEPS = 100  # in fewer updates, a pause is no sign of a minimum
TINY_SCALE = 0.1
HEAVY_DECAY = 5  # under less, tied rows are the better explanation


def diagnose(population: Population) -> np.ndarray:
    """The `diagnosis` column."""
    stack, solved = Stack(Network(population, 0)), population.scores["solved"]
    causes = np.full(len(population), "", dtype=object)
    if len(right := solved.nonzero()[:, 0]):
        causes[right[stack.each(ties, right)["lucky_rows"] > 0].numpy()] = Cause.TIE_RULE.value
    if not len(wrong := (~solved).nonzero()[:, 0]):
        return causes
    verdicts = _obstacles(stack, wrong)
    causes[wrong[verdicts == INSEPARABLE].numpy()] = Cause.CANNOT_REPRESENT.value
    if len(rest := wrong[verdicts != INSEPARABLE]):
        # Where some tables proved impossible, those that were not tried may well be so too.
        is_proof_open = (verdicts[verdicts != INSEPARABLE] == UNDECIDED) & (len(rest) < len(wrong))
        causes[rest.numpy()] = _first_causes(_signs(stack, rest, is_proof_open), len(rest))
    return causes


def causes_of_lag(network: Network, replicas: Tensor) -> np.ndarray:
    """Why these networks do worse than a simple model. That one does better, so noise is not to blame."""
    signs = _signs(Stack(network), replicas, is_proof_open=torch.tensor(False))
    return _first_causes(
        [sign for sign in signs if sign[0] not in (Cause.NO_SIGNAL, Cause.NOISE)], len(replicas)
    )


def _first_causes(signs: list[tuple[Cause, Tensor]], networks: int) -> np.ndarray:
    causes = np.full(networks, Cause.UNCLEAR.value, dtype=object)
    for cause, holds in reversed(signs):
        causes[holds.expand(networks).numpy()] = cause.value
    return causes


def _obstacles(stack: Stack, replicas: Tensor) -> Tensor:
    data, replica = stack.data, int(replicas[0])
    table = stack.table(stack.member(replica))
    if not (capacity := capacity_of(stack.population, replica, table)):
        return torch.full((len(replicas),), NO_OBSTACLE)
    shares_inputs = (data.seed is not None and not data.split.folds) or data.judges_whole_table
    first = Batch(*(part[None] for part in table))
    if shares_inputs and "data.number" not in stack.population.settings:
        return capacity.obstacles(first).expand(len(replicas))

    def own(stack: Stack, member: Tensors) -> Tensors:
        table = stack.table(member)._asdict()
        return {name: part for name, part in table.items() if name != "x" or not shares_inputs}

    groups = [replicas] if shares_inputs else stack.chunks(replicas)
    tables = (first._replace(**stack.each(own, group)) for group in groups)
    return torch.cat([capacity.obstacles(table) for table in tables])


def _signs(stack: Stack, replicas: Tensor, is_proof_open: Tensor) -> list[tuple[Cause, Tensor]]:
    population, data = stack.population, stack.data
    head, objective = stack.network.head, stack.network.objective
    seen, past = stack.each(symptoms, replicas), trend(population, replicas, optimised_loss(stack.network))
    loss, steps = past["final"], population.progress["steps"][replicas]

    def setting(key: str, default: float) -> Tensor:
        if key in population.settings:
            return population.settings[key][replicas]
        group, name = key.split(".")
        return torch.tensor((stack.network.config.get(group) or {}).get(name, default))

    # Every comparison with a missing curve is false.
    is_improving = loss < (1 - STALLED) * past["halfway"]
    is_stalled = (loss - past["halfway"]).abs() <= STALLED * past["halfway"]
    has_moved = loss < 0.9 * past["start"]
    is_creeping = (past["jump"] < 0) & (~has_moved | (loss < 0.99 * past["halfway"]))
    # The other rows go on improving after two have tied, so the loss only nears its floor.
    is_settling = has_moved & ((loss - past["lately"]).abs() <= STALLED * past["lately"])
    is_settling = (is_settling | is_stalled & ~is_creeping) & (steps >= SETTLING_STEPS)
    jump = BATCH_JUMP if data.online or data.batches_per_epoch > 1 else JUMP
    is_unstable = ((past["jump"] > jump) | (loss > 2 * past["best"])) & (loss > past["best"])
    beats_constant = loss < (1 - NO_BETTER) * seen["constant_loss"]
    is_flat = ~beats_constant & ~is_improving & ~(past["best"] < 0.8 * loss)

    units, dead = seen["units"], seen["dead"]  # [networks, layers]
    is_crippled = (2 * dead >= units) | ((dead > 0) & (units - dead <= len(data.task.input_names)))
    # Cross-entropy cancels the flatness of an output's sigmoid; squared error does not.
    is_output_flat = (seen["worst_size"] > FLAT[nn.Sigmoid]) & isinstance(objective, SigmoidMSE)
    is_given, scale = stack.network.config.get("weights") is not None, setting("model.init_scale", 1)
    # Random weights can become equal, but that is a symptom. A head with no `init` might be constant.
    is_random = (scale != 0) & (stack.network.config["model"].get("init") not in ("constant", "zeros", None))
    # Left to itself, the decay would have shrunk the weights by e to this power.
    decay = setting("optimizer.weight_decay", 0) * setting("optimizer.lr", 0) * steps
    if isinstance(schedule := getattr(stack.network.module, "schedule", None), Schedule):
        moments = torch.linspace(0, int(steps.max()), 100, dtype=torch.float64)
        decay = decay * torch.stack(list(map(schedule.factor, moments))).mean()
    has_decayed = decay >= torch.where(beats_constant & seen["is_tied"], HEAVY_DECAY, 1)
    is_bent = not is_linear(head, data)
    if stack.network.baseline:
        of_data = signs_on_dataset(stack.network, replicas)
        # Rows of a dataset that get the same output are no sign of a minimum, since their labels are noisy.
        settled = Cause.UNDERFITTING, ~is_improving & (steps >= SETTLING_STEPS)
    else:
        of_data = [(Cause.NOT_GENERALISING if data.val_rows else Cause.MISSING_ROWS, seen["fits_training"])]
        settled = Cause.LOCAL_MINIMUM, is_settling & beats_constant & seen["is_tied"] & is_bent
    return [
        (Cause.STOPPED_EARLY, population.progress["stopped"][replicas]),
        (Cause.UNTRAINED, steps == 0),
        (Cause.DIVERGED, ~population.scores["loss"][replicas].isfinite()),
        *of_data,
        (Cause.SQUASHED_TWICE, torch.tensor(is_squashed_twice(stack.network))),
        (Cause.IDENTICAL_UNITS, seen["identical"].any(1) & (~is_random | is_given)),
        (Cause.DEAD_UNITS, is_crippled.any(1) & ~is_improving),
        (Cause.SATURATED_UNITS, (has_saturated_layer(seen) | is_output_flat) & ~is_improving),
        # The perceptron rule's loss is least at zero weights, so its curve says nothing.
        (Cause.UNCLEAR, is_proof_open | isinstance(objective, PerceptronRule)),
        (Cause.UNSTABLE, is_unstable),
        (Cause.WEIGHT_DECAY, is_stalled & has_decayed),
        (Cause.TINY_INITIALISATION, is_flat & (scale <= TINY_SCALE) & (is_bent and not is_given)),
        (Cause.PLATEAU, is_flat),
        settled,
        (Cause.STILL_IMPROVING, is_improving | is_creeping),
    ]


def has_saturated_layer(seen: Tensors) -> Tensor:
    return (4 * seen["saturated"] >= 3 * seen["units"]).any(-1)
