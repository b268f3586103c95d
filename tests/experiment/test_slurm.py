"""Sweeps through the real Submitit, on stand-ins for Slurm's commands."""

import os
import sys
from pathlib import Path

import pandas as pd
import pytest
import submitit
from folders import SUPPORT
from mock_slurm import Cluster

from population_trainer.experiment.sweeps import capacity

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")
QUICK = "figures=false", "logger=none", "trainer.max_steps=1", "hydra.sweep.dir=s"


@pytest.fixture
def sweep(command, tmp_path, monkeypatch):
    """Gives what was printed, and the options of each call of sbatch."""
    monkeypatch.setattr(submitit.SlurmJob.watcher, "_delay_s", 0)
    monkeypatch.setattr(submitit.core.core.PicklingExecutor, "_throttle", lambda _: None)

    def run(*overrides, **rules):
        cluster = Cluster(tmp_path / "cluster").install(monkeypatch, **rules)
        return command("train", "-m", *QUICK, "hydra/launcher=slurm", *overrides, status=1), cluster.calls

    return run


def test_a_mistyped_partition_is_one_call_and_a_plain_error(sweep):
    text, calls = sweep("model.width=1,2,3", "hydra.launcher.partition=mian")
    assert len(calls) == 1
    assert (
        "Error: Slurm refused the jobs (invalid partition specified: mian); check hydra.launcher.partition"
        in text
    )


def test_an_array_that_is_too_large_is_halved_and_jobs_that_die_are_not_submitted_again(sweep):
    text, calls = sweep("model.width=1,2,3,4,5", largest_array=2, state="OUT_OF_MEMORY")
    assert [call["jobs"] for call in calls] == [5, 2, 2, 1]
    reasons = pd.read_csv("s/unfinished.csv")["reason"]
    assert len(set(reasons)) == 5 and reasons.str.endswith("raise hydra.launcher.mem_gb.").all(), text


def test_no_array_is_longer_than_slurm_usually_takes(sweep, monkeypatch):
    monkeypatch.setattr(capacity, "LARGEST_ARRAY", 2)
    assert [call["jobs"] for call in sweep("model.width=1,2,3")[1]] == [2, 1]
    job = next(Path("s/.submitit").rglob("*_submitted.pkl"))
    assert submitit.core.utils.DelayedSubmission.load(job)._timeout_countdown > 0  # or it is never requeued


def test_a_cluster_that_takes_no_job_is_an_error(sweep):
    text, calls = sweep("model.width=1,2", largest_array=0)
    assert [call["jobs"] for call in calls] == [2, 1] and "Error: Slurm takes no more jobs" in text


def test_after_scancel_nothing_more_is_submitted(sweep):
    text, calls = sweep("model.width=1,2,3,4", largest_array=2, state="CANCELLED by 1000")
    assert [call["jobs"] for call in calls] == [4, 2]
    assert "Error: Jobs were cancelled" in text and "To finish it" in text


def test_a_machine_without_slurm_is_a_plain_error(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    text = command("train", "-m", *QUICK, "model.width=1,2", "hydra/launcher=slurm", status=1)
    assert text.count('Could not detect "srun"') == 1


@pytest.mark.parametrize(
    ("overrides", "asked"),
    [
        ("", {"mem": "3GB"}),
        # Each of 1,000 networks has 40,001 parameters of 40 bytes, which adds 1.6 GB.
        ("model.width=10000 replicas=1000 hydra.launcher.array_parallelism=1", {"mem": "5GB"}),
        ("model.width=10000 replicas=1000 hydra.launcher.array_parallelism=2", {"mem": "4GB"}),
        ("hydra.launcher.mem_gb=20", {"mem": "20GB"}),
        ("hydra.launcher.mem_per_cpu=1G", {"mem-per-cpu": "1G"}),
        ("+hydra.launcher.additional_parameters.mem-per-gpu=1G", {"mem-per-gpu": "1G"}),
        ("hydra.launcher.mem_gb=null", {}),
    ],
)
def test_jobs_ask_for_the_memory_that_they_need_unless_it_is_set(sweep, overrides, asked):
    _, (call,) = sweep(*overrides.split(), "hydra.launcher.partition=none")
    assert {option: value for option, value in call.items() if option.startswith("mem")} == asked


def test_joblib_finishes_the_others_when_a_process_dies(command, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)
    troubled = "~model", "+model._target_=custom_parts.Failing", "+model.trouble=die,none", "engine=eager"
    command("train", "-m", *QUICK, *troubled, "hydra/launcher=cores", "hydra.launcher.n_jobs=2", status=1)
    assert pd.read_csv("s/unfinished.csv")["overrides"].tolist() == ["model.trouble=die"]
    assert Path("s/1/results.csv").exists()
