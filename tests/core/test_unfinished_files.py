"""What a kill in the middle of a save leaves behind."""

import subprocess
import sys
from pathlib import Path

import pytest

from population_trainer.core.system.atomic import overwriting

WRITER = """
import pathlib, sys
from population_trainer.core.system.atomic import overwriting
with overwriting(pathlib.Path(sys.argv[1])) as file:
    file.write(b"whole")
    print("writing", flush=True)
    input()
"""


@pytest.fixture
def writing():
    """Starts a process that stays in the middle of a save until it is sent a line."""

    def start(path):
        child = subprocess.Popen(
            [sys.executable, "-c", WRITER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert child.stdout.readline().strip() == b"writing"
        return child

    return start


def kill(child):
    child.kill()
    child.communicate()


def test_the_next_save_removes_only_what_a_dead_writer_left(tmp_path, writing):
    own = [tmp_path / name for name in ("notes.partial", ".last.ckpt.1.partial", ".gatelab-notes.partial")]
    for path in own:
        path.touch()
    alive = writing(tmp_path / "alive")
    kill(writing(tmp_path / "dead"))
    with overwriting(tmp_path / "outer"), overwriting(tmp_path / "inner"):
        pass
    alive.communicate(b"\n")
    assert (tmp_path / "alive").read_bytes() == b"whole"
    assert set(tmp_path.iterdir()) == {*own, *(tmp_path / name for name in ("alive", "outer", "inner"))}


def test_resuming_into_another_folder_clears_the_killed_runs(command, writing):
    command("train", "figures=false", "engine=eager", "trainer.max_steps=1", "hydra.run.dir=killed")
    kill(writing("killed/checkpoints/last.ckpt"))
    assert len(list(Path("killed/checkpoints").iterdir())) == 2
    command("train", "ckpt_path=killed", "trainer.max_steps=2")
    assert [path.name for path in Path("killed/checkpoints").iterdir()] == ["last.ckpt"]
