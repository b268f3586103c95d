"""`train.py` and `eval.py` as people use them."""

import signal
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from building import logarithmic_losses
from folders import SAMPLES
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gatelab
from population_trainer.core import checkpoint

QUICK = "figures=false", "trainer.max_steps=40", "trainer.log_every_n_steps=20"


def scalars(folder):
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return {
        tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()["scalars"]
    }


def assert_same_networks(first, second):
    a, b = checkpoint.read(first), checkpoint.read(second)
    for part in ("weights", "optimizer", "progress", "scores"):
        torch.testing.assert_close(getattr(a, part), getattr(b, part), rtol=0, atol=0)
    torch.testing.assert_close(logarithmic_losses(a), logarithmic_losses(b), rtol=0, atol=0)


def test_the_default_run_in_a_real_process(process, tmp_path):
    child = process("train", "model=deep")
    text = child.communicate()[0]
    assert child.returncode == 0
    assert text.startswith("Engine: compiled")
    assert all(words in text for words in ("100%", "2-10-5-1 sigmoid", "XOR solved", "Results: outputs/"))
    assert not any(word in text for word in ("Warning", "Tip", "GPU", ".py:"))
    (folder,) = (tmp_path / "outputs").iterdir()
    assert "model-deep" in folder.name
    assert all(
        (folder / name).exists()
        for name in (".hydra/config.yaml", "checkpoints/last.ckpt", "results.csv", "run.json")
    )
    x = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    assert gatelab.load(folder / "checkpoints/last.ckpt")(x).round().flatten().tolist() == [0, 1, 1, 0]


def test_every_engine_logs_the_same_curves_at_true_steps(command):
    logs = {}
    for engine in ("eager", "vmap", "compiled"):
        own = (
            "module._target_=custom_parts.Penalised",
            "+callbacks.rate._target_=lightning.pytorch.callbacks.LearningRateMonitor",
            "schedule=cosine",
        )
        command("train", *QUICK, *own, "replicas=3", f"engine={engine}", f"hydra.run.dir={engine}")
        logs[engine] = scalars(engine)
        for tag in (
            "train/loss",
            "train/accuracy",
            "penalty",
            "val/largest",
            "grad_norm/layers.0",
            "weight_norm/layers.1",
        ):
            assert list(logs[engine][f"first_seed/{tag}"]) == [20, 40], tag
    assert {"loss/median", "loss/q10", "loss/q90", "solved/share", "penalty/median"} <= set(logs["compiled"])
    for engine in ("vmap", "compiled"):
        for tag, points in logs[engine].items():
            steps = [20, 40] if "val/" in tag else points  # eager has only Lightning's validations
            expected = pytest.approx([logs["eager"][tag][step] for step in steps], rel=1e-3)
            assert [points[step] for step in steps] == expected, tag
            assert tag.startswith("val/") or points.keys() == logs["eager"][tag].keys()
    losses = pd.read_csv("compiled/results.csv")["loss"]
    assert logs["compiled"]["loss/median"][40] == pytest.approx(losses.median())


def test_eval_prints_any_replica_with_its_weights_and_hidden_values(command):
    command("train", *QUICK, "model=narrow", "replicas=5", "hydra.run.dir=run")
    text = command("eval", "ckpt_path=run/checkpoints/last.ckpt", "replica=3")
    head = gatelab.load("run", replica=3).head
    assert "seed 3" in text
    assert f"{head.layers[0].weight[1, 0]:.4f}" in text
    assert f"{head.layers[0].bias[0].sigmoid():.4f}" in text
    assert "replica=5: use a whole number from 0 to 4" in command(
        "eval", "ckpt_path=run", "replica=5", status=1
    )
    assert torch.load("run/checkpoints/last.ckpt", weights_only=True)["format_version"] == 3


@pytest.mark.parametrize(
    "overrides",
    [
        *(
            f"engine={engine} optimizer=adam schedule=cosine data.batch_size=30"
            for engine in ("compiled", "vmap", "eager")
        ),
        "engine=compiled optimizer.momentum=0.9 +optimizer.dampening=0.5 stop.loss=0.69",
        "~model +model._target_=custom_parts.Dropping data.batch_size=30 +trainer.accumulate_grad_batches=3",
        "module._target_=custom_parts.Plateau",
        "~model +model._target_=custom_parts.Annealing",
        "module._target_=custom_parts.ByBatch data.batch_size=30",
    ],
)
def test_resuming_gives_the_weights_of_an_unbroken_run(command, overrides):
    short = "trainer.max_steps=16", "checkpoint_every=7", "logger=none", "figures=false", "replicas=2"
    command("train", *short, *overrides.split(), "hydra.run.dir=whole")
    assert checkpoint.read("whole/checkpoints/step_7.ckpt").progress["steps"].max() == 7
    command("train", "ckpt_path=whole/checkpoints/step_7.ckpt", "hydra.run.dir=rest")
    assert_same_networks("whole", "rest")


def test_a_finished_run_can_be_extended_but_not_changed(command):
    shared = "model=deep", "optimizer=adam", "figures=false", "logger=none"
    command("train", *shared, "trainer.max_steps=45", "hydra.run.dir=first")
    command(
        "train",
        "ckpt_path=first",
        "trainer.max_steps=130",
        "model=deep",
        "optimizer.eps=1e-8",
        "hydra.run.dir=more",
    )
    command("train", *shared, "trainer.max_steps=130", "hydra.run.dir=whole")
    assert_same_networks("whole", "more")
    for change in ("model=wide", "optimizer.lr=0.1", "seed=1", "trainer.max_steps=3", "experiment=xor_deep"):
        assert f"Error: {change}: the checkpoint" in command("train", "ckpt_path=first", change, status=1)


@pytest.mark.parametrize(("number", "engine"), [(signal.SIGINT, "compiled"), (signal.SIGTERM, "eager")])
def test_a_signal_saves_and_exits_non_zero(process, command, tmp_path, number, engine):
    shared = "optimizer=adam", "logger=none", "figures=false", "data.batch_size=30", f"engine={engine}"
    child = process("train", *shared, "trainer.max_steps=1000000000", "hydra.run.dir=run")
    assert child.stdout.readline().startswith("Engine")
    time.sleep(0.3)
    child.send_signal(number)
    text = child.communicate(timeout=60)[0]
    assert child.returncode == 128 + number
    assert "ckpt_path=run/checkpoints/last.ckpt" in text
    assert "Traceback" not in text
    steps = f"trainer.max_steps={int(checkpoint.read(tmp_path / 'run').progress['steps']) + 9}"
    command("train", "ckpt_path=run", steps, "hydra.run.dir=rest")
    command("train", *shared, steps, "hydra.run.dir=whole")
    assert_same_networks("whole", "rest")


BAD = {
    "model.dept=2": "model.dept",
    "model.depth=-1": "model.depth=-1",
    "model.depth=3 model.width=[4,3]": "model.width=[4, 3]",
    "model.activation=rleu": "use one of sigmoid",
    "model=perceptron model.width=4": "no hidden layer",
    "model=quadratic model.depth=2": "model.depth",
    "experiment=xor_relu model=wide": "model.width=null",
    "+model.colour=red": "model.colour=red",
    "+learning_rate=1": "nothing reads this key",
    "optimizer.lr=fast": "optimizer.lr=fast",
    "optimizer.momentum=-1": "momentum",
    "optimizer.lr=${nothing}": "optimizer.lr",
    "trainer.max_steps=1.5": "trainer.max_steps=1.5",
    "+trainer.max_stepz=3": "trainer.max_stepz",
    "trainer.precision=7": "trainer",
    "trainer=ddp trainer.strategy=ddp_spawn": "use ddp",
    "replicas=0": "replicas=0",
    "replicas=2 data.seed=${seed}": "data.seed reads the seed",
    "model.width=[1000,1000] replicas=100000": "over the limits",
    "data=parity data.bits=20 model.width=1000": "over the limit",
    "stop=true": "stop=true",
    "stop.loss=0.1 +trainer.min_steps=9": "trainer.min_steps=9",
    "engine=fast": "engine=fast",
    "engine=compiled trainer=debug": "detect_anomaly",
    "data=parity data.bits=40": "data.samples",
    "data=parity data.val_size=8": "hold out 8 of 8",
    "data=table": "data.path",
    "data=curve objective=bce": "objective=regression",
    "weights=[[1,2]]": "layers.0.weight [4, 2]",
    "ckpt_path=nowhere": "no checkpoint",
    "model._target_=builtins.dict": "Module",
    "data=null": "data=null: choose one of adder, and",
    "trainer=null": "trainer=null: choose one of cpu",
    "model=3": "model=3: choose one of",
    "optimizer=adam optimizer.betas=[0.9]": "optimizer.betas=[0.9]: use a list of 2 numbers",
    "optimizer.lr=1e39": "optimizer.lr=1e+39: use a number from 0 to",
    "-m optimizer=adam optimizer.lr=1,1e35": "optimizer.lr=1e+35: use a number from 0 to",
    "model.init_scale=1e39": "model.init_scale=1e+39: use a number from 0 to",
    "optimizer.momentum=nan": "optimizer.momentum=nan: use a number",
    "optimizer.nesterov=no": "optimizer.nesterov=no: use true or false",
    "trainer.enable_progress_bar=no": "trainer.enable_progress_bar=no: use true or false",
    "checkpoint_every=99999999999999999999": "use a whole number from 1 to",
    "--config-dir=nowhere": "no such folder",
    "hydra.run.dir=/dev/null/run": "set hydra.run.dir to a folder that you can write to",
    "-m hydra.sweep.dir=/dev/null/sweep": "set hydra.sweep.dir to a folder that you can write to",
}


@pytest.mark.parametrize("overrides", BAD)
def test_bad_input_gets_a_message_and_leaves_nothing(command, overrides):
    text = command("train", *overrides.split(), status=1)
    assert BAD[overrides] in text
    assert "Traceback" not in text
    assert not list(Path().glob("outputs/*"))


def test_null_is_no_option_of_a_group_that_a_run_can_do_without(command):
    nulls = [f"{group}=null" for group in ("experiment", "schedule", "gradients", "callbacks", "logger")]
    command("train", *QUICK, *nulls, "hydra.run.dir=null_run")
    command("train", *QUICK, "hydra.run.dir=usual")
    assert_same_networks("null_run", "usual")
    assert "after 50" in command("train", "ckpt_path=usual", "experiment=null", "trainer.max_steps=50")
    command("train", "-m", *QUICK, "experiment=null,xor_deep", "logger=null", "hydra.sweep.dir=s")
    assert len(pd.read_csv("s/summary.csv")) == 2


def test_a_damaged_or_later_checkpoint_is_refused(command):
    command("train", *QUICK, "hydra.run.dir=run")
    whole = Path("run/checkpoints/last.ckpt").read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"hello"):
        Path("bad.ckpt").write_bytes(content)
        assert "damaged" in command("eval", "ckpt_path=bad.ckpt", status=1)
    torch.save({"format_version": 99}, "later.ckpt")
    assert "upgrade gatelab" in command("eval", "ckpt_path=later.ckpt", status=1)


def test_a_checkpoint_of_format_1_still_opens():
    population = gatelab.load_population(SAMPLES / "format_1.ckpt")
    x, y, _ = population.data(1).rows.parts["table"]
    loss = torch.nn.functional.binary_cross_entropy(population.module(1)(x), y)
    assert loss.item() == pytest.approx(population.scores["loss"][1].item(), rel=1e-4)
    assert population.curve("loss").shape == (len(population.curve_steps), 2)


def test_earlier_results_are_never_overwritten(command, monkeypatch):
    command("train", *QUICK, "hydra.run.dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "holds earlier results" in command("train", "model=deep", "hydra.run.dir=run", status=1)
    command("train", "ckpt_path=run", "optimizer.lr=1", "hydra.run.dir=run", status=1)
    assert before == {path: path.read_bytes() for path in before}

    def full_disk(_contents, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", full_disk)
    assert "No space left" in command(
        "train", "ckpt_path=run", "trainer.max_steps=50", "hydra.run.dir=run", status=1
    )
    assert [path.read_bytes() for path in Path("run/checkpoints").iterdir()] == [
        before[Path("run/checkpoints/last.ckpt")]
    ]


def test_runs_started_together_get_different_folders(command):
    for _ in range(2):
        command("train", "trainer.max_steps=0", "figures=false")
    assert len({path.name[14:] for path in Path("outputs").iterdir()}) == 2


def test_a_users_config_wins_over_the_shipped_one_of_the_same_name(command):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/deep.yaml").write_text("defaults: [mlp, _self_]\nhidden: [7, 7]\n")
    assert "2-7-7-1" in command("train", "--config-dir", "mine", "model=deep", *QUICK)


def test_an_expression_needs_no_second_layer_of_quotes(command):
    text = command("train", "data=expression", "data.expression=a ^ (b & ~c)", *QUICK)
    assert "3-4-1" in text


def test_a_file_from_lightnings_model_checkpoint_is_a_gatelab_checkpoint(command):
    saver = (
        "+callbacks.best={_target_:lightning.pytorch.callbacks.ModelCheckpoint,monitor:val/loss,dirpath:best}"
    )
    command("train", *QUICK, saver, "schedule=cosine", "hydra.run.dir=run")
    (best,) = Path("best").iterdir()
    torch.testing.assert_close(
        gatelab.load(best).state_dict(), torch.load(best, weights_only=True)["state_dict"]
    )
