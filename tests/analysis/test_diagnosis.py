"""The causes, and the first guess at advice. test_advice.py has the advice that is tried."""

import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import torch
from building import untrained
from torch import nn

import gatelab
from gatelab.analysis import causes
from gatelab.analysis.description import rescored
from gatelab.analysis.diagnosis import advice_for, diagnose, explain, stack
from gatelab.analysis.diagnosis.separability import FREE, INSEPARABLE, NO_OBSTACLE, separability
from gatelab.analysis.network import Network
from gatelab.tasks.task import all_inputs
from population_trainer.core.history import History
from population_trainer.core.statistics.tables import read_results


def train(setup):
    """A few updates are quicker uncompiled."""
    is_short = any(f"max_steps={steps} " in f"{setup} " for steps in (0, 1, 20))
    return gatelab.train("data.samples=null", *setup.split(), *["engine=vmap"] * is_short)


def overrides_for(network, cause):
    return advice_for(network, cause, solved=0)[0].partition("Try adding: ")[2].split()


def diagnosed(setup):
    """The commonest cause, its explanation and its advice."""
    population, results = train(setup)
    cause, replica = causes.commonest_failure(results)
    network = Network(population, replica)
    return cause, " ".join(explain(network, cause)), overrides_for(network, cause)


TINY = "model.width=5 model.init=normal model.init_scale=0.01 model.bias_init=zeros optimizer.lr=0.03"
HASTY = "data=xnor model.width=[5,10,5] model.activation=relu objective=mse optimizer=adam optimizer.lr=1.0"


@pytest.mark.parametrize(
    ("setup", "cause", "words", "override"),
    [
        (TINY, "tiny initialisation", "plateau", "model.init_scale=1.0"),
        (
            "model=narrow optimizer.lr=0.01 trainer.max_steps=500",
            "plateau",
            "under-trained",
            "optimizer.lr=0.5",
        ),
        ("model.activation=identity", "cannot represent", "not linearly separable", "model.activation=tanh"),
        ("model=narrow model.init=zeros", "identical units", "symmetry never breaks", "model.init=uniform"),
        (HASTY, "dead units", "of 20 hidden units", "optimizer.lr=0.03"),
    ],
)
def test_cases_from_public_reports(setup, cause, words, override):
    found, text, advice = diagnosed(f"{setup} replicas=32")
    assert found == cause
    assert words in text
    assert override in advice


def test_a_softmax_over_one_output_is_not_a_constant():
    population, results = train("objective=cross_entropy")
    outputs = population.module()(torch.from_numpy(all_inputs(2)))
    assert outputs.shape == (4, 2)
    assert outputs[:, 1].round().tolist() == [0, 1, 1, 0]
    assert results["diagnosis"].tolist() == [""]


@pytest.mark.parametrize(
    ("setup", "cause", "words", "override"),
    [
        ("model.init_scale=100 replicas=32", "saturated units", "of 4 hidden units", "model.init_scale=1.0"),
        ("optimizer.weight_decay=0.05", "weight decay", "towards zero", "optimizer.weight_decay=0"),
        ("model=narrow optimizer=adamw replicas=32", "local minimum", "same output", "model.width=8"),
        ("trainer.max_steps=0", "untrained", "no update", "trainer.max_steps=5000"),
        ("stop.loss=5 trainer.max_steps=20", "stopped early", "stop.loss", "stop.loss=null"),
        (
            "model=perceptron data=majority data.bits=7 trainer.max_steps=20",
            "still improving",
            "the loss fell",
            "trainer.max_steps=5000",
        ),
        (
            "model=perceptron objective=mse optimizer.lr=1 data=and trainer.max_steps=20",
            "unstable",
            "as low as",
            "optimizer.lr=0.5",
        ),
        (
            "model=perceptron data.val_size=1 data=and replicas=16",
            "not generalising",
            "not on the others",
            "trainer.max_steps=20000",
        ),
        (
            "experiment=rosenblatt data=and model.init=zeros trainer.max_steps=1",
            "unclear",
            "perceptron rule",
            "trainer.max_steps=5000",
        ),
    ],
)
def test_other_causes(setup, cause, words, override):
    found, text, advice = diagnosed(setup)
    assert found == cause
    assert words in text
    assert override in advice


def test_local_minima_have_the_known_losses_and_outlast_more_training(monkeypatch):
    population, results = train("model=narrow replicas=300")
    is_stuck = results["diagnosis"] == "local minimum"
    losses = results["loss"][is_stuck]
    assert is_stuck.sum() > 0.9 * (results["status"] != "solved").sum()
    assert (losses.between(0.346, 0.36) | losses.between(0.477, 0.49)).all()
    later = train("model=narrow replicas=300 trainer.max_steps=50000").results
    assert (later["status"][is_stuck] == "solved").mean() < 0.1

    # The cause does not depend on how the networks are grouped, and is not guessed without a curve.
    monkeypatch.setattr(stack, "CHUNK_VALUES", 500)
    assert diagnose(population).tolist() == results["diagnosis"].tolist()
    assert set(diagnose(replace(population, history=History()))[is_stuck]) == {"unclear"}


def test_divergence_names_its_step():
    population, results = train(
        "model=cubic objective=mse optimizer.lr=10 judge_every=1 trainer.max_steps=20"
    )
    assert results["diagnosis"].tolist() == ["diverged"]
    assert 0 < (step := results["diverged_step"][0]) < 20
    assert f"by update {step}." in explain(Network(population, 0), "diverged")[0]


def test_a_missing_row_is_named_and_really_missing():
    population, results = train("data.samples=4 data.seed=0 replicas=8")
    cause, replica = causes.commonest_failure(results)
    assert cause == "missing rows"
    sample = {(int(a), int(b)) for a, b in population.data(replica).rows.parts["train"].x}
    (line,) = explain(Network(population, replica), cause)
    assert any(f"row {row}" in line for row in {(0, 0), (0, 1), (1, 0), (1, 1)} - sample)
    assert overrides_for(Network(population, replica), cause) == ["data.samples=null", "data.seed=null"]


def test_advice_never_moves_held_out_rows_into_training():
    setup = "data=parity data.bits=4 data.samples=6 data.val_size=4 data.seed=3 trainer.max_steps=1"
    population = train(setup).population
    held_out = population.data().rows.parts["val"].x
    for cause in ("not generalising", "missing rows", "plateau"):
        advised = untrained(*setup.split(), *overrides_for(Network(population, 0), cause))
        assert advised.data().rows.parts["val"].x.equal(held_out)


def test_a_solved_network_is_told_of_the_tie_rule():
    population, results = train("experiment=quadratic_softmax_shared model.pinned=true")
    assert results[["status", "diagnosis"]].to_numpy().tolist() == [["solved", "tie rule"]]
    assert explain(Network(population, 0), "tie rule")[0].startswith("Row (0, 0) is exactly on the boundary")


@pytest.mark.parametrize(
    ("setup", "is_impossible"),
    [
        ("model.width=1 model.depth=3", True),
        ("model.width=1 model.activation=gelu", False),
        ("model.width=[2,1]", False),
        ("model=quadratic model.degree=1", True),
        ("model=quadratic", False),
        ("model=quadratic data=parity", True),
        ("model=quadratic model.pinned=true data=xnor", True),
        ("model=perceptron objective=cross_entropy", True),
        ("model=perceptron objective=cross_entropy data=count_ones", False),
        ("model=perceptron data=and", False),
        ("model=perceptron data=and model.bias=false", True),
        ("model=perceptron data=and model.bias=false objective=mse", False),  # its threshold acts as a bias
        ("model=perceptron data=or model.bias=false", False),
        ("model.activation=relu data=nand model.bias=false", True),
        ("model=perceptron data=adder data.bits=1", True),
        ("model=perceptron data=parity data.bits=12", True),
        ("model=perceptron data=majority data.bits=12", False),
        ("model=perceptron data.test_size=1", False),  # any three rows of XOR are separable
        ("model.width=1 data=curve objective=regression", True),
        ("model.width=1 data=curve objective=regression objective.tolerance=0.5 data.curve=kink", False),
    ],
)
def test_cannot_represent_is_said_only_with_proof(setup, is_impossible):
    network = rescored(untrained(*setup.split()), 0)  # as eval.py sees an untrained network
    assert (diagnose(network)[0] == "cannot represent") == is_impossible


def test_dont_cares_are_free(tmp_path):
    (tmp_path / "table.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,-\n")
    setup = (
        f"model=perceptron model.init=zeros data=table data.path={tmp_path / 'table.csv'} trainer.max_steps=0"
    )
    assert train(setup).results["diagnosis"].tolist() == ["untrained"]


@pytest.mark.parametrize(
    ("bits", "degree", "bias", "separable"),
    [
        (2, 1, FREE, 14),
        (3, 1, FREE, 104),
        (4, 1, FREE, 1882),
        (3, 2, FREE, 254),
        (4, 2, FREE, 57574),
        (4, 1, (0, 0), 370),
    ],
)
def test_the_known_numbers_of_threshold_functions(bits, degree, bias, separable):
    x = torch.from_numpy(all_inputs(bits))[None]
    sides = (2 * torch.from_numpy(all_inputs(2**bits)) - 1).to(torch.int8)
    verdicts = separability(x, sides, degree, bias)
    assert (verdicts == NO_OBSTACLE).sum() == separable
    assert (verdicts == INSEPARABLE).sum() == len(sides) - separable


def test_the_proof_agrees_with_the_perceptron_rule_on_every_function():
    results = train("experiment=threshold_functions hydra.mode=RUN data.bits=3").results
    assert ((results["diagnosis"] == "cannot represent") == (results["status"] != "solved")).all()


class OwnHead(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 3), nn.ReLU(inplace=True), nn.Linear(3, outputs))
        nn.init.constant_(self[0].bias, -10)


def test_a_users_head_is_examined_and_gets_only_keys_that_it_has():
    head = f"~model ++model._target_={__name__}.OwnHead"
    cause, text, advice = diagnosed(f"{head} trainer.max_steps=300 replicas=2")
    assert cause == "dead units"
    assert "3 of 3 hidden units" in text
    assert advice == ["trainer.max_steps=5000"]


def test_a_run_prints_advice_that_can_be_appended(command):
    setup = ["model=perceptron", "objective=perceptron_rule", "figures=false", "logger=none"]
    text = command("train", *setup, "hydra.run.dir=first")
    assert "Diagnosis (cannot represent)" in text
    advice = text.partition("Try adding: ")[2].splitlines()[0].split()
    assert "objective=bce" in advice
    text = command("train", *setup, *advice, "hydra.run.dir=second")
    assert "XOR solved" in text
    assert "Diagnosis" not in text


def test_a_sweep_counts_the_causes(command, tmp_path):
    setup = ["model=perceptron", "data=xor,xnor", "replicas=3", "trainer.max_steps=1", "engine=vmap"]
    text = command("train", "-m", *setup, "figures=false", "logger=none", "hydra.sweep.dir=sweep")
    assert "6 cannot represent: " in text
    assert read_results(tmp_path / "sweep/results.csv")["diagnosis"].tolist() == ["cannot represent"] * 6


def test_counting_needs_no_torch_and_skips_networks_without_a_cause():
    code = "import sys, population_trainer.experiment.runs.ranking; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    results = pd.DataFrame({"diagnosis": ["plateau", None, "diverged", "", "diverged"]})
    assert [line.partition(":")[0] for line in causes.counted_lines(results)] == ["2 diverged", "1 plateau"]
    assert causes.counted_lines(pd.DataFrame({"diagnosis": [float("nan")]})) == []
    assert set(causes.MEANINGS) == set(causes.Cause)
