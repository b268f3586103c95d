"""The command and the config of one setting. A folder's own describe all the settings folded into it."""

import shlex
from collections.abc import Sequence
from functools import cache
from typing import Any

from population_trainer.runs.folders import Manifest, key_of

SEEDING = "seed", "replicas", "replica", "hydra.mode"
_words_of = cache(shlex.split)


def _own_values(run: Manifest, row: dict[Any, Any]) -> dict[str, Any]:
    return {key: row[key] for key in run.keys if key in row}


def without_seeds(run: Manifest, row: dict[Any, Any]) -> str:
    """For the setting of this row of the results. It trains one network once `seed=N` is added."""
    values = _own_values(run, row)
    words = [
        f"{word.partition('=')[0]}={values[key_of(word)]}" if key_of(word) in values else word
        for word in _words_of(run.command)
        if word != "-m" and key_of(word) not in SEEDING
    ]
    # An experiment can have replicas of its own, or be a sweep.
    return shlex.join(words + ["hydra.mode=RUN", "replicas=1"] * bool(run.config.get("experiment")))


def with_seeds(command: str, run: Manifest, seeds: Sequence[int]) -> str:
    """`command` is from `without_seeds`."""
    seeds = sorted(set(seeds))
    if len(seeds) == 1:
        return f"{command} seed={seeds[0]}"
    is_range = seeds[-1] - seeds[0] == len(seeds) - 1
    if is_range and not run.seed_followers:
        return f"{command.removesuffix(' replicas=1')} seed={seeds[0]} replicas={len(seeds)}"
    listed = f"'seed=range({seeds[0]},{seeds[-1] + 1})'" if is_range else f"seed={','.join(map(str, seeds))}"
    return f"{command.replace(' hydra.mode=RUN', '')} {listed} -m"


def config_of(run: Manifest, row: dict[Any, Any], seeds: Sequence[int]) -> dict[str, Any]:
    config: dict[str, Any] = run.config | {"seed": min(seeds), "replicas": len(set(seeds))}
    for key, value in _own_values(run, row).items():
        whole, _, place = key.rpartition(".")
        if isinstance(config.get(whole), list):  # as in optimizer.betas.0
            config[whole] = [value if str(k) == place else item for k, item in enumerate(config[whole])]
        else:
            config[key] = value
    return config
