"""Changes that might help a run, likeliest first. They are only proposals: the trials decide between them."""

import math
from itertools import chain

from gatelab import objectives
from gatelab.analysis.causes import Cause
from gatelab.analysis.diagnosis.capacity import capacity_of, is_linear
from gatelab.analysis.diagnosis.command import Changes, Command
from gatelab.analysis.diagnosis.evidence import ends_in_squashing
from gatelab.analysis.network import MOST_ROWS
from gatelab.heads import MLP, Polynomial
from population_trainer.core.fit import USUAL_UPDATES
from population_trainer.core.loop.limits import limit_of, updates_allowed
from population_trainer.experiment.configs.run_length import EPOCHS, STEPS

RATE, SCALE, PENALTY = "optimizer.lr", "model.init_scale", "data.weight_penalty"
RATES = 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0
#: A class's default for one of these is no safer than any other value.
NEVER_RESET = RATE, "model.hidden", "model.depth", "model.width", "model.degree", "model.activation"
#: Values that switch off something that can hinder learning.
HARMLESS: Changes = {
    **dict.fromkeys(("weights", "trainer.gradient_clip_val")),
    **dict.fromkeys(("data.noise", "data.label_noise", "optimizer.weight_decay"), 0),
    "schedule.gamma": 1,
}
TOO_FAST = Cause.DIVERGED, Cause.UNSTABLE, Cause.DEAD_UNITS, Cause.SATURATED_UNITS, Cause.OVERFITTING

Proposal = list[Changes]  # its parts, each of which makes sense without the others


def merged(parts: Proposal) -> Changes:
    return {key: value for part in parts for key, value in part.items()}


def without_tunings(parts: Proposal) -> Proposal:
    """Every trial tries rates and scales, so a proposal needs no program for those."""
    return [part for part in parts if not part.keys() <= {RATE, SCALE}]


class Remedies:
    def __init__(self, command: Command, cause: Cause) -> None:
        self.command, self.cause, self.values = command, cause, command.values
        self.network = network = command.network
        self.inputs = len(network.task.input_names)
        self.hidden = network.head.sizes[1:-1] if isinstance(network.head, MLP) else []
        self.is_linear = is_linear(network.head, network.data)
        self.rate = self.values.get(RATE)
        self.usual_rate = command.option("optimizer", self.values["optimizer"]).get("lr", self.rate)

    def likely(self) -> list[Proposal]:
        """What the cause suggests, and then what the command has that the defaults do not."""
        proposals = [*self._for_cause(), self._unusual()]
        return [parts for parts in map(self._possible, proposals) if parts]

    def last_resorts(self) -> list[Proposal]:
        stronger = [*chain(*self._for_cause()[:1]), *self._unusual(), self._larger(), self._signed()]
        strongest = [*stronger, self._longer(), {RATE: self.usual_rate}, self._adam()]
        return [parts for parts in map(self._possible, (stronger, strongest)) if parts]

    def guess(self) -> Changes:
        """The one to give if none can be tried."""
        proposals = *self.likely(), self._possible([self._longer()]), *self.last_resorts()
        return merged(next(filter(None, proposals), []))

    def _possible(self, parts: Proposal) -> Proposal:
        possible = list(map(self.command.possible, parts))
        return [part for k, part in enumerate(possible) if part and part not in possible[:k]]

    def tunings(self) -> list[Changes]:
        """Rates and scales, which one program can try side by side with any proposal."""
        rates = [{RATE: rate} for rate in self._rates()]
        tunings = [{SCALE: 1.0}, *rates, {SCALE: 3.0}] if self.values["weights"] is None else rates
        return [{}, *filter(None, map(self.command.possible, tunings))]

    def _rates(self) -> list[float]:
        """First those on the side that the cause suggests, and among them the nearest to the usual one."""
        if not (isinstance(rate := self.rate, int | float) and (usual := self.usual_rate)):
            return []
        is_too_fast = self.cause in TOO_FAST
        others = {*RATES, usual} - {rate}
        return sorted(others, key=lambda r: ((r < rate) != is_too_fast, abs(math.log(r / usual)), r))

    def _for_cause(self) -> list[Proposal]:
        # Only a rate on the wrong side of the usual one is suspect before anything is tried.
        is_suspect = self.rate != self.usual_rate and self._rates()[:1] == [self.usual_rate]
        usual = {RATE: self.usual_rate} if is_suspect else {}
        match self.cause:
            case Cause.CANNOT_REPRESENT:
                return [self._able_to_represent()]
            case Cause.UNTRAINED:
                return [[self._longer()]]
            case Cause.STOPPED_EARLY:
                stopping = [key for key in self.values if "EarlyStopping" in self._target_of(key)]
                return [[dict.fromkeys(["stop.loss", *stopping])]]
            case Cause.MISSING_ROWS | Cause.NOT_GENERALISING:
                return [[self._better_fed()], [self._longer()]]
            case Cause.SQUASHED_TWICE:
                return [[self._suitable_objective()]]
            case Cause.IDENTICAL_UNITS | Cause.TINY_INITIALISATION:
                return [self._restarted()]
            case Cause.WEIGHT_DECAY:
                return [[{"optimizer.weight_decay": 0}]]
            case Cause.DIVERGED | Cause.UNSTABLE:
                return [[usual or {RATE: rate} for rate in self._rates()[:1]]]
            case Cause.DEAD_UNITS:
                return [[usual], [self._larger()], [{"model.activation": "tanh"}]]
            case Cause.SATURATED_UNITS:
                return [[usual, {SCALE: 1.0}], [self._larger()]]
            case Cause.OVERFITTING:
                return [[self._restrained()], [self._shorter()], [self._restrained(), self._shorter()]]
            case Cause.TOO_SIMPLE:
                return [self._bent(), [*self._bent(), self._adam()]]
            case Cause.UNDERFITTING | Cause.NO_SIGNAL:
                return [[self._larger(), self._adam()], [self._larger()], [self._adam(), {PENALTY: 0.0}]]
            case Cause.LOCAL_MINIMUM:
                return [[self._larger()]]
        return [[self._suitable_objective()], [usual, self._longer()]]

    def _target_of(self, key: str) -> str:
        spec = self.values[key]
        return str(spec.get("_target_")) if isinstance(spec, dict) else ""

    def _unusual(self) -> Proposal:
        defaults = self.command.defaults_of("model") | self.command.defaults_of("optimizer") | HARMLESS
        resets = [{key: value} for key, value in defaults.items() if key not in NEVER_RESET]
        return [*resets, self._suitable_objective(), self._better_fed() if self._may_miss_rows() else {}]

    def _may_miss_rows(self) -> bool:
        data, parts = self.network.data, self.network.parts
        is_sampled = bool(data.listed and data.samples)
        return is_sampled and len(parts["train"].x[:MOST_ROWS].unique(dim=0)) < data.train_rows

    def _restarted(self) -> Proposal:
        fresh = {"model.init": "uniform"} if self.cause == Cause.IDENTICAL_UNITS else {}
        return [fresh, {SCALE: 1.0}, {"weights": None}]

    def _longer(self) -> Changes:
        """Every limit that stands in the way is raised."""
        trainer, batches = self.command.config["trainer"], self.command.batches_per_epoch
        steps, epochs = limit_of(trainer, "max_steps"), limit_of(trainer, "max_epochs")
        wanted = max(4 * self.network.last_step, USUAL_UPDATES)
        if steps is not None and steps > updates_allowed(trainer, batches):
            wanted = steps  # which is what the user asked for
        per_epoch = max(1, updates_allowed(trainer | {"max_steps": None, "max_epochs": 1}, batches))
        limits = {STEPS: (steps, wanted), EPOCHS: (epochs, math.ceil(wanted / per_epoch))}
        return {key: new for key, (old, new) in limits.items() if old is not None and old < new}

    def _shorter(self) -> Changes:
        return {STEPS: max(1, self.network.last_step // 10)}

    def _restrained(self) -> Changes:
        """Smaller weights, which fit less of the noise."""
        if (penalty := self.values.get(PENALTY)) is None:
            decay = self.values.get("optimizer.weight_decay") or 0
            return {"optimizer.weight_decay": max(0.003, 4 * decay)}
        return {PENALTY: max(0.25, 4 * penalty)}

    def _larger(self) -> Changes:
        if isinstance(head := self.network.head, Polynomial):
            return {"model.shared": False} if head.shared else {"model.degree": head.degree + 1}
        if not isinstance(head, MLP):
            sizes = {key: self.values.get(key) for key in ("model.width", "model.hidden")}
            return {key: max(2 * size, 8) for key, size in sizes.items() if type(size) is int}
        if self.is_linear or not self.hidden:
            return merged(self._bent())
        # A list of widths sets the depth too, and one number would not.
        depth = {"model.depth": len(self.hidden)} if isinstance(self.values.get("model.width"), list) else {}
        return depth | {"model.width": max(2 * min(self.hidden), *self.hidden, 4 * self.inputs, 8)}

    def _able_to_represent(self) -> Proposal:
        network = self.network
        capacity = capacity_of(network.population, network.replica, network.table)
        biased = {"model.bias": True, "model.output_bias": True, "model.pinned": False}
        if capacity and capacity.lacks_only_bias(network.table):
            return [biased]
        return [biased if capacity and capacity.is_zero_at_origin else {}, *self._bent()]

    def _bent(self) -> Proposal:
        """A model whose boundary can curve more."""
        if isinstance(head := self.network.head, Polynomial):
            return [{"model.degree": max(head.degree + 1, self.inputs), "model.shared": False}]
        parts: Proposal = []
        # A list of activations would not fit another depth.
        if (self.is_linear and self.hidden) or isinstance(self.values.get("model.activation"), list):
            parts.append({"model.activation": "tanh"})
        if min(self.hidden, default=0) < 2 * self.inputs:
            depth = {} if len(self.hidden) == 1 else {"model.depth": 1}
            parts.append(depth | {"model.width": max(4 * self.inputs, 8)})
        # The perceptron rule has no margin, so hidden layers shrink its output to 0.
        if type(self.network.objective) is objectives.PerceptronRule:
            parts.append({"objective": "bce"})
        return parts

    def _suitable_objective(self) -> Changes:
        network = self.network
        if network.task.classes == 2 and ends_in_squashing(network.head, network.table.x[:2]):
            return {"objective": "mse"} if network.objective.units == 1 else {}  # it takes z as it is
        # Least squares need not separate a separable table, and the perceptron rule needs a linear model.
        is_unsuited = type(network.objective) is (
            objectives.MSE if self.is_linear else objectives.PerceptronRule
        )
        return {"objective": "bce"} if is_unsuited else {}

    def _adam(self) -> Changes:
        """With its own rate, since one that was typed for another optimiser would stay."""
        rate = self.command.option("optimizer", "adam").get("lr")
        return {"optimizer": "adam", RATE: rate} if self.command.possible({"optimizer": "adam"}) else {}

    def _signed(self) -> Changes:
        x = self.network.table.x
        return {"data.signed": True} if self.network.task.classes and ((x == 0) | (x == 1)).all() else {}

    def _better_fed(self) -> Changes:
        data = self.network.data
        if not data.listed:
            return {"data.samples": 4 * data.samples} if data.samples else {}
        # Held-out rows stay held out, so the seed of a split must stay too. Otherwise that seed is refused
        # once nothing in the data is random.
        needs_seed = data.is_split or data.is_noisy or data.task.is_random
        return {"data.samples": None} | ({} if needs_seed else {"data.seed": None})
