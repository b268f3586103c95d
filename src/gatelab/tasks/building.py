"""Builds the task that a config names. One that draws random numbers becomes one fixed function."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from omegaconf import DictConfig, OmegaConf

from gatelab.tasks.task import Task
from population_trainer.core import randomness
from population_trainer.core.errors import refuse, whole_number
from population_trainer.experiment.configs import targets

#: The keys under `data` that say how any task is served. The others are the task's own.
SAMPLING_KEYS = (
    *("samples", "noise", "label_noise", "signed", "batch_size", "online"),
    *("val_size", "test_size", "folds", "seed", "weight_penalty"),
)
COMPARED_LABELS = 1024
MOST_REBUILDS = 32


def sampling_of(data: DictConfig) -> dict[str, Any]:
    """Folds take the place of the `val_size` that a task has by default."""
    replaced = ["val_size"] if data.get("folds") is not None else []
    return {key: data[key] for key in SAMPLING_KEYS if key in data and key not in replaced}


def build_task(data: DictConfig) -> Task:
    given: Any = OmegaConf.to_container(data, resolve=True, throw_on_missing=True)
    spec = {key: value for key, value in given.items() if key not in SAMPLING_KEYS}
    return _seeded_task(lambda: targets.build("data", spec), given.get("seed"))


def _seeded_task(build: Callable[[], Task], seed: int | None) -> Task:
    """Builds a task and lists its table while `data.seed` sets torch's, NumPy's and Python's generators."""
    with _seeded(0 if seed is None else whole_number("data.seed", seed, 0, randomness.MAX_SEED)):
        before = _generator_states()
        task = build()
        task.table  # noqa: B018, since listing it calls `label`
        task.is_random = _generator_states() != before
    return task


def check_repeatable(task: Task, rebuild: Callable[[], Task]) -> None:
    """Refuses the randomness that `build_task` cannot fix."""
    target = f"{type(task).__module__}.{type(task).__qualname__}"
    labels = _labels_of(task)
    if task.table is None:
        with _seeded(0):
            before = _generator_states()
            is_fixed = _labels_of(task) == labels and _generator_states() == before
        if not is_fixed:
            fix = (
                "its label is random, and a task of over 20 inputs is not listed, so a row's label would "
                "keep changing. Draw the random numbers in __init__ and compute each label from them and the "
                "row, or use at most 20 inputs."
            )
            raise refuse("data._target_", target, fix)
    # A small table can come out the same twice by chance.
    count = task.table.outputs.size if task.table else COMPARED_LABELS
    if any(_labels_of(rebuild()) != labels for _ in range(min(MOST_REBUILDS, 1 + COMPARED_LABELS // count))):
        fix = (
            "it is another task each time that it is built. Use torch.rand, np.random.rand or random.random, "
            "which gatelab seeds, or make your own generator in __init__ and give it a seed."
        )
        raise refuse("data._target_", target, fix)


def _labels_of(task: Task) -> bytes:
    """The whole table, or the labels of some fixed rows of an unlisted one."""
    if task.table:
        return task.table.inputs.tobytes() + task.table.outputs.tobytes()
    x = randomness.integers(torch.tensor(0), (COMPARED_LABELS, len(task.input_names)), 2)
    return task.label(x.float()).numpy().tobytes()


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    # Not the seed itself, or a random network inside a task would equal the one that starts from that seed.
    own = int(randomness.stream(torch.tensor(seed), "task")) % 2**32
    with isolate_rng(include_cuda=False):
        random.seed(own)
        np.random.seed(own)
        torch.default_generator.manual_seed(own)
        yield


def _generator_states() -> tuple:
    _, words, *position = np.random.get_state()
    return random.getstate(), bytes(words), position, torch.get_rng_state().numpy().tobytes()
