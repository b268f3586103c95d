"""The overrides to try for a cause: its remedy, then a repair of each setting that is far from what works."""

import math

from gatelab import objectives
from gatelab.analysis.causes import Cause
from gatelab.analysis.diagnosis.setup import USUAL_STEPS, Changes, Setup
from population_trainer.population import Population
from population_trainer.runs.results import cell_of

FAR = 5  # a setting that is this many times off its usual value would be the next obstacle


def overrides_for(population: Population, replica: int, cause: str) -> list[str]:
    """They can be appended to the command that trained the network.

    For that, each sets a key that the config already has. Another option for a group might be refused:
    `optimizer=adam` is, after `optimizer.momentum=0.9`. Only the objectives all have the same keys.
    """
    setup = Setup(population, replica)
    changes = _remedy(setup, Cause(cause))
    if cause not in (Cause.STOPPED_EARLY, Cause.UNTRAINED):
        changes |= _repairs(setup, changes)
    if cause == Cause.NOT_GENERALISING:  # the decay did not stop it fitting, and may yet make it generalise
        changes.pop("optimizer.weight_decay", None)
    changes = {key: value for key, value in changes.items() if setup.config.get(key, value) != value}
    if setup.config["weights"] is not None and any(key.startswith("model.") for key in changes):
        changes["weights"] = None
    return [f"{key}={cell_of(value)}" for key, value in (changes or setup.longer()).items()]


def _remedy(setup: Setup, cause: Cause) -> Changes:
    is_hasty = setup.rate > 2 * setup.usual_rate()
    match cause:
        case Cause.CANNOT_REPRESENT:
            lacks_only_bias = setup.capacity and setup.capacity.lacks_only_bias(setup.table)
            return setup.biased() if lacks_only_bias else setup.bent()
        case Cause.UNTRAINED:
            return setup.longer()
        case Cause.STOPPED_EARLY:
            return {"stop.loss": None}
        case Cause.MISSING_ROWS | Cause.NOT_GENERALISING:
            return setup.better_fed()
        case Cause.IDENTICAL_UNITS | Cause.TINY_INITIALISATION:
            return setup.restarted()
        case Cause.WEIGHT_DECAY:
            return {"optimizer.weight_decay": 0}
        case Cause.DIVERGED:
            return setup.slower()
        case Cause.DEAD_UNITS | Cause.SATURATED_UNITS | Cause.UNSTABLE if is_hasty:
            return setup.slower()
        case Cause.SATURATED_UNITS if setup.scale > 2:
            return setup.restarted()
        case Cause.DEAD_UNITS | Cause.SATURATED_UNITS | Cause.LOCAL_MINIMUM:
            return setup.larger()
        case Cause.UNSTABLE if not setup.faster():
            return setup.slower() | setup.larger()
        case Cause.STILL_IMPROVING:
            return setup.faster() | setup.longer()
        case Cause.PLATEAU if setup.rate * setup.steps * FAR**2 < setup.usual_rate() * USUAL_STEPS:
            return setup.faster() | setup.longer()
    return setup.larger() | setup.faster() | setup.longer()


def _repairs(setup: Setup, changes: Changes) -> Changes:
    config, data, found = setup.config, setup.data, setup.biased()
    is_one_layer = setup.is_linear and not setup.hidden
    is_one_layer &= not changes.keys() & {"model.width", "model.degree"}
    # Weights of one sign add up from layer to layer, until every unit is saturated.
    is_lopsided = config.get("model.init") == "positive" and len(setup.hidden) > 1
    if not is_one_layer and (setup.is_constant or is_lopsided or setup.scale < 0.5):
        found |= setup.restarted()
    if setup.scale >= FAR:
        found["model.init_scale"] = 1
    if min(setup.hidden, default=math.inf) < setup.inputs:
        found |= setup.larger()
    # The perceptron rule has no margin, so layers shrink their output to 0; and one layer's least
    # squares need not separate a separable table.
    if type(setup.objective) is (objectives.MSE if is_one_layer else objectives.PerceptronRule):
        found["objective"] = "bce"
    usual = setup.usual_rate(found | changes)
    if not usual / FAR < changes.get("optimizer.lr", setup.rate) < usual * FAR:
        found["optimizer.lr"] = usual
    if config.get("optimizer.weight_decay", 0) * usual * USUAL_STEPS >= FAR:
        found["optimizer.weight_decay"] = 0
    if setup.steps * FAR < USUAL_STEPS:
        found |= setup.longer()
    if config.get("data.noise", 0) > 0.25:  # noise of 0.5 carries a bit across the boundary
        found["data.noise"] = 0.1
    if data.listed and (data.samples or math.inf) < 3 * data.train_rows:
        found |= setup.better_fed()
    return found
