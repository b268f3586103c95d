"""Eager networks that are divided among processes."""

import os
import signal
import sys

import pytest
import torch
from fitting import QUIET, VAL, fit
from plain_modules import Classifier

from population_trainer import PopulationTrainer
from population_trainer.core import checkpoint
from population_trainer.core.system import forking
from population_trainer.core.system.interruption import Interrupted
from population_trainer.core.system.threads import using_threads
from population_trainer.engines import eager
from population_trainer.engines.context import RunContext, running_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
MAIN = os.getpid()


@pytest.fixture(autouse=True)
def divided(monkeypatch):
    monkeypatch.setattr(eager, "FEWEST_DIVIDED_UPDATES", 0)
    monkeypatch.setattr(forking, "can_fork", lambda: True)  # in spite of pytest's own threads
    with using_threads(2):
        yield


class Placed(Classifier):
    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        self.log("is_forked", float(os.getpid() != MAIN))


def test_they_end_as_they_do_in_one_process():
    divided = fit(Placed, replicas=5, max_epochs=3, engine="eager")
    with using_threads(1):
        in_turn = fit(Placed, replicas=5, max_epochs=3, engine="eager")
    assert divided.scores["is_forked"].tolist() == [0, 1, 0, 1, 0]
    for part in (lambda p: p.weights, lambda p: p.curve("val_loss"), lambda p: p.snapshots(3)):
        torch.testing.assert_close(part(divided), part(in_turn), rtol=0, atol=0, equal_nan=True)


def test_an_error_in_another_process_is_raised_here():
    class Failing(Classifier):
        def on_train_epoch_end(self):
            assert self.hparams.lr < 1, "too fast"

    with pytest.raises(AssertionError, match="too fast"):
        fit(Failing, grid={"lr": [0.1, 2.0]}, max_epochs=2, engine="eager")


def test_a_signal_saves_what_every_process_has_done(tmp_path):
    class Signalling(Classifier):
        def on_train_epoch_end(self):
            if os.getpid() != MAIN and self.current_epoch == 2:
                os.kill(MAIN, signal.SIGTERM)

    with pytest.raises(Interrupted), running_in(RunContext(folder=tmp_path)):
        PopulationTrainer(2, engine="eager", max_steps=10**6, **QUIET).fit(Signalling, VAL, VAL)
    assert checkpoint.read(tmp_path).progress["steps"][1] >= 6
