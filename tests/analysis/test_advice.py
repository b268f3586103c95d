"""Advice that was tried: it helps, its figures can be repeated, and it leaves no trace."""

import re
import shlex

import pytest
import torch
from building import train_in
from torch import nn

import gatelab
from gatelab import training
from gatelab.analysis.diagnosed_results import diagnosed_results
from gatelab.analysis.diagnosis import trials
from gatelab.analysis.remarks import remarks_on
from gatelab.api.running import compose
from population_trainer.engines import choice
from population_trainer.experiment.runs import run

pytestmark = pytest.mark.usefixtures("tried_advice")
HASTY = "data.samples=null optimizer.lr=100 trainer.max_steps=600"


@pytest.fixture
def trained(monkeypatch):
    """Every population that is trained from now on, in order."""
    found, train = [], choice.train
    monkeypatch.setattr(choice, "train", lambda *arguments: found.append(train(*arguments)) or found[-1])
    return found


def remarks(setup):
    return remarks_on(*gatelab.train(*setup.split()))


def added(advice):
    return shlex.split(advice[0].partition("Try adding: ")[2])


def assert_repeatable(setup, advice, last_seed):
    """The real command, on the seeds of the trial, solves as many as the advice says. Gives that share."""
    solved, seeds = map(int, re.search(r"solved (\d+) of (\d+)", advice[1]).groups())
    fresh = f"seed={last_seed + trials.SEED_GAP}", f"replicas={seeds}"
    results = gatelab.train(*setup.split(), *added(advice), *fresh).results
    assert (results["status"] == "solved").sum() == solved
    return solved / seeds


def test_dead_relu_units_get_more_units_and_no_other_rate():
    setup = "model.activation=relu replicas=200"
    advice = remarks(setup).advice
    assert added(advice) == ["model.width=8"]
    assert assert_repeatable(setup, advice, 199) > 0.9


def test_parity_of_eight_bits_gets_signed_inputs():
    setup = "data=parity data.bits=8 replicas=16"
    advice = added(remarks(setup).advice)
    assert "data.signed=true" in advice
    assert (gatelab.train(*setup.split(), *advice).results["status"] == "solved").sum() >= 12


class EndsInSigmoid(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 6), nn.Tanh(), nn.Linear(6, outputs), nn.Sigmoid())


class OneLayer(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)


class CallsSoftmax(OneLayer):
    def forward(self, x):
        return super().forward(x).softmax(1).view(len(x), -1)


def test_a_sigmoid_that_is_applied_twice_is_named():
    setup = (
        f"~model ++model._target_={__name__}.EndsInSigmoid optimizer=adam trainer.max_steps=500 replicas=20"
    )
    explanation, advice = remarks(setup)
    assert "20 squashed twice: the sigmoid or softmax is applied twice" in explanation[1]
    assert added(advice) == ["objective=mse"]
    assert assert_repeatable(setup, advice, 19) > 0.9


@pytest.mark.parametrize(
    ("head", "objective", "is_twice"),
    [("CallsSoftmax", "cross_entropy", True), ("EndsInSigmoid", "mse", False)],
)
def test_squashing_is_a_fault_only_if_the_objective_does_it_too(head, objective, is_twice):
    setup = f"~model ++model._target_={__name__}.{head} objective={objective} data.samples=null engine=vmap"
    results = gatelab.train(*setup.split(), "trainer.max_steps=1").results
    assert results["status"][0] == "unsolved"
    assert (results["diagnosis"][0] == "squashed twice") == is_twice


@pytest.mark.parametrize("more", ["trainer.max_steps=5000", "schedule=cosine"])
def test_an_epoch_limit_is_named_and_raised(more):
    setup = f"data.samples=null +trainer.max_epochs=50 optimizer.lr=1.0 {more}"
    explanation, advice = remarks(setup)
    assert explanation[-1].startswith("The epoch limit ended it: trainer.max_epochs=50 allows 50 updates")
    assert added(advice) == ["trainer.max_epochs=5000"]
    assert assert_repeatable(setup, advice, 0) > 0.9


def test_a_key_that_copies_the_rate_follows_it():
    setup = "schedule=one_cycle optimizer.lr=0.0001 data.samples=null trainer.max_steps=600"
    advice = remarks(setup).advice
    assert added(advice)[0].startswith("optimizer.lr=")
    assert assert_repeatable(setup, advice, 0) > 0.75


def test_one_unlucky_seed_is_told_so():
    results = gatelab.train("replicas=500", "data.samples=null").results
    seed = results["seed"][results["status"] != "solved"].iloc[0]
    (line,) = remarks(f"data.samples=null seed={seed}").advice
    assert line.startswith("That was bad luck")


def test_it_says_when_nothing_works_and_never_sees_the_test_row(trained):
    # This head is linear, and has no key that could change that.
    setup = "data=parity data.test_size=1 trainer.max_steps=50 seed=3"
    advice = remarks(f"~model ++model._target_={__name__}.OneLayer {setup}").advice
    assert advice[0].startswith("No change that was tried on fresh seeds halved the failures")
    own, *tried = trained
    test_row = own.data().rows.parts["test"].x
    assert tried
    for population in tried:
        assert 3 not in population.settings["seed"]
        for replica in (0, 1, len(population) - 1):
            seen = population.data(replica).rows.parts["table"].x > 0
            assert not (seen == (test_row > 0)).all(1).any()


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("data=and model=perceptron trainer.max_steps=300", None),
        ("replicas=500 data.samples=null", "so few networks failed"),
        ("engine=eager trainer.max_steps=2", "eager engine"),
        ("data=parity data.bits=14 model.width=64 trainer.max_steps=0 engine=vmap", "too long"),
    ],
)
def test_runs_that_pay_nothing(trained, setup, words):
    advice = remarks(setup).advice
    assert len(trained) == 1
    if words:
        assert advice[1].startswith("This advice is untried")
        assert words in advice[1]
    else:
        assert advice == []


def test_trials_leave_no_trace_and_give_the_same_advice_again(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    saver = "+callbacks.best={_target_:lightning.pytorch.callbacks.ModelCheckpoint,monitor:val/loss}"
    train_in(tmp_path / "run", *HASTY.split(), saver)
    population, train = gatelab.load_population(tmp_path / "run"), training.train

    def talkative(cfg):
        print("training")
        population = train(cfg)
        population.results().to_csv("mine.csv")
        return population

    monkeypatch.setattr(training, "train", talkative)
    caplog.set_level("INFO")
    capfd.readouterr(), caplog.clear()
    files, state = sorted(tmp_path.rglob("*")), torch.get_rng_state()
    first, second = (remarks_on(population, diagnosed_results(population)) for _ in range(2))
    assert first == second
    assert first.advice[1].startswith("On fresh seeds")
    assert (capfd.readouterr(), caplog.text) == (("", ""), "")
    assert sorted(tmp_path.rglob("*")) == files
    assert torch.get_rng_state().equal(state)


def test_one_setting_of_a_sweep_is_tried_with_its_own_values_and_its_kept_table(tmp_path):
    (table := tmp_path / "xor.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    setup = f"data=table data.path={table} trainer.max_steps=1000 replicas=4"
    job = compose(*setup.split())
    job.folded = {"model.init_scale": [1.0, 0.5], "optimizer.lr": [0.001]}
    population, results = run.train(job, on_progress=lambda _: None)
    table.rename(moved := tmp_path / "moved.csv")
    advice = remarks_on(population.part(torch.arange(4, 8)), results[4:]).advice
    assert assert_repeatable(f"{setup} data.path={moved} model.init_scale=0.5", advice, 3) > 0.75
    assert "different settings" in remarks_on(population, results).advice[1]


def test_the_budget_counts_the_work_that_was_recorded(monkeypatch, trained):
    """Dropout keeps the 100 samples from being merged into 4 rows, which a trial cannot know beforehand."""
    monkeypatch.setattr(trials, "BUDGET", 3 * trials.PROGRAM)
    work, pay = [], trials.Trials._pay_for

    def counted(self, planned, steps, trace):
        pay(self, planned, steps, trace)
        work.append(trace.networks * steps * trace.recorded["update"].operations)

    monkeypatch.setattr(trials.Trials, "_pay_for", counted)
    remarks("model.dropout=0.95")
    assert len(work) == len(trained) - 1 > 0
    assert sum(work) + len(work) * trials.PROGRAM <= trials.BUDGET
