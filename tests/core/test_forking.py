"""When a process may fork. Pytest's own has threads, so each answer comes from a plain script."""

import json
import os
import subprocess
import sys

import pytest
from folders import SUPPORT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

SCRIPT = """
import ctypes, json, multiprocessing, sys, threading
import numpy, torch
import gatelab
from fitting import VAL
from plain_modules import Classifier
from gatelab.cli.train import main
from population_trainer.core.system import forking, terminal, threads
from population_trainer.engines import choice

import population_trainer.experiment.sweeps.launch
launch = sys.modules["population_trainer.experiment.sweeps.launch"]
answers, fork, train = {}, launch.Pool, choice.train
def ask(situation):
    answers.setdefault(situation, []).append(forking.can_fork())

torch.set_num_threads(3)
torch.ones(10**6).sum(), numpy.ones((300, 300)) @ numpy.ones((300, 300))
threads.on_threads(abs, range(4), 2)
ask("after work on threads")

logged = gatelab.PopulationTrainer(engine="eager", logger=True, max_steps=1)
logged.fit(Classifier, VAL, VAL)
ask("after a fit with Lightning's TensorBoard logger")

quick = "engine=eager", "trainer.max_steps=1"
launch.Pool = lambda *given: answers.setdefault("forked sweeps", []).append(True) or fork(*given)
for _ in range(2):
    assert len(gatelab.sweep("model.width=1,2", *quick).results) == 2

def train_and_ask(population, fit, engine, context, fits):
    context.observer.on_progress(0.0)
    ask("in a sweep's one job")
    return train(population, fit, engine, context, fits)
choice.train, sys.argv[1:] = train_and_ask, ["-m", "seed=0,1", "figures=false", *quick]
main()

with terminal.progress_bar("Training") as bar:
    bar(0.5)
    ask("with a progress bar")

with multiprocessing.get_context("fork").Pool(1, torch.set_num_threads, [2]) as pool:
    answers["in a Pool"] = [pool.apply(forking.can_fork)]
pool.join()

is_over = threading.Event()
(thread := threading.Thread(target=is_over.wait)).start()
ask("beside a Python thread")
is_over.set()
thread.join()
ask("after it")

libc = ctypes.CDLL(None)  # a thread that Python does not know, as those of polars and of autograd are
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
ask("beside a native thread")
print(json.dumps(answers))
"""


def test_it_forks_only_where_no_thread_would_be_lost(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)
    threaded = os.environ | {"OMP_NUM_THREADS": "2"}
    line = [sys.executable, "-c", SCRIPT]
    child = subprocess.run(line, cwd=tmp_path, env=threaded, capture_output=True, text=True, timeout=200)
    assert child.returncode == 0, child.stderr
    assert json.loads(child.stdout.splitlines()[-1]) == {
        "after work on threads": [True],
        "after a fit with Lightning's TensorBoard logger": [True],
        "forked sweeps": [True, True],
        "in a sweep's one job": [True],
        "with a progress bar": [True],
        "in a Pool": [False],
        "beside a Python thread": [False],
        "after it": [True],
        "beside a native thread": [False],
    }
