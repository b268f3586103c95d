"""State that is not in a parameter or a buffer is never frozen by a trace, and never lost by a checkpoint."""

import random
import re
from functools import cache
from pathlib import Path

import plain_loop
import pytest
import stateful_parts
import torch
from plain_loop import assert_same_weights
from stateful_parts import CLOCKS, NUMBERS, OPAQUE_CLOCKS

import gatelab
from gatelab.api.running import compose
from population_trainer.core.errors import InputError
from population_trainer.experiment.runs import run

SHORT = "trainer.max_steps=8", "trainer.log_every_n_steps=8", "trainer.precision=64-true"
QUIET = "logger=none", "figures=false"
X = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]], dtype=torch.float64)


def head(name):
    return "~model", f"+model._target_=stateful_parts.{name}"


def clocked(clock):
    return "module._target_=stateful_parts.Clocked", f"+module.clock={clock}", *SHORT


def reset_shared_state():
    stateful_parts.CALLS = stateful_parts.Shared.count = 0


@pytest.fixture(autouse=True)
def as_in_a_new_process():
    reset_shared_state()


job_of = cache(compose)  # composing takes longer than these runs


def trained_plainly(overrides, steps, replica=0):
    return plain_loop.trained_plainly(run.dry_run(job_of(*overrides, *QUIET)).untrained(), steps, replica)


def train(*overrides, folder=None):
    job = job_of(*overrides, *QUIET)
    job.output = folder
    return run.train(job, on_progress=lambda _: None)[0]


@pytest.mark.parametrize("engine", ["auto", "eager"])
@pytest.mark.parametrize("clock", CLOCKS)
def test_hidden_state_is_followed_saved_and_resumed(clock, engine, tmp_path, caplog):
    overrides = *clocked(clock), "checkpoint_every=3", f"engine={engine}"
    expected = trained_plainly(clocked(clock), 8)
    reset_shared_state()
    whole = train(*overrides, folder=tmp_path)
    assert (
        whole.engine != "eager"
        or engine == "eager"
        or re.search(r"self\.clock|changes stateful_parts\.", caplog.text)
    )
    assert_same_weights(whole.module(), expected)
    reset_shared_state()
    rest = train(f"ckpt_path={tmp_path}/checkpoints/step_3.ckpt", "checkpoint_every=null")
    assert_same_weights(rest.module(), expected)
    assert rest.module().clock() == whole.module().clock()


@pytest.mark.parametrize("clock", OPAQUE_CLOCKS)
def test_opaque_state_steps_down(clock, caplog):
    assert_same_weights(train(*clocked(clock)).module(), trained_plainly(clocked(clock), 8))
    assert "a trace cannot follow" in caplog.text


def test_each_replica_starts_from_the_same_class_attributes(tmp_path):
    expected = trained_plainly((*clocked("class_attribute"), "seed=1"), 8)
    reset_shared_state()
    assert_same_weights(train(*clocked("class_attribute"), "replicas=2", folder=tmp_path).module(1), expected)
    with pytest.raises(InputError, match=r"Shared\.count, which all networks share"):
        train(f"ckpt_path={tmp_path}", "trainer.max_steps=9")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (clocked("generator"), "is a generator, and a checkpoint cannot hold"),
        (("module._target_=stateful_parts.SetUpLate",), "changes self.clock.count to something"),
        (head("Switching"), "changes self.head.activation to something that cannot be saved"),
    ],
)
def test_what_cannot_be_saved_is_refused_at_the_start(command, overrides, message):
    text = command("train", *overrides, *QUIET, "trainer.max_steps=1000000", status=1)
    assert message in text
    assert "get_extra_state" in text
    assert not list(Path().rglob("*.ckpt"))


@pytest.mark.parametrize("name", ["RandomFeatures", "UnregisteredLayer"])
def test_each_seed_has_its_own_random_features(name):
    overrides = *head(name), "replicas=2", *SHORT[:2]
    torch.testing.assert_close(
        train(*overrides).module(1)(X.float()), trained_plainly(overrides, 8, 1)(X.float())
    )


def test_an_attribute_that_differs_for_one_seed_in_many_is_found():
    assert [seed for seed in range(32) if random.Random(seed).random() < 0.02] == [31]
    with pytest.raises(InputError, match=r"self\.head\.sign depends on the seed"):
        train(*head("RarelyFlipped"), "replicas=32", "engine=compiled")


def test_state_that_never_changes_stays_compiled():
    overrides = *head("Ordinary"), *SHORT
    assert_same_weights(train(*overrides, "engine=compiled").module(), trained_plainly(overrides, 8))


def test_a_changed_attribute_is_part_of_the_saved_network(tmp_path):
    overrides = *head("Warming"), *SHORT, "replicas=2"
    train(*overrides, folder=tmp_path)
    saved = gatelab.load(tmp_path, 1)
    assert saved.head.gain == pytest.approx(0.1 + 8 * 0.05)
    torch.testing.assert_close(saved(X), trained_plainly(overrides, 8, 1)(X))


@pytest.mark.parametrize(
    "more",
    [
        "+model.counts_judging=true",
        "module._target_=stateful_parts.WarmingByEpoch",
        "module._target_=stateful_parts.Thawing",
    ],
)
def test_saving_and_resuming_leave_no_trace_in_attributes(tmp_path, more):
    overrides = *head("Warming"), more, *SHORT
    unsaved, saved = train(*overrides), train(*overrides, "checkpoint_every=3", folder=tmp_path)
    resumed = train(f"ckpt_path={tmp_path}/checkpoints/step_3.ckpt", "checkpoint_every=null")
    for population in (saved, resumed):
        assert torch.equal(population.module()(X), unsaved.module()(X))


@pytest.mark.filterwarnings("ignore:Found 1 module.s. in eval mode")
@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_a_network_trains_in_its_own_modes_and_is_given_in_eval_mode(engine):
    overrides = *head("FrozenNorm"), *SHORT
    module = train(*overrides, f"engine={engine}").module()
    assert not any(part.training for part in module.modules())
    assert (module.head[1].num_batches_tracked, module.head[2].num_batches_tracked) == (8, 0)
    torch.testing.assert_close(module(X), trained_plainly(overrides, 8)(X))


@pytest.mark.parametrize("number", NUMBERS)
def test_item_computes_as_python_does(number):
    overrides = "module._target_=stateful_parts.Numbered", f"+module.number={number}", *SHORT
    population = train(*overrides)
    assert (population.engine == "eager") is (number == "huge")
    assert_same_weights(population.module(), trained_plainly(overrides, 8))
