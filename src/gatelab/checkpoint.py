"""The one checkpoint format: a population and its run's config, in plain containers."""

import math
import pickle
import re
import struct
import zipfile
import zlib
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from gatelab.atomic import overwriting
from gatelab.errors import refuse
from gatelab.history import History
from gatelab.population import Population
from gatelab.recipe import Recipe

FORMAT_VERSION = 1
LAST = "last.ckpt"
UNREADABLE = (
    *(pickle.UnpicklingError, struct.error, zipfile.BadZipFile, zlib.error),
    *(RuntimeError, EOFError, LookupError, TypeError, ValueError, AttributeError, OSError),
)


def contents(population: Population, config: dict[str, Any]) -> dict[str, Any]:
    plain = _fields(population) | {
        "recipe": _fields(population.recipe),
        "history": _fields(population.history),
    }
    checksum = _checksum(population)
    return {"format_version": FORMAT_VERSION, "population": plain, "config": config, "checksum": checksum}


def _checksum(population: Population) -> int:
    """Of the weights. The archive's own checksums are made anew by a program that edits and saves it."""
    checksum = 0
    for values in population.weights.values():
        flat = values.detach().cpu().contiguous().as_strided([values.numel()], [1])
        checksum = zlib.crc32(flat.view(torch.uint8).numpy().data, checksum)
    return checksum


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def save(path: Path, population: Population, config: dict[str, Any]) -> None:
    with overwriting(path) as file:
        try:
            torch.save(contents(population, config), file)
        except RuntimeError as error:  # torch hides a failed write, such as a full disk, behind its own error
            raise error.__context__ or error from None


def find(path: str | Path) -> Path:
    """The checkpoint at `path`, or the newest one of a run's folder."""
    given = Path(str(path)).expanduser()
    file = newest(given) if given.is_dir() else given
    if file is None or not file.is_file():
        raise refuse("ckpt_path", path, "there is no checkpoint there; give a run's folder or a .ckpt file.")
    return file


def newest(folder: Path) -> Path | None:
    """The checkpoint that has made the most updates. The times of files do not survive copying."""
    files = sorted(folder.glob("checkpoints/*.ckpt")) or sorted(folder.glob("*.ckpt"))
    numbered = {int(step[1]): file for file in files if (step := re.fullmatch(r"step_(\d+)", file.stem))}
    own = [file for file in files if file.name == LAST] + ([numbered[max(numbered)]] if numbered else [])
    others = sorted({*files} - {*own, *numbered.values()})

    def updates(file: Path) -> float:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
            return int(saved["population"]["progress"]["steps"].sum())
        except UNREADABLE:  # damage to gatelab's own is reported, not passed over for an older state
            return math.inf if file in own else -1

    candidates = [*own, *others]
    return max(candidates, key=updates) if len(candidates) > 1 else next(iter(candidates), None)


def read(path: str | Path) -> tuple[Population, dict[str, Any]]:
    """The population and the config as stored. To rebuild its networks, use `opening.open_checkpoint`."""
    file = find(path)
    damaged = refuse(
        "ckpt_path", file, "the file is damaged or is not a gatelab checkpoint; use another copy."
    )
    with file.open("rb") as stream:
        try:
            if zipfile.ZipFile(stream).testzip():  # torch.load does not look at the checksums
                raise damaged
            stream.seek(0)
            saved = torch.load(stream, map_location="cpu", weights_only=True)
            version = saved["format_version"]
        except UNREADABLE:
            raise damaged from None
    if version != FORMAT_VERSION:
        raise refuse("ckpt_path", path, f"it has format {version}, not {FORMAT_VERSION}; upgrade gatelab.")
    try:
        plain, config = saved["population"], saved["config"]
        parts = {"recipe": Recipe(**plain["recipe"]), "history": History(**plain["history"])}
        population = Population(**plain | parts)
    except (LookupError, TypeError):
        raise damaged from None
    if "checksum" in saved and saved["checksum"] != _checksum(population):
        fix = "its weights were changed after it was saved, so its scores are not theirs; use another copy."
        raise refuse("ckpt_path", file, fix)
    return population, config
