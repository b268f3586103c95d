"""Refuses bad values, and overrides that would do nothing, before any training."""

from dataclasses import replace

from lightning.pytorch.loggers import Logger
from torch import Tensor
from torch.optim import SGD, Optimizer

from gatelab import engine, specs
from gatelab.cli import memory
from gatelab.cli.job import Job
from gatelab.data import GateDataModule
from gatelab.engine.harness import quiet_lightning
from gatelab.errors import InputError, flag, one_of, refuse, whole_number
from gatelab.heads import MLP
from gatelab.module import GateModule
from gatelab.population import check_size
from gatelab.results.folders import key_of
from gatelab.tasks.files import TableFile
from gatelab.tasks.seeding import check_repeatable
from gatelab.tasks.task import Task

METRICS = "rate", "rate_low", "median_loss", "median_accuracy", "median_steps_to_solve"


def check(*jobs: Job) -> None:
    """In a sweep it is enough that an override matters to one of the jobs."""
    idle, kept = [], 0.0
    for job in jobs:
        idle.append(_check_one(job))
        if len(jobs) > 1:
            kept += _kept_for_sweep(job)
            what = f"the results of the first {len(idle):,} of its {len(jobs):,} jobs"
            memory.check_fits("sweep", [memory.Need(kept, what, "lower replicas, or split the sweep")])
    for key, reason in idle[0].items():
        if all(key in reasons for reasons in idle):
            raise refuse(key, jobs[0].flat_config[key], reason)


def _check_one(job: Job) -> dict[str, str]:
    config, networks = job.config, len(job.settings["seed"])
    one_of("engine", config["engine"], engine.ENGINES)
    flag("figures", config["figures"])
    whole_number("replica", config["replica"], 0, networks - 1)
    module, data = job.recipe.build_module({"seed": 0}), job.recipe.build_data()
    parts = ["val"] * (data.listed and data.val_rows > 0) + ["train"] * data.is_split
    by_part = [f"median_{part}_{score}" for part in parts for score in ("loss", "accuracy")]
    one_of("optimized_metric", config["optimized_metric"], [*METRICS, *by_part])
    try:
        optimizer = module.optimizer(module.parameters())
    except (ValueError, TypeError) as error:
        options = (
            " ".join(line for line in job.overrides if key_of(line).startswith("optimizer")) or "optimizer"
        )
        raise InputError(f"{options}: {error}") from None
    _check_sizes(job, module, data, optimizer)
    for key in ("min_steps", "min_epochs"):
        if config["trainer"].get(key) and job.recipe.can_stop:
            raise refuse(
                f"trainer.{key}", config["trainer"][key], "it would overrule stop.*; use one or the other."
            )
    if config["logger"]:
        specs.arguments_of("logger", config["logger"], specs.target_of("logger", config["logger"], Logger))
    with quiet_lightning():
        processes = job.harness(None).trainer([]).world_size
    if processes > 1 and job.is_in_sweep:
        fix = "each process would start the whole sweep again; use one device, and a launcher for more."
        raise refuse("trainer.devices", config["trainer"]["devices"], fix)
    return _idle_overrides(job, module, data, _checked_task(job))


def _checked_task(job: Job) -> Task:
    """As its own class builds it, where the recipe may have kept only its table."""

    def built() -> Task:
        return replace(job.recipe, table=None).task

    if job.recipe.table and (job.start or specs.target_of("data", job.recipe.data, Task) is TableFile):
        return job.recipe.task  # a file is slow to read again, and a resumed run may have outlived it
    task = built() if job.recipe.table else job.recipe.task
    check_repeatable(task, built)
    return task


def _check_sizes(job: Job, module: GateModule, data: GateDataModule, optimizer: Optimizer) -> None:
    networks, own_cells = len(job.settings["seed"]), data.own_cells("data.number" in job.settings)
    check_size(networks, sum(parameter.numel() for parameter in module.parameters()), "parameters")
    check_size(networks, own_cells, "data cells")
    has_state = type(optimizer) is not SGD or bool(optimizer.defaults["momentum"])
    steps = job.harness(None).max_steps
    memory.check_fits("run", memory.needs_of_run(module, data, has_state, networks, own_cells, steps))


def _kept_for_sweep(job: Job) -> float:
    """The bytes that a sweep holds for one job: its config and table, and at the end its results."""
    steps = job.harness(None).max_steps if job.config["logger"] else None
    results = memory.needs_of_results(job.recipe.build_data(), len(job.settings["seed"]), steps)
    table = sum(part.nbytes for part in (job.recipe.table or {}).values() if isinstance(part, Tensor))
    vars(job.recipe).pop("task", None)  # it is cached with its listed table, which every job would keep
    return memory.JOB + table + results.size


def _idle_overrides(job: Job, module: GateModule, data: GateDataModule, task: Task) -> dict[str, str]:
    """The typed keys that have no effect, each with the reason."""
    flat, typed = job.flat_config, set(map(key_of, job.overrides))
    reshaping = [
        key for key in ("model.width", "model.depth") if key not in typed and flat.get(key) is not None
    ]
    rules = [
        (
            ("model.width", "model.activation"),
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
            isinstance(job.config["weights"], list),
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
            ("data.seed",),
            not (data.samples or data.noise or data.is_split or task.is_random),
            "nothing is sampled or split; use seed= to change the network or the batch order.",
        ),
    ]
    idle = {key: reason for keys, applies, reason in rules if applies for key in keys}
    return {key: reason for key, reason in idle.items() if key in typed and flat.get(key) not in (None, [])}
