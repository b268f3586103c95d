"""When a run is judged, saved and ended."""

import itertools
import tracemalloc

import pytest
import torch
from building import logarithmic_losses, setup_of, train_in

import gatelab
from population_trainer.core import checkpoint
from population_trainer.core.errors import InputError
from population_trainer.core.system import autosave

EASY = "model=quadratic optimizer=adam optimizer.lr=0.2"


def train(overrides, folder=None, on_progress=lambda _: None):
    return train_in(folder, *overrides.split(), on_progress=on_progress)


def assert_same(a, b):
    for part in ("weights", "optimizer", "progress", "scores"):
        torch.testing.assert_close(getattr(a, part), getattr(b, part), rtol=0, atol=0)
    torch.testing.assert_close(logarithmic_losses(a), logarithmic_losses(b), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ("+trainer.max_epochs=10000", 10_000),
        ("experiment=rosenblatt +trainer.max_epochs=30", 30),
        ("+trainer.max_epochs=5 trainer.max_steps=7 data.batch_size=30", 7),
        ("+trainer.max_epochs=5 trainer.max_steps=70 data.batch_size=30", 20),
        ("+trainer.max_epochs=3 trainer.max_steps=-1 data.batch_size=30 engine=eager", 12),
        ("+trainer.max_epochs=3 +trainer.accumulate_grad_batches=3 data.batch_size=30", 6),
        ("trainer.max_steps=-1", 1000),
    ],
)
def test_the_limits_are_lightnings(overrides, steps):
    shares = []
    assert train(overrides, on_progress=shares.append).progress["steps"].item() == steps
    assert shares[-2] > 0.9


def test_a_schedule_spans_the_epochs():
    shared = "schedule=cosine data.batch_size=30"
    assert_same(train(f"{shared} +trainer.max_epochs=5"), train(f"{shared} trainer.max_steps=20"))


@pytest.mark.parametrize("name", ["compiled", "eager"])
def test_a_run_with_no_limit_ends_when_it_is_solved(name):
    shared = f"{EASY} stop.when_solved=true replicas=2 engine={name}"
    assert_same(train(f"{shared} trainer.max_steps=-1"), train(shared))


def test_a_run_with_no_limit_ends_when_its_time_is_up():
    population = train("trainer.max_steps=-1 +trainer.max_time={milliseconds:200}")
    assert population.curve("loss").isfinite().all()
    assert population.progress["steps"] > 0


def test_a_run_is_extended_by_either_limit(tmp_path):
    train("data.batch_size=30 trainer.max_steps=6", tmp_path / "steps")
    by_epochs = train(f"ckpt_path={tmp_path}/steps +trainer.max_epochs=3", tmp_path / "epochs")
    assert_same(by_epochs, train("data.batch_size=30 trainer.max_steps=12"))
    assert train(f"ckpt_path={tmp_path}/epochs trainer.max_steps=15").progress["steps"] == 15
    with pytest.raises(InputError, match="max_epochs=2: the checkpoint is already at step 12"):
        setup_of(f"ckpt_path={tmp_path}/epochs", "+trainer.max_epochs=2")


def test_the_history_grows_with_a_long_run():
    population = train("model=perceptron data=and trainer.max_steps=150000")
    assert population.snapshot_steps[-3:] == [125_893, 141_254, 150_000]
    assert population.curve_steps[-3:] == [147_000, 148_500, 150_000]
    assert (population.curve("loss")[-5:].diff(dim=0) < 0).all()


def test_a_distant_limit_costs_no_memory():
    setup_of()  # so that no import counts
    tracemalloc.start()
    train(f"{EASY} stop.when_solved=true trainer.max_steps=10000000 trainer.log_every_n_steps=10 engine=vmap")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # a list of the million logged steps would take twice that


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("judge_every=99999999999999999999", "judge_every=99999999999999999999: use a whole number"),
        ("trainer.max_steps=-2", "trainer.max_steps=-2"),
        ("+trainer.max_epochs=many", "trainer.max_epochs=many"),
        ("trainer.max_steps=-1 stop.loss=0.1 schedule=cosine", "give schedule.steps a number"),
    ],
)
def test_bad_limits_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        setup_of(*overrides.split())


def test_a_large_table_with_small_batches_is_judged_in_time(tmp_path):
    shared = "model=perceptron data=majority data.bits=11 data.batch_size=4 stop.when_solved=true"
    first = gatelab.train(*shared.split(), "judge_every=10").results["first_solved_step"][0]
    whole = train(shared)
    assert whole.progress["stopped"]
    assert whole.progress["steps"].item() == pytest.approx(first, rel=0.25)
    train(f"{shared} trainer.max_steps=77", tmp_path)
    assert_same(train(f"ckpt_path={tmp_path} trainer.max_steps=5000"), whole)


@pytest.mark.parametrize("name", ["compiled", "eager"])
def test_a_run_that_crashes_has_saved_itself(name, tmp_path, monkeypatch):
    shared = f"optimizer=adam data.batch_size=30 replicas=2 trainer.max_steps=14 engine={name}"
    whole = train(shared)
    monkeypatch.setattr(autosave, "SECONDS", 0)
    monkeypatch.setattr(autosave, "LARGEST_SHARE", 1)

    def crash(share):
        if share > 0.7:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(shared, tmp_path, crash)
    assert 14 < checkpoint.read(tmp_path).progress["steps"].sum() < 28
    assert_same(train(f"ckpt_path={tmp_path}"), whole)


def test_a_network_that_a_callback_stopped_is_not_resumed(tmp_path):
    stopper = "_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/loss,min_delta:1,patience:1"
    whole = train(f"+callbacks.early={{{stopper}}} trainer.max_steps=100", tmp_path)
    assert whole.progress["steps"] == 2
    assert_same(train(f"ckpt_path={tmp_path}"), whole)


@pytest.mark.parametrize(("cost", "period"), [(1, 30), (4, 80)])
def test_saving_is_every_30_seconds_or_a_twentieth_of_the_time(monkeypatch, cost, period):
    now, starts = 0, []
    monkeypatch.setattr(autosave, "monotonic", lambda: now)
    clock = autosave.Autosave()
    while len(starts) < 3:
        now += 1
        if clock.is_due:
            starts.append(now)
            with clock.timed():
                now += cost
    assert starts[0] == 30
    assert {b - a for a, b in itertools.pairwise(starts)} == {period}
