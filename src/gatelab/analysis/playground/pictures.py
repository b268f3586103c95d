"""What the page draws of a network, as functions of its weights that are compiled along with its training."""

from typing import Any

import torch
from torch import Tensor, nn

from gatelab.analysis.hidden_layers import Inside, look_inside_any
from gatelab.analysis.network import Network, sample_of
from gatelab.analysis.playground.recording import Measurement, part_of
from gatelab.analysis.sketches import TABLE_LINES, sketch_of
from gatelab.heads import Polynomial
from gatelab.sampling import Batch
from population_trainer.core.tensors import Tensors, add_prefix

POINTS = "data/points"
POINTS_AT_ONCE = 32  # the page feeds a picture's points through in turn, so one program draws any size
WALL_DETAIL, CLOSE_DETAIL = 320, 2000
MOST_LAYERS, MOST_UNITS = 4, 10


class Pictures:
    """The program "field" shows the network at `POINTS`, and "rows" shows it on its own rows."""

    def __init__(self, network: Network) -> None:
        self.network, self.sketch = network, sketch_of(network)
        self.wall, self.close = map(self.sketch.points, (WALL_DETAIL, CLOSE_DETAIL))
        self.most_rows = self.sketch.most_rows(CLOSE_DETAIL)
        self.measurements: dict[str, Measurement] = {"rows": self._rows}
        self.inputs: Tensors = {}
        if len(self.close):
            self.measurements["field"], self.inputs[POINTS] = self._field, self.close[:POINTS_AT_ONCE]

    def description(self) -> dict[str, Any]:
        network, notes = self.network, []
        if (judged := len(network.table.x)) > self.most_rows:
            notes.append(f"These are {self.most_rows:,} of the {judged:,} judged rows, taken at random.")
        if len(self.close) and network.data.is_split:
            notes.append("Faint dots are training rows, and the others are the judged rows.")
        widths = [layer.shape[1] for layer in network.hidden(network.table.x[:2])[0]]
        if len(widths) > MOST_LAYERS or max(widths, default=0) > MOST_UNITS:
            notes.append(f"The diagram has the first {MOST_UNITS} units of the first {MOST_LAYERS} layers.")
        return self.sketch.description(notes) | {
            "wallPoints": self.wall.numpy().tobytes(),
            "closePoints": self.close.numpy().tobytes(),
            "isProduct": isinstance(network.head, Polynomial),
        }

    def _field(self, module: Any, arrays: Tensors) -> Tensors:
        inside = look_inside_any(module.head, arrays[POINTS])
        return _named("field", {"field": self.sketch.field(module.objective, inside.result)} | _units(inside))

    def _rows(self, module: Any, arrays: Tensors) -> Tensors:
        rows = self._some_of(part_of(arrays, "table"))
        inside = look_inside_any(module.head, rows.x)
        found = self.sketch.of_rows(module.objective, rows, inside.result) | _links(module.head, inside)
        if not len(self.close):
            found |= _units(inside)
        elif training := part_of(arrays, "train"):
            found |= add_prefix("training", self.sketch.of_data(self._some_of(training)))
        return _named("rows", found)

    def _some_of(self, part: list[Tensor]) -> Batch:
        chosen = torch.from_numpy(sample_of(len(part[0]), self.most_rows))
        return Batch(*(values[chosen] for values in part))


def _named(program: str, found: Tensors) -> Tensors:
    return add_prefix(program, {name: values.to(torch.float32, copy=True) for name, values in found.items()})


def _units(inside: Inside) -> Tensors:
    return {f"units/{k}": layer[:, :MOST_UNITS] for k, layer in enumerate(inside.layers[:MOST_LAYERS])}


def _links(head: nn.Module, inside: Inside) -> Tensors:
    """The weights and biases that lead into each column of the diagram, as far as they form a chain."""
    linears = {id(part.weight): part for part in head.modules() if isinstance(part, nn.Linear)}
    pairs: list[tuple[Any, Any]] = []
    if isinstance(head, Polynomial):
        origin = head.weight.new_zeros(1, head.weight.shape[2])
        pairs = [(head.weight.expand(-1, head.degree, -1).flatten(0, 1), head.factors(origin).flatten())]
    elif inside.wiring:
        weights = [inside.wiring[0].incoming, *(wiring.outgoing for wiring in inside.wiring)]
        pairs = [(weight, getattr(linears.get(id(weight)), "bias", None)) for weight in weights]
    elif len(linears) == 1:
        pairs = [(linear.weight, linear.bias) for linear in linears.values()]
    found: Tensors = {}
    for k, (weight, bias) in enumerate(pairs[: MOST_LAYERS + (len(inside.layers) <= MOST_LAYERS)]):
        found |= {} if weight is None else {f"weights/{k}": weight[:MOST_UNITS, :TABLE_LINES]}
        found |= {} if bias is None else {f"biases/{k}": bias[:MOST_UNITS]}
    return found
