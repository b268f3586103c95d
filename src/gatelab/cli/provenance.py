"""What a run needs to be repeated: the command, the versions, the git state and a digest of the code."""

import hashlib
import inspect
import pkgutil
import platform
import shlex
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
LIBRARIES = "gatelab", "torch", "lightning", "hydra-core", "torchmetrics", "llvmlite", "numpy"


def command(overrides: list[str], tool: str = "train") -> str:
    """As the user would type it: with the script if they ran one, or else with the installed command."""
    script = Path(sys.argv[0]).with_name(f"{tool}.py")
    start = (
        ["python", str(script)] if sys.argv[0].endswith(".py") and script.exists() else [f"gatelab-{tool}"]
    )
    return shlex.join([*start, *overrides])


def digest(*parts: Any) -> str:
    return hashlib.sha256(
        b"\0".join(p if isinstance(p, bytes) else repr(p).encode() for p in parts)
    ).hexdigest()[:16]


def source_digest(config: dict[str, Any]) -> str:
    """Of gatelab's code, the files that define the config's `_target_`s, and the version of torch."""
    classes = [pkgutil.resolve_name(name) for key, name in config.items() if key.endswith("._target_")]
    modules = {sys.modules[kind.__module__] for target in classes for kind in inspect.getmro(target)}
    files = {Path(module.__file__) for module in modules if getattr(module, "__file__", None)}  # type: ignore[arg-type]
    own = sorted(
        file for file in files if "site-packages" not in file.parts and not file.is_relative_to(PACKAGE)
    )
    return digest(
        _package_digest(), *(file.read_bytes() for file in own if file.suffix == ".py" and _is_users(file))
    )


def _is_users(file: Path) -> bool:
    return not file.is_relative_to(sys.base_prefix)


@cache
def _package_digest() -> str:
    """Once for each process, since that process goes on running the code that it imported."""
    return digest(version("torch"), *(file.read_bytes() for file in sorted(PACKAGE.rglob("*.py"))))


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
        lines = subprocess.run(status, capture_output=True, text=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):  # no git, or not a repository
        return None
    return {"commit": lines[0].split()[-1], "modified": any(not line.startswith("#") for line in lines)}
