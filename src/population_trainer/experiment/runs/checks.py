"""Refuses what could not be trained, and overrides that would do nothing, before any training."""

from lightning.pytorch.utilities.seed import isolate_rng

from population_trainer.core import scoring, starting
from population_trainer.core.errors import flag, refuse, whole_number
from population_trainer.core.loop.trainers import quiet_lightning
from population_trainer.core.statistics import objective
from population_trainer.core.tensors import picked
from population_trainer.engines.eager.aside import validated_aside
from population_trainer.engines.eager.scores import on_device
from population_trainer.experiment import loggers
from population_trainer.experiment.runs.job import Job, Setup


def check(setup: Setup) -> None:
    refuse_idle(setup.job, [check_one(setup)])


def refuse_idle(first: Job, idle: list[dict[str, str]]) -> None:
    """In a sweep it is enough that an override matters to one of the jobs."""
    for key, reason in idle[0].items():
        if all(key in reasons for reasons in idle):
            raise refuse(key, first.flat_config[key], reason)


def check_one(setup: Setup, at_once: int | None = None) -> dict[str, str]:
    """Gives the typed keys that have no effect, each with the reason. `at_once` networks must fit."""
    job, fit, config = setup.job, setup.fit, setup.job.config
    flag("figures", config["figures"])
    whole_number("replica", config["replica"], 0, len(setup.settings["seed"]) - 1)
    if job.start:
        starting.check_not_past_the_end(job.start, fit)
    if config["logger"]:
        loggers.check(config["logger"])
    with quiet_lightning():
        processes = fit.trainer([], is_first=False).world_size
    if processes > 1 and job.is_in_sweep:
        fix = "each process would start the whole sweep again; use one device, and a launcher for more."
        raise refuse("trainer.devices", config["trainer"]["devices"], fix)
    idle = job.project.check(setup.of(slice(at_once)))
    if config["optimized_metric"] != objective.DEFAULT or config.get("optimized_direction"):
        objective.check(config, _score_names(setup))
    return idle


def _score_names(setup: Setup) -> list[str] | None:
    """Those that are known before training, or None if validation needs a fit that has begun."""
    data_source, module, names = setup.factory.data_source, setup.first_module(), None
    data_source.serve(picked(setup.settings, 0))
    if scoring.has_judge(module):
        with isolate_rng(include_cuda=False):
            draw = on_device(data_source.judged(module), module)
            names = list(scoring.judged(module, draw.parts["table"]))
            is_split = data_source.sampled is not None and data_source.sampled.sampler.is_split
            parts = list(scoring.part_scores(module, draw)) if is_split else []
    try:
        with isolate_rng(include_cuda=False), quiet_lightning():
            logged = validated_aside(
                module, setup.fit.trainer([], is_first=False), data_source, seed=0, epoch=0
            )
    except Exception:  # if the fault is the user's, training will show it
        return None
    return [*([*names, *parts] if names else []), *scoring.as_scores(logged, names)]
