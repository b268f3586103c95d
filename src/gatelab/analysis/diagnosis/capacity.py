"""Proofs that no weights of a model compute a table, made from the ops that its `judge` really runs."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import torch
from torch import Tensor, fx, nn

from gatelab.analysis.diagnosis.decisions import Decision, Largest, decision_behind
from gatelab.analysis.diagnosis.forms import INPUTS, Cells, NoProof, form_of, summed
from gatelab.analysis.diagnosis.separability import FREE, INSEPARABLE, NO_OBSTACLE, Bounds, separability
from gatelab.sampling import Batch, TaskSampler
from population_trainer.capture import graphs
from population_trainer.capture.access import hide_the_clock
from population_trainer.capture.numbers import ScalarsAsTensors
from population_trainer.core.population import Population
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import weights_of


@dataclass(frozen=True)
class Capacity:
    """What holds of a model for all its weights. A stack of tables has a first axis of 1 where they agree."""

    decision: Decision
    degree: int | None  # of a polynomial that can draw any boundary that the model can
    is_chain: bool  # it is no polynomial itself, but only rises or only falls with one weighted sum
    is_zero_at_origin: bool

    def obstacles(self, tables: Batch) -> Tensor:
        """A verdict of `separability` for each table."""
        verdicts = self._boundary_obstacles(tables, self._bias_bounds())
        return verdicts.masked_fill(self.misses_origin(tables), INSEPARABLE)

    def misses_origin(self, tables: Batch) -> Tensor:
        """The model gives 0 where every input is 0, and 0 is wrong there."""
        x, y, w = tables
        is_wrong = ~self.decision.is_right_at_zero(y) & (w > 0)
        return (is_wrong.any(-1) & (x == 0).all(-1)).any(-1) & self.is_zero_at_origin

    def lacks_only_bias(self, table: Batch) -> bool:
        """For a table that the model cannot represent: whether the proof fails once biases are free."""
        return bool(self._boundary_obstacles(Batch(*(part[None] for part in table)), FREE) != INSEPARABLE)

    def _boundary_obstacles(self, tables: Batch, bias: Bounds) -> Tensor:
        verdicts = torch.full((max(map(len, tables)),), NO_OBSTACLE)
        if not self.degree:
            return verdicts
        for split in self.decision.sides(tables.y):
            for sides in (split * (tables.w > 0)).to(torch.int8).unbind(-1):
                if (verdicts != INSEPARABLE).any():
                    found = separability(tables.x, sides.expand(len(verdicts), -1), self.degree, bias)
                    verdicts = verdicts.maximum(found)
        return verdicts

    def _bias_bounds(self) -> Bounds:
        """Without a bias, the constant is minus the threshold, times whatever scale gives a margin of 1."""
        threshold = self.decision.threshold
        if self.degree != 1 or self.is_chain or not self.is_zero_at_origin or threshold is None:
            return FREE
        return (0, 0) if threshold == 0 else (-math.inf, -1) if threshold > 0 else (1, math.inf)


def capacity_of(population: Population, replica: int, table: Batch) -> Capacity | None:
    """None if nothing is proved. It is recorded on the whole table, since code can branch on a shape."""
    module = population.module(replica).eval()
    # A user's code can fail in any way while it is recorded, and then it proves nothing.
    with suppress(Exception):
        hide_the_clock(module)
        solved, (x, y, w) = _recorded(lambda *batch: module.judge(Batch(*batch))["solved"], module, *table)
        decision, values = decision_behind(solved, y, w)
        cells, row_axis = form_of(values, x, [y, w])
        if row_axis != -cells.degree.dim():
            raise NoProof
        if isinstance(decision, Largest):  # it compares the units of one output
            cells = summed(cells, -1)
        degree, is_zero_at_origin = _boundary_degree(cells), not cells.has_offset.any()
        if (degree or is_zero_at_origin) and _is_one_fixed_function(population, replica, table.x):
            return Capacity(decision, degree, degree == 1 and _has_unit(cells), is_zero_at_origin)
    return None


def is_linear(head: nn.Module, data: TaskSampler) -> bool:
    """For weighing evidence and giving advice, where any two rows will do."""
    with suppress(Exception):
        z, (rows,) = _recorded(head, head, torch.zeros(2, len(data.task.input_names), dtype=data.dtype))
        cells = form_of(z, rows, []).cells
        return _boundary_degree(cells) == 1 and not _has_unit(cells)
    return False


def _has_unit(cells: Cells) -> bool:
    return bool((cells.source > INPUTS).any())


def _boundary_degree(cells: Cells) -> int | None:
    # The square of a monotone unit is not monotone, and is no polynomial of the inputs either.
    degree = float(cells.degree.masked_fill((cells.source > INPUTS) & (cells.degree > 1), math.inf).max())
    return None if degree == math.inf else max(1, int(degree))


@torch.no_grad()
def _recorded(
    function: Callable[..., Tensor], module: nn.Module, *arguments: Tensor
) -> tuple[fx.Node, list[fx.Node]]:
    """The nodes of a function's result and of its arguments, in a graph where no op writes to a tensor."""
    given = {f"argument/{k}": argument.clone() for k, argument in enumerate(arguments)}

    def run() -> dict[str, Tensor]:
        with ScalarsAsTensors():
            return {"result": torch.func.functionalize(function)(*given.values())}

    with _changing_nothing(module):
        program = graphs.record(run, given | weights_of(module))
    if program.mutated:
        raise NoProof
    nodes = dict(zip(program.inputs, program.graph.find_nodes(op="placeholder"), strict=True))
    if not given.keys() <= nodes.keys():
        raise NoProof
    return program.graph.output_node().all_input_nodes[0], [nodes[name] for name in given]


def _is_one_fixed_function(population: Population, replica: int, x: Tensor) -> bool:
    """Python state could make the model compute something else later in training, or with another seed."""
    untrained = population.factory.build(population.settings_of(replica))
    with torch.random.fork_rng([]), _changing_nothing(untrained.train()):
        untrained.head(x[:2])
    built = Snapshot(untrained.eval())
    # The fast engines run one graph for all networks, so only elsewhere can they differ.
    replicas = [replica] if population.engine in ("compiled", "vmap") else range(len(population))
    return not any(built.differences(Snapshot(population.module(k))) for k in replicas)


@contextmanager
def _changing_nothing(module: nn.Module) -> Iterator[None]:
    before = Snapshot(module)
    try:
        yield
        if before.opaque or before.differences(before.again()):
            raise NoProof
    except Exception:
        before.restore()  # a global or a class attribute outlives the module
        raise
