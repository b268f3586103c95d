"""The one checkpoint format: a population and its run's config, in plain containers."""

import pickle
import struct
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from gatelab.atomic import replacing
from gatelab.errors import refuse
from gatelab.history import History
from gatelab.module import GateModule
from gatelab.population import Population
from gatelab.recipe import Recipe

FORMAT_VERSION = 1


def contents(population: Population, config: dict[str, Any]) -> dict[str, Any]:
    plain = _fields(population) | {
        "recipe": _fields(population.recipe),
        "history": _fields(population.history),
    }
    return {"format_version": FORMAT_VERSION, "population": plain, "config": config}


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def save(path: Path, population: Population, config: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save(contents(population, config), file)
        except RuntimeError as error:  # torch hides a failed write, such as a full disk, behind its own error
            raise error.__context__ or error from None


def read(path: str | Path) -> tuple[Population, dict[str, Any]]:
    """The population and the config in a checkpoint, or in the last checkpoint of a run's folder."""
    file = Path(str(path)).expanduser()
    if file.is_dir():
        file /= "last.ckpt" if file.name == "checkpoints" else "checkpoints/last.ckpt"
    if not file.is_file():
        raise refuse("ckpt_path", path, "there is no checkpoint there; give a run's checkpoints/last.ckpt.")
    try:
        saved = torch.load(file, map_location="cpu", weights_only=True)
        version = saved["format_version"]
    except (
        pickle.UnpicklingError,
        struct.error,
        RuntimeError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        OSError,
    ):
        raise refuse("ckpt_path", path, "the file is damaged or is not a gatelab checkpoint.") from None
    if version != FORMAT_VERSION:
        raise refuse("ckpt_path", path, f"it has format {version}, not {FORMAT_VERSION}; upgrade gatelab.")
    plain = saved["population"]
    parts = {"recipe": Recipe(**plain["recipe"]), "history": History(**plain["history"])}
    return Population(**plain | parts), saved["config"]


def load(path: str | Path, replica: int = 0) -> GateModule:
    """One network of a checkpoint, as an ordinary module in evaluation mode."""
    return read(path)[0].module(replica).eval()
