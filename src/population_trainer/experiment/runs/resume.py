"""Makes a job continue a checkpoint: its config is the saved one, plus what was typed this time."""

import copy
from typing import Any

from population_trainer.core import checkpoint
from population_trainer.core.errors import refuse
from population_trainer.core.loop.limits import NO_LIMIT, limit_of
from population_trainer.experiment.configs import run_length, targets
from population_trainer.experiment.configs.keys import RUN_KEYS, leaves
from population_trainer.experiment.configs.run_length import EPOCHS, STEPS
from population_trainer.experiment.runs import trust
from population_trainer.experiment.runs.folders import key_of
from population_trainer.experiment.runs.job import Job
from population_trainer.experiment.runs.opening import open_checkpoint

FIXED = "seed", "replicas", "stop", "judge_every", "trainer.precision"  # and all that is not in `RUN_KEYS`
SAME_RUN = "max_steps", "max_epochs", "precision", "gradient_clip_val", "gradient_clip_algorithm"


def resumed(job: Job) -> Job:
    typed = [key_of(override) for override in job.overrides]
    file = checkpoint.find(job.config["ckpt_path"])
    named = {key: name for key, name in targets.targets_in(job.config).items() if key in typed}
    population = open_checkpoint(job.project, file, named)
    saved = population.notes
    config = copy.deepcopy(saved["config"])
    old, new = dict(leaves(config)), dict(leaves(job.config))
    if "experiment" in typed and job.choices.get("experiment") != saved["choices"].get("experiment"):
        raise refuse(
            "experiment", job.choices.get("experiment"), "the checkpoint is of another one; leave this out."
        )
    for key in typed:
        if key in job.choices and job.choices[key] == saved["choices"].get(key):
            continue
        is_part = (top := key.split(".")[0]) not in (*RUN_KEYS, "experiment", "optimized_direction")
        if is_part or top in FIXED or key in FIXED:
            names = [name for name in new if f"{name}.".startswith(f"{key}.")]
            if key in job.choices or any(new[name] != old.get(name) for name in names):
                before = saved["choices"].get(key, old.get(key))
                fix = (
                    f"the checkpoint was trained with {before}; leave this out to resume, or drop ckpt_path."
                )
                raise refuse(key, job.choices.get(key, new.get(key)), fix)
        elif key == "trainer":  # another device, for the same run
            kept = [name for name in SAME_RUN if name in config[key] and f"trainer.{name}" not in typed]
            config[key] = job.config[key] | {name: config[key][name] for name in kept}
        elif key != "experiment":
            _copy_key(key, job.config, config)
    replaced = _drop_untyped_limit(config, typed)
    choices = saved["choices"] | {group: option for group, option in job.choices.items() if group in typed}
    kept_overrides = [override for override in saved["overrides"] if key_of(override) not in typed + replaced]
    overrides = kept_overrides + [
        line if key_of(line) in named else line.removeprefix("++")
        for line in job.overrides
        if key_of(line) != "ckpt_path"
    ]
    own = [
        *named.values(),
        *(name for key, name in targets.targets_in(config).items() if key.split(".")[0] in typed),
    ]
    trust.check_config(job.project, config, file, own)
    trust.check_targets(choices, file)
    flags = list({key_of(flag): flag for flag in [*saved.get("flags", []), *job.flags]}.values())
    stored = {name: saved[name] for name in ("folded", "drawn", "kept", "span", "links") if name in saved}
    return Job(job.project, config, choices, overrides, flags=flags, start=population, **stored)


def _drop_untyped_limit(config: dict[str, Any], typed: list[str]) -> list[str]:
    """A limit typed now says how far to go, so the other must not cut it short. Gives the keys it drops."""
    dropped = [key for key in (STEPS, EPOCHS) if key not in typed]
    if len(dropped) != 1:
        return []
    trainer = config["trainer"]
    if dropped == [STEPS]:
        if trainer.get("max_epochs") is None:
            return []
        trainer["max_steps"] = NO_LIMIT
    elif limit_of(trainer, "max_steps") is None:  # "no limit on the steps" leaves it to the epochs
        dropped = []
    else:
        trainer.pop("max_epochs", None)
    run_length.settle(config, typed)
    return dropped


def _copy_key(key: str, source: dict[str, Any], target: dict[str, Any]) -> None:
    name, _, rest = key.partition(".")
    if name not in source:
        target.pop(name, None)
    elif rest and isinstance(target.get(name), dict):
        _copy_key(rest, source[name], target[name])
    else:
        target[name] = source[name]
