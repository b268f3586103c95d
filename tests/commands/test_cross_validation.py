"""`data.folds`, its statistics, and the two examples of a study."""

import runpy

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from folders import ROOT
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier

import gatelab
from gatelab.analysis.network import Network
from gatelab.analysis.standing import standing_of
from gatelab.tasks.files import TableFile
from population_trainer.core.errors import InputError
from population_trainer.core.statistics import tables

QUICK = "figures=false", "logger=none", "trainer.max_steps=30"
WINE = "data=table", "data.path=wine.csv", "data.folds=5"


@pytest.fixture
def wine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame := load_wine(as_frame=True).frame).to_csv("wine.csv", index=False)
    return frame


def parts_of(data, seed, fold):
    """The rows that count, with the label last."""
    parts = data.sampler.draw({"seed": torch.tensor(seed), "data.fold": torch.tensor(fold)}).parts
    return {
        name: [*map(tuple, torch.cat([x, y], 1)[w[:, 0] > 0].tolist())] for name, (x, y, w) in parts.items()
    }


@pytest.mark.parametrize(("repeats", "test_size"), [(0, 0), (0, 3), (40, 0.2)])
def test_each_row_is_held_out_once_and_each_class_is_shared_evenly(wine, repeats, test_size):
    pd.concat([wine, wine[:repeats]]).to_csv("wine.csv", index=False)
    data = gatelab.GateDataModule(TableFile("wine.csv"), folds=5, test_size=test_size)
    folds = [parts_of(data, 1, fold) for fold in range(5)]
    tested = folds[0].get("test", [])
    everything = sorted([row for parts in folds for row in parts["val"]] + tested)
    assert len(everything) == 178 + repeats and len(set(everything)) == 178
    for parts in folds:
        assert sorted(parts["train"] + parts["val"] + tested) == everything
        assert not {*parts["train"]} & {*parts["val"], *tested} and parts.get("test", []) == tested
    counts = np.array([np.bincount([int(row[-1]) for row in set(parts["val"])]) for parts in folds])
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(1)) <= 1
    assert set(parts_of(data, 2, 0)["val"]) != set(folds[0]["val"])


def test_each_network_is_scaled_trained_and_set_beside_baselines_on_its_own_fold(wine):
    population, results = gatelab.train(*WINE, *QUICK, "replicas=2", "data.batch_size=50")
    alone = gatelab.train(*WINE, *QUICK, "seed=1", "data.batch_size=50").results
    assert results.query("seed == 1")["fingerprint"].tolist() == alone["fingerprint"].tolist()
    eager = gatelab.train(*WINE, *QUICK, "seed=1", "data.batch_size=50", "engine=eager").population
    torch.testing.assert_close(eager.weights, population.where(seed=1).weights, rtol=1e-3, atol=1e-5)
    commonest = []
    for row in results.to_dict("records"):
        parts = parts_of(population.data(), row["seed"], row["data.fold"])
        mean = population.weights["head.input_mean"][row["replica"]]
        np.testing.assert_allclose(mean, np.mean(parts["train"], 0)[:-1], rtol=1e-5)
        commonest.append(pd.Series(np.array(parts["val"])[:, -1]).value_counts(normalize=True).max())
    standing = standing_of(Network(population, 0), results)
    np.testing.assert_allclose(standing.references.baseline, commonest, rtol=1e-5)


def test_a_sweep_ranks_by_all_folds_and_a_run_resumes(wine, command):
    text = command("train", "-m", *WINE, *QUICK, "optimizer.lr=0.001,1", "replicas=3", "hydra.sweep.dir=s")
    results, summary = pd.read_csv("s/results.csv"), pd.read_csv("s/summary.csv")
    scores = results.loc[results["optimizer.lr"] == 0.001, "accuracy"]
    expected = stats.t.interval(0.95, 4, scores.mean(), scores.std() * (1 / 15 + 1 / 4) ** 0.5)
    assert tuple(summary.loc[1, ["accuracy_low", "accuracy_high"]]) == pytest.approx(expected)
    assert len(scores) == 15 and summary["versus_best"].tolist() == ["best", "worse"]
    assert "dealt to 5 folds" in text and "over all folds" in text
    assert "over 5 folds (95% interval" in command("train", *WINE, *QUICK, "hydra.run.dir=first")
    resumed = gatelab.train("ckpt_path=first", "trainer.max_steps=40").population
    torch.testing.assert_close(
        resumed.weights,
        gatelab.train(*WINE, *QUICK, "trainer.max_steps=40").population.weights,
        rtol=0,
        atol=0,
    )
    assert len(gatelab.train(*WINE, *QUICK, "weights=first").results) == 5
    with pytest.raises(InputError, match=r"trained on rows that are held out here.*data\.folds=5"):
        gatelab.train(*WINE, *QUICK, "weights=first", "data.folds=4")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.folds=1", "data.folds=1: use a whole number from 2 to 4"),
        ("data.folds=5", "data.folds=5: use a whole number from 2 to 4"),
        ("data.folds=2 data.val_size=0.5", "data.val_size=0.5: data.folds holds out each fold"),
        ("data.folds=2 data.test_size=3", "hold out 4 of 4"),
        ("data=parity data.bits=30 data.samples=9 data.folds=2", "data.folds=2: this table is too large"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        gatelab.train(*overrides.split())


def results_of(losses):
    """From [settings, seeds, folds]."""
    index = pd.MultiIndex.from_product(map(range, losses.shape), names=["setting", "seed", "fold"])
    return index.to_frame(index=False).assign(status="trained", loss=losses.ravel())


def test_more_seeds_on_the_same_folds_do_not_make_the_interval_too_narrow():
    """Each setting is another sample of 50 rows, whose mean is the model. Its true loss is 1 + 1/40."""
    rows = np.random.default_rng(0).normal(size=(1000, 1, 5, 10))
    fitted = (rows.sum((2, 3), keepdims=True) - rows.sum(3, keepdims=True)) / 40
    results = results_of(((rows - fitted) ** 2).mean(3).repeat(20, axis=1))
    summary = tables.summarise(results, ["setting"])
    assert 0.93 < ((summary["loss_low"] < 1.025) & (summary["loss_high"] > 1.025)).mean() < 0.99
    as_independent = 1.96 * summary["loss_deviation"] / 10
    assert ((summary["mean_loss"] - 1.025).abs() < as_independent).mean() < 0.4
    assert summary["mean_loss"].is_monotonic_increasing


def test_two_settings_are_compared_fold_by_fold():
    random = np.random.default_rng(0)
    results = results_of(random.normal(size=5) + random.normal([[[0]], [[0.3]]], 0.2, (2, 3, 5)))
    gaps = np.subtract(*stats.rankdata(results["loss"]).reshape(2, -1))
    plain = stats.ttest_1samp(gaps, 0).statistic
    expected = 2 * stats.t.sf(abs(plain) * (1 + 15 / 4) ** -0.5, 4)
    comparison = gatelab.compare(*(rows for _, rows in results.groupby("setting")))
    assert comparison.p_value == pytest.approx(expected) and "of the 15 folds" in repr(comparison)


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name):
        script = ROOT / f"scripts/{name}.py"
        assert len(script.read_text().splitlines()) < 60
        names = runpy.run_path(str(script))
        assert (tmp_path / f"outputs/{name}.png").is_file()
        return names

    monkeypatch.chdir(tmp_path)
    yield run
    plt.close("all")


def test_the_sharpness_settles_at_two_over_the_rate(example):
    last = example("edge_of_stability")["table"].query("steps == 40_000")
    shares = last["sharpness"] * last["lr"] / 2
    assert shares.max() < 1.02 and shares[last["lr"] >= 0.1].min() > 0.98


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_cross_validation_agrees_with_scikit_learn(example):
    names = example("cross_validation")
    options = {"batch_size": 64, "learning_rate_init": 0.01, "max_iter": 40, "alpha": 0}
    for width in (16, 64):
        model = MLPClassifier([width], random_state=0, **options)
        scores = cross_val_score(model, names["pixels"] / 16, names["labels"], cv=names["FOLDS"])
        assert names["table"]["mean_accuracy"][width] == pytest.approx(scores.mean(), abs=0.02)
