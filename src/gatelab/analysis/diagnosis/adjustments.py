"""The ways in which a network's config can be changed, each sized to what the config has now."""

from typing import Any

from gatelab import objectives
from gatelab.analysis.diagnosis.capacity import capacity_of, is_linear
from gatelab.analysis.network import Network
from gatelab.heads import MLP, Polynomial
from population_trainer.configs.targets import targets_in

USUAL_STEPS = 5000
ADAPTIVE_RATES = {"Adam": 0.03, "AdamW": 0.03, "RMSprop": 0.01}
HIGHEST_DEGREE = 6

Changes = dict[str, Any]  # by config key. Those that the config lacks or has already are dropped later.


class Adjustments:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.capacity = capacity_of(network.population, network.replica, network.table)
        self.is_linear = is_linear(network.head, network.data)
        self.inputs = len(network.task.input_names)
        self.hidden = network.head.sizes[1:-1] if isinstance(network.head, MLP) else []
        self.steps = network.last_step
        groups = {group: network.config[group] for group in ("model", "data", "optimizer", "stop")}
        self.config = {f"{group}.{key}": v for group, spec in groups.items() for key, v in spec.items()}
        self.config |= {
            "trainer.max_steps": self.steps,
            "weights": network.config.get("weights"),
            "objective": None,
        }
        callbacks = targets_in(network.config.get("callbacks"), "callbacks.")
        self.stopping_callbacks = {
            key.removesuffix("._target_"): name
            for key, name in callbacks.items()
            if name.endswith("EarlyStopping")
        }
        self.config |= self.stopping_callbacks | network.population.settings_of(network.replica)
        self.rate, self.scale = self.config.get("optimizer.lr", 0), self.config.get("model.init_scale", 1)
        self.is_constant = self.config.get("model.init") in ("constant", "zeros")

    def usual_rate(self, changes: Changes | None = None) -> float:
        """A rule of thumb for a rate at which this set-up trains, once `changes` are made."""
        config, head, data = self.config | (changes or {}), self.network.head, self.network.data
        name = config["optimizer._target_"].removeprefix("torch.optim.")
        if name != "SGD":
            return ADAPTIVE_RATES.get(name, self.rate)
        objective = objectives.SigmoidBCE() if config["objective"] else self.network.objective
        rate = 0.2
        if config.get("model.activation", "sigmoid") == "sigmoid":
            # Sigmoids are all positive, so the updates of a wide layer add up.
            rate = min(1.0, 32 / (changes or {}).get("model.width", max(self.hidden, default=1)))
        if isinstance(head, Polynomial):
            rate = 0.4 / config.get("model.degree", head.degree) ** 2
        if isinstance(objective, objectives.MSE):
            rate *= 2 if isinstance(objective, objectives.SigmoidMSE) else 0.2
        if objective.reduction == "sum":
            rate /= data.batch_size or data.samples or data.train_rows
        return _rounded(rate * max(0.01, 1 - config.get("optimizer.momentum", 0)), 1)

    def slower(self) -> Changes:
        return {"optimizer.lr": _rounded(min(self.rate / 3, self.usual_rate()), 1)}

    def faster(self) -> Changes:
        return {"optimizer.lr": self.usual_rate()} if self.rate <= self.usual_rate() / 2 else {}

    def longer(self) -> Changes:
        return {"trainer.max_steps": max(int(_rounded(4 * self.steps, 2)), USUAL_STEPS)}

    def restarted(self) -> Changes:
        is_poor = self.is_constant or self.config.get("model.init") == "positive"
        fresh = {"model.init": "uniform"} if is_poor else {}
        return fresh | {"model.init_scale": 1, "weights": None}

    def biased(self) -> Changes:
        has_bias = any(name.endswith("bias") for name, _ in self.network.head.named_parameters())
        if has_bias and not (self.capacity and self.capacity.is_zero_at_origin):
            return {}
        return {"model.bias": True, "model.output_bias": True, "model.pinned": False}

    def larger(self) -> Changes:
        if isinstance(head := self.network.head, Polynomial):
            return {"model.shared": False} if head.shared else {"model.degree": head.degree + 1}
        if not self.hidden or self.is_linear:
            return {}
        # A list of widths sets the depth too, and one number would not.
        depth = {"model.depth": len(self.hidden)} if isinstance(self.config.get("model.width"), list) else {}
        return depth | {"model.width": max(2 * min(self.hidden), *self.hidden, 4 * self.inputs, 8)}

    def bent(self) -> Changes:
        """A model whose boundary can curve more."""
        if isinstance(head := self.network.head, Polynomial):
            degree = max(head.degree + 1, min(self.inputs, HIGHEST_DEGREE))
            return {"model.degree": degree, "model.shared": False}
        curved = {"model.activation": "tanh"} if self.config.get("model.activation") == "identity" else {}
        if min(self.hidden, default=0) >= 2 * self.inputs:
            return curved
        return curved | {"model.depth": 1, "model.width": max(4 * self.inputs, 8)}

    def better_fed(self) -> Changes:
        data = self.network.data
        if not data.listed:
            return {"data.samples": 4 * data.samples} if data.samples else {}
        # Held-out rows stay held out, so the seed of a split must stay too. Otherwise that seed is refused
        # once nothing in the data is random.
        needs_seed = data.is_split or self.config.get("data.noise") or data.task.is_random
        return {"data.samples": None} | ({} if needs_seed else {"data.seed": None})


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
