"""From a config to trained networks. Every run, sweep and `gatelab.train` goes through this file."""

from functools import partial
from typing import Any

from lightning import LightningDataModule, LightningModule
from omegaconf import DictConfig

from gatelab.data import GateDataModule
from gatelab.heads.given import set_given_weights
from gatelab.module import GateModule
from gatelab.tasks.building import build_task, sampling_of
from gatelab.tasks.task import Task
from population_trainer import Population, PopulationTrainer
from population_trainer.core.data.variants import for_each_swept_value
from population_trainer.experiment.configs.targets import builds, instantiate


@for_each_swept_value
def build_data(cfg: DictConfig) -> LightningDataModule:
    """`data` names either a task to sample rows from, or a LightningDataModule of your own."""
    if builds(cfg.data, Task):
        task, solved_accuracy = build_task(cfg.data), cfg.get("solved_accuracy")
        return GateDataModule(task, **sampling_of(cfg.data), solved_accuracy=solved_accuracy)
    return instantiate(cfg.data)


def build_module(cfg: DictConfig, data: Any) -> LightningModule:
    """Called for each network, under its seed and with its own values in `cfg`."""
    if not builds(cfg.module, GateModule):  # a module of your own takes its arguments from `module`
        return instantiate(cfg.module)
    if builds(cfg.model, LightningModule, having="training_step"):  # or from `model`, as in other templates
        return instantiate(cfg.model)
    objective = instantiate(cfg.objective, classes=data.classes, scale=getattr(data, "target_scale", 1.0))
    head = instantiate(cfg.model, data.inputs, data.outputs * objective.units, seed=cfg.seed)
    if not isinstance(cfg.weights, str | None):
        set_given_weights(head, cfg.weights)
    if getattr(data, "is_standardised", False):
        data.standardise(head, cfg.seed)
    optimizer = instantiate(cfg.optimizer, _partial_=True)
    schedule, gradients = instantiate(cfg.schedule), instantiate(cfg.gradients)
    module = instantiate(cfg.module, head, objective, optimizer, schedule, gradients)
    if (accuracy := getattr(data, "solved_accuracy", None)) is not None:
        module.solved_accuracy = accuracy
    if getattr(data, "is_measured", False):
        module.baseline, module.weight_penalty = data.baseline, data.weight_penalty
    return module


def train(cfg: DictConfig) -> Population:
    data = build_data(cfg)
    trainer = PopulationTrainer(
        replicas=cfg.replicas,
        seed=cfg.seed,
        engine=cfg.engine,
        stop=cfg.stop,
        judge_every=cfg.judge_every,
        checkpoint_every=cfg.checkpoint_every,
        logger=instantiate(cfg.logger),
        callbacks=instantiate(cfg.callbacks),
        **instantiate(cfg.trainer),
    )
    earlier_run = cfg.weights if isinstance(cfg.weights, str) else None
    return trainer.fit(partial(build_module, cfg, data), datamodule=data, weights=earlier_run)
