"""The LightningDataModule: it splits, samples and batches a task. sampling.py has the arithmetic."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from gatelab.baselines import baseline_for
from gatelab.heads import scaling
from gatelab.sampling import Batch, TaskSampler
from gatelab.tasks.gates import Gate
from gatelab.tasks.task import Task
from population_trainer.core.data.sampler import EpochLoader, SampledDataModule, SingleBatchLoader
from population_trainer.core.errors import number
from population_trainer.core.grid.swept import BUILDING
from population_trainer.core.statistics.folds import FOLD

GATE_SAMPLES = 100


class GateDataModule(SampledDataModule):
    """Each network gets rows of its own, which depend only on its seed. A batch is (x, y, w)."""

    sampler: TaskSampler

    def __init__(
        self,
        task: Task | str = "xor",
        samples: int | Literal["auto"] | None = "auto",  # rows drawn with replacement; None is all of them
        noise: float = 0.0,
        signed: bool = False,  # inputs of -1 and 1
        batch_size: int | None = None,
        online: bool = False,  # new rows for every update
        val_size: float | Literal["auto"] = 0,  # a fraction of the table, or a number of rows
        test_size: float = 0,
        seed: int | None = None,  # gives all networks the same sample and split
        label_noise: float = 0.0,  # the chance that a training row gets a wrong class
        solved_accuracy: float | None = None,  # in place of the task's own
        weight_penalty: float = 0.0,  # on measured data; it is multiplied by inputs per training row
        folds: int | None = None,  # cross-validates: each seed trains a network for every fold
    ) -> None:
        self.task = task = Gate(task) if isinstance(task, str) else task
        self.inputs, self.outputs, self.classes = len(task.input_names), len(task.output_names), task.classes
        if samples == "auto":
            samples = GATE_SAMPLES if isinstance(task, Gate) and not online else None
        self.is_standardised = bool(task.table and task.table.is_standardised)
        self.solved_accuracy = task.solved_accuracy
        if solved_accuracy is not None:
            self.solved_accuracy = number("solved_accuracy", solved_accuracy, 0, 1)
        self.is_measured = bool(task.table and task.table.is_measured)
        self.baseline = baseline_for(task.classes, self.solved_accuracy) if self.is_measured else None
        sampling = samples, noise, signed, batch_size, online, val_size, test_size, seed, label_noise, folds
        super().__init__(
            TaskSampler(task, *sampling, has_threshold=self.is_measured or self.solved_accuracy is not None)
        )
        inputs_per_row = min(1, self.inputs / self.sampler.train_rows)
        self.weight_penalty = number("data.weight_penalty", weight_penalty) * inputs_per_row

    @property
    def target_scale(self) -> float | list[float]:
        """What to divide measured amounts by to give them a deviation of 1/2, as a fair bit has.

        The learning rates that suit a gate then suit them too.
        """
        if not (self.is_measured and self.is_standardised) or self.classes:
            return 1.0
        assert self.task.table is not None
        return [2 * deviation or 1.0 for deviation in self.task.table.outputs.std(0, dtype=float).tolist()]

    def standardise(self, head: nn.Module, seed: int) -> None:
        """Gives a head the scaling of its own training rows."""
        assert self.task.table is not None
        is_real, real_targets = (
            torch.from_numpy(self.task.table.real_inputs),
            self.outputs * (not self.classes),
        )
        scaling.standardise(head, self._training_rows, seed, is_real, real_targets)

    def _training_rows(self, seed: Tensor) -> Batch:
        """Those of the network that is being built."""
        return self.sampler.training_rows({"seed": seed, FOLD: (BUILDING.get() or {}).get(FOLD, 0)})

    def encode(self, rows: Any) -> Tensor:
        """New rows, with their categories by name, as the inputs of a network."""
        x = self.task.table.encode(rows) if self.task.table else rows
        return self.sampler.as_inputs(torch.as_tensor(x, dtype=self.sampler.dtype), self.rows.keys)

    def train_dataloader(self) -> EpochLoader:
        return EpochLoader(self)

    def val_dataloader(self) -> SingleBatchLoader:
        return SingleBatchLoader(self.rows.parts.get("val", self.rows.parts["table"]))

    def test_dataloader(self) -> SingleBatchLoader:
        return SingleBatchLoader(self.rows.parts.get("test", self.rows.parts["table"]))

    def predict_dataloader(self) -> SingleBatchLoader:
        return SingleBatchLoader(self.rows.parts["table"])
