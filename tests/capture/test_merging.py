"""Repeated samples become weighted rows only where that changes nothing."""

import os

import pytest
import torch
from building import trace_of, train_in, untrained
from generated_parts import BATCH_LAYERS, ROW_LAYERS, SAMPLE_TERMS, SWITCHES, WEIGHTED_TERMS
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_loop import assert_same_weights, trained_plainly

import gatelab
from gatelab.api.running import compose
from population_trainer.capture.recorder import record
from population_trainer.core.errors import InputError
from population_trainer.experiment.runs import run

ENGINES = "compiled", "vmap", "eager"
GENERATED = "~model +model._target_=generated_parts.Head module._target_=generated_parts.Module"
# Six samples leave rows undrawn, and four and eight rows coincide with the sizes of the layers.
DATA = (
    "data=xor",
    "data.samples=6",
    "data=nand data.samples=8 data.signed=true",
    "data=parity data.samples=16 data.val_size=4",
    "data=parity data.online=true data.batch_size=12",
)
EXAMPLES = int(os.environ.get("GATELAB_EXAMPLES", "6"))  # raise it for a wider search


def is_merged(overrides):
    return trace_of(*overrides.split()).is_merged


def assert_every_engine_matches_a_plain_loop(overrides, steps=8):
    length = f"trainer.max_steps={steps} trainer.log_every_n_steps={steps}"
    line = f"{overrides} {length} trainer.precision=64-true replicas=2".split()
    expected = [trained_plainly(untrained(*line), steps, replica) for replica in range(2)]
    for engine in ENGINES:
        try:
            population = train_in(None, *line, f"engine={engine}")
        except InputError as refusal:
            assert "engine=compiled: the compiler has no" in str(refusal)
            continue
        for replica, module in enumerate(expected):
            assert_same_weights(population.module(replica), module)


def either(mergeable, others):
    return st.sampled_from(list(mergeable)) | st.sampled_from([*mergeable, *others])


@settings(max_examples=EXAMPLES)
@given(
    either(ROW_LAYERS, BATCH_LAYERS),
    st.booleans(),
    either(WEIGHTED_TERMS, SAMPLE_TERMS),
    st.sampled_from(list(SWITCHES)),
    st.sampled_from(DATA),
    st.sampled_from(["objective=bce", "objective=sigmoid_mse", "objective=hinge"]),
    st.integers(0, 1000),
)
def test_generated_heads_and_losses_train_as_in_a_plain_loop(layer, is_late, term, switch, data, loss, seed):
    parts = f"+model.layer={layer} +model.is_late={is_late} +module.term={term} +module.switch={switch}"
    assert_every_engine_matches_a_plain_loop(
        f"{GENERATED} {parts} {data} {loss} optimizer.lr=0.1 optimizer.momentum=0.5 seed={seed}"
    )


def test_a_penalty_on_the_samples_that_starts_at_zero_counts_each_sample():
    assert_every_engine_matches_a_plain_loop(f"{GENERATED} +module.term=cap +module.switch=late")


@pytest.fixture(scope="module")
def merges():
    """Composing a config takes longer than the proof, so one serves for all the pieces."""
    job = compose(*GENERATED.split())

    def merges(model=(), module=()):
        job.config["model"].update({"layer": "tanh", "is_late": True}, **dict(model))
        job.config["module"].update({"term": "none", "switch": "late", "logs_mean": False}, **dict(module))
        setup = run.dry_run(job)
        return record(setup.untrained(), setup.fit).is_merged

    return merges


@pytest.mark.parametrize("layer", ROW_LAYERS | BATCH_LAYERS)
def test_only_layers_that_treat_each_row_alone_are_merged(merges, layer):
    assert merges(model={"layer": layer}) is (layer in ROW_LAYERS)


@pytest.mark.parametrize("term", WEIGHTED_TERMS | SAMPLE_TERMS)
def test_only_terms_that_weight_each_row_are_merged(merges, term):
    assert merges(module={"term": term}) is (term in WEIGHTED_TERMS)


def test_a_logged_mean_over_the_samples_prevents_merging(merges):
    assert not merges(module={"logs_mean": True})


@pytest.mark.parametrize(
    "overrides",
    [
        "model=deep optimizer=adam schedule=cosine trainer.gradient_clip_val=0.1",
        "model=cubic model.pinned=true objective=cross_entropy gradients=finite_difference",
        "model.activation=gelu objective=one_hot_bce data=adder data.samples=100 data.val_size=3",
        "model.activation=elu objective=hinge optimizer.momentum=0.9 +optimizer.dampening=0.5",
        "model.activation=leaky_relu objective=perceptron_rule module._target_=custom_parts.Penalised",
    ],
)
def test_the_stock_parts_are_merged(overrides):
    assert is_merged(overrides)


def test_batch_statistics_are_not_merged():
    assert not is_merged("~model +model._target_=custom_parts.Normalised")


def test_a_row_that_was_never_drawn_may_have_an_infinite_loss():
    overrides = "~model +model._target_=generated_parts.Logarithmic data.samples=5 data.seed=21"
    x = untrained(*overrides.split()).data().rows.parts["train"].x
    assert x.sum(1).min() > 0
    assert is_merged(overrides)
    assert_every_engine_matches_a_plain_loop(overrides)


def test_eager_gets_every_sample(monkeypatch):
    sizes, step = set(), gatelab.GateModule.training_step

    def watched(module, batch, batch_idx):
        sizes.add((len(batch.x), batch.w.max().item()))
        return step(module, batch, batch_idx)

    monkeypatch.setattr(gatelab.GateModule, "training_step", watched)
    gatelab.train("engine=eager", "trainer.max_steps=2")
    assert sizes == {(100, 1)}


def test_a_replica_with_undrawn_rows_is_the_single_run():
    shared = "data.samples=7", "trainer.max_steps=30"
    many = gatelab.train(*shared, "replicas=8").population
    rows_drawn = [len(many.data(k).rows.parts["train"].x.unique(dim=0)) for k in range(8)]
    for k in (rows_drawn.index(4), rows_drawn.index(3)):
        alone = gatelab.train(*shared, f"seed={k}").population
        torch.testing.assert_close(many.module(k).state_dict(), alone.module().state_dict(), rtol=0, atol=0)
