"""Refuses bad values, and overrides that would do nothing, before any training."""

from dataclasses import replace

from lightning.pytorch.loggers import Logger

from gatelab import engine, specs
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
MAX_ACTIVATIONS = 200_000_000  # rows times units, in one pass of one network


def check(*jobs: Job) -> None:
    """In a sweep it is enough that an override matters to one of the jobs."""
    idle = [_check_one(job) for job in jobs]
    for key, reason in idle[0].items():
        if all(key in reasons for reasons in idle):
            raise refuse(key, jobs[0].flat_config[key], reason)


def _check_one(job: Job) -> dict[str, str]:
    config, networks = job.config, len(job.settings["seed"])
    one_of("engine", config["engine"], engine.ENGINES)
    flag("figures", config["figures"])
    whole_number("replica", config["replica"], 0, networks - 1)
    module, data = job.recipe.build_module({"seed": 0}), job.recipe.build_data()
    _check_sizes(module, data, networks)
    parts = ["val"] * (data.listed and data.val_rows > 0) + ["train"] * data.is_split
    by_part = [f"median_{part}_{score}" for part in parts for score in ("loss", "accuracy")]
    one_of("optimized_metric", config["optimized_metric"], [*METRICS, *by_part])
    try:
        module.optimizer(module.parameters())
    except (ValueError, TypeError) as error:
        options = (
            " ".join(line for line in job.overrides if key_of(line).startswith("optimizer")) or "optimizer"
        )
        raise InputError(f"{options}: {error}") from None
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


def _check_sizes(module: GateModule, data: GateDataModule, networks: int) -> None:
    check_size(networks, sum(parameter.numel() for parameter in module.parameters()), "parameters")
    units = sum(p.shape[:-1].numel() for p in module.parameters() if p.dim() > 1)
    rows = max(
        data.rows if data.listed else data.val_rows, data.test_rows, data.samples or 0, data.batch_size or 0
    )
    if rows * units > MAX_ACTIVATIONS:
        raise InputError(
            f"data: {rows:,} rows through {units:,} units are over the limit of {MAX_ACTIVATIONS:,} values; "
            "use a narrower model or fewer rows, or over 20 bits, where a sample stands in for the table."
        )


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
