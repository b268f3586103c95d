"""Chained runs, searches and the functions for a notebook."""

import gc
import re
import runpy
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from folders import ROOT
from scipy import stats

import gatelab
from population_trainer.core.errors import InputError
from population_trainer.core.statistics import tables

QUICK = "figures=false", "logger=none", "model=narrow", "trainer.max_steps=300"


def test_each_seed_starts_from_its_own_trained_weights(command):
    command("train", *QUICK, "data=or", "replicas=5", "hydra.run.dir=first")
    trained = gatelab.load_population("first").weights
    command(
        "train", *QUICK, "weights=first", "optimizer=adam", "seed=2", "replicas=3", "hydra.run.dir=second"
    )
    swept = gatelab.sweep(*QUICK, "weights=first", "optimizer=adam", "optimizer.lr=0.03,1", "replicas=5")
    assert "no network with seed 5" in command("train", *QUICK, "weights=first", "replicas=6", status=1)
    assert "weights.head.layers.0.weight" in command("train", "weights=first", status=1)
    shutil.rmtree("first")
    assert "weights=first: there is no checkpoint" in command("train", *QUICK, "weights=first", status=1)
    second = gatelab.load_population("second")
    torch.testing.assert_close(second.initial_weights, {name: t[2:] for name, t in trained.items()})
    same = swept.results[swept.results["optimizer.lr"] == 0.03]
    assert same["fingerprint"][2:].tolist() == second.results()["fingerprint"].tolist()
    assert len(gatelab.train("ckpt_path=second", "trainer.max_steps=310").results) == 3


def test_a_search_is_one_job_whose_winner_is_measured_again(command):
    intervals = "optimizer.lr=tag(log,interval(0.01,10))", "optimizer.momentum=interval(0,0.99)"
    typed = "-m", *QUICK, *intervals, "hydra.sweeper.samples=40", "replicas=5", "hydra.sweep.dir=s"
    text = command("train", *typed)
    assert "200 networks in 1 job" in text
    summary, fresh = pd.read_csv("s/summary.csv"), pd.read_csv("s/retest.csv")
    for shares in (np.log10(summary["optimizer.lr"] / 0.01) / 3, summary["optimizer.momentum"] / 0.99):
        assert shares.nunique() == 40 and stats.kstest(shares, "uniform").statistic < 0.08
    rerun = shlex.split(re.search("To rerun the best: gatelab-train (.*)", text)[1])
    alone = gatelab.train(*rerun, "replicas=15").results
    assert fresh["seed"].tolist() == [*range(5, 15)]
    assert alone["fingerprint"][5:].tolist() == fresh["fingerprint"].tolist()
    assert (alone["status"][:5] == "solved").sum() == summary["solved"][0]
    assert "were done before" in command("train", *typed)


def test_a_search_over_whole_numbers_has_a_job_for_each():
    intervals = "model.width=int(interval(2,3))", "optimizer.lr=interval(0.1,1)", "hydra.sweeper.samples=6"
    results = gatelab.sweep(*QUICK, "trainer.max_steps=2", *intervals).results
    assert results.groupby(["folder", "model.width"]).size().tolist() == [3, 3]
    assert results["optimizer.lr"].nunique() == 6


def test_a_sweep_from_python_prints_nothing_and_leaves_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swept = gatelab.sweep(*QUICK, "model.width=2,3", "optimizer.lr=0.1,3", "seed=range(4)")
    assert capsys.readouterr() == ("", "") and not list(tmp_path.iterdir())
    best = swept.summary.iloc[0]
    alone = gatelab.train(*QUICK, *(f"{key}={best[key]:g}" for key in swept.keys), "replicas=4").population
    torch.testing.assert_close(swept.population().weights, alone.weights, rtol=0, atol=0)
    last = swept.curves().query("step == 300").reset_index()
    assert last[[*swept.keys, "seed"]].equals(swept.results[[*swept.keys, "seed"]])
    assert "<table" in alone._repr_html_() and "<table" in swept._repr_html_()
    folder = gatelab.sweep(*QUICK, "seed=0,1").folder
    gc.collect()
    assert not folder.exists()
    with pytest.raises(InputError, match=r"optimizer\.lr=-1"):
        gatelab.sweep("optimizer.lr=1,-1")


def test_the_lottery_tickets_agree_with_the_reference(capsys):
    script = ROOT / "scripts/lottery_tickets.py"
    assert len(script.read_text().splitlines()) < 40
    runpy.run_path(str(script))
    rates = np.array(re.findall(r"([\d.]+)% solved", capsys.readouterr().out), float) / 100
    expected = np.array([0.988, 0.754, 0.274])  # from an independent implementation in JAX, of 6,000 seeds
    assert (abs(rates - expected) < 3.5 * np.sqrt(2 * expected * (1 - expected) / 6000)).all()


@pytest.mark.parametrize(("solved", "networks"), [(0, 1), (1, 1), (0, 50), (17, 50), (999_999, 10**6)])
def test_the_interval_is_scipys(solved, networks):
    expected = stats.binomtest(solved, networks).proportion_ci(method="wilson")
    assert tables.wilson_interval(solved, networks) == pytest.approx(expected, abs=1e-15)
