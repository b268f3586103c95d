"""Where a network's fit stands between two updates, and how another fit goes on from exactly there.

Lightning saves and restores the module, the optimisers, the callbacks and the data module. Its own restart
within an epoch serves that epoch's first batches again and skips a scheduler's step, so the loop's place,
the loader's and the random generators' are restored here.
"""

import copy
import io
import re
from dataclasses import dataclass, field
from typing import Any

import lightning
import torch
from lightning import Trainer
from torch import Tensor

from population_trainer.core import lightning_internals, metrics, torch_internals
from population_trainer.core.checkpoint import check_loadable
from population_trainer.core.errors import InputError
from population_trainer.core.fit import Fit
from population_trainer.core.loop import handover, limits
from population_trainer.core.loop.generators import Generators
from population_trainer.core.population import Population
from population_trainer.core.state import saving
from population_trainer.core.tensors import Tensors, picked, set_weights, weights_of
from population_trainer.engines.eager.scores import Scores

HPARAMS = "hparams|hyper_parameters"  # in a checkpoint's keys. They may be any object, and are built again.


@dataclass
class ResumePoint:
    """All its fields are plain containers and tensors, as a population's checkpoint needs."""

    checkpoint: dict[str, Any]  # Lightning's
    step: int
    batches: int  # in the whole fit
    epoch: int
    batches_in_epoch: int | None  # None between two epochs
    attributes: saving.Changes
    metrics: Tensors
    unsaved_weights: Tensors = field(default_factory=dict)  # buffers that are not in a `state_dict`
    gradients: Tensors = field(default_factory=dict)  # that a module with manual optimisation has kept
    logged: Tensors = field(default_factory=dict)  # what callbacks and schedulers monitor
    loaders: list[Any] = field(default_factory=list)  # the states of those that have `state_dict`
    #: Their states "now", and as they were for the epoch's "iterator" and for its "first batch".
    generators: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_fit(cls, trainer: Trainer, attributes: saving.Changes, generators: Generators) -> "ResumePoint":
        module, checkpoint = trainer.lightning_module, lightning_internals.dumped_checkpoint(trainer)
        loop = checkpoint.pop("loops")["fit_loop"]["state_dict"]
        saved_names = module.state_dict().keys()
        stepped_by_hand = [] if module.automatic_optimization else module.named_parameters()
        states = generators.remembered | {"now": generators.states()}
        return cls(
            checkpoint=copied({key: part for key, part in checkpoint.items() if not re.search(HPARAMS, key)}),
            **lightning_internals.place_in_loop(trainer),
            attributes=attributes,
            metrics=copied(metrics.states_of(module)),
            unsaved_weights=copied({n: t for n, t in module.named_buffers() if n not in saved_names}),
            gradients=copied({name: p.grad for name, p in stepped_by_hand if p.grad is not None}),
            logged=copied(lightning_internals.monitored(trainer)),
            loaders=copied(loop.get("combined_loader", [])),
            generators={moment: saving.encoded(state) for moment, state in states.items()},
        )

    def check_loadable(self) -> None:
        torch.save(vars(self), file := io.BytesIO())
        file.seek(0)
        check_loadable(file)

    @classmethod
    def of_row(cls, population: Population, replica: int, fit: Fit) -> "ResumePoint":
        """For a network that a fast engine has trained, or that was saved in an earlier format."""
        extras, step = population.extras.get(replica, {}), int(population.progress["steps"][replica])
        checkpoint = extras.get("module", {}) | {
            "pytorch-lightning_version": lightning.__version__,
            "state_dict": (module := population.trainable(replica)).state_dict(),
            "callbacks": extras.get("callbacks", {}),
            "optimizer_states": extras.get("optimizers", []),
            "lr_schedulers": extras.get("schedulers", []),
        }
        batches = extras.get("batches", fit.cadence.batches_before(step))
        epoch, done = divmod(batches, limits.batches_allowed(fit.options, fit.data_source.batches_per_epoch))
        return cls(
            checkpoint,
            step,
            batches,
            epoch,
            batches_in_epoch=done if done or extras.get("at_batch_start") else None,
            attributes=extras.get("attributes", {}),
            metrics=picked(population.metrics, replica),
            unsaved_weights=weights_of(module),
        )


class Resumption:
    """Lightning calls the hooks that start a fit and an epoch again, so the state is restored after those."""

    def __init__(self, scores: Scores) -> None:
        population, replica, fit, trainer = scores.population, scores.replica, scores.fit, scores.trainer
        self.fit, self.trainer, self.generators = fit, trainer, scores.generators
        self.extras = population.extras.get(replica, {})
        if "turns" in self.extras:
            raise InputError(
                "ckpt_path: a fast engine holds this run's state in a form that eager cannot take over; "
                "resume it with engine=auto and its earlier options."
            )
        saved = self.extras.get("resume")
        self.point = ResumePoint(**saved) if saved else ResumePoint.of_row(population, replica, fit)
        self.slots = picked(population.optimizer, replica)
        lightning_internals.seek(trainer, self.point.step, self.point.batches, self._epoch_of_loaders())
        vars(trainer.strategy).update(load_checkpoint=lambda *_, **__: copy.deepcopy(self.point.checkpoint))
        trainer.num_sanity_val_steps = 0

    def _epoch_of_loaders(self) -> int:
        """The one in which Lightning last asked for them, which may decide what they serve."""
        latest = self.point.epoch - (self.point.batches_in_epoch is None)
        every = self.fit.options.get("reload_dataloaders_every_n_epochs")
        return latest - latest % every if every else 0

    def after_train_start(self) -> None:
        point, trainer = self.point, self.trainer
        lightning_internals.load_loader_states(trainer, point.loaders)
        lightning_internals.seek(trainer, point.step, point.batches, point.epoch)
        if not point.checkpoint["optimizer_states"]:
            handover.set_schedule(trainer, point.step, self.fit.cadence)
        self._restore()

    def after_epoch_start(self) -> None:
        if self.extras.get("needs_eager") and "resume" not in self.extras:
            raise InputError("ckpt_path: at its last update the module could not be saved; start a new run.")
        point, fetcher = self.point, lightning_internals.train_fetcher(self.trainer)
        if point.batches_in_epoch is None:
            return
        if point.loaders:
            fetcher.fetched += point.batches_in_epoch
        else:
            self._set("iterator")
            iter(fetcher)
            self._set("first batch")
            for _ in range(point.batches_in_epoch):
                next(fetcher)
        lightning_internals.start_epoch_at(self.trainer, point.batches_in_epoch)
        self._restore()

    def _restore(self) -> None:
        point, trainer, module = self.point, self.trainer, self.trainer.lightning_module
        set_weights(module, weights_of(module) | point.unsaved_weights)
        lightning_internals.restore_checkpoint(trainer, copy.deepcopy(point.checkpoint))
        saving.apply(point.attributes, module)
        metrics.set_states(module, point.metrics)
        for name, gradient in point.gradients.items():
            module.get_parameter(name).grad = gradient.to(module.device, copy=True)
        if not point.checkpoint["optimizer_states"]:
            handover.set_slots(module, trainer.optimizers[0], self.slots)
            # A fast engine has these if it stood in for ReduceLROnPlateau.
            for place, rate in enumerate(self.extras.get("rates", ())):
                trainer.optimizers[0].param_groups[place]["lr"] = rate
        lightning_internals.monitored(trainer).update(point.logged)
        if self.fit.data_source.sampled:
            self.fit.data_source.sampled.step = point.batches
        self._set("now")

    def _set(self, moment: str) -> None:
        if moment in self.point.generators:
            self.generators.set(saving.decoded(self.point.generators[moment]))
            self.generators.remember(moment)


def copied(state: Any) -> Any:
    def copy_of(value: Any) -> Any:
        return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else copy.deepcopy(value)

    return torch_internals.tree_map(copy_of, state)
