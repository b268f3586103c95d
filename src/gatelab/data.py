"""The LightningDataModule: it splits, samples and batches a task. sampling.py has the arithmetic."""

from typing import Literal

from gatelab.sampling import TaskSampler
from gatelab.tasks.gates import Gate
from gatelab.tasks.task import Task
from population_trainer.data.sampler import Epoch, SampledDataModule, Whole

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
        val_size: float = 0,  # a fraction of the table, or a number of rows
        test_size: float = 0,
        seed: int | None = None,  # gives all networks the same sample and split
    ) -> None:
        self.task = task = Gate(task) if isinstance(task, str) else task
        self.inputs, self.outputs, self.classes = len(task.input_names), len(task.output_names), task.classes
        if samples == "auto":
            samples = GATE_SAMPLES if isinstance(task, Gate) and not online else None
        super().__init__(
            TaskSampler(task, samples, noise, signed, batch_size, online, val_size, test_size, seed)
        )

    def train_dataloader(self) -> Epoch:
        return Epoch(self)

    def val_dataloader(self) -> Whole:
        return Whole(self.rows.parts.get("val", self.rows.parts["table"]))

    def test_dataloader(self) -> Whole:
        return Whole(self.rows.parts.get("test", self.rows.parts["table"]))

    def predict_dataloader(self) -> Whole:
        return Whole(self.rows.parts["table"])
