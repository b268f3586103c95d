"""Runs on a dataset from a file: what they say they read, their scores, baselines, diagnosis and advice."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from building import setup_of, untrained
from folders import ROOT
from sklearn import datasets, metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gatelab
from gatelab.analysis.network import Network
from gatelab.analysis.references import LINEAR, references_on
from gatelab.analysis.remarks import remarks_on
from gatelab.baselines import CommonestClass, Mean
from gatelab.objectives import Regression, SigmoidBCE
from population_trainer.core.errors import InputError

QUICK = "figures=false", "logger=none"
STORED = ROOT / "tests/samples/format_2"


@pytest.fixture
def saved(tmp_path):
    def saved(x, y):
        frame = pd.DataFrame(x).add_prefix("u").assign(target=y)
        frame.to_csv(tmp_path / "data.csv", index=False)
        return "data=table", f"data.path={tmp_path / 'data.csv'}"

    return saved


def overlapping(rows=200, inputs=2):
    """No model gets more than 76% of these right."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    return rng.normal(size=(rows, inputs)) + np.outer(1.4 * y, np.arange(inputs) == 0), y


def rows_of(population, replica, part):
    x, y, w = population.data(replica).rows.parts[part]
    return x[w[:, 0] > 0], y[w[:, 0] > 0, 0]


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_the_defaults_come_near_scikit_learns_linear_model_and_so_does_the_baseline(saved, name):
    setup = saved(*getattr(datasets, f"load_{name}")(return_X_y=True))
    population, results = gatelab.train(*setup, "replicas=16")
    model, score, near = (
        (LinearRegression, "r2", 0.05) if name == "diabetes" else (LogisticRegression, "accuracy", 0.02)
    )
    peer = make_pipeline(StandardScaler(), model())
    expected = [
        peer.fit(*rows_of(population, k, "train")).score(*rows_of(population, k, "val")) for k in range(16)
    ]
    assert results[score].mean() > np.mean(expected) - near
    assert (population.engine, set(results["status"])) == ("compiled", {"solved"})
    references = references_on(Network(population, 0), population.settings["seed"])
    assert references.models[LINEAR].tolist() == pytest.approx(expected, abs=0.01)


def test_amounts_of_any_size_need_no_option_and_are_scored_in_their_units(command, saved):
    rng = np.random.default_rng(0)
    x = rng.uniform(40, 160, (80, 2))
    setup = saved(x, x @ [2000, 300] + rng.normal(0, 3000, 80))
    text = command(
        "train", *setup, "replicas=3", "trainer.max_steps=1000", "logger=none", "hydra.run.dir=run"
    )
    assert text.startswith(
        "Predicting target (an amount) from u0 and u1.\nIt is a dataset of 80 rows, and 25%"
    )
    population, results = gatelab.load_population("run"), pd.read_csv("run/results.csv")
    x, y = rows_of(population, 2, "val")
    answers = population.module(2)(x)[:, 0].detach()
    assert results["r2"][2] == pytest.approx(metrics.r2_score(y, answers), abs=1e-5)
    assert results["rmse"][2] == pytest.approx(metrics.root_mean_squared_error(y, answers), rel=1e-3)
    assert results["r2"].min() > 0.99
    assert f"mean held-out R² {results['r2'].mean():.3f}" in text
    assert f"error is {results['rmse'].mean():,.0f}, in the units of target" in text
    assert "accura" not in text
    assert Path("run/figures/curves.png").is_file()


def test_a_rare_class_in_noise_is_not_solved(command, saved):
    setup = saved(np.random.default_rng(0).normal(size=(200, 2)), (np.arange(200) % 20 == 0) * 1)
    text = command("train", *setup, "replicas=4", "trainer.max_steps=200", "hydra.run.dir=run", *QUICK)
    population, results = gatelab.load_population("run"), pd.read_csv("run/results.csv")
    commonest = np.mean([1 - rows_of(population, k, "val")[1].mean() for k in range(4)])
    assert f"the commonest class {commonest:.1%}" in text
    assert "Balanced accuracy, which weighs them alike, is 50.0%" in text
    assert set(results["diagnosis"]) == {"no signal"}
    assert "Try adding" not in text
    fixed = gatelab.train(*setup, "replicas=4", "trainer.max_steps=200", "solved_accuracy=0.5").results
    assert set(fixed["status"]) == {"unsolved"}


def test_balanced_accuracy_is_scikit_learns():
    z, y = torch.randn(2, 50, 1, generator=torch.Generator().manual_seed(0))
    y = (y > 0.8).float()
    scores = CommonestClass(2).judge(SigmoidBCE(), z, y, torch.ones_like(y))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, z > 0))


@pytest.mark.parametrize("rows", [15, 100])
def test_guesses_are_seldom_solved_and_right_answers_always_are(rows):
    z, y = torch.randn(2, 2000, rows, 1, generator=torch.Generator().manual_seed(0))
    bits, w = (y > 0).float(), torch.ones(rows, 1)

    def share_solved(baseline, objective, z, y):
        return torch.vmap(lambda z, y: baseline.judge(objective, z, y, w)["solved"])(z, y).float().mean()

    assert share_solved(CommonestClass(2), SigmoidBCE(), z, bits) < 0.025
    assert share_solved(Mean(), Regression(), z / 3, y) < 0.025
    assert share_solved(CommonestClass(2), SigmoidBCE(), y, bits) == 1
    assert share_solved(Mean(), Regression(), y, y) == 1


def test_the_best_possible_fit_is_solved_and_no_threshold_makes_it_stuck(saved):
    setup = *saved(*overlapping(400)), "replicas=8", "trainer.max_steps=500"
    results = gatelab.train(*setup).results
    solved = results["status"] == "solved"
    assert solved.mean() > 0.8
    assert solved.equals(results["accuracy"] >= results["solved_at"])
    assert set(results["diagnosis"][~solved]) <= {"noise"}
    assert set(gatelab.train(*setup, "solved_accuracy=0.9").results["diagnosis"]) == {"noise"}


def test_advice_to_a_network_that_overfits_raises_its_held_out_score(saved, tried_advice):
    setup = (
        *saved(*overlapping(120, 4)),
        "optimizer=adam",
        "model.width=12",
        "trainer.max_steps=1000",
        "replicas=32",
    )
    population, results = gatelab.train(*setup)
    explanation, advice = remarks_on(population, results)
    assert explanation[0].startswith("A linear model does better")
    assert "overfitting" in explanation[2]
    advised = gatelab.train(*setup, *shlex.split(advice[0].removeprefix("Try adding: "))).results
    assert advised["accuracy"].mean() > results["accuracy"].mean() + 0.03


@pytest.mark.parametrize(
    ("more", "cause"),
    [("model=perceptron", "too simple"), ("optimizer.lr=0.0001", "plateau|still improving")],
)
def test_a_failure_to_fit_is_not_blamed_on_noise(saved, more, cause):
    x = np.linspace(-2, 2, 60)[:, None]
    setup = *saved(x, np.exp(-(x[:, 0] ** 2))), "replicas=4", "trainer.max_steps=300"
    population, results = gatelab.train(*setup, more)
    assert results["diagnosis"].str.fullmatch(cause).all()
    assert remarks_on(population, results).advice[0].startswith("No change was tried")


@pytest.fixture
def gappy(saved):
    x, y = overlapping(60)
    x[::4, 0] = np.nan
    return saved(x, np.where(np.arange(60) == 1, np.nan, y))


def test_a_missing_number_gets_the_median_of_each_networks_training_rows(gappy):
    population = untrained(*gappy, "replicas=3", "data.test_size=2")
    known = population.data().task.table.inputs
    medians = set()
    for replica in range(3):
        is_trained = np.isin(known[:, 1], rows_of(population, replica, "train")[0][:, 1])
        medians.add(median := np.nanmedian(known[is_trained, 0]))
        x = torch.cat([rows_of(population, replica, part)[0] for part in ("train", "val", "test")])
        assert x[:, 0].sort().values.tolist() == pytest.approx(
            np.sort(np.nan_to_num(known[:, 0], nan=median))
        )
        assert population.data(replica).encode([[None, 1]])[0].tolist() == pytest.approx([median, 1])
    assert len(medians) > 1


@pytest.mark.parametrize("more", ["data.online=true data.batch_size=8", "data.reals=target"])
def test_a_compiled_replica_is_lightnings_run_with_missing_values_and_the_penalty(gappy, more):
    setup = *gappy, *more.split(), "data.weight_penalty=1", "trainer.max_steps=6"
    fast = gatelab.train(*setup, "replicas=3", "engine=compiled").population
    plain = gatelab.train(*setup, "seed=2", "engine=eager").population
    torch.testing.assert_close(fast.module(2).state_dict(), plain.module().state_dict())
    torch.testing.assert_close({name: score[2:] for name, score in fast.scores.items()}, plain.scores)


def test_a_sweep_says_once_what_it_read_and_is_ranked_by_r2(command, gappy):
    sweep = "-m", *gappy, "data.reals=target", "model.width=2,3", "replicas=4", "trainer.max_steps=50"
    text = command("train", *sweep, "hydra.sweep.dir=s", *QUICK)
    assert text.count("Missing values: 15 in u0; a number gets the median") == 1
    assert re.search("59 rows.* Left out: 1 row with a missing target", text)
    assert "Baselines on the best setting's rows: the mean 0.000, a linear model" in text
    summary, results = pd.read_csv("s/summary.csv"), pd.read_csv("s/results.csv")
    means = results.groupby("model.width")["val_r2"].mean().sort_values(ascending=False)
    assert summary["mean_r2"].tolist() == pytest.approx(means.tolist())


@pytest.mark.parametrize(
    "override", ["stop.when_solved=true", "data.weight_penalty=-1", "data.missing=guess"]
)
def test_bad_values_are_refused_by_their_key(gappy, override):
    with pytest.raises(InputError, match=f"^{override}: "):
        setup_of(*gappy, override)


@pytest.mark.parametrize("name", ["kinds", "costs"])
def test_runs_of_format_2_keep_their_threshold_and_their_loss(command, name):
    """Version 0.2.0 wrote them after 20 updates, and the results of its own runs of 40."""
    shutil.copytree(STORED / name, "old")
    stored = pd.read_csv("old/results.csv")
    assert f"held-out accuracy {stored['accuracy'].mean():.1%}" in command("eval", "ckpt_path=old")
    command("report", "old", "--tables")
    scores = ["status", "solved_at", *stored.filter(regex="loss|accuracy")]
    pd.testing.assert_frame_equal(pd.read_csv("old/results.csv")[scores], stored[scores])
    command("train", "ckpt_path=old", "trainer.max_steps=40", "hydra.run.dir=new")
    expected = pd.read_csv(STORED / f"{name}_after_40_updates.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new/results.csv")[scores], expected[scores], rtol=1e-4)
