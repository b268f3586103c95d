"""The command and the config of one setting. A folder's own describe all the settings folded into it."""

import re
import shlex
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from population_trainer.experiment.runs import provenance
from population_trainer.experiment.runs.folders import Manifest, key_of, pinned

SEEDING = "seed", "replicas", "replica"


def _own_values(run: Manifest, row: dict[Any, Any]) -> dict[str, Any]:
    return {key: row[key] for key in run.keys if key in row}


@cache
def _program_and_flags(command: str) -> list[str]:
    """All but the overrides. A search's jobs have the command of the whole search."""
    first, *rest = shlex.split(command)
    program = [first, rest.pop(0)] if first == "python" else [first]
    flags = [word for word in rest if re.match(r"--config-|[+~]*hydra[./]", word)]
    return program + [flag for flag in flags if not re.match(provenance.NOT_OF_THE_JOB, flag)]


def without_seeds(run: Manifest, row: dict[Any, Any]) -> str:
    """For the setting of this row of the results. It trains one network once `seed=N` is added."""
    overrides = [line for line in pinned(run.overrides, _own_values(run, row)) if key_of(line) not in SEEDING]
    if run.config.get("experiment"):  # which can be a sweep, or have replicas of its own
        overrides += ["hydra.mode=RUN", "replicas=1"]
    return " ".join(map(provenance.quoted, [*_program_and_flags(run.command), *overrides]))


def job_of(folder: str) -> str:
    """The folder of a job, from its own or that of one of its parts."""
    return re.sub(r"/networks_\d+-\d+$", "", folder)


def with_seeds(command: str, seeds: Sequence[int], folders: Iterable[str]) -> str:
    """`command` is from `without_seeds`, and `folders` are those in which the seeds were trained."""
    seeds = sorted(set(seeds))
    if len(seeds) == 1:
        return f"{command} seed={seeds[0]}"
    is_range = seeds[-1] - seeds[0] == len(seeds) - 1
    # Seeds may have had a job each because something reads the seed, which replicas would not follow.
    if is_range and len(set(map(job_of, set(folders)))) == 1:
        return f"{command.removesuffix(' replicas=1')} seed={seeds[0]} replicas={len(seeds)}"
    listed = f"range({seeds[0]},{seeds[-1] + 1})" if is_range else ",".join(map(str, seeds))
    return f"{command.replace(' hydra.mode=RUN', '')} {provenance.quoted(f'seed={listed}')} -m"


def config_of(run: Manifest, row: dict[Any, Any], seeds: Sequence[int]) -> dict[str, Any]:
    config: dict[str, Any] = run.config | {"seed": min(seeds), "replicas": len(set(seeds))}
    for key, value in _own_values(run, row).items():
        whole, _, place = key.rpartition(".")
        if isinstance(config.get(whole), list):  # as in optimizer.betas.0
            config[whole] = [value if str(k) == place else item for k, item in enumerate(config[whole])]
        else:
            config[key] = value
    return config
