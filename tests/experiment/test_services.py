"""What MLflow and W&B get, and what they would send. Nothing here reaches a network."""

import os
import subprocess
from unittest.mock import Mock, patch

import pytest
from fitting import fit
from lightning.pytorch.loggers import MLFlowLogger
from plain_modules import Classifier

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = "figures=false", "trainer.max_steps=1", "engine=eager"


@pytest.fixture(autouse=True)
def users_environment(tmp_path):
    """Without the libraries' variables. Those that are set meanwhile are taken back."""
    with patch.dict(os.environ):
        for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_", "DO_NOT_TRACK"))]:
            del os.environ[name]
        os.environ.update(WANDB_CONFIG_DIR=str(tmp_path), WANDB_CACHE_DIR=str(tmp_path))
        yield


@pytest.fixture
def telemetry_client(monkeypatch):
    """A stand-in for what sends MLflow's events. MLflow would send none if it noticed pytest."""
    from mlflow.telemetry import client, utils

    stand_in = Mock(config=None)
    monkeypatch.setattr(utils, "_IS_IN_CI_ENV_OR_TESTING", False)
    monkeypatch.setattr(client, "_MLFLOW_TELEMETRY_CLIENT", stand_in)
    return stand_in


def test_mlflow_reports_nothing_unless_the_user_says_so(command, telemetry_client):
    command("train", *QUICK, "logger=mlflow")
    assert not telemetry_client.method_calls
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "false"
    command("train", *QUICK, "logger=mlflow")
    assert telemetry_client.add_record.called


def test_a_grids_settings_have_readable_and_distinct_tags_in_mlflow(tmp_path, telemetry_client):
    logger = MLFlowLogger(tracking_uri=f"sqlite:///{tmp_path}/mlflow.db")
    grid = {"lr": [0.1], "shape": [[1, 2], [12], "1,2"]}
    fit(lambda lr, shape: Classifier(lr), grid=grid, logger=logger, max_steps=1, engine="eager")
    tags = logger.experiment.get_run(logger.run_id).data.metrics
    assert {tag.removesuffix("/val_loss/median") for tag in tags if tag.endswith("val_loss/median")} == {
        "lr 0.1/shape 1_2",
        "lr 0.1/shape 12",
        "lr 0.1/shape 1_2/setting 3",
    }
    assert not telemetry_client.method_calls


def test_wandb_starts_its_service_without_error_reports(command, monkeypatch):
    import wandb.sdk.lib.service.service_process as service

    class Started(BaseException):
        pass

    start = Mock(side_effect=Started)
    monkeypatch.setattr(service, "subprocess", Mock(subprocess, Popen=start))
    with pytest.raises(Started):
        command("train", *QUICK, "logger=wandb")
    assert "--no-observability" in start.call_args.args[0]
