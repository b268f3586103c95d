import atexit
import gc
import io
import logging
import pickle
import signal
import subprocess
import sys
from functools import cache

import pytest
from folders import ROOT
from hypothesis import Phase, settings
from lightning.fabric.utilities import registry
from omegaconf import OmegaConf

from gatelab.analysis.diagnosis import trials
from gatelab.analysis.playground import panel
from gatelab.cli import evaluate, report, reproduce, train
from gatelab.cli.app import hide_reports_of_leaks

MAINS = {"train": train.main, "eval": evaluate.main, "report": report.main, "reproduce": reproduce.main}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    atexit.register(hide_reports_of_leaks)
    gc.freeze()  # or each full collection would walk through all of PyTorch
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def read_each_file_once():
    """Hydra parses its files for each run, and Lightning searches all installed packages for each Trainer."""
    load = OmegaConf.load
    parsed = cache(lambda text: pickle.dumps(load(io.StringIO(text))))

    def load_quickly(file):
        return pickle.loads(parsed(file.read())) if hasattr(file, "read") else load(file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OmegaConf, "load", load_quickly)
        patch.setattr(registry, "entry_points", cache(registry.entry_points))
        yield


@pytest.fixture(scope="session", autouse=True)
def advice_budget():
    """Many tests end with unsolved networks, and only those that ask for `tried_advice` pay for trials."""
    usual, trials.BUDGET = trials.BUDGET, 0
    return usual


@pytest.fixture(scope="session", autouse=True)
def one_program():
    """Each takes about a second to compile, and a test that wants more passes --programs."""
    panel.MOST_PROGRAMS = 1


@pytest.fixture
def tried_advice(advice_budget, monkeypatch):
    monkeypatch.setattr(trials, "BUDGET", advice_budget)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a scratch folder, which spares each test the import of Lightning."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, status=0):
        monkeypatch.setattr(sys, "argv", [f"gatelab-{name}", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        root, code = logging.getLogger(), 0
        handlers = list(root.handlers)
        try:
            MAINS[name]()
        except SystemExit as stop:
            code = stop.code or 0
        finally:  # Hydra's handlers write to this test's files and streams
            for handler in set(root.handlers) - set(handlers):
                handler.close()
            root.handlers[:] = handlers
            logging.getLogger("population_trainer").setLevel(logging.NOTSET)
        text = "".join(capsys.readouterr())
        if isinstance(code, str):
            code, text = 1, text + code
        assert code == status, text
        return text

    return run


@pytest.fixture
def process(tmp_path):
    """Starts a script as a real process in a scratch folder."""
    started = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite in the background would ignore Ctrl-C

    def start(name, *arguments):
        line = [sys.executable, str(ROOT / "scripts" / f"{name}.py"), *map(str, arguments)]
        started.append(
            subprocess.Popen(line, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        )
        return started[-1]

    yield start
    for child in started:
        child.kill()
        child.wait()
        child.stdout.close()
