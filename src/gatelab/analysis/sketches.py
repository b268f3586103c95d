"""One network's picture as levels for the page to draw: over a plane, along a line, or row by row.

A level is a whole number from 0 to `TOP` along a range, or `BLANK` for a value that is not finite. The report
maps these functions over its networks, and the playground compiles them.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatelab.analysis.network import Network, outputs_and_margins
from gatelab.analysis.plots import fits
from gatelab.analysis.plots.surface import Plane
from gatelab.objectives import Objective
from gatelab.sampling import Batch
from population_trainer.core.tensors import Tensors

TOP, BLANK = 254, 255
SURFACE_LEVELS = 42  # on each side of the boundary. More would not be seen, and would compress less well.
TABLE_ROWS, TABLE_LINES = 32, 10


def as_levels(values: Tensor, low: Any, high: Any) -> Tensor:
    start, span = (torch.tensor(np.array(end)) for end in (low, np.where(high > low, high - low, 1)))
    shares = (values - start.to(values.dtype)) / span.to(values.dtype)
    return (shares.clamp(0, 1) * TOP).round().where(shares.isfinite(), BLANK)


class Sketch:
    """Row by row, which suits any task. `detail` is about how many levels a network may get."""

    kind = "table"

    def __init__(self, network: Network) -> None:
        self.network, self.classes = network, network.task.classes
        x, y = network.rows.x.numpy(), network.rows.y.numpy()
        self.outputs = network.output_range
        self.inputs: Any = x.min(0), x.max(0)
        self.targets: Any = (y.min(0), y.max(0)) if self.classes is None else (0, self.classes - 1)

    def description(self, notes: list[str]) -> dict[str, Any]:
        task = self.network.task
        for names, what in ((task.input_names, "inputs"), (task.output_names, "outputs")):
            if len(names) > TABLE_LINES:
                notes = [*notes, f"The first {TABLE_LINES} of {len(names):,} {what} are shown."]
        return {
            "kind": self.kind,
            "title": self.network.shape,
            "note": " ".join(notes),
            "inputs": task.input_names[:TABLE_LINES],
            "outputs": task.output_names[:TABLE_LINES],
            "classes": self.classes,
        }

    def most_rows(self, detail: int) -> int:
        return TABLE_ROWS

    def points(self, detail: int) -> Tensor:
        """The inputs between the rows at which it shows the network."""
        return self.network.rows.x[:0]

    def field(self, objective: Objective, z: Tensor) -> Tensor:
        """A level for each of some points."""
        raise NotImplementedError

    def of_data(self, rows: Batch) -> Tensors:
        x, y = as_levels(rows.x, *self.inputs), as_levels(rows.y.where(rows.w > 0, torch.nan), *self.targets)
        return {"x": x[:, :TABLE_LINES], "y": y[:, :TABLE_LINES]}

    def of_rows(self, objective: Objective, rows: Batch, z: Tensor) -> Tensors:
        is_wrong = ~objective.is_right(z, rows.y) & (rows.w > 0) & self.network.counts_right_rows
        marks = {"wrong": is_wrong} | self._answers(objective, z)
        return self.of_data(rows) | {name: levels[:, :TABLE_LINES] for name, levels in marks.items()}

    def _answers(self, objective: Objective, z: Tensor) -> Tensors:
        answers = outputs_and_margins(objective, z)[0] if self.classes in (2, None) else objective.decide(z)
        ends = self.outputs if self.classes == 2 else self.targets
        return {"answers": as_levels(answers.to(z.dtype), *ends)}


class _WithField(Sketch):
    def most_rows(self, detail: int) -> int:
        return detail // 5

    def _answers(self, objective: Objective, z: Tensor) -> Tensors:
        return {}


class _OverPlane(_WithField):
    kind = "plane"

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.inputs = Plane(network).points[[0, -1]]

    def points(self, detail: int) -> Tensor:
        plane = Plane(self.network, finest=math.isqrt(int(0.8 * detail)))
        return torch.from_numpy(plane.points).to(self.network.data.dtype)

    def field(self, objective: Objective, z: Tensor) -> Tensor:
        (outputs, margins), (low, high) = outputs_and_margins(objective, z), self.outputs
        # The root spends the levels near the boundary, and the margin's sign keeps each point on its side.
        sureness = (2 * (outputs - low) / (high - low) - 1).abs().clamp(0, 1)
        levels = (SURFACE_LEVELS * sureness.sqrt()).ceil().clamp(min=1)
        return as_levels(levels.where(margins > 0, -levels), -SURFACE_LEVELS, SURFACE_LEVELS)[:, 0]


class _AlongLine(_WithField):
    kind = "fit"

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        low, high = (float(end[0]) for end in self.targets)
        border = 0.25 * (high - low or 1)
        self.targets = low - border, high + border

    def description(self, notes: list[str]) -> dict[str, Any]:
        return super().description(notes) | {
            "across": [end.item() for end in self.inputs],
            "up": self.targets,
        }

    def points(self, detail: int) -> Tensor:
        points = np.linspace(self.inputs[0], self.inputs[1], min(fits.POINTS, detail // 4))
        return torch.from_numpy(points).to(self.network.data.dtype)

    def field(self, objective: Objective, z: Tensor) -> Tensor:
        return as_levels(outputs_and_margins(objective, z)[0][:, 0], *self.targets)


def sketch_of(network: Network) -> Sketch:
    return (_OverPlane if network.has_surface else _AlongLine if fits.has_fit(network) else Sketch)(network)
