"""Names for the folders and logs of runs and sweeps."""

import re
import secrets
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from omegaconf import DictConfig, OmegaConf

from population_trainer.core.errors import refuse

LONGEST_NAME = 80
FIRST_NAMED = "experiment", "model", "data"
UNNAMED = "figures", "logger"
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
    """The time, the overrides, and a random tail so that runs started together get different folders.

    A sweep's name has no overrides, since TensorBoard puts it in front of each of its settings.
    """
    pairs = [line.lstrip("+~").partition("=")[::2] for line in overrides if kind != "sweep"]
    pairs = [(key, value) for key, value in pairs if key.split(".")[0] not in UNNAMED]
    words = [_word(*pair) for pair in sorted(pairs, key=lambda pair: pair[0] not in FIRST_NAMED)]
    if (checkpoint := dict(pairs).get("ckpt_path", "null")) != "null":  # a resumed run keeps its name
        words = [*_words_of_run(checkpoint), "resumed"]
    kept: list[str] = []
    for word in words:  # whole or not at all, since a number that is cut short is another number
        kept += [word] if len("_".join([*kept, word])) <= LONGEST_NAME else []
    kept += ["etc"] * (len(kept) < len(words))
    tail = secrets.token_hex(2 if kind == "sweep" else 3)
    return "_".join(filter(None, [f"{datetime.now():%y%m%d-%H%M%S}", kind, *kept, tail]))


def _word(key: str, value: str) -> str:
    value = re.split(r"[/\\]", value)[-1] if key.endswith("path") else value
    return _plain(f"{key.split('.')[-1]}-{value}")


def _words_of_run(checkpoint: str) -> list[str]:
    """The name of the folder that a checkpoint is in, without its time and its tail."""
    folder = re.sub(r"([/\\]checkpoints)?([/\\][^/\\]*\.ckpt)?[/\\]*$", "", checkpoint.strip("'\""), count=1)
    name = re.sub(r"^\d{6}-\d{6}(.*?)(_resumed)?_[0-9a-f]{6}$", r"\1", re.split(r"[/\\]", folder)[-1])
    return list(filter(None, _plain(name).strip(".").split("_")))


def _plain(word: str) -> str:
    return re.sub(r"[^\w.]+", "-", word, flags=re.ASCII).strip("-")


def resolve_run_name(kind: str = "", *, _root_: DictConfig) -> str:
    overrides: Any = OmegaConf.to_container(_root_.hydra.overrides.task)  # as typed, so not resolved
    # Hydra copies this cache to the jobs of a sweep, which must all see one name.
    return OmegaConf.get_cache(_root_)["run_name"].setdefault(kind, run_name(overrides, kind))
