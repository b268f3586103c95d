"""The overrides to try for a cause: its remedy, then a repair of each setting that is far from what works."""

import math

from gatelab import objectives
from gatelab.analysis.causes import Cause
from gatelab.analysis.diagnosis.adjustments import USUAL_STEPS, Adjustments, Changes
from gatelab.analysis.network import Network
from population_trainer.runs.results import cell_of

FAR = 5  # a setting that is this many times off its usual value would be the next obstacle


def overrides_for(network: Network, cause: str) -> list[str]:
    """They can be appended to the command that trained the network.

    For that, each sets a key that the config already has. Another option for a group might be refused:
    `optimizer=adam` is, after `optimizer.momentum=0.9`. Only the objectives all have the same keys.
    """
    adjust = Adjustments(network)
    changes = _remedy(adjust, Cause(cause))
    if cause not in (Cause.STOPPED_EARLY, Cause.UNTRAINED):
        changes |= _repairs(adjust, changes)
    if cause == Cause.NOT_GENERALISING:  # the decay did not stop it fitting, and may yet make it generalise
        changes.pop("optimizer.weight_decay", None)
    changes = {key: value for key, value in changes.items() if adjust.config.get(key, value) != value}
    if adjust.config["weights"] is not None and any(key.startswith("model.") for key in changes):
        changes["weights"] = None
    return [f"{key}={cell_of(value)}" for key, value in (changes or adjust.longer()).items()]


def _remedy(adjust: Adjustments, cause: Cause) -> Changes:
    is_hasty = adjust.rate > 2 * adjust.usual_rate()
    match cause:
        case Cause.CANNOT_REPRESENT:
            lacks_only_bias = adjust.capacity and adjust.capacity.lacks_only_bias(adjust.network.table)
            return adjust.biased() if lacks_only_bias else adjust.bent()
        case Cause.UNTRAINED:
            return adjust.longer()
        case Cause.STOPPED_EARLY:
            return dict.fromkeys(["stop.loss", *adjust.stopping_callbacks])
        case Cause.MISSING_ROWS | Cause.NOT_GENERALISING:
            return adjust.better_fed()
        case Cause.IDENTICAL_UNITS | Cause.TINY_INITIALISATION:
            return adjust.restarted()
        case Cause.WEIGHT_DECAY:
            return {"optimizer.weight_decay": 0}
        case Cause.DIVERGED:
            return adjust.slower()
        case Cause.DEAD_UNITS | Cause.SATURATED_UNITS | Cause.UNSTABLE if is_hasty:
            return adjust.slower()
        case Cause.SATURATED_UNITS if adjust.scale > 2:
            return adjust.restarted()
        case Cause.DEAD_UNITS | Cause.SATURATED_UNITS | Cause.LOCAL_MINIMUM:
            return adjust.larger()
        case Cause.UNSTABLE if not adjust.faster():
            return adjust.slower() | adjust.larger()
        case Cause.STILL_IMPROVING:
            return adjust.faster() | adjust.longer()
        case Cause.PLATEAU if adjust.rate * adjust.steps * FAR**2 < adjust.usual_rate() * USUAL_STEPS:
            return adjust.faster() | adjust.longer()
    return adjust.larger() | adjust.faster() | adjust.longer()


def _repairs(adjust: Adjustments, changes: Changes) -> Changes:
    config, data, found = adjust.config, adjust.network.data, adjust.biased()
    is_one_layer = adjust.is_linear and not adjust.hidden
    is_one_layer &= not changes.keys() & {"model.width", "model.degree"}
    # Weights of one sign add up from layer to layer, until every unit is saturated.
    is_lopsided = config.get("model.init") == "positive" and len(adjust.hidden) > 1
    if not is_one_layer and (adjust.is_constant or is_lopsided or adjust.scale < 0.5):
        found |= adjust.restarted()
    if adjust.scale >= FAR:
        found["model.init_scale"] = 1
    if min(adjust.hidden, default=math.inf) < adjust.inputs:
        found |= adjust.larger()
    # The perceptron rule has no margin, so layers shrink their output to 0; and one layer's least
    # squares need not separate a separable table.
    if type(adjust.network.objective) is (objectives.MSE if is_one_layer else objectives.PerceptronRule):
        found["objective"] = "bce"
    usual = adjust.usual_rate(found | changes)
    if not usual / FAR < changes.get("optimizer.lr", adjust.rate) < usual * FAR:
        found["optimizer.lr"] = usual
    if config.get("optimizer.weight_decay", 0) * usual * USUAL_STEPS >= FAR:
        found["optimizer.weight_decay"] = 0
    if adjust.steps * FAR < USUAL_STEPS:
        found |= adjust.longer()
    if config.get("data.noise", 0) > 0.25:  # noise of 0.5 carries a bit across the boundary
        found["data.noise"] = 0.1
    if data.listed and (data.samples or math.inf) < 3 * data.train_rows:
        found |= adjust.better_fed()
    return found
