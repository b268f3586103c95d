"""The one checkpoint format: a population in plain containers, and its first network as Lightning has it."""

import itertools
import math
import pickle
import re
import struct
import zipfile
import zlib
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import lightning
import torch
from lightning.pytorch.utilities import rank_zero_only

from population_trainer.core.errors import InputError, refuse
from population_trainer.core.history import History
from population_trainer.core.old_formats import checkpoints
from population_trainer.core.population import Population
from population_trainer.core.system.atomic import overwriting
from population_trainer.core.tensors import Ragged, picked, set_weights, stacks_of

FORMAT_VERSION = 3
LAST = "last.ckpt"
UNREADABLE = (
    *(pickle.UnpicklingError, struct.error, zipfile.BadZipFile, zlib.error),
    *(RuntimeError, EOFError, LookupError, TypeError, ValueError, AttributeError, OSError),
)


def contents(population: Population) -> dict[str, Any]:
    plain = _fields(population) | {"history": _fields(population.history), "notes": _plain(population.notes)}
    del plain["factory"], plain["logs"]
    plain |= {name: (part.which, part.stacks) for name, part in plain.items() if isinstance(part, Ragged)}
    return {"format_version": FORMAT_VERSION, "population": plain, "checksum": _checksum(population)}


def _for_lightning(population: Population) -> dict[str, Any]:
    """What `Trainer.test(ckpt_path=...)` and `load_from_checkpoint` read."""
    module, step = population.factory.build(population.settings_of(0)), int(population.progress["steps"][0])
    set_weights(module, picked(population.weights, 0))
    return {
        "pytorch-lightning_version": lightning.__version__,
        "state_dict": module.state_dict() | population.extras.get(0, {}).get("extra_state", {}),
        "hyper_parameters": {name: value for name, value in module.hparams.items() if is_plain(value)},
        "global_step": step,
        "epoch": population.epoch_of(0),
    }


def _plain(value: Any) -> Any:
    """With whatever `weights_only=True` would not load turned into its description."""
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value if type(value) in (bool, int, float, str, type(None), torch.Tensor) else repr(value)


def is_plain(value: Any) -> bool:
    return repr(_plain(value)) == repr(value)


def described(value: Any) -> str:
    """The same for a value as for what a checkpoint holds of it, in any process."""
    return re.sub(r" at 0x\w+", "", repr(_plain(value)))


def _checksum(population: Population) -> int:
    """Of the weights. The archive's own checksums are made anew by a program that edits and saves it."""
    checksum = 0
    for values in (values for stack in stacks_of(population.weights) for values in stack.values()):
        flat = values.detach().cpu().contiguous().as_strided([values.numel()], [1])
        checksum = zlib.crc32(flat.view(torch.uint8).numpy().data, checksum)
    return checksum


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def save(path: Path, population: Population) -> None:
    if any("whole_module" in extras for extras in population.extras.values()):
        raise InputError(
            "Training changed these modules in a way that a checkpoint cannot hold; "
            "fit with enable_checkpointing=True to be told where, or use torch.save(population.module(k))."
        )
    with overwriting(path, check_loadable if population.extras else lambda _: None) as file:
        try:
            torch.save(_for_lightning(population) | contents(population), file)
        except RuntimeError as error:  # torch hides a failed write, such as a full disk, behind its own error
            raise error.__context__ or error from None


def check_loadable(file: Path | BinaryIO) -> None:
    """Checkpoints are opened with `weights_only=True`, so that a stranger's cannot run code."""
    for name in torch.serialization.get_unsafe_globals_in_checkpoint(file):
        raise InputError(
            f"A state_dict or an on_save_checkpoint gives a {name}, which a checkpoint cannot hold; "
            "use numbers, strings, tensors, lists and dictionaries."
        )


def find(path: str | Path, key: str = "ckpt_path") -> Path:
    """The checkpoint at `path`, or the newest one of a run's folder."""
    given = Path(str(path)).expanduser()
    file = newest(given) if given.is_dir() else given
    if file is None or not file.is_file():
        raise refuse(key, path, "there is no checkpoint there; give a run's folder or a .ckpt file.")
    return file


def new_version_in(root: str | Path | None) -> Path:
    """A folder that no other fit has, where Lightning's would be. A fit's other processes join its first."""
    folders = (Path(root or ".", "lightning_logs", f"version_{k}").absolute() for k in itertools.count())
    if rank_zero_only.rank:  # type: ignore[attr-defined]
        return [*itertools.takewhile(Path.exists, folders)][-1]
    (folder := next(folders)).parent.mkdir(parents=True, exist_ok=True)
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = next(folders)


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


def read(path: str | Path, key: str = "ckpt_path") -> Population:
    """The population as stored. To rebuild its networks, use `opening.open_checkpoint`."""
    file = find(path, key)
    damaged = refuse(key, file, "the file is damaged or is not a gatelab checkpoint; use another copy.")
    with file.open("rb") as stream:
        try:
            if zipfile.ZipFile(stream).testzip():  # torch.load does not look at the checksums
                raise damaged
            stream.seek(0)
            saved = torch.load(stream, map_location="cpu", weights_only=True)
            version = saved["format_version"]
        except UNREADABLE:
            raise damaged from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise refuse(key, path, f"it has format {version}, not {FORMAT_VERSION}; upgrade gatelab.")
    try:
        plain = checkpoints.migrated(saved)["population"]
        plain |= {name: Ragged(*part) for name, part in plain.items() if isinstance(part, tuple)}
        population = Population(**plain | {"history": History(**plain["history"])})
    except (LookupError, TypeError):
        raise damaged from None
    if "checksum" in saved and saved["checksum"] != _checksum(population):
        fix = "its weights were changed after it was saved, so its scores are not theirs; use another copy."
        raise refuse(key, file, fix)
    return population
