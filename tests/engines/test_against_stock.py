"""Random programs on each engine, against a stock Trainer. PROGRAMS=500 in the environment draws more."""

import itertools
import os

import lightning
import pytest
import torch
from fitting import QUIET
from lightning import Callback
from lightning.fabric.utilities.exceptions import MisconfigurationException
from random_programs import ROWS, drawn_program
from torch.utils.data import DataLoader, Sampler

from population_trainer import PopulationTrainer
from population_trainer.core import checkpoint, randomness
from population_trainer.core.data.loaders import order_of
from population_trainer.core.loop.trainers import quiet_lightning
from population_trainer.engines.context import RunContext, running_in

pytestmark = pytest.mark.filterwarnings("ignore")
PROGRAMS = int(os.environ.get("PROGRAMS", 8))
SEED = 1  # the second network, which must not be affected by the first


class OurShuffle(Sampler):
    """The order of a shuffle is the one thing in these programs that gatelab draws in its own way."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return len(ROWS)

    def __iter__(self):
        key = randomness.stream(torch.tensor(SEED), "order")
        yield from order_of(key, torch.tensor(self.epoch), torch.arange(len(ROWS)), len(ROWS)).tolist()


class Witness(Callback):
    """Training scores are of the last whole epoch, and validation scores count only if they are fresh."""

    def __init__(self):
        self.of_training, self.validated_at = {}, None

    def on_validation_end(self, trainer, module):
        self.validated_at = None if trainer.sanity_checking else trainer.global_step

    def on_train_epoch_end(self, trainer, module):
        if trainer.is_last_batch:
            self.of_training = {n: v for n, v in trainer.callback_metrics.items() if n.startswith("train/")}

    def scores(self, trainer):
        of_validation = {name: v for name, v in trainer.callback_metrics.items() if name.startswith("val/")}
        return self.of_training | (of_validation if self.validated_at == trainer.global_step else {})


def fit_stock(program, folder):
    data, witness, callbacks = program.data(), Witness(), program.callbacks(folder)
    if program.training == "shuffled":
        data["train_dataloaders"] = DataLoader(ROWS, 5, sampler=OurShuffle())
    saves = any(isinstance(callback, lightning.pytorch.callbacks.Checkpoint) for callback in callbacks)
    with quiet_lightning():
        options = {"logger": False, "enable_checkpointing": saves, "enable_model_summary": False}
        trainer = lightning.Trainer(callbacks=[*callbacks, witness], **options, **QUIET, **program.options)
        lightning.seed_everything(SEED, verbose=False)
        trainer.fit(module := program.module().double(), **data)
    return module, trainer.global_step, witness.scores(trainer)


def runnable_program(number, folder):
    """Lightning refuses some combinations, such as clipping with manual optimisation."""
    for attempt in itertools.count():
        program = drawn_program(f"{number}/{attempt}")
        try:
            return program, fit_stock(program, folder / str(attempt)), folder / str(attempt)
        except (MisconfigurationException, ValueError, RuntimeError, AssertionError):
            continue


def fit(program, folder, **options):
    trainer = PopulationTrainer(callbacks=program.callbacks(folder), **QUIET | program.options | options)
    return trainer.fit(program.module, **program.data())


def saved_in(folder):
    return {file.name: torch.load(file, weights_only=False)["state_dict"] for file in folder.glob("*.ckpt")}


@pytest.mark.parametrize("number", range(PROGRAMS))
def test_a_program_ends_as_it_does_with_a_stock_trainer(number, tmp_path, record_property):
    program, (module, steps, scores), stock_folder = runnable_program(number, tmp_path / "stock")
    print(program)
    for engine in ("auto", "eager"):
        population = fit(program, tmp_path / engine, replicas=2, engine=engine)
        record_property(engine, population.engine)
        assert population.progress["steps"][SEED] == steps
        torch.testing.assert_close(population.module(SEED).state_dict(), module.state_dict())
        found = {name: population.scores[name][SEED] for name in scores}
        torch.testing.assert_close(found, scores, check_dtype=False, rtol=1e-5, atol=1e-6)
        torch.testing.assert_close(saved_in(tmp_path / engine / f"seed={SEED}"), saved_in(stock_folder))
        if population.engine == "eager":
            break


@pytest.mark.parametrize("number", range(PROGRAMS // 2))
def test_a_program_resumes_to_the_weights_of_an_unbroken_run(number, tmp_path):
    engine = "auto" if number % 2 else "eager"
    program, *_ = runnable_program(f"resumed {number}", tmp_path / "stock")
    program.callback_names = [
        name for name in program.callback_names if name != "pruning"
    ]  # has no state_dict
    print(program)
    with running_in(RunContext(folder=tmp_path)):
        whole = fit(program, tmp_path / "whole", engine=engine, checkpoint_every=2 + number % 4)
    for file in sorted(tmp_path.glob("checkpoints/step_*.ckpt"))[:3]:
        with running_in(RunContext(start=checkpoint.read(file))):
            resumed = fit(program, tmp_path / file.stem, engine=engine)
        assert resumed.progress["steps"] == whole.progress["steps"], file.name
        torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0, msg=file.name)
