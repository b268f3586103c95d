"""Data beyond bits: its splits, noise and scaling, and the verdicts that rest on held-out accuracy."""

import io
import operator
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from building import setup_of, untrained
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import gatelab
from gatelab import GateDataModule
from gatelab.analysis.diagnosis.separability import FREE, INSEPARABLE, separability
from gatelab.tasks.families import CountOnes
from gatelab.tasks.modular import Modular
from gatelab.tasks.table import Table
from gatelab.tasks.task import TableTask
from population_trainer.core.errors import InputError
from population_trainer.core.statistics import tables

QUICK = "figures=false", "logger=none"


def saved(frame, path):
    frame.to_csv(path, index=False)
    return "data=table", f"data.path={path}"


@pytest.fixture
def repeated(tmp_path):
    """120 rows of 12 inputs, whose labels disagree."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.integers(4, size=120) * 100.5, "hue": rng.choice([*"rgb"], 120)})
    frame["kind"] = np.where(frame["size"] + rng.normal(0, 80, 120) > 150, "big", "small")
    return frame, saved(frame, tmp_path / "repeated.csv")


@pytest.mark.parametrize("shape", ["moons", "circles", "spiral", "blobs"])
def test_a_cloud_has_two_even_classes_that_no_line_parts(shape):
    table = setup_of(f"data={shape}").factory.data_source.data.task.table
    x, y = table.inputs, table.outputs[:, 0]
    assert y.mean() == 0.5
    assert LogisticRegression().fit(x, y).score(x, y) < 0.9
    assert KNeighborsClassifier().fit(x[::3], y[::3]).score(x[1::3], y[1::3]) > 0.95
    if shape == "blobs":
        assert ((x[:, 0] > 0) ^ (x[:, 1] > 0) == y).mean() > 0.97


@pytest.mark.parametrize(
    ("name", "operate"), [("add", operator.add), ("subtract", operator.sub), ("multiply", operator.mul)]
)
def test_modular_arithmetic(name, operate):
    table = Modular(7, name).table
    rows = [(x[:7].argmax(), x[7:].argmax(), y) for x, (y,) in zip(table.inputs, table.outputs, strict=True)]
    assert rows == [(a, b, operate(a, b) % 7) for a in range(7) for b in range(7)]


@pytest.mark.parametrize("sampling", [{}, {"samples": 500}, {"online": True, "batch_size": 500}])
@pytest.mark.parametrize("seed", range(3))
def test_a_split_keeps_equal_inputs_together_and_loses_no_row(sampling, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.geometric(0.15, (80, 1)).astype("float32"), rng.integers(2, size=(80, 1)).astype("float32")
    task = TableTask("repeats", Table(x, y, ["x"], ["y"], is_sample=True))
    data = GateDataModule(task, val_size=0.25, test_size=3, seed=seed, **sampling)
    batches = next(iter(data.train_dataloader())), *data.val_dataloader(), *data.test_dataloader()
    train, val, test = (set(batch.x.flatten().tolist()) for batch in batches)
    assert not (train & val or train & test or val & test)
    assert (len(val), len(test)) == (round(len(np.unique(x)) / 4), 3)
    rows = Counter(tuple(row) for b in batches for row in torch.hstack([b.x, b.y])[b.w[:, 0] > 0].tolist())
    if sampling:
        assert batches[0].w.all()
    else:
        assert rows == Counter(map(tuple, np.hstack([x, y]).tolist()))


def test_label_noise_gives_a_share_of_the_training_rows_any_other_class():
    clean, noisy, again = (
        GateDataModule(CountOnes(3), samples=20_000, val_size=2, label_noise=share).rows.parts
        for share in (0, 0.3, 0.3)
    )
    assert noisy["train"].y.equal(again["train"].y)
    assert noisy["train"].x.equal(clean["train"].x)
    assert all(noisy[part].y.equal(clean[part].y) for part in ("table", "val"))
    shifts = ((noisy["train"].y - clean["train"].y) % 4).long().flatten().bincount()
    assert stats.chisquare(shifts, [14_000, 2000, 2000, 2000]).pvalue > 0.001


@pytest.mark.parametrize("sampling", ["data.batch_size=50", "data.online=true data.batch_size=8"])
def test_a_compiled_replica_is_lightnings_run_with_noise_repeats_and_scaling(repeated, sampling):
    setup = *repeated[1], *sampling.split(), "data.label_noise=0.3", "data.val_size=3", "trainer.max_steps=6"
    fast = gatelab.train(*setup, "replicas=3", "engine=compiled")
    plain = gatelab.train(*setup, "seed=2", "engine=eager")
    torch.testing.assert_close(fast.population.module(2).state_dict(), plain.population.module().state_dict())
    assert fast.results["accuracy"][2] == plain.results["accuracy"][0]


def test_a_loaded_network_scales_raw_rows_by_its_own_training_rows(command, repeated, tmp_path):
    frame, setup = repeated
    overrides = "data.val_size=3", "data.signed=true", "replicas=3", "trainer.max_steps=50", "logger=none"
    text = command("train", *setup, *overrides, "hydra.run.dir=run")
    best = frame.groupby(["size", "hue"])["kind"].value_counts().groupby(level=[0, 1]).max().sum() / 120
    assert f"at most {best:.1%}" in text
    assert (tmp_path / "run/figures/confusion.png").is_file()
    (tmp_path / "repeated.csv").unlink()

    population, network = gatelab.load_population("run"), gatelab.load("run", replica=2)
    x, _, w = population.data(2).rows.parts["train"]
    scaler = StandardScaler().fit(x[w[:, 0] > 0, :1].double())
    rows = population.data().encode([[1234.0, "g"]])
    assert rows.tolist() == [[1234, -1, 1, -1]]
    first, last = network.head.layers
    expected = last(first(torch.tensor([[scaler.transform([[1234]]).item(), -1, 1, -1]])).sigmoid()).sigmoid()
    torch.testing.assert_close(network(rows), expected)
    torch.testing.assert_close(population.predict(rows)[2], expected)
    torch.testing.assert_close(torch.export.export(network, (rows,)).module()(rows), expected)
    assert len(population.weights["head.input_mean"].unique(dim=0)) > 1
    assert not untrained(*saved(frame, tmp_path / "f.csv"), "data.standardise=false").module().head._buffers


def test_amounts_are_judged_within_a_tolerance_on_request(command, tmp_path):
    x = np.random.default_rng(0).uniform(1000, 2000, (60, 2))
    setup = saved(pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "cost": x @ [30, -5] + 1e5}), tmp_path / "f.csv")
    setup += "objective=regression", "objective.tolerance=100", "model=perceptron", "data.weight_penalty=0"
    assert "add solved_accuracy" in command("train", *setup, status=1)
    fitting = "solved_accuracy=0.9", "trainer.max_steps=400", "hydra.run.dir=run", "logger=none"
    assert "held-out accuracy 100.0%" in command("train", *setup, *fitting)
    assert gatelab.load("run")(torch.tensor([[1500.0, 1000]])).item() == pytest.approx(140_000, abs=100)
    assert (tmp_path / "run/figures/fit.png").is_file()


def test_the_verdict_is_the_held_out_accuracy_and_claims_no_proof(command):
    setup = "data=moons model=perceptron data.test_size=50 solved_accuracy=0.85 replicas=20 hydra.run.dir=run"
    text = command("train", *setup.split(), "trainer.max_steps=100", *QUICK)
    population, results = gatelab.load_population("run"), pd.read_csv("run/results.csv")
    held_out = [population.data(k).rows.parts["val"] for k in range(20)]
    right = pd.Series(
        [int((population.module(k)(x).round() == y).sum()) for k, (x, y, _) in enumerate(held_out)]
    )
    assert (results["status"] == "solved").tolist() == (right >= 85).tolist()
    assert set(results["status"]) == {"solved", "unsolved"}
    printed = re.search(r"held-out accuracy (\S+)% .standard deviation (\S+)%", text).groups()
    assert [*map(float, printed)] == pytest.approx([right.mean(), right.std()], abs=0.051)
    assert "cannot represent" not in text


def test_a_sweep_is_ranked_by_held_out_accuracy(command):
    setup = "-m data=modular data.p=5 optimizer.lr=0.0,3.0 replicas=4 trainer.max_steps=50 hydra.sweep.dir=s"
    assert "ranked by their mean held-out accuracy" in command("train", *setup.split(), *QUICK)
    summary, results = pd.read_csv("s/summary.csv"), pd.read_csv("s/results.csv")
    means = results.groupby("optimizer.lr")["val_accuracy"].mean().sort_values(ascending=False)
    assert summary["optimizer.lr"].tolist() == means.index.tolist()
    assert summary["mean_accuracy"].tolist() == pytest.approx(means.tolist())


def test_only_a_threshold_changes_the_ranking_and_test_rows_never_do():
    rows = """k,status,solved_at,loss,accuracy,first_solved_step,test_accuracy
        often,solved,0.9,1,0.9,5,1
        often,unsolved,0.9,1,0.5,,1
        close,unsolved,0.9,2,0.89,,0
        close,unsolved,0.9,2,0.87,,0"""
    results = pd.read_csv(io.StringIO(rows), skipinitialspace=True).assign(seed=[0, 1, 0, 1])
    released = results.drop(columns="solved_at")
    assert tables.summarise(results, ["k"])["k"].tolist() == ["close", "often"]
    assert tables.summarise(released, ["k"])["k"].tolist() == ["often", "close"]
    assert [tables.ranked_column(results), tables.ranked_column(released)] == ["accuracy", "status"]
    config = {"optimized_metric": "median_test_accuracy"}
    assert tables.ranked_column(released.drop(columns="first_solved_step"), config) is None
    with pytest.raises(InputError, match="optimized_metric"):
        tables.metric_of(results, config)


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_narrow_gap_between_real_inputs_is_no_proof(inputs):
    x = torch.tensor([[0.0], [1e-12], [2e-12], [5]]).expand(1, 4, inputs)
    assert separability(x, torch.tensor([[-1, -1, 1, 1]]), 1, FREE) != INSEPARABLE
    assert inputs > 1 or separability(x, torch.tensor([[-1, 1, -1, 1]]), 1, FREE) == INSEPARABLE


@pytest.mark.parametrize(
    "overrides",
    [
        "data.label_noise=1.5",
        "data.label_noise=0.1 data=curve objective=regression",
        "data.signed=true data=moons",
        "data.p=1 data=modular",
        "data.spread=-1 data=blobs",
        "solved_accuracy=90",
    ],
)
def test_bad_values_are_refused_by_their_key(overrides):
    with pytest.raises(InputError, match=f"^{overrides.split()[0]}: "):
        setup_of(*overrides.split())
