"""Test scores in runs, sweeps and evaluations, with a config in the style of lightning-hydra-template."""

from pathlib import Path

import pandas as pd
import pytest
from lightning import Trainer
from study_parts import Folds

import gatelab
from population_trainer.core.loop.trainers import SILENT, quiet_lightning

CONFIGS = {
    "model/template": """
_target_: study_parts.TemplateModule
optimizer: {_target_: torch.optim.Adam, _partial_: true, lr: 0.05, weight_decay: 0.0}
scheduler: {_target_: torch.optim.lr_scheduler.ReduceLROnPlateau, _partial_: true, factor: 0.1, patience: 10}
net: {_target_: torch.nn.Linear, in_features: 4, out_features: 3}
compile: false
""",
    "data/template": "{_target_: study_parts.Folds, rows: 30}",
}
TEMPLATE = "--config-dir=conf", "model=template", "data=template", "+trainer.max_epochs=4", "logger=none"


@pytest.fixture(autouse=True)
def configs(tmp_path):
    for name, text in CONFIGS.items():
        (path := tmp_path / f"conf/{name}.yaml").parent.mkdir(parents=True)
        path.write_text(text)


def test_a_run_and_its_evaluation_give_lightnings_test_scores(command):
    texts = command("train", *TEMPLATE, "replicas=3", "hydra.run.dir=run"), command("eval", "ckpt_path=run")
    results = pd.read_csv("run/results.csv")
    with quiet_lightning():
        trainer = Trainer(**SILENT, accelerator="cpu")
        (expected,) = trainer.test(gatelab.load("run", 2), datamodule=Folds(), verbose=False)
    assert results.loc[2, ["test/acc", "test_loss"]].tolist() == pytest.approx(
        [expected["acc"], expected["test_loss"]]
    )
    assert set(results["engine"]) == {"compiled"} and set(results["steps"]) == {12}
    assert all(f"{results['test_loss'].median():.4g}" in text for text in texts)


def test_test_scores_rank_nothing(command):
    swept = "-m", *TEMPLATE, "model.optimizer.lr=0.001,0.1", "replicas=2"
    text = command("train", *swept, "hydra.sweep.dir=s")
    summary = pd.read_csv("s/summary.csv")
    assert (
        "1 job" in text
        and summary["median_val_loss"].is_monotonic_increasing
        and "median_test/acc" in summary
    )
    for name in ("test/acc", "test_loss", "acc"):
        assert f"optimized_metric={name}: use one of" in command(
            "train", *swept, f"optimized_metric={name}", status=1
        )


@pytest.mark.parametrize("override", ["optimizer.lr=0.1", "+module.interval=epoch"])
def test_a_key_that_the_model_does_not_read_is_refused(command, override):
    assert "set a key under model" in command("train", *TEMPLATE, override, status=1)


def test_a_partial_data_module_gets_each_seed(command):
    command("train", *TEMPLATE, "+data._partial_=true", "replicas=2", "hydra.run.dir=run")
    assert [gatelab.load_population("run").data(k).seed for k in range(2)] == [0, 1]


def test_a_tasks_test_rows_go_to_a_test_step_of_the_users(command):
    Path("tested.py").write_text(
        "import gatelab\n"
        "class Counting(gatelab.GateModule):\n"
        "    def test_step(self, batch, batch_idx):\n"
        "        self.log('rows', batch.w.sum())\n"
    )
    parity = "data=parity", "data.bits=4", "trainer.max_steps=2", "figures=false", "logger=none"
    own = "module._target_=tested.Counting"
    assert "test/rows" in command("train", *parity, own, "data.test_size=3", "hydra.run.dir=run")
    assert pd.read_csv("run/results.csv")["test/rows"].tolist() == [3]
    assert "test/rows" in command("eval", "ckpt_path=run")
    for overrides in ([own], ["data.test_size=3"]):
        assert gatelab.train(*parity, *overrides).results.filter(like="test/").columns.empty
