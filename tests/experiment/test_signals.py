"""Closed terminals, and clusters that end a job or limit an array."""

import io
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from folders import ROOT, SUPPORT

import gatelab
from population_trainer.core import checkpoint

QUICK = "figures=false", "logger=none", "trainer.max_steps=12", "engine=eager"


def signalled(name):
    return "+callbacks.stop._target_=signalling.Signaller", f"+callbacks.stop.name={name}"


def test_a_closed_terminal_saves_and_exits(tmp_path):
    terminal, line = pty.openpty()
    child = subprocess.Popen(
        [sys.executable, ROOT / "scripts/train.py", "trainer.max_steps=1000000000", "hydra.run.dir=run"],
        cwd=tmp_path,
        stdout=line,
        stderr=line,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may be under nohup
    )
    os.close(line)
    try:
        seen = b""
        while b"Training" not in seen:
            seen += os.read(terminal, 1000)
        os.close(terminal)
        child.send_signal(signal.SIGHUP)
        assert child.wait(timeout=60) == 129
    finally:
        child.kill()
        child.wait()
    assert checkpoint.read(tmp_path / "run").progress["steps"] > 0


def test_under_nohup_a_run_goes_on(command):
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert "after 12 updates" in command("train", *QUICK, *signalled("SIGHUP"))
    finally:
        signal.signal(signal.SIGHUP, earlier)


def test_a_stream_that_lacks_a_character_shows_its_code(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    command("train", *QUICK, "data=expression", "data.expression=a ⊕ b")
    assert rb"a \u2295 b unsolved" in stream.buffer.getvalue()


def test_a_job_that_is_warned_of_a_timeout_saves_is_requeued_and_goes_on(command, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)
    # A job that started again from 0 would be warned at update 5 for ever.
    command(
        "train", "-m", *QUICK, *signalled("SIGUSR2"), "hydra/launcher=submitit_local", "hydra.sweep.dir=s"
    )
    assert "Requeued job" in "".join(path.read_text() for path in Path("s/.submitit").rglob("*.out"))
    unbroken = gatelab.train(*QUICK).results
    assert pd.read_csv("s/results.csv")["loss"][0] == pytest.approx(unbroken["loss"][0], rel=1e-6)
