"""The script behind `make`, with stand-ins for the interpreters of a machine."""

import subprocess
import sys

import pytest
from folders import ROOT


@pytest.fixture
def make(tmp_path):
    def install(path, version):
        (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            f'#!/bin/sh\nif [ "$1" = -c ]; then echo {version}; else echo "{version} $*" > made; fi\n'
        )
        file.chmod(0o755)

    def run(pythons, *named):
        for path, version in pythons.items():
            install(path, version)
        line = [sys.executable, ROOT / "scripts/make_environment.py", *named]
        done = subprocess.run(line, cwd=tmp_path, env={"PATH": "bin"}, capture_output=True, text=True)
        return done.stderr if done.returncode else "".join(path.read_text() for path in tmp_path.glob("made"))

    return run


def test_nothing_is_built_without_a_supported_python(make, tmp_path):
    assert "needs Python 3.15" in make({"bin/python3": "3.14"})
    assert "PYTHON=python3 is 3.14" in make({"bin/python3.15": "3.15"}, "python3")
    assert not (tmp_path / "made").exists()


def test_another_python_is_found_and_replaces_a_bad_environment(make):
    pythons = {"bin/python3": "3.10", "bin/python3.15": "3.15", ".venv/bin/python": "3.13"}
    assert make(pythons) == "3.15 -m venv --clear .venv\n"


def test_a_good_environment_is_kept(make):
    assert make({"bin/python3": "3.15", ".venv/bin/python": "3.15"}) == ""
