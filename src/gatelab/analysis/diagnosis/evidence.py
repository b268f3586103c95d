"""What a network's units, outputs, data and learning curve show, as a few numbers."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import reduce

import torch
from torch import Tensor, nn

from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.network import Network
from gatelab.heads import Polynomial
from gatelab.objectives import Objective
from gatelab.sampling import Batch
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked

TIED_WITHIN = 0.05
#: The inputs at which an activation's slope has fallen to about a twentieth of its usual size, or less.
OFF: dict[type | None, float] = {nn.ReLU: 0.0, nn.ELU: -3.0, nn.GELU: -2.4}  # and below
FLAT: dict[type | None, float] = {nn.Sigmoid: 4.4, nn.Tanh: 2.2}  # and beyond, either way
#: Operations as autograd names them.
SQUASHING = "Sigmoid", "Softmax"
RESHAPING = "View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Clone"


def ties(stack: Stack, member: Tensors) -> Tensors:
    """The rows that are right only through the tie rule."""
    (x, y, w), objective = stack.table(member), stack.network.objective
    z = stack.run(member, x).result
    is_lucky = (objective.is_tied(z) & objective.is_right(z, y) & (w > 0)).any(1)
    return {"lucky_rows": is_lucky.sum(), "lucky_row": is_lucky.int().argmax()}


def symptoms(stack: Stack, member: Tensors) -> Tensors:
    head, objective, data = stack.network.head, stack.network.objective, stack.data
    parts = data.draw(member).parts
    x, y, w = parts["table"]
    z, activations, *_ = stack.run(member, x)
    layers = [_states(kind, inputs) for kind, inputs in activations]
    if isinstance(head, Polynomial):
        layers.append(_states(None, member["head.weight"].mT.flatten(0, 1)))  # a column for each factor
    layers = layers or [_states(None, z[:, :1])]
    found = {name: torch.stack([layer[name] for layer in layers]) for name in layers[0]}
    found |= _worst_cell(objective, z, parts["table"])
    found["constant_loss"] = objective.loss(z.mean(0).expand_as(z), y, w)
    found["fits_training"] = torch.tensor(False)
    if "train" in parts and (data.samples or data.is_split):
        x, y, w = parts["train"]
        z = stack.run(member, x).result
        if optimised_loss(stack.network) == "train_loss":
            found["constant_loss"] = objective.loss(z.mean(0).expand_as(z), y, w)
        wrong = (w * ~objective.is_right(z, y)).sum()
        needed = getattr(stack.network.module, "solved_accuracy", 1) if data.judges_held_out else 1
        found["fits_training"] = wrong <= (1 - needed) * w.sum()
    return found


def optimised_loss(network: Network) -> str:
    """The score that shows how optimisation went. A held-out loss also rises when a network overfits."""
    return "train_loss" if network.data.listed and network.data.judges_held_out else "loss"


def trend(population: Population, replicas: Tensor, name: str) -> Tensors:
    """A loss now and earlier, and its greatest rise in the second half. Without a curve, most is NaN."""
    loss, steps = population.scores[name][replicas], population.snapshot_steps
    if name not in population.history.curves or len(steps) < 2:
        unknown = torch.full_like(loss, torch.nan)
        return dict.fromkeys(("start", "halfway", "lately", "best", "jump"), unknown) | {"final": loss}
    rows = population.history.logarithmic_rows[: len(steps) - 1]  # which every run has
    curve = [population.history.curves[name][row].float() for row in rows]
    halfway, lately = (bisect_right(steps, share * steps[-1]) - 1 for share in (0.5, 0.85))
    late = torch.stack([*(values[replicas] for values in curve[halfway:]), loss.float()])
    jump = (late[1:] / late[:-1]).amax(0) - 1
    earlier = {"start": curve[0], "halfway": curve[halfway], "lately": curve[lately]}
    return picked(earlier | {"best": reduce(torch.minimum, curve)}, replicas) | {"jump": jump, "final": loss}


def ends_in_squashing(function: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Whether its last step is a sigmoid or a softmax. Autograd sees that for modules and functions alike."""
    with torch.enable_grad(), suppress(RuntimeError):  # a user's head may not be differentiable in x
        step = function(x.clone().requires_grad_()).grad_fn
        while step and step.name().startswith(RESHAPING):
            step = step.next_functions[0][0]
        return bool(step and step.name().startswith(SQUASHING))
    return False


def is_squashed_twice(network: Network) -> bool:
    x = network.table.x[:2]
    return ends_in_squashing(network.head, x) and ends_in_squashing(network.objective.output, network.raw(x))


def unit_states(activation: type | None, inputs: Tensor) -> Tensors:
    """Which of a layer's units are in each state on every row. `inputs` is [rows, units]."""
    return {
        "dead": inputs.amax(0) <= OFF.get(activation, -torch.inf),
        "saturated": inputs.abs().amin(0) >= FLAT.get(activation, torch.inf),
    }


def _worst_cell(objective: Objective, z: Tensor, table: Batch) -> Tensors:
    """The most confident mistake, and the row with another target whose output is nearest to it."""
    _, y, w = table
    sizes = z.unflatten(1, (y.shape[1], -1)).abs().amax(-1).where(~objective.is_right(z, y) & (w > 0), -1)
    is_worst = (torch.arange(y.numel()) == sizes.argmax()).view_as(y)
    output = objective.output(z).unflatten(1, (y.shape[1], -1))  # [rows, outputs, units]
    distances = (output - (output * is_worst[..., None]).sum((0, 1))).abs().amax(-1)
    is_rival = is_worst.any(0) & (w > 0) & ((y - (y * is_worst).sum()).abs() > 0.5)
    distance, rival = distances.where(is_rival, torch.inf).amin(1).min(0)
    return {
        "worst_row": is_worst.any(1).int().argmax(),
        "worst_size": sizes.amax(),
        "rival_row": rival,
        "is_tied": distance < min(TIED_WITHIN, 0.5 / len(y)),  # among many rows, some are near by chance
    }


def _states(activation: type | None, inputs: Tensor) -> Tensors:
    """How many of a layer's units are in each state on every row. `inputs` is [rows, units]."""
    spread = (inputs - inputs[:, :1]).abs().amax()
    return {
        "units": torch.tensor(inputs.shape[1]),
        **{state: holds.sum() for state, holds in unit_states(activation, inputs).items()},
        "identical": (spread <= 1e-4 * inputs.abs().amax()) & (inputs.shape[1] > 1),
    }
