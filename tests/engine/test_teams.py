"""Several threads on one network, and several processes on a sweep, change no bit."""

import signal
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from building import trace_of

from population_trainer import forking
from population_trainer.backends import llvm
from population_trainer.backends.llvm import teams
from population_trainer.backends.threads import using_threads


@pytest.mark.parametrize(
    "overrides",
    [
        "model.width=[37,21] data=parity data.bits=6 optimizer=adam model.dropout=0.1",
        "model.width=70 data=count_ones data.bits=5 objective=cross_entropy data.batch_size=9 replicas=2",
    ],
)
def test_a_team_gives_the_bits_of_one_thread(overrides, monkeypatch):
    monkeypatch.setattr(teams, "UPDATE_WORK", 1)
    monkeypatch.setattr(teams, "NEST_WORK", 200)
    monkeypatch.setattr(teams, "TURNS_BETWEEN_TRIALS", 2)
    trace, results = trace_of(*overrides.split()), []
    programs = trace.programs(llvm.decomposer)
    for threads in (1, 6):
        with using_threads(threads):
            backend = llvm.Compiled(programs, trace.arrays, trace.interval)
        backend.train(0, 12)
        backend.run("judge", 12)
        results.append(backend.read(("weights/", "optimizer/", "scores/")))
    assert max(backend.pacer.paces) == 6 // len(trace.population)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_team_that_is_held_up_gets_few_steps(monkeypatch):
    now, steps = [0.0], {1: 0, 2: 0}
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def work(start, stop, size):
        steps[size] += stop - start
        now[0] += (stop - start) * (1e-4 if size == 1 else 5e-5 if start < 50_000 else 1e-2)

    pacer = teams.Pacer(2)
    pacer.run(0, 50_000, work)
    assert steps[1] < 1000
    pacer.run(50_000, 100_000, work)
    assert steps[2] < 51_000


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
