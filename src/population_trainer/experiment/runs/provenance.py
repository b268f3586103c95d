"""What a run needs to be repeated: the command, the versions, the git state and a digest of the code."""

import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from population_trainer.core.system.terminal import short, starting_folder
from population_trainer.experiment.configs import targets
from population_trainer.experiment.configs.imports import PACKAGE, imported_by, is_users, locate

#: Hydra's overrides for where results go, and for how a sweep is divided and launched.
NOT_OF_THE_JOB = r"[+~]*hydra[./](mode|run|sweep|sweeper|launcher)\b"
LIBRARIES = "gatelab", "torch", "lightning", "hydra-core", "torchmetrics", "llvmlite", "numpy"


def command(arguments: list[str], tool: str = "train") -> str:
    """As the user would type it: with the script if they ran one, or else with the installed command."""
    script = Path(sys.argv[0]).with_name(f"{tool}.py")
    is_script = sys.argv[0].endswith(".py") and (starting_folder() / script).exists()
    program = ["python", script.as_posix()] if is_script else [f"gatelab-{tool}"]
    return " ".join(map(quoted, [*program, *arguments]))


def quoted(word: str) -> str:
    """For any shell, if possible. cmd.exe has no single quotes, and PowerShell splits at commas."""
    if re.fullmatch(r"[\w+=:./-]+", word):
        return word
    if not re.search(r"""[$`"\\!%]""", word):
        return f'"{word}"'
    return '"' + word.replace('"', '\\"') + '"' if os.name == "nt" else shlex.quote(word)


def flags_of(hydra: DictConfig, conf: Path) -> list[str]:
    """The arguments, apart from a job's own overrides, that decide which config it gets."""
    sources = {
        source.provider: Path(source.path) if source.schema == "file" else f"{source.schema}://{source.path}"
        for source in hydra.runtime.config_sources
    }
    primary, extra = sources["main"], sources.get("command-line")
    if extra == conf:  # `run_app` has swapped the two
        primary, extra = extra, primary
    flags = [f"--config-path={primary}"] if primary != conf else []
    flags += [f"--config-dir={short(Path(extra))}"] if extra else []
    flags += [f"--config-name={hydra.job.config_name}"] if hydra.job.config_name != "train" else []
    overrides: Any = OmegaConf.to_container(hydra.overrides.hydra)
    return flags + [line for line in overrides if not re.match(NOT_OF_THE_JOB, line)]


def digest(*parts: Any) -> str:
    return hashlib.sha256(
        b"\0".join(p if isinstance(p, bytes) else repr(p).encode() for p in parts)
    ).hexdigest()[:16]


def source_digest(config: dict[str, Any], project: Path) -> str:
    """Of gatelab's code, the user's code behind the config's `_target_`s, and the version of torch."""
    return digest(_package_digest(project), *(file.read_bytes() for file in users_files(config, project)))


def users_files(config: dict[str, Any], project: Path) -> list[Path]:
    """The files that define the config's classes, and all that they import in turn, apart from libraries."""
    named = targets.targets_in(config)
    found = [targets.imported(key, name) for key, name in named.items()]
    bases = [base for target in found for base in getattr(target, "__mro__", [target])]
    names = {*named.values(), *(str(getattr(base, "__module__", "")) for base in bases)}
    files: set[Path] = set()
    while names:
        for location in locate(names.pop()):
            if location.file and not is_users(location.file, project):
                break
            if location.file and location.file not in files:
                files.add(location.file)
                names.update(imported_by(location))
    return sorted(files)


@cache
def _package_digest(project: Path) -> str:
    """Once for each process, since that process goes on running the code that it imported."""
    return digest(
        version("torch"),
        *(file.read_bytes() for file in sorted([*PACKAGE.rglob("*.py"), *project.rglob("*.py")])),
    )


@cache
def versions() -> dict[str, Any]:
    libraries = {name: version(name) for name in LIBRARIES}
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        **libraries,
        "git": _git_state(),
    }


def _git_state() -> dict[str, Any] | None:
    try:
        status = ["git", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
        done = subprocess.run(status, capture_output=True, check=True, cwd=starting_folder())
    except (OSError, subprocess.CalledProcessError):  # no git, or not a repository
        return None
    lines = done.stdout.decode(errors="replace").splitlines()
    return {"commit": lines[0].split()[-1], "modified": any(not line.startswith("#") for line in lines)}
