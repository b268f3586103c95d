"""The circuit that each network has become, as in "XOR = AND(OR, NAND)"."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gatelab.analysis.boolean import Functions, Signal
from gatelab.analysis.each_network import first_network, measured
from gatelab.analysis.hidden_layers import look_inside
from gatelab.analysis.network import Network
from gatelab.analysis.output_gates import MOST_OPERANDS, NO_GATE, gates_of, readout_of
from gatelab.analysis.unit_functions import MOST_INPUTS, has_few_bits
from population_trainer.core.errors import InputError
from population_trainer.core.population import Population

MOST_COUNTED = 10_000  # networks
MOST_COUNTED_SINGLY = 100  # where each must be built as a module of its own
MOST_UNITS = 32  # the proof's memory grows with their square, and so many hardly ever act as one gate
SHOWN_CIRCUITS = 3
RAREST_SHOWN = 0.05  # of the counted networks
LONGEST_CIRCUIT = 160  # characters; a longer one explains nothing
AT_ONCE = 2000  # networks


class Circuit(NamedTuple):
    text: str
    operands: int  # the most that one output has


def circuits(population: Population) -> pd.DataFrame:
    """A row for each network. Its `circuit` is missing unless it is proved to compute through those units."""
    first = first_network(population)
    if not (has_few_bits(first) and look_inside(first.head, first.table.x).layers):
        needs = f"hidden layers of nn.Linear, and at most {MOST_INPUTS} inputs that are bits"
        raise InputError(f"population: a circuit needs {needs}.")
    names = _texts(_circuits_of(first, torch.arange(len(population)))) if _may_have_circuit(first) else None
    return pd.DataFrame(
        {"replica": range(len(population)), "seed": population.settings["seed"], "circuit": names}
    )


def circuit_lines(population: Population, solved: np.ndarray) -> list[str]:
    """The circuit of a single network, or the commonest ones if they describe most of the solved networks."""
    if len(population) > 1 and not solved.any():
        return []
    first = Network(population, int(solved.argmax()))
    if not _may_have_circuit(first):
        return []
    if len(population) == 1:
        return _lines_for_one(first)
    most = MOST_COUNTED_SINGLY if "eager" in population.engine else MOST_COUNTED
    replicas = torch.from_numpy(solved.nonzero()[0][:most])
    counts = pd.Series(_texts(_circuits_of(first, replicas))).value_counts()
    common = counts[counts >= RAREST_SHOWN * len(replicas)].head(SHOWN_CIRCUITS)
    shown = {name: count for name, count in common.items() if _is_readable(str(name))}
    if 2 * sum(shown.values()) <= len(replicas):
        return []
    among = f"{'the first' if len(replicas) < solved.sum() else 'the'} {len(replicas):,} solved"
    lines = [f"  {count:,} {'are' if count > 1 else 'is'} {name}" for name, count in shown.items()]
    return [f"Circuits among {among}:", *lines]


def _lines_for_one(network: Network) -> list[str]:
    """The units are listed only if each is an operand of its own, so that no idle one is named."""
    replicas = torch.tensor([0])
    (circuit,) = _circuits_of(network, replicas)
    if circuit is None or not _is_readable(circuit.text):
        return []
    units = measured(network, readout_of, replicas)["functions"][0].tolist()
    if circuit.operands < len(units):
        return [f"Circuit: {circuit.text}"]
    names = ", ".join(map(Functions(network.task.input_names).name_of, units))
    return [f"Hidden units: [{names}]", f"Circuit: {circuit.text}"]


def _texts(found: list[Circuit | None]) -> list[str | None]:
    return [circuit.text if circuit else None for circuit in found]


def _is_readable(circuit: str) -> bool:
    return len(circuit) <= LONGEST_CIRCUIT


def _may_have_circuit(network: Network) -> bool:
    """Whether yes-or-no outputs are read straight from one hidden layer."""
    if network.task.classes != 2 or not has_few_bits(network):
        return False
    inside = look_inside(network.head, network.table.x)
    return inside.readout is not None and len(inside.layers) == 1 and inside.layers[0].shape[1] <= MOST_UNITS


def _circuits_of(first: Network, replicas: Tensor) -> list[Circuit | None]:
    """Networks whose units differ only in order and sign get the same text."""
    functions, gate_functions = Functions(first.task.input_names), Functions(["operand"] * MOST_OPERANDS)

    @cache
    def equation(answer: int, table: int, *operands: int) -> Circuit:
        signals = [
            Signal(place.function, functions.name_of(operand), functions.name_of(functions.negated(operand)))
            for place, operand in zip(gate_functions.inputs, operands, strict=True)
            if operand
        ]
        formula = gate_functions.formula(table, signals)
        assert formula, "the table is a function of its operands"
        text, used = formula
        name = functions.name_of(answer)
        return Circuit(f"{name} = {text}" if used > 1 else f"{name} is one unit", used)

    def circuit(outputs: list[list[int]]) -> Circuit | None:
        if any(table == NO_GATE for _, table, *_ in outputs):
            return None
        texts, operands = zip(*(equation(*output) for output in outputs), strict=True)
        return Circuit("; ".join(texts), max(operands))

    found: list[Circuit | None] = []
    for some in replicas.split(AT_ONCE):
        gates = gates_of(measured(first, readout_of, some))
        found += map(circuit, np.dstack([gates.answers, gates.tables, gates.operands]).tolist())
    return found
