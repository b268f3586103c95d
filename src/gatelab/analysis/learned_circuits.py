"""The circuit that each network has become, as in "XOR = AND(OR, NAND)"."""

import textwrap
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gatelab.analysis.boolean import Functions, Signal
from gatelab.analysis.each_network import first_network, measured
from gatelab.analysis.hidden_layers import look_inside
from gatelab.analysis.network import Network
from gatelab.analysis.unit_functions import CONSTANT, MOST_INPUTS, NOT_BINARY, functions_in, has_few_bits
from population_trainer.errors import InputError
from population_trainer.population import Population

MOST_COUNTED = 10_000  # networks
MOST_COUNTED_SINGLY = 100  # where each must be built as a module of its own
MOST_WEIGHTS = 5_000_000  # of all those that are counted
SHOWN_CIRCUITS = 3
SHOWN_UNITS = 16  # in all layers of a single network; more are only counted
LONGEST_LINE = 160
WORDS = {NOT_BINARY: "not binary", CONSTANT: "constant"}


def circuits(population: Population) -> pd.DataFrame:
    """A row for each network. Those with the same `circuit` differ only in the order and sign of units."""
    first = first_network(population)
    if not _has_circuit(first):
        needs = f"hidden layers of nn.Linear, and at most {MOST_INPUTS} inputs that are bits"
        raise InputError(f"population: a circuit needs {needs}.")
    found = _Circuits(first, torch.arange(len(population)))
    kinds, kind_of, _ = found.kinds()
    names = np.array([found.name_of(kind) for kind in kinds], object)
    return pd.DataFrame(
        {"replica": range(len(population)), "seed": population.settings["seed"], "circuit": names[kind_of]}
    )


def circuit_lines(population: Population, solved: np.ndarray) -> list[str]:
    """The units of a single network, or the commonest circuits among the solved ones."""
    if len(population) > 1 and not solved.any():
        return []
    first = Network(population, int(solved.argmax()))
    if not _has_circuit(first):
        return []
    if len(population) == 1:
        lines = _Circuits(first, torch.tensor([0])).lines_for_first()
    else:
        most = MOST_COUNTED_SINGLY if "eager" in population.engine else MOST_COUNTED
        replicas = torch.from_numpy(solved.nonzero()[0][: min(most, 1 + MOST_WEIGHTS // first.size)])
        found = _Circuits(first, replicas)
        kinds, _, counts = found.kinds()
        commonest = np.argsort(-counts, kind="stable")[:SHOWN_CIRCUITS]
        among = f"{'the first' if len(replicas) < solved.sum() else 'the'} {len(replicas):,} solved"
        lines = [f"Circuits, up to the order and sign of units: {len(kinds):,} among {among}."]
        lines += [f"  {counts[k]:,} are {found.name_of(kinds[k])}" for k in commonest if counts[k] > 1]
    return [_shortened(line) for line in lines]


def _has_circuit(network: Network) -> bool:
    return has_few_bits(network) and bool(look_inside(network.head, network.table.x).layers)


def _shortened(line: str) -> str:
    return line if len(line) <= LONGEST_LINE else textwrap.wrap(line, LONGEST_LINE)[0] + " ..."


class _Circuits:
    def __init__(self, first: Network, replicas: Tensor) -> None:
        self.functions = Functions(first.task.input_names)
        found = measured(first, functions_in, replicas)
        self.outputs = found.pop("outputs", torch.zeros(len(replicas), 0, dtype=torch.int64)).numpy()
        self.layers = [layer.numpy() for layer in found.values()]  # each is [networks, units]

    def kinds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct circuits as rows of functions, each network's place among them, and their counts."""
        # Of a function and its negation, the one that is 0 on the first row stands for both.
        unsigned = [np.where((f > 0) & (f % 2 == 1), self.functions.true - f, f) for f in self.layers]
        rows = np.concatenate([*map(np.sort, unsigned), self.outputs], 1)
        return np.unique(rows, axis=0, return_inverse=True, return_counts=True)

    def name_of(self, kind: np.ndarray) -> str:
        ends = np.cumsum([0, *(layer.shape[1] for layer in self.layers)])
        layers = [kind[start:stop].tolist()[::-1] for start, stop in pairwise(ends)]
        outputs, name_of = kind[ends[-1] :].tolist(), self.functions.name_of
        signals = [
            Signal(f, name_of(f), name_of(self.functions.negated(f)))
            for f in dict.fromkeys(layers[-1])
            if f > 0
        ]
        equations, used = self._equations(outputs, layers[-1], signals)
        if equations and len(layers) == 1 and used == len(layers[0]):
            return equations
        computed = f"{equations}," if equations else ", ".join(map(self._word_for, outputs)) or "outputs"
        return f"{computed} from {' then '.join(map(self._tally, layers))}"

    def lines_for_first(self) -> list[str]:
        layers, outputs = [layer[0].tolist() for layer in self.layers], self.outputs[0].tolist()
        is_small = sum(map(len, layers)) <= SHOWN_UNITS
        listed = [
            f"[{', '.join(map(self._word_for, units))}]" if is_small else self._tally(units)
            for units in layers
        ]
        distinct = {min(f, self.functions.negated(f)): f for f in layers[-1] if f > 0}
        signals = [Signal(f, name := self._word_for(f), _negation_of(name)) for f in distinct.values()]
        equations, _ = self._equations(outputs, layers[-1], signals)
        return [f"Hidden units: {' then '.join(listed)}", *[f"Circuit: {equations}"] * bool(equations)]

    def _equations(self, outputs: list[int], units: list[int], signals: list[Signal]) -> tuple[str, int]:
        """Each output in terms of the last layer, if that is binary, and the most units that one uses."""
        if not outputs or NOT_BINARY in (*units, *outputs):
            return "", 0
        formulas = [self.functions.formula(output, signals) for output in outputs]
        found = [formula for formula in formulas if formula and formula[1]]
        if len(found) < len(outputs):
            return "", 0
        equations = [
            f"{self._word_for(output)} {f'= {text}' if used > 1 else 'is one unit'}"
            for output, (text, used) in zip(outputs, found, strict=True)
        ]
        return "; ".join(equations), max(used for _, used in found)

    def _word_for(self, function: int) -> str:
        return WORDS.get(function) or self.functions.name_of(function)

    def _tally(self, units: list[int]) -> str:
        counts = Counter(map(self._word_for, units))
        return f"[{', '.join(word if count == 1 else f'{count} {word}' for word, count in counts.items())}]"


def _negation_of(name: str) -> str:
    return name.removeprefix("NOT ") if name.startswith("NOT ") else f"NOT {name}"
