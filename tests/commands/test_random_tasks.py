"""A task that draws random numbers is one fixed function, or is refused."""

import random

import numpy as np
import pytest
import torch
from building import setup_of, untrained
from torch import nn

import gatelab
from gatelab.tasks.table import Table
from gatelab.tasks.task import TableTask, Task, all_inputs
from population_trainer.core.errors import InputError

DRAWS = {
    "torch": torch.rand,
    "numpy": lambda count: torch.from_numpy(np.random.rand(count)),
    "random": lambda count: torch.tensor([random.random() for _ in range(count)]),
    "unseeded": lambda count: torch.from_numpy(np.random.default_rng().random(count)),
}


class Flipped(Task):
    """The first input, with some labels flipped."""

    def __init__(self, bits=6, source="torch", share=0.3):
        super().__init__("flipped", [f"x{k}" for k in range(bits)], ["y"])
        self.draw, self.share = DRAWS[source], share

    def label(self, x):
        return (x[:, :1] - 1.0 * (self.draw(len(x))[:, None] < self.share)).abs()


class Teacher(Task):
    def __init__(self, bits):
        super().__init__("teacher", [f"x{k}" for k in range(bits)], ["y"])
        self.layer = nn.Linear(bits, 1).requires_grad_(False)

    def label(self, x):
        return (self.layer(2 * x - 1) > 0).to(x.dtype)


class Drawn(TableTask):
    def __init__(self):
        outputs = np.random.randint(2, size=(32, 1)).astype(np.float32)
        super().__init__("drawn", Table(all_inputs(5), outputs, list("abcde"), ["y"]))


def setup(task, *overrides):
    return "~data.gate", f"data._target_={__name__}.{task}", *overrides


def labels(population, replica=0):
    return population.data(replica).rows.parts["table"].y.flatten().tolist()


@pytest.mark.parametrize(
    "task",
    [
        *(f"Flipped +data.source={source}" for source in ("torch", "numpy", "random")),
        "Teacher +data.bits=6",
        "Drawn",
    ],
)
def test_only_data_seed_decides_the_labels(task):
    def built(*overrides):
        return labels(untrained(*setup(*task.split()), "data.samples=null", *overrides))

    assert built() == built() == built("seed=5") == built("data.seed=0") != built("data.seed=1")


@pytest.mark.parametrize("task", ["Flipped", "Teacher +data.bits=24"])
def test_a_replica_is_the_single_run_on_any_engine_and_after_reopening(task, command):
    overrides = *setup(*task.split()), "trainer.max_steps=5", "figures=false", "logger=none"
    command("train", *overrides, "replicas=3", "engine=vmap", "hydra.run.dir=run")
    saved = gatelab.load_population("run")
    alone = gatelab.train(*overrides, "seed=2", "engine=eager").population
    assert labels(saved, 2) == labels(alone)
    torch.testing.assert_close(saved.module(2).head.state_dict(), alone.module().head.state_dict())


def test_a_task_has_numbers_of_its_own_and_leaves_the_callers_alone():
    torch.manual_seed(0)
    student = nn.Linear(6, 1)
    torch.manual_seed(0)
    teacher = setup_of(*setup("Teacher", "+data.bits=6")).factory.data_source.data.task.layer
    assert nn.Linear(6, 1).weight.equal(student.weight)
    assert not teacher.weight.equal(student.weight)


@pytest.mark.parametrize(
    ("overrides", "fix"),
    [
        *((f"+data.bits=21 +data.source={source}", "in __init__ and compute") for source in DRAWS),
        ("+data.bits=21 +data.share=1e-9", "in __init__ and compute"),
        ("+data.bits=2 +data.source=unseeded", "give it a seed"),
    ],
)
def test_randomness_that_cannot_be_fixed_is_refused(overrides, fix):
    with pytest.raises(InputError, match=rf"data\._target_=.*Flipped: .*{fix}"):
        setup_of(*setup("Flipped", *overrides.split()))
