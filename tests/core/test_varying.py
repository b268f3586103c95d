"""Code that could tell a swept number from a float. The first setting hides each fault from the replays."""

import json
import numbers
import sys
from contextlib import suppress
from decimal import Decimal
from types import SimpleNamespace

import pytest
import torch
from fitting import fit
from plain_modules import Classifier
from torch import nn

from population_trainer.core.grid.lookout import splitting_if_seen_through
from population_trainer.core.grid.varying import Split, Varying
from population_trainer.engines.fast import replays

VALUES = 0.0, 0.3


def if_float(number):
    return number if type(number) is float else 0.0


def by_attribute(number):
    settings = SimpleNamespace(decay=number)
    return number * (type(settings.decay) is float)


def by_json(number):
    try:
        return json.loads(json.dumps(number))
    except TypeError:
        return 0.0


def by_bare_except(number):
    try:
        return float(number)
    except:  # noqa: E722
        return 0.0


def by_suppress(number):
    with suppress(ZeroDivisionError):
        return 1 / number
    return 0.0


def by_match(number):
    match number:
        case float(value):
            return value
    return 0.0


def by_other_types(number):
    for layer in nn.Linear(1, 1), nn.Tanh():
        number = number * (2 if type(layer) is nn.Linear else 1)
    with suppress(KeyError):
        return {}["decay"]
    return number


SPLITTING = {
    "type": if_float,
    "type of an attribute": by_attribute,
    "type as a key": lambda number: {float: number}.get(type(number), 0.0),
    "type in a comprehension": lambda number: sum([n for n in (1, number) if type(n) is float]),
    "type as an argument": lambda number: number * (float in map(type, [number])),
    "json": by_json,
    "bare except": by_bare_except,
    "an error of one setting": by_suppress,
    "repr": lambda number: len(repr([number])) * number,
    "ascii": lambda number: float(f"{number!a}"),
    "a method": lambda number: number * hasattr(number, "is_integer"),
    "Decimal": lambda number: float(number == Decimal(0)),
    "divmod": lambda number: divmod(number, 0.25)[1],
}
FOLDING = {
    "isinstance": lambda number: number * isinstance(number, float),
    "Real": lambda number: +number * isinstance(number, numbers.Real),
    "match": by_match,
    "is": lambda number: 0.0 if number is None or number is True else number,
    "types of other things": by_other_types,
}


@pytest.mark.parametrize("code", SPLITTING.values(), ids=SPLITTING)
def test_code_that_could_see_through_it_splits(code):
    with pytest.raises(Split), splitting_if_seen_through(lambda: Split(VALUES)):
        code(Varying(VALUES))


@pytest.mark.parametrize("code", FOLDING.values(), ids=FOLDING)
def test_other_code_gives_each_setting_what_a_float_gives(code):
    debugger = sys.gettrace()
    with splitting_if_seen_through(lambda: Split(VALUES)):
        result = code(Varying(VALUES))
    assert result.values == tuple(map(code, VALUES))
    assert sys.gettrace() is debugger


class InInit(Classifier):
    def __init__(self, decay, lr):
        super().__init__(lr, penalty=if_float(decay))


class Kept(Classifier):
    def __init__(self, decay, lr):
        super().__init__(lr)
        self.decay = decay


class InStep(Kept):
    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) + if_float(self.decay) * self.net[0].weight.abs().sum()


class InOptimizer(Kept):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr, weight_decay=by_json(self.decay))


def in_weights(decay, lr):
    module = Classifier(lr)
    nn.init.constant_(module.net[0].bias, if_float(decay))
    return module


@pytest.mark.parametrize("make", [InInit, InStep, InOptimizer, in_weights])
def test_each_setting_trains_as_it_would_alone(make):
    options = {"max_steps": 2, "engine": "vmap"}
    population = fit(make, grid={"decay": VALUES, "lr": [0.1]}, **options)
    alone = fit(lambda: make(VALUES[1], 0.1), **options)
    torch.testing.assert_close(population.module(1).state_dict(), alone.module().state_dict(), rtol=0, atol=0)


@pytest.fixture
def traced(monkeypatch):
    """The number of networks in each trace that was trained."""
    sizes, train = [], replays.fit
    monkeypatch.setattr(
        replays, "fit", lambda group, *rest: sizes.append(len(group.members)) or train(group, *rest)
    )
    return sizes


def test_only_the_key_that_was_looked_at_is_split(traced):
    fit(InInit, grid={"lr": [0.1, 0.2], "decay": [0.0, 0.1, 0.3]}, max_steps=1, engine="vmap")
    assert traced == [2, 2, 2]


def test_the_templates_own_code_stays_folded(command, traced):
    grid = "optimizer.lr=0.1,0.2", "optimizer.weight_decay=0.1,0.2", "model.init_scale=0.5,1"
    command("train", "-m", "optimizer=adamw", "schedule=step", "trainer.max_steps=9", "figures=false", *grid)
    assert traced == [8]
