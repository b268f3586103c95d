"""Refuses what the template could not train, and overrides that would do nothing."""

from dataclasses import replace
from typing import Any

from lightning import LightningDataModule, LightningModule
from lightning.pytorch.loggers import Logger
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue
from torch import Tensor, nn
from torch.optim import SGD, Optimizer
from torch.optim.lr_scheduler import LRScheduler

from gatelab.baselines import Mean
from gatelab.finite_differences import FiniteDifferences
from gatelab.heads import MLP
from gatelab.objectives import Objective
from gatelab.project import memory
from gatelab.sampling import TaskSampler
from gatelab.schedules import Schedule
from gatelab.splitting import ONE_OR_THE_OTHER
from gatelab.tasks.building import build_task, check_repeatable
from gatelab.tasks.files import TableFile
from gatelab.tasks.gates import Gate
from gatelab.tasks.task import Task
from population_trainer import Population
from population_trainer.core.errors import InputError, refuse
from population_trainer.core.grid.swept import building
from population_trainer.core.tensors import check_size, picked
from population_trainer.experiment.configs import targets
from population_trainer.experiment.runs.folders import key_of
from population_trainer.experiment.runs.job import Config, Job, Setup
from population_trainer.experiment.runs.memory import check_fits

KINDS: dict[str, Any] = {
    "data": (Task, LightningDataModule),
    "module": (LightningModule,),
    "model": (nn.Module,),
    "objective": (Objective,),
    "optimizer": (Optimizer,),
    "schedule": (Schedule, LRScheduler),
    "gradients": (FiniteDifferences,),
    "logger": (Logger,),
}
OF_THE_MODULE = (
    "module",
    "model",
    "objective",
    "optimizer",
    "schedule",
    "gradients",
    "weights",
    "solved_accuracy",
)


def is_of_gates(module: LightningModule, data: LightningDataModule) -> bool:
    """Whether a head with an objective is judged on a task, which the diagnosis and the figures rely on."""
    has_parts = all(hasattr(module, part) for part in ("head", "objective", "judge"))
    return has_parts and isinstance(getattr(data, "sampler", None), TaskSampler)


def can_be_diagnosed(population: Population) -> bool:
    return not population.is_ragged and is_of_gates(population.module(0), population.factory.data_source.data)


def check_kinds(config: Config) -> None:
    for key, kinds in KINDS.items():
        if config.get(key) is not None:
            target = targets.target_of(key, config[key])
            if isinstance(target, type) and not issubclass(target, kinds):
                names = " or ".join(kind.__name__ for kind in kinds)
                raise refuse(f"{key}._target_", config[key]["_target_"], f"name a subclass of {names}.")


def check(setup: Setup) -> dict[str, str]:
    setup.factory.data_source.choose(picked(setup.settings, 0))
    job, data, networks = setup.job, setup.factory.data_source.data, len(setup.settings["seed"])
    try:
        module = setup.first_module()
    except AttributeError as error:
        if error.obj is not data:
            raise
        fix = (
            f"the module needs its `{error.name}`; give it that, or name your own module in module._target_."
        )
        raise refuse("data._target_", job.config["data"]["_target_"], fix) from None
    check_size(networks, sum(parameter.numel() for parameter in module.parameters()), "parameters")
    if not is_of_gates(module, data):
        return _unread_overrides(setup)
    try:
        optimizer = module.optimizer(module.parameters())
    except (ValueError, TypeError) as error:
        typed = " ".join(line for line in job.overrides if key_of(line).startswith("optimizer"))
        raise InputError(f"{typed or 'optimizer'}: {error}") from None
    _check_cycle(setup)
    _check_stopping(job, data)
    sampler: TaskSampler = data.sampler  # type: ignore[attr-defined]
    own_cells = sampler.own_cells("data.number" in setup.settings)
    check_size(networks, own_cells, "data cells")
    has_state = type(optimizer) is not SGD or bool(optimizer.defaults["momentum"])
    check_fits(
        "run", memory.needs_of_run(module, sampler, has_state, networks, own_cells, setup.fit.max_steps)
    )
    # A file is slow to read again, and a resumed run may have outlived it.
    is_kept = job.kept and (job.start or isinstance(sampler.task, TableFile))
    if not is_kept and type(sampler.task) is not Gate and targets.builds(job.config["data"], Task, "data"):
        cfg = job.cfg_as_edited(is_restored=False)
        with building(setup.first_settings | {"seed": job.config["seed"]}):
            check_repeatable(sampler.task, lambda: build_task(cfg.data))
    return _idle_overrides(job, module, sampler, sampler.task)


def _check_cycle(setup: Setup) -> None:
    """OneCycleLR raises when it is stepped past its end."""
    config, updates = setup.job.flat_config, setup.fit.max_steps
    is_cycle = str(config.get("schedule._target_")).endswith("OneCycleLR")
    length = config.get("schedule.total_steps") if config.get("module.interval", "step") == "step" else None
    if is_cycle and isinstance(length, int) and length < updates and setup.fit.has_limit:
        fix = f"the one cycle ends after {length:,} updates; start a new run with a longer one."
        raise refuse("trainer.max_steps", updates, fix)


def _check_stopping(job: Job, data: Any) -> None:
    has_only_baseline = getattr(data, "baseline", None) and data.solved_accuracy is None
    if has_only_baseline and job.config["stop"].get("when_solved"):
        fix = (
            "on a dataset that would stop a network as soon as it beats the baseline, long before its best; "
            "set solved_accuracy, or use callbacks=early_stopping."
        )
        raise refuse("stop.when_solved", True, fix)


def bytes_kept_in_sweep(setup: Setup) -> float:
    """Its config and table, and at the end its results."""
    job, sampler = setup.job, getattr(setup.factory.data_source.data, "sampler", None)
    steps = setup.fit.max_steps if job.config["logger"] else None
    table = sum(part.nbytes for part in job.kept.get("table", {}).values() if isinstance(part, Tensor))
    return table + memory.needs_of_results(sampler, len(setup.settings["seed"]), steps).size


def _unread_overrides(setup: Setup) -> dict[str, str]:
    """A module of the user's own may leave the stock parts unbuilt, and then their keys do nothing."""
    job, unread = setup.job, {}
    is_model = "model" in job.config and targets.builds(job.config["model"], LightningModule, "model")
    home = "model" if is_model else "module"
    for key in (key for key in map(key_of, job.overrides) if key.split(".")[0] in OF_THE_MODULE):
        leaf = f"{key}._target_" if key in job.choices else key
        if leaf not in job.flat_config or job.readers_of(leaf):
            continue
        cfg = job.cfg_as_edited()
        OmegaConf.update(cfg, leaf, "???", merge=False)
        try:
            replace(setup.factory, make_module=job.project.builders(cfg)[0], keywords=[]).build(
                setup.first_settings
            )
            unread[key] = (
                f"nothing reads this for your module; set a key under {home}, or use ${{{key}}} there."
            )
        except MissingMandatoryValue:
            pass
    return unread


def _idle_overrides(job: Job, module: Any, data: TaskSampler, task: Task) -> dict[str, str]:
    """The typed keys that have no effect, each with the reason."""
    flat, typed = job.flat_config, set(map(key_of, job.overrides))
    reshaping = [
        key for key in ("model.width", "model.depth") if key not in typed and flat.get(key) is not None
    ]
    rules = [
        (
            ("model.width", "model.activation", "model.dropout"),
            isinstance(module.head, MLP) and len(module.head.layers) == 1,
            "there is no hidden layer; set model.depth too.",
        ),
        (
            ("model.bias_init",),
            flat.get("model.bias") is False,
            "model.bias is false, so there are no biases.",
        ),
        (
            ("model.init", "model.bias_init", "model.init_scale"),
            isinstance(job.config["weights"], list | str),
            "the weights are given; set weights=null.",
        ),
        (
            ("model",),
            flat.get("experiment") and reshaping,
            f"the experiment reshapes any model; add {' '.join(f'{key}=null' for key in reshaping)}.",
        ),
        (
            ("trainer.gradient_clip_algorithm",),
            not flat.get("trainer.gradient_clip_val"),
            "nothing is clipped; set trainer.gradient_clip_val too.",
        ),
        (
            ("objective.tolerance",),
            isinstance(getattr(module, "baseline", None), Mean),
            "a dataset is judged by R²; add solved_accuracy=0.9 to judge by the rows within this tolerance.",
        ),
        (
            ("data.weight_penalty",),
            not (task.table and task.table.is_measured),
            "only a dataset from a file is trained with this penalty; use optimizer.weight_decay.",
        ),
        (("data.val_size",), data.split.folds and flat.get("data.val_size"), ONE_OR_THE_OTHER),
        (
            ("data.seed",),
            not (data.samples or data.is_noisy or data.is_split or task.is_random),
            "nothing is sampled or split; use seed= to change the network or the batch order.",
        ),
    ]
    idle = {key: reason for keys, applies, reason in rules if applies for key in keys}
    return {key: reason for key, reason in idle.items() if key in typed and flat.get(key) not in (None, [])}
