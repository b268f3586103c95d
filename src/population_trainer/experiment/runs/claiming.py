"""Takes a folder for one run or sweep, before anything is written that could cost someone their work."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import DictConfig

from population_trainer.core import checkpoint
from population_trainer.core.errors import InputError, refuse
from population_trainer.core.system import terminal
from population_trainer.core.system.atomic import remove_abandoned
from population_trainer.core.system.ledger import LEDGER, Ledger
from population_trainer.experiment.runs.folders import LOCK, MULTIRUN, RESULTS, RUN, SWEEP
from population_trainer.experiment.runs.names import check_job_name

HYDRA_FILES = "config.yaml", "hydra.yaml", "overrides.yaml"


def is_first_process() -> bool:
    """Under `trainer=ddp` every process runs the script, and only the first writes and prints."""
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


@contextmanager
def locked(key: str, folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        fix = "another run or sweep is using it; wait for that, or choose another folder."
        raise refuse(key, terminal.short(folder), fix) from None
    except OSError as error:
        raise unwritable(key, folder, error) from None
    with lock:
        yield


def unwritable(key: str, folder: Path, error: OSError) -> InputError:
    fix = f"cannot write there ({error.strerror}); set {key} to a folder that you can write to."
    return refuse(key, terminal.short(folder), fix)


def hydra_files(folder: Path, hydra: DictConfig) -> list[Path]:
    return [folder / hydra.output_subdir / name for name in HYDRA_FILES] if hydra.output_subdir else []


@contextmanager
def run_folder(config: DictConfig) -> Iterator[None]:
    """Holds the folder of a single run. A refused run leaves none, unless it was there before."""
    check_job_name(config)
    folder = Path(config.hydra.run.dir).resolve()
    is_new = not folder.exists()
    with locked("hydra.run.dir", folder):
        if _resumes_in_place(config, folder):
            config.hydra.output_subdir = None  # the first run's .hydra/ stays
        else:
            _check_unused(folder)
        ledger = Ledger(folder)
        ledger.check_replaceable(folder / RUN, folder / RESULTS, *hydra_files(folder, config.hydra))
        ledger.start()
        if config.get("ckpt_path") is not None:  # the run that was killed there may never save again
            source = Path(str(config.ckpt_path)).expanduser()
            remove_abandoned(source.parent if source.is_file() else source / "checkpoints")
        try:
            yield
        except SystemExit as stop:
            beginnings = {LEDGER, LOCK, RUN, ".hydra", f"{config.hydra.job.name}.log"}
            is_refusal = isinstance(stop.code, str)
            if is_new and is_refusal and {path.name for path in folder.iterdir()} <= beginnings:
                shutil.rmtree(folder, ignore_errors=True)
            raise


def _resumes_in_place(config: DictConfig, folder: Path) -> bool:
    if config.get("ckpt_path") is None or (newest := checkpoint.newest(folder)) is None:
        return False
    return checkpoint.find(str(config.ckpt_path)).resolve() == newest.resolve()


def _check_unused(folder: Path) -> None:
    name = terminal.short(folder)
    if any(folder.glob("checkpoints/*.ckpt")):
        fix = f"it holds earlier results; choose another folder, or go on from them with ckpt_path={name}."
        raise refuse("hydra.run.dir", name, fix)
    if (folder / RESULTS).exists() or (folder / SWEEP).exists():
        raise refuse("hydra.run.dir", name, "it holds earlier results; choose another folder.")


@contextmanager
def sweep_folder(config: DictConfig) -> Iterator[None]:
    """Holds the folder for a sweeper other than gatelab's, which would write over whatever is there."""
    check_job_name(config)
    folder = Path(config.hydra.sweep.dir).resolve()
    with locked("hydra.sweep.dir", folder):
        if any(any(folder.rglob(name)) for name in (RUN, SWEEP, RESULTS, "*.ckpt")):
            raise refuse(
                "hydra.sweep.dir", terminal.short(folder), "it holds earlier results; choose another."
            )
        ledger = Ledger(folder)
        ledger.check_replaceable(folder / MULTIRUN)
        for job in {path.parent for path in folder.rglob(config.hydra.output_subdir or ".hydra")}:
            Ledger(job).check_replaceable(*hydra_files(job, config.hydra))
        ledger.start()
        try:
            yield
        finally:
            if (folder / MULTIRUN).exists():
                ledger.record(folder / MULTIRUN)
