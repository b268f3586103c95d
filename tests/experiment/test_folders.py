"""No command deletes or replaces a file of the user's, and no folder is a dead end."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from filelock import FileLock
from folders import SAMPLES

import gatelab
from gatelab.analysis.figures import draw
from gatelab.analysis.plots.style import Picture
from population_trainer.core import checkpoint
from population_trainer.core.system.ledger import Ledger
from population_trainer.experiment.runs import provenance
from population_trainer.experiment.runs.folders import LOCK

QUICK = (
    "figures=false",
    "trainer.max_steps=20",
    "trainer.log_every_n_steps=10",
    "engine=eager",
)  # nothing to compile
SWEEP = "train", "-m", *QUICK, "model.width=2,3"


def plant(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")
    return lambda: all(Path(name).read_text() == "mine" for name in names)


def test_a_name_that_the_user_has_taken_is_refused_before_any_work(command):
    command("train", *QUICK, "hydra.run.dir=run")
    cases = {
        (*SWEEP, "hydra.sweep.dir={}"): "results.csv multirun.yaml 0/results.csv",
        (*SWEEP, "hydra/sweeper=basic", "hydra.sweep.dir={}"): "multirun.yaml 0/.hydra/config.yaml",
        ("train", *QUICK, "hydra.run.dir={}"): "run.json .hydra/config.yaml checkpoints/last.ckpt",
        ("train", *QUICK, "logger=csv", "hydra.run.dir={}"): "metrics.csv",
        ("report", "run", "--out", "{}"): "results.csv summary.csv report.html",
        ("reproduce", "--out", "{}"): "claims.csv claims.md",
    }
    for arguments, names in cases.items():
        for name in names.split():
            is_intact = plant(f"out/{name}")
            text = command(*(argument.format("out") for argument in arguments), status=1)
            assert "choose a" in text
            assert "Engine" not in text
            assert is_intact()
            shutil.rmtree("out")


def test_a_sweep_and_a_report_remove_only_their_own_leftovers(command):
    is_intact = plant("tensorboard/old/events.out.tfevents.1.host.population", "tensorboard/notes", ".lock")
    command(*SWEEP, "hydra.sweep.dir=.")
    is_later_intact = plant("tensorboard/with-width=2/notes", "figures/rank_1/mine.png", "figures/rank_x/a")
    draw([lambda: Picture("curves.png", "", b"stale")], Path("figures/rank_2").resolve())
    command(*SWEEP, "hydra.sweep.dir=.")
    command("report", ".", "--best=0")
    assert is_intact() and is_later_intact()
    assert len(list(Path("tensorboard/with-width=2").glob("events.*"))) == 2  # its curves and its row
    assert not Path("figures/rank_2").exists()

    Path("summary.csv").write_text(annotated := Path("summary.csv").read_text() + "my remark\n")
    assert "edited since" in command("report", ".", "--tables", status=1)
    assert Path("summary.csv").read_text() == annotated


def test_a_figure_of_the_users_is_kept(tmp_path, capsys):
    is_intact = plant(tmp_path / "figures/curves.png")
    Ledger(tmp_path).start()
    draw([lambda: Picture("curves.png", "", b"new")], tmp_path / "figures")
    assert is_intact()
    assert "did not write it" in capsys.readouterr().out


@pytest.mark.parametrize("mode", [(), ("-m", "hydra/sweeper=basic")])
def test_a_job_name_that_cannot_name_a_log_is_refused(command, mode):
    text = command("train", *mode, *QUICK, "hydra.job.name=a/b", status=1)
    assert "hydra.job.name=a/b: it names the log file" in text
    assert not Path("outputs").exists()


def test_a_folder_takes_one_run_at_a_time(command):
    Path("run").mkdir()
    with FileLock(Path("run", LOCK)):
        assert "another run or sweep is using it" in command("train", "hydra.run.dir=run", status=1)
    assert not Path("run/.hydra").exists()


def test_a_run_can_be_retried_after_a_failed_save(command, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", full_disk)
        assert "No space left" in command("train", *QUICK, "hydra.run.dir=run", status=1)
    assert "after 20 updates" in command("train", *QUICK, "hydra.run.dir=run")


def test_a_killed_run_goes_on_from_its_newest_checkpoint(command):
    command("train", *QUICK, "logger=csv", "checkpoint_every=3", "hydra.run.dir=run")
    metrics, saved = Path("run/metrics.csv").read_text(), Path("run/checkpoints")
    Path("run/results.csv").unlink()
    shutil.copy(saved / "step_6.ckpt", saved / "last.ckpt")  # the latest file, but not the furthest
    assert checkpoint.find("run").name == "step_18.ckpt"
    (saved / "step_18.ckpt").rename(saved / "best.ckpt")
    assert checkpoint.find("run").name == "best.ckpt"
    assert "go on from them with ckpt_path=run" in command("train", *QUICK, "hydra.run.dir=run", status=1)
    assert "after 20 updates" in command("train", "ckpt_path=run", "hydra.run.dir=run")
    assert Path("run/metrics_1.csv").read_text() == metrics


def test_a_sweeps_job_goes_on_from_a_numbered_checkpoint(command):
    arguments = *SWEEP, "checkpoint_every=7", "hydra.sweep.dir=s"
    command(*arguments)
    results = Path("s/results.csv").read_text()
    for name in ("results.csv", "checkpoints/last.ckpt", "checkpoints/step_7.ckpt"):
        Path("s/1", name).unlink()
    command(*arguments)
    assert Path("s/results.csv").read_text() == results
    assert not Path("s/1/checkpoints/step_7.ckpt").exists()


def test_folders_of_format_1_resume_and_report(command, monkeypatch):
    """The release wrote them. The run's table file is gone, and the sweep's second job has no results."""
    shutil.copytree(SAMPLES / "format_1", "old")
    monkeypatch.setitem(provenance.versions(), "torch", "2.13.0+cpu")
    is_intact = plant("old/run/summary.csv", "old/sweep/tensorboard/notes")
    shared = "figures=false", "logger=none", "trainer.enable_progress_bar=false"

    command("train", "ckpt_path=old/run", "trainer.max_steps=30", "hydra.run.dir=old/run")
    whole = gatelab.train(
        "data.samples=null", "optimizer=adam", "replicas=2", "trainer.max_steps=30"
    ).population
    torch.testing.assert_close(gatelab.load_population("old/run").weights, whole.weights)
    sweep = (
        "train",
        "-m",
        "model.width=2,3",
        "optimizer.lr=1,0.5",
        "seed=0,1",
        "trainer.max_steps=20",
        *shared,
    )
    assert "another configuration" in command(*sweep, "seed=3", "hydra.sweep.dir=old/sweep", status=1)
    assert "1 were done before" in command(*sweep, "hydra.sweep.dir=old/sweep")
    command("report", "old")
    assert sorted(pd.read_csv("old/results.csv")["steps"]) == [20] * 8 + [30] * 2
    assert "did not write it" in command("report", "old/run", "--tables", status=1)
    assert is_intact()


def test_every_rerun_command_reruns_the_same_thing(command):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/deep.yaml").write_text("defaults: [mlp, _self_]\nhidden: [3, 3]\n")
    Path("mine/other.yaml").write_text("defaults: [train, _self_]\nseed: 9\n")
    shared = "--config-dir", "mine", "--config-name", "other", *QUICK, "logger=none", "model=deep"
    text = command("train", "-m", *shared, "optimizer.lr=2", "hydra.sweep.dir=s")
    command("train", "ckpt_path=s/0", "hydra.run.dir=resumed")
    lines = [json.loads(Path(path).read_text())["command"] for path in ("s/sweep.json", "resumed/run.json")]
    lines.append(text.split("To rerun the best: ")[1].splitlines()[0])
    for k, line in enumerate(lines):
        command("train", *shlex.split(line)[1:], f"hydra.run.dir={k}", f"hydra.sweep.dir={k}")
        assert set(pd.read_csv(f"{k}/results.csv")["loss"]) <= set(pd.read_csv("s/results.csv")["loss"])


def test_relative_paths_start_where_the_command_was_typed(command):
    Path("t.txt").write_text("0 0 0\n0 1 1\n1 0 1\n1 1 1\n")
    moved, table = "hydra.job.chdir=true", ("data=table", "data.path=t.txt", "logger=none")
    assert "Results: run\n" in command("train", *QUICK, *table, moved, "hydra.run.dir=run")
    assert "after 30 updates" in command("train", "ckpt_path=run", "trainer.max_steps=30", moved)
    command("train", "-m", *QUICK, *table, moved, "hydra.sweep.dir=s")
    assert len(pd.read_csv("s/results.csv")) == 1
