"""Collects one network's scores during an eager fit, from `judge` and from what the module logs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from population_trainer import metrics, scoring
from population_trainer.data.feed import Feed
from population_trainer.draws import Draws, key_of
from population_trainer.fit import Fit
from population_trainer.state.snapshot import Snapshot
from population_trainer.tensors import Tensors, set_weights, weights_of
from population_trainer.tracing import private
from population_trainer.tracing.muting import mute


class LoggedNames(Callback):
    """Sorts the names in Lightning's `callback_metrics` by when they first appear."""

    def __init__(self) -> None:
        self.names: dict[str, list[str]] = {"step": [], "epoch": [], "validation": [], "other": ["step"]}
        self.phase = "other"
        self.validated_at: int | None = None

    def _enter(self, trainer: Trainer, phase: str) -> None:
        known = {name for names in self.names.values() for name in names}
        self.names[self.phase] += [name for name in trainer.callback_metrics if name not in known]
        self.phase = phase

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        self._enter(trainer, "other")

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._enter(trainer, "step")

    def on_before_backward(self, trainer: Trainer, *_: Any) -> None:
        self._enter(trainer, "other")  # such as the gradient norms that a callback logs

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._enter(trainer, "other")

    def on_validation_start(self, trainer: Trainer, *_: Any) -> None:
        self._enter(trainer, "validation")

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        self._enter(trainer, "other")
        self.validated_at = None if trainer.sanity_checking else trainer.global_step

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self.phase = "epoch"  # Lightning has the epoch's values by now

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        self._enter(trainer, "other")

    def latest(self, trainer: Trainer, phase: str) -> Tensors:
        names, logged = self.names[phase], trainer.callback_metrics
        # A value that is logged both ways appears as name_step, as name_epoch, and under its bare name.
        return {name: logged[name] for name in names if name in logged and f"{name}_step" not in names}


class Recorder(DummyLogger):
    """Keeps one network's logs by step, for a sweep to pass on."""

    def __init__(self, rows: dict[int, dict[str, float]]) -> None:
        super().__init__()
        self.rows = rows

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        self.rows[int(step or 0)] = self.rows.get(int(step or 0), {}) | metrics


class Validator:
    """Validates a twin of the module, which gives scores between Lightning's own validations.

    It gives up on a module whose validation does more than watch, and Lightning's results then stand alone.
    """

    def __init__(self, twin: LightningModule, fit: Fit, seed: int = 0) -> None:
        self.twin, self.fit, self.is_usable = twin, fit, True
        self.known, self.key = fit.fixed_values, key_of(torch.tensor(seed))
        self.logs = mute(twin, self.known)
        self.names: list[str] | None = None  # of what it logs, once it has run
        for hook in ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"):
            self.is_usable &= not (is_overridden(hook, twin) or is_overridden(hook, fit.feed.data))

    def scores(self, module: LightningModule, step: int = 0) -> Tensors | None:
        self.known.update(global_step=step, current_epoch=self.fit.cadence.epoch_of(max(0, step - 1)))
        if self.is_usable:
            with self._giving_up_on_errors(), isolate_rng(include_cuda=False):
                return self._validated(module, Draws(self.key, torch.tensor(step), is_validation=True))
        return None

    def may_log(self, name: str) -> bool:
        """Where the twin cannot validate, only the name tells."""
        if self.names is None:
            self.scores(self.twin)
        return "val" in name if self.names is None else name in self.names

    def _validated(self, module: LightningModule, draws: Draws) -> Tensors | None:
        feed, twin = self.fit.feed, self.twin
        set_weights(twin, weights_of(module))
        metrics.set_states(twin, metrics.states_of(module))
        before = Snapshot(twin)
        try:
            batches = validation_batches(feed)
            with draws:
                scores = scoring.validated(
                    twin, self.logs, batches, self.fit.options.get("limit_val_batches")
                )
            self.names = list(scores)
            self.is_usable = not before.differences(before.again())
        finally:
            before.restore()
        return scores if self.is_usable else None

    @contextmanager
    def _giving_up_on_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # if the fault is the user's, Lightning's own validation will show it
            self.is_usable = False


def validation_batches(feed: Feed) -> list[Any]:
    """For the network whose data the feed serves."""
    draw = feed.sampled.rows if feed.sampled else feed.sampler.draw({"seed": torch.tensor(0)})
    return feed.sampler.validation_batches(draw)


def on_device(batch: Any, module: LightningModule) -> Any:
    def moved(tensor: Tensor) -> Tensor:
        return tensor.to(module.device, module.dtype if tensor.is_floating_point() else None)  # type: ignore[arg-type]

    return private.tree_map_only(Tensor, moved, batch)
