"""Makes .venv with a Python that gatelab supports, or says how to get one. An older one can run this."""

import platform
import shutil
import subprocess
import sys

NEEDED = "3.15"
VENV_PYTHON = ".venv/bin/python"
HOW_TO_GET = (
    f"gatelab needs Python {NEEDED}. Install it from python.org, with your package manager, or with "
    f"`uv python install {NEEDED}`. If make does not find it, name it: make PYTHON=/path/to/python{NEEDED}"
)


def version_of(python: str) -> str:
    """Empty if it does not run."""
    if not shutil.which(python):
        return ""
    code = "import sys; print(*sys.version_info[:2], sep='.')"
    return subprocess.run([python, "-c", code], capture_output=True, text=True).stdout.strip()


def main(named: str = "") -> None:
    if sys.platform == "darwin" and (platform.machine() != "arm64" or platform.mac_ver()[0] < "14"):
        sys.exit("On a Mac, PyTorch needs Apple silicon and macOS 14 or later. Use Linux instead.")
    if named and version_of(named) != NEEDED:
        sys.exit(f"PYTHON={named} is {version_of(named) or 'not a Python'}. {HOW_TO_GET}")
    if version_of(VENV_PYTHON) == NEEDED:
        return
    candidates = [named] if named else ["python3", f"python{NEEDED}"]
    python = next((name for name in candidates if version_of(name) == NEEDED), None) or sys.exit(HOW_TO_GET)
    print(f"Making .venv with {python} ({version_of(python)}).", flush=True)
    if subprocess.run([python, "-m", "venv", "--clear", ".venv"]).returncode:
        shutil.rmtree(".venv", ignore_errors=True)  # or the next attempt would take it for a finished one
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
