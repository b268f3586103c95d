"""Several processes on a sweep or on its figures change no bit."""

import signal
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

from population_trainer.core.system import forking
from population_trainer.core.system.threads import using_threads

SWEEP = "-m", "figures=false", "model.width=2,3,4", "seed=range(3)"


@pytest.fixture
def forks(monkeypatch):
    """In spite of pytest's own threads, which the forks do not need."""
    monkeypatch.setattr(forking, "can_fork", lambda: sys.platform == "linux" and torch.get_num_threads() > 1)


def test_forked_jobs_give_the_tables_of_jobs_in_turn(command, forks):
    for threads in (1, 2):
        with using_threads(threads):
            command("train", *SWEEP, "trainer.max_steps=50", f"hydra.sweep.dir={threads}")
    assert pd.read_csv("1/results.csv").equals(pd.read_csv("2/results.csv"))


def test_figures_that_are_drawn_in_forks_are_those_drawn_in_turn(command, forks):
    for threads in (1, 2):
        with using_threads(threads):
            command("train", "replicas=3", "trainer.max_steps=20", f"hydra.run.dir={threads}")
    for name in ("figures/surface.png", "figures/curves.png", "results.csv"):
        assert Path("1", name).read_bytes() == Path("2", name).read_bytes()
    assert len(list(Path("2").glob("events.*"))) == len(list(Path("1").glob("events.*")))


def test_forked_jobs_save_when_the_sweep_is_told_to_stop(process, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    child = process("train", *SWEEP, "trainer.max_steps=60000000", "hydra.sweep.dir=s")
    while not all((tmp_path / f"s/{job}/.progress").exists() for job in (1, 2)):  # the longest go first
        assert child.poll() is None
        time.sleep(0.05)
    child.send_signal(signal.SIGTERM)
    assert child.wait() == 143
    assert [path.parts[-3] for path in sorted(tmp_path.glob("s/*/checkpoints/last.ckpt"))] == ["1", "2"]
