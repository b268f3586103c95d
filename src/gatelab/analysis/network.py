"""One network of a population, as the diagnosis, the figures and the printed description see it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gatelab.analysis.hidden_layers import look_inside_any
from gatelab.baselines import Baseline, CommonestClass, Mean
from gatelab.objectives import Objective, TanhMSE
from gatelab.sampling import Batch
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, picked, set_weights
from population_trainer.experiment.configs import keys

MOST_ROWS = 4096
MOST_PRODUCTS = 2e9  # weights times inputs tried, for one figure


class Answers(NamedTuple):
    outputs: np.ndarray  # [rows, outputs], or [rows, outputs * classes] for more than two classes
    margins: np.ndarray  # [rows, outputs], positive where the decision is 1


def sample_of(count: int, most: int) -> np.ndarray:
    """Random but repeatable. Evenly spaced rows of a truth table would agree in their last inputs."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def as_array(values: Tensor) -> np.ndarray:
    """What is not finite becomes NaN, which Matplotlib leaves out."""
    return values.double().where(values.isfinite(), torch.nan).numpy()


def outputs_and_margins(objective: Objective, z: Tensor) -> tuple[Tensor, Tensor]:
    """Those of `Answers`, in ops that can be traced."""
    outputs, decisions = objective.output(z).where(z.isfinite(), torch.nan), objective.decide(z)
    if objective.units == 2:
        outputs, distances = outputs[:, 1::2], z[:, 1::2] - z[:, ::2]
    else:
        distances = z[:, :: objective.units] - objective.threshold
    return outputs, distances.abs() * (2 * decisions - 1)


def earlier_weights(population: Population, replica: int) -> dict[int, Tensors]:
    """By step. Only the first few small networks of a population have any."""
    if replica >= population.history.snapshot_networks:
        return {}
    snapshots, last = population.snapshots(replica), int(population.progress["steps"][replica])
    return {step: picked(snapshots, k) for k, step in enumerate(population.snapshot_steps) if step < last}


class Network:
    def __init__(self, population: Population, replica: int) -> None:
        self.population, self.replica = population, replica
        self.module = self._built(replica)
        self.objective = self.module.objective
        data = population.data(replica)
        self.data, self.task, self.parts = data.sampler, data.task, data.rows.parts
        self._keys = data.rows.keys
        self.last_step = int(population.progress["steps"][replica])
        self.table: Batch = self.parts["table"]  # the rows that are judged
        self.size = sum(parameter.numel() for parameter in self.head.parameters())
        self.affordable_rows = int(MOST_PRODUCTS / max(1, self.size))

    def _built(self, replica: int) -> Any:
        return self.population.module(replica).eval().requires_grad_(False)

    @property
    def head(self) -> nn.Module:
        return self.module.head

    @property
    def has_surface(self) -> bool:
        return (len(self.task.input_names), len(self.task.output_names), self.task.classes) == (2, 1, 2)

    @property
    def is_regression(self) -> bool:
        return self.task.classes is None

    @property
    def counts_right_rows(self) -> bool:
        """A measured amount is neither right nor wrong."""
        return not isinstance(self.baseline, Mean)

    @property
    def score_name(self) -> str:
        return self.baseline.score_name if self.baseline else "accuracy"

    @cached_property
    def baseline(self) -> Baseline | None:
        """What its score is set beside, on a dataset. It need not be what decides that it is solved."""
        table, baseline = self.task.table, getattr(self.module, "baseline", None)
        if table and table.is_sample and table.classes:
            baseline = baseline or CommonestClass(table.classes)
        return baseline if baseline and baseline.score_name in self.population.scores else None

    @cached_property
    def config(self) -> dict[str, Any]:
        """Its run's. Where the networks of the run differ, `population.settings_of` has the values."""
        return keys.with_values(self.population.notes["config"], self.population.notes.get("edits", {}))

    @property
    def shape(self) -> str:
        return self.head.extra_repr() or type(self.head).__name__

    @property
    def which(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in self.population.settings_of(self.replica).items())

    @property
    def title(self) -> str:
        return f"{self.task.name}: {self.shape}"

    @property
    def caption(self) -> str:
        row = self.population.part(torch.tensor([self.replica])).results().iloc[0]
        return f"With {self.which}: {row.status}, loss {row.loss:.3g} after {self.last_step:,} updates."

    @cached_property
    def rows(self) -> Batch:
        """The table, or the held-out rows of one that is not listed. It is a sample if they are very many."""
        parts = [self.parts[name] for name in ("table", "test") if name in self.parts]
        parts = [self.data.whole_table(self._keys)] if self.data.listed else parts
        x, y, w = map(torch.cat, zip(*parts, strict=True))
        chosen = sample_of(len(x), min(MOST_ROWS, max(64, self.affordable_rows)))
        return Batch(x[chosen], y[chosen], w[chosen])

    @cached_property
    def is_held_out(self) -> np.ndarray:
        """For each of `rows`, whether training never sees it."""
        if not self.data.listed:
            return np.ones(len(self.rows.x), bool)
        parts = [self.parts[name].x.numpy() for name in ("val", "test") if name in self.parts]
        held = {row.tobytes() for part in parts for row in part}
        return np.array([row.tobytes() in held for row in self.rows.x.numpy()])

    @property
    def output_range(self) -> tuple[float, float]:
        """The outputs that mean a clear 0 and a clear 1."""
        is_raw = type(self.objective).output is Objective.output
        is_signed = is_raw or isinstance(self.objective, TanhMSE)
        return (2 * self.objective.threshold - 1 if is_signed else 0, 1)

    def raw(self, x: np.ndarray | Tensor) -> Tensor:
        return torch.cat([self.head(part) for part in torch.as_tensor(x).to(self.data.dtype).split(2048)])

    def hidden(self, x: np.ndarray | Tensor) -> tuple[list[np.ndarray], nn.Linear | None]:
        """Each hidden layer as [rows, units], and the `nn.Linear` that turns the last into the result."""
        inside = look_inside_any(self.head, torch.as_tensor(x).to(self.data.dtype))
        return [as_array(layer) for layer in inside.layers], inside.readout

    def answers(self, x: np.ndarray | Tensor) -> Answers:
        return self.answers_from(self.raw(x))

    def answers_from(self, z: Tensor) -> Answers:
        return Answers(*map(as_array, outputs_and_margins(self.objective, z)))

    def is_wrong(self) -> np.ndarray:
        """For each cell of `rows`."""
        x, y, w = self.rows
        return (~self.objective.is_right(self.raw(x), y) & (w > 0)).numpy()

    @cached_property
    def earlier_weights(self) -> dict[int, Tensors]:
        """By step. replay.py recovers them for a network that kept none."""
        return earlier_weights(self.population, self.replica)

    @property
    def steps(self) -> list[int]:
        return [*self.earlier_weights, self.last_step]

    def replay(self) -> Iterator[int]:
        """Takes the network through `steps`, and leaves it as it ended."""
        try:
            for step, weights in self.earlier_weights.items():
                set_weights(self.module, weights)
                yield step
        finally:
            set_weights(self.module, picked(self.population.weights, self.replica))
        yield self.last_step

    def as_each(self, replicas: np.ndarray) -> Iterator[int]:
        """Makes the network answer as each of some others in turn, on its own rows."""
        own = self.module
        try:
            for replica in replicas.tolist():
                self.module = self._built(replica)
                yield replica
        finally:
            self.module = own
