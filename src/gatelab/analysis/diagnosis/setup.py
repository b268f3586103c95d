"""One network's settings, and the ways in which they can be changed."""

from typing import Any

from gatelab import objectives
from gatelab.analysis.diagnosis.capacity import capacity_of, is_linear
from gatelab.analysis.diagnosis.examiner import Examiner
from gatelab.heads import MLP, Polynomial
from population_trainer.population import Population

USUAL_STEPS = 5000
ADAPTIVE_RATES = {"Adam": 0.03, "AdamW": 0.03, "RMSprop": 0.01}
HIGHEST_DEGREE = 6

Changes = dict[str, Any]  # by config key. Those that the config lacks or has already are dropped later.


class Setup:
    def __init__(self, population: Population, replica: int) -> None:
        examiner = Examiner(population)
        self.module, self.data = examiner.module, examiner.data
        self.head, self.objective = self.module.head, self.module.objective
        self.table = examiner.table(examiner.network(replica))
        self.capacity = capacity_of(population, replica, self.table)
        self.is_linear = is_linear(self.head, self.data)
        self.inputs = len(self.data.task.input_names)
        self.hidden = self.head.sizes[1:-1] if isinstance(self.head, MLP) else []
        self.steps = int(population.progress["steps"][replica])
        groups = {group: examiner.config[group] for group in ("model", "data", "optimizer", "stop")}
        self.config = {f"{group}.{key}": v for group, spec in groups.items() for key, v in spec.items()}
        self.config |= {
            "trainer.max_steps": self.steps,
            "weights": examiner.config.get("weights"),
            "objective": None,
        }
        self.config |= population.settings_of(replica)
        self.rate, self.scale = self.config.get("optimizer.lr", 0), self.config.get("model.init_scale", 1)
        self.is_constant = self.config.get("model.init") in ("constant", "zeros")

    def usual_rate(self, changes: Changes | None = None) -> float:
        """A rule of thumb for a rate at which this set-up trains, once `changes` are made."""
        config = self.config | (changes or {})
        name = config["optimizer._target_"].removeprefix("torch.optim.")
        if name != "SGD":
            return ADAPTIVE_RATES.get(name, self.rate)
        objective = objectives.SigmoidBCE() if config["objective"] else self.objective
        rate = 0.2
        if config.get("model.activation", "sigmoid") == "sigmoid":
            # Sigmoids are all positive, so the updates of a wide layer add up.
            rate = min(1.0, 32 / (changes or {}).get("model.width", max(self.hidden, default=1)))
        if isinstance(self.head, Polynomial):
            rate = 0.4 / config.get("model.degree", self.head.degree) ** 2
        if isinstance(objective, objectives.MSE):
            rate *= 2 if isinstance(objective, objectives.SigmoidMSE) else 0.2
        if objective.reduction == "sum":
            rate /= self.data.batch_size or self.data.samples or self.data.train_rows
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
        has_bias = any(name.endswith("bias") for name, _ in self.head.named_parameters())
        if has_bias and not (self.capacity and self.capacity.is_zero_at_origin):
            return {}
        return {"model.bias": True, "model.output_bias": True, "model.pinned": False}

    def larger(self) -> Changes:
        if isinstance(self.head, Polynomial):
            return {"model.shared": False} if self.head.shared else {"model.degree": self.head.degree + 1}
        if not self.hidden or self.is_linear:
            return {}
        # A list of widths sets the depth too, and one number would not.
        depth = {"model.depth": len(self.hidden)} if isinstance(self.config.get("model.width"), list) else {}
        return depth | {"model.width": max(2 * min(self.hidden), *self.hidden, 4 * self.inputs, 8)}

    def bent(self) -> Changes:
        """A model whose boundary can curve more."""
        if isinstance(self.head, Polynomial):
            degree = max(self.head.degree + 1, min(self.inputs, HIGHEST_DEGREE))
            return {"model.degree": degree, "model.shared": False}
        curved = {"model.activation": "tanh"} if self.config.get("model.activation") == "identity" else {}
        if min(self.hidden, default=0) >= 2 * self.inputs:
            return curved
        return curved | {"model.depth": 1, "model.width": max(4 * self.inputs, 8)}

    def better_fed(self) -> Changes:
        if not self.data.listed:
            return {"data.samples": 4 * self.data.samples} if self.data.samples else {}
        # Held-out rows stay held out, so the seed of a split must stay too. Otherwise that seed is refused
        # once nothing in the data is random.
        needs_seed = self.data.is_split or self.config.get("data.noise") or self.data.task.is_random
        return {"data.samples": None} | ({} if needs_seed else {"data.seed": None})


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
