"""`EarlyStopping` and `ReduceLROnPlateau` for all networks at once, each on its own validation scores.

Their state is kept in the population's extras as the real classes keep it, so eager can go on from there.
"""

from typing import Any

import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor

from population_trainer.capture.guards import acts_at_epoch_end
from population_trainer.capture.trace import Trace
from population_trainer.core.fit import Fit
from population_trainer.core.grid import varying
from population_trainer.core.population import Population
from population_trainer.core.tensors import Tensors, strip_prefix


class Watchers:
    def __init__(self, trace: Trace, fit: Fit, population: Population) -> None:
        self.population, self.fit, config = population, fit, trace.plateau
        self.stoppers = [Stopper(c, population) for c in fit.watchers if isinstance(c, EarlyStopping)]
        self.plateau = config and Plateau(config, trace.arrays["rates"], population)
        self.period = config and fit.plateau_period(config)

    def rates(self) -> Tensors:
        return {"rates": self.plateau.rates} if self.plateau else {}

    def after_validation(self, step: int, updates: int, arrays: Tensors) -> Tensors:
        """Gives the arrays that change."""
        scores, stopped = strip_prefix("watched", arrays), arrays["progress/stopped"]
        is_running = arrays["progress/steps"] == updates
        for stopper in self.stoppers:
            if not acts_at_epoch_end(stopper.callback, self.fit) or step % self.fit.cadence.updates == 0:
                stopped = stopped | stopper.stops(scores, is_running)
        if self.plateau and self.period and step % self.period == 0:
            self.plateau.step(scores, is_running)
        return self.rates() | {"progress/stopped": stopped}

    def store(self) -> None:
        for watcher in (*self.stoppers, self.plateau):
            if watcher:
                watcher.store(self.population)


def _stacked(states: list[dict[str, Any]], starts: dict[str, Any]) -> Tensors:
    return {
        name: torch.tensor([float(state.get(name, start)) for state in states], dtype=torch.float64)
        for name, start in starts.items()
    }


def _extras_of(population: Population) -> list[dict[str, Any]]:
    return [population.extras.get(network, {}) for network in range(len(population))]


class Stopper:
    def __init__(self, callback: EarlyStopping, population: Population) -> None:
        self.callback = callback
        saved = [extras.get("callbacks", {}).get(callback.state_key, {}) for extras in _extras_of(population)]
        worst = torch.inf if callback.mode == "min" else -torch.inf
        self.best, self.waited = _stacked(saved, {"best_score": worst, "wait_count": 0}).values()

    def stops(self, scores: Tensors, is_running: Tensor) -> Tensor:
        callback, score = self.callback, scores[self.callback.monitor]
        beats = callback.monitor_op
        is_over = ~score.isfinite() & callback.check_finite
        if callback.stopping_threshold is not None:
            is_over |= beats(score, callback.stopping_threshold)
        if callback.divergence_threshold is not None:
            is_over |= beats(-score, -callback.divergence_threshold)
        is_better = beats(score - callback.min_delta, self.best.to(score.dtype))
        counts = is_running & ~is_over
        self.best = score.double().where(counts & is_better, self.best)
        self.waited = ((self.waited + 1) * ~is_better).where(counts, self.waited)
        return is_running & (is_over | (~is_better & (self.waited >= callback.patience)))

    def store(self, population: Population) -> None:
        fixed = {"patience": self.callback.patience, "stopped_epoch": 0}
        for network, (best, waited) in enumerate(zip(self.best, self.waited.tolist(), strict=True)):
            states = population.extras.setdefault(network, {}).setdefault("callbacks", {})
            states[self.callback.state_key] = fixed | {"best_score": best.clone(), "wait_count": int(waited)}


class Plateau:
    def __init__(self, config: LRSchedulerConfig, rates: Tensor, population: Population) -> None:
        scheduler: Any = config.scheduler
        for number in varying.among(
            [scheduler.factor, scheduler.threshold, scheduler.min_lrs, scheduler.eps]
        ):
            number.split()
        self.scheduler, self.monitor, extras = scheduler, str(config.monitor), _extras_of(population)
        starts = {"best": scheduler.mode_worse, "num_bad_epochs": 0, "cooldown_counter": 0}
        self.state = _stacked([own.get("schedulers", [{}])[0] for own in extras], starts)
        saved = [own.get("rates", first) for own, first in zip(extras, rates.tolist(), strict=True)]
        self.rates = torch.tensor(saved, dtype=torch.float64)  # [networks, parameter groups]

    def step(self, scores: Tensors, is_running: Tensor) -> None:
        score = scores[self.monitor].double()
        scheduler, (best, bad, cooldown) = self.scheduler, self.state.values()
        margin = scheduler.threshold if scheduler.mode == "max" else -scheduler.threshold
        bar = best * (1 + margin) if scheduler.threshold_mode == "rel" else best + margin
        is_better = score > bar if scheduler.mode == "max" else score < bar
        bad = (bad + 1) * ~is_better * (cooldown <= 0)
        is_due = is_running & (bad > scheduler.patience)
        after = (
            score.where(is_better, best),
            bad * ~is_due,
            (cooldown - 1).clamp(min=0).masked_fill(is_due, scheduler.cooldown),
        )
        self.state = {
            name: new.where(is_running, old)
            for (name, old), new in zip(self.state.items(), after, strict=True)
        }
        lower = (self.rates * scheduler.factor).maximum(torch.tensor(scheduler.min_lrs, dtype=torch.float64))
        self.rates = lower.where(is_due[:, None] & (self.rates - lower > scheduler.eps), self.rates)

    def store(self, population: Population) -> None:
        rows = zip(self.rates.tolist(), *(values.tolist() for values in self.state.values()), strict=True)
        for network, (rates, best, bad, cooldown) in enumerate(rows):
            state = {"best": best, "num_bad_epochs": int(bad), "cooldown_counter": int(cooldown)}
            population.extras.setdefault(network, {}).update(rates=rates, schedulers=[state])
