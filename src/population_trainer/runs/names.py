"""Names for the folders and logs of runs and sweeps."""

import re
import secrets
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from omegaconf import DictConfig, OmegaConf

from population_trainer.errors import refuse

LONGEST_NAME = 60
LONGEST_JOB_NAME = 200  # in bytes, of which a file's name has at most 255


def check_job_name(config: DictConfig) -> None:
    name = str(config.hydra.job.name)
    if re.search(r"[/\\]", name) or len(name.encode()) > LONGEST_JOB_NAME:
        fix = (
            f"it names the log file, so use at most {LONGEST_JOB_NAME} bytes and no slash; "
            "hydra.run.dir and hydra.sweep.dir choose the folder."
        )
        raise refuse("hydra.job.name", name, fix)


def run_name(overrides: Iterable[str], kind: str = "") -> str:
    """The time, the overrides, and a random tail so that runs started together get different folders."""
    words = []
    for key, _, value in (line.partition("=") for line in overrides):
        is_swept = kind == "sweep" and re.search(r"^[^\[]*[,(]", value)
        word = "resumed" if key == "ckpt_path" else key.split(".")[-1] + ("" if is_swept else f"-{value}")
        words.append(re.sub(r"[^\w.]+", "-", word, flags=re.ASCII).strip("-"))
    label = "_".join(words)[:LONGEST_NAME].strip("-_")
    return "_".join(filter(None, [f"{datetime.now():%Y-%m-%d_%H-%M-%S}", kind, label, secrets.token_hex(3)]))


def resolve_run_name(kind: str = "", *, _root_: DictConfig) -> str:
    overrides: Any = OmegaConf.to_container(_root_.hydra.overrides.task)  # as typed, so not resolved
    # Hydra copies this cache to the jobs of a sweep, which must all see one name.
    return OmegaConf.get_cache(_root_)["run_name"].setdefault(kind, run_name(overrides, kind))
