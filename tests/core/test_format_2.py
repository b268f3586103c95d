"""Folders that the release with format 2 wrote still open, resume and report."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from folders import SAMPLES

import gatelab
from population_trainer.experiment.runs import provenance

QUIET = "figures=false", "logger=none"
MINIBATCHES = "model=narrow", "replicas=2", "optimizer=adam", "data.batch_size=30", "trainer.max_steps=10"


@pytest.fixture(autouse=True)
def old(command):
    shutil.copytree(SAMPLES / "format_2", "old")


@pytest.mark.parametrize(
    ("checkpoint", "overrides", "engine"),
    [
        ("run", (), "compiled"),
        ("run", (), "eager"),
        ("eager/checkpoints/step_6.ckpt", ("schedule=one_cycle",), "eager"),
    ],
)
def test_a_run_resumes_within_its_epoch(command, checkpoint, overrides, engine):
    command(
        "train",
        f"ckpt_path=old/{checkpoint}",
        "trainer.max_steps=10",
        f"engine={engine}",
        "hydra.run.dir=new",
    )
    whole = gatelab.train(*MINIBATCHES, *overrides, *QUIET).population
    torch.testing.assert_close(gatelab.load_population("new").weights, whole.weights)


@pytest.mark.parametrize("folder", ["run", "eager", "sweep/1"])
def test_a_run_opens_with_its_stored_scores(folder):
    stored, opened = (
        pd.read_csv(f"old/{folder}/results.csv"),
        gatelab.load_population(f"old/{folder}").results(),
    )
    assert opened["loss"].tolist() == pytest.approx(stored["loss"].tolist())


def test_a_sweep_is_finished_and_reports(command, monkeypatch):
    monkeypatch.setitem(provenance.versions(), "torch", "2.13.0+cpu")
    Path("old/sweep/1/results.csv").unlink()
    sweep = "-m", *QUIET, "model.width=2,3", "replicas=2", "trainer.max_steps=6", "hydra.sweep.dir=old/sweep"
    assert "1 were done before" in command("train", *sweep)
    command("report", "old/sweep", "--out", "page")
    assert pd.read_csv("page/summary.csv")["networks"].tolist() == [2, 2]
    assert "model.width" in Path("page/report.html").read_text(encoding="utf-8")


def test_curves_in_half_precision_are_read_whole():
    saved = torch.load(file := "old/run/checkpoints/last.ckpt")
    curves = saved["population"]["history"]["curves"]
    stored, curves["accuracy"] = curves["accuracy"], curves["accuracy"].half()  # as for a huge population
    torch.save(saved, file)
    torch.testing.assert_close(gatelab.load_population("old/run").history.curves["accuracy"], stored)
