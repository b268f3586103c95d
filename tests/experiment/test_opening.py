"""Opening a checkpoint after an edit, a renaming or damage, and one that someone else sent."""

import importlib
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import gatelab
from population_trainer.core import checkpoint
from population_trainer.core.errors import InputError
from population_trainer.experiment.runs import verification

QUICK = "figures=false", "logger=none", "trainer.max_steps=20"
HEAD = """
from pathlib import Path
from torch import nn

class {name}(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)

    def forward(self, x):
        return {factor} * super().forward(x)
"""
PAYLOAD = "open('ran', 'w').close()\n" + HEAD.format(name="Head", factor=1)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a source file, and forgets the scratch folder's modules as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.split(".")[0] in ("mine", "sent", "downloads")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        forget()

    yield write
    forget()


def edit(path, change):
    saved = torch.load(path, weights_only=True)
    change(saved)
    torch.save(saved, path)


def test_an_edited_head_is_refused_by_every_route(command, write):
    write("mine.py", HEAD.format(name="Head", factor=1))
    command("train", *QUICK, "~model", "+model._target_=mine.Head", "replicas=20", "hydra.run.dir=run")
    write("mine.py", "# Only a comment.\n" + HEAD.format(name="Head", factor=1))
    assert "of 20 solved" in command("eval", "ckpt_path=run")
    write("mine.py", HEAD.format(name="Head", factor=1.02))
    for tool in ("eval", "train"):
        text = command(tool, "ckpt_path=run", status=1)
        assert "was edited since" in text
        assert "of 20 solved" not in text
    assert "was edited since" in command("report", "run")
    assert not Path("run/figures").exists()
    with pytest.raises(InputError, match="network 7 was saved"):
        gatelab.load("run", replica=7)


def test_damage_to_any_network_is_noticed(command):
    command("train", *QUICK, "replicas=500", "hydra.run.dir=run")
    path = Path("run/checkpoints/last.ckpt")
    population = checkpoint.read(path)
    assert 333 not in verification.sample_of(population)
    whole = bytearray(path.read_bytes())
    whole[whole.index(population.weights["head.layers.0.weight"][333].numpy().tobytes())] ^= 1
    Path("flipped.ckpt").write_bytes(whole)
    assert zipfile.ZipFile("flipped.ckpt").testzip()
    assert "damaged" in command("eval", "ckpt_path=flipped.ckpt", status=1)
    edit(path, lambda saved: saved["population"]["weights"]["head.layers.0.weight"][333].zero_())
    assert "weights were changed" in command("eval", "ckpt_path=run", status=1)


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=rosenblatt data=xor optimizer.lr=0.1 model.init=zeros data.samples=7 replicas=30",
        "objective=mse model.activation=relu optimizer.lr=3 replicas=30",
        "model=perceptron model.bias=false optimizer.weight_decay=1.99999 optimizer.lr=0.5 replicas=4",
        "trainer.precision=bf16-true optimizer=adam model=quadratic replicas=2",
    ],
)
def test_rounding_and_divergence_raise_no_alarm(overrides):
    population = gatelab.train("trainer.max_steps=20", *overrides.split()).population
    rounding = verification.rounding_of(
        {"accelerator": "cpu", "precision": "bf16" if "bf16" in overrides else 32}
    )
    assert [verification.discrepancy(population, k, rounding) for k in range(len(population))] == [
        None
    ] * len(population)


def test_only_a_row_on_the_boundary_may_have_been_judged_the_other_way():
    def after_turning_a_row(bias):
        weights = f"weights=[[[1,1]],[{bias}]]"
        population = gatelab.train("model=perceptron", "data=and", weights, "trainer.max_steps=0").population
        population.scores["accuracy"] -= 0.25
        population.scores["solved"][:] = False
        return verification.discrepancy(population, 0, verification.rounding_of({"accelerator": "cpu"}))

    assert after_turning_a_row(-1) is None
    assert "but is now solved" in after_turning_a_row(-1.01)


def test_networks_that_eager_has_not_reached_raise_no_alarm(command):
    stopper = "+callbacks.stop._target_=signalling.Signaller", "+callbacks.stop.name=SIGTERM"
    command("train", *QUICK, *stopper, "replicas=3", "hydra.run.dir=run", status=143)
    assert gatelab.load_population("run").progress["steps"].tolist() == [5, 0, 0]
    assert "seed 2" in command("eval", "ckpt_path=run", "replica=2")


def test_a_renamed_class_opens_under_its_new_name(command, write):
    write("mine.py", HEAD.format(name="Old", factor=1))
    command("train", *QUICK, "~model", "+model._target_=mine.Old", "hydra.run.dir=run")
    write("mine.py", HEAD.format(name="New", factor=1) + HEAD.format(name="Other", factor=2))
    assert "give its new name: add model._target_=NEW" in command("eval", "ckpt_path=run", status=1)
    assert "was edited" in command("eval", "ckpt_path=run", "model._target_=mine.Other", status=1)
    assert "XOR unsolved" in command("eval", "ckpt_path=run", "model._target_=mine.New")
    assert type(gatelab.load("run", classes={"mine.Old": "mine.New"}).head).__name__ == "New"
    command("train", "ckpt_path=run", "model._target_=mine.New", "trainer.max_steps=30", "hydra.run.dir=more")
    assert "after 30 updates" in command("eval", "ckpt_path=more")
    swap = "module._target_=custom_parts.Penalised"
    assert "which still exists" in command("train", "ckpt_path=more", swap, status=1)


@pytest.fixture
def sent(command, write):
    command("train", *QUICK, "model=perceptron", "hydra.run.dir=downloads/run")
    for path in ("downloads/run/sent.py", "downloads/sent.py", "downloads/run/hydra_plugins/sent.py"):
        write(path, PAYLOAD)
    return Path("downloads/run/checkpoints/last.ckpt").resolve()


def set_head(name):
    def change(saved):
        saved["population"]["notes"]["config"]["model"] = {"_target_": name}
        weights = saved["population"]["weights"]
        saved["population"]["weights"] = {key.replace("layers.0.", ""): weights[key] for key in weights}

    return change


@pytest.mark.parametrize("name", ["downloads.run.sent.Head", "downloads.sent:Head", "downloads.run.sent\n"])
def test_code_that_came_with_a_checkpoint_is_not_run(command, sent, name):
    edit(sent, set_head(name))
    for tool in ("eval", "train"):
        assert "name the class yourself" in command(tool, "ckpt_path=downloads/run", status=1)
    assert "name the class yourself" in command("report", "downloads/run")
    with pytest.raises(InputError, match="name the class yourself"):
        gatelab.load("downloads/run")
    assert not Path("ran").exists()


def test_nor_from_inside_its_folder_or_a_copy_until_the_user_names_it(command, sent, monkeypatch):
    edit(sent, set_head("downloads.run.sent.Head"))
    shutil.copy(sent, "copy.ckpt")
    assert "name the class yourself" in command("eval", "ckpt_path=copy.ckpt", status=1)
    edit(sent, set_head("sent.Head"))
    monkeypatch.chdir("downloads/run")
    assert "name the class yourself" in command("eval", "ckpt_path=.", status=1)
    assert not list(sent.parents[3].rglob("ran"))
    assert "XOR unsolved" in command("eval", "ckpt_path=.", "model._target_=sent.Head")
    assert Path("ran").exists()


def test_nor_by_a_nested_target_a_callback_or_a_logger(command, sent):
    spec, original = {"_target_": "downloads.run.sent.Head"}, sent.read_bytes()
    for change in (
        lambda saved: saved["population"]["notes"]["config"]["model"].update(activation=spec),
        lambda saved: saved["population"]["notes"]["config"].update(callbacks={"extra": spec}),
        lambda saved: saved["population"]["notes"]["config"].update(logger=spec),
        lambda saved: saved["population"]["notes"]["choices"].update({"odd._target_": spec["_target_"]}),
    ):
        sent.write_bytes(original)
        edit(sent, change)
        assert "name the class yourself" in command("train", "ckpt_path=downloads/run", status=1)
    assert not Path("ran").exists()


@pytest.mark.parametrize("file", ["mine.py", "mine/heads.py"])
def test_the_users_own_files_need_no_naming(command, sent, write, file):
    write(file, HEAD.format(name="Head", factor=1))
    edit(sent, set_head(file.replace("/", ".").replace(".py", ".Head")))
    assert "XOR unsolved" in command("eval", "ckpt_path=downloads/run")


def test_a_sweep_does_not_go_on_after_an_edit_to_what_its_head_uses(command, write):
    head = HEAD.format(name="Head", factor="float(Path('gain').read_text())")
    write("mine/head.py", head + "\ndef later():\n    from . import middle\n")
    write("mine/middle.py", "import mine.deep\n")
    write("mine/deep.py", "")
    write("gain", "1")
    sweep = "train", "-m", *QUICK, "~model", "+model._target_=mine.head.Head", "seed=0,1", "hydra.sweep.dir=s"
    command(*sweep)
    write("mine/unrelated.py", "")
    assert "done before" in command(*sweep)
    write("gain", "2")
    assert "was edited since" in command(*sweep, status=1)
    write("gain", "1")
    write("mine/deep.py", "SCALE = 2\n")
    assert "before the source was edited" in command(*sweep, status=1)
