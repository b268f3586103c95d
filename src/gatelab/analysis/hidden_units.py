"""A table of measurements with a row for each hidden unit of each network."""

import numpy as np
import pandas as pd
import torch

from gatelab.analysis.boolean import Functions
from gatelab.analysis.diagnosis.evidence import unit_states
from gatelab.analysis.diagnosis.stack import Stack
from gatelab.analysis.each_network import first_network, measured
from gatelab.analysis.hidden_layers import look_inside
from gatelab.analysis.network import Network
from gatelab.analysis.unit_functions import CONSTANT, NOT_BINARY, functions_in, has_few_bits
from population_trainer.core.errors import InputError
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors

MEASUREMENTS = "incoming_norm", "outgoing_norm", "mean", "spread", "dead", "saturated"


def units(population: Population) -> pd.DataFrame:
    """In the order of replica, layer and unit. Layers count from 1, and units from 0 as in the weights."""
    first, replicas = first_network(population), torch.arange(len(population))
    widths = [layer.shape[1] for layer in look_inside(first.head, first.table.x[:2]).layers]
    if not widths:
        raise InputError("population: its head has no hidden layer between two nn.Linear layers.")
    found = measured(first, _measurements, replicas)
    return pd.DataFrame(
        {
            "replica": replicas.repeat_interleave(sum(widths)).numpy(),
            "seed": population.settings["seed"].repeat_interleave(sum(widths)).numpy(),
            "layer": np.tile(np.repeat(np.arange(len(widths)) + 1, widths), len(population)),
            "unit": np.tile(np.concatenate([np.arange(width) for width in widths]), len(population)),
            **{name: found[name].flatten().numpy() for name in MEASUREMENTS},
            "function": _function_names(first) if has_few_bits(first) else None,
        }
    )


def _measurements(stack: Stack, member: Tensors) -> Tensors:
    x, _, w = stack.table(member)
    counts = w.any(1, keepdim=True)  # a row of no weight is padding, or nothing but don't-cares
    inside, layers, share = stack.run(member, x), [], counts / counts.sum()
    for values, (incoming, activation, outgoing) in zip(inside.layers, inside.wiring, strict=True):
        layer = unit_states(*activation or (None, values))
        if activation is None:  # it may be a function that no hook sees, such as torch.relu
            layer["dead"] = (values == 0).all(0)
        layer["incoming_norm"] = values[0] * torch.nan if incoming is None else incoming.norm(dim=1)
        layer["outgoing_norm"] = outgoing.norm(dim=0)
        layer["mean"] = (share * values).sum(0)
        layer["spread"] = (share * (values - layer["mean"]) ** 2).sum(0).sqrt()
        layers.append(layer)
    return {name: torch.cat([layer[name] for layer in layers]) for name in MEASUREMENTS}


def _function_names(first: Network) -> np.ndarray:
    found = measured(first, functions_in, torch.arange(len(first.population)))
    places, distinct = pd.factorize(torch.cat(list(found.values()), 1).flatten().numpy())
    functions, words = Functions(first.task.input_names), {NOT_BINARY: None, CONSTANT: "constant"}
    return np.array([words[f] if f < 0 else functions.name_of(f) for f in distinct.tolist()], object)[places]
