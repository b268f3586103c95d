"""What the loggers get, read back with their own libraries while and after training."""

import os
import signal
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import fit
from lightning.pytorch.loggers import CSVLogger
from plain_modules import Classifier
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, get_experiment, list_session_groups
from tensorboard.plugins.hparams.backend_context import Context
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import gatelab
from population_trainer.engines.logs import curves, publisher
from population_trainer.experiment.runs.names import run_name

QUICK = "figures=false", "trainer.max_steps=1000", "model=narrow"
ENDLESS = "figures=false", "model=narrow", "trainer.max_steps=1000000000", "trainer.log_every_n_steps=200000"


def values_in(folder, pattern="*"):
    for file in sorted(Path(folder).glob(f"events.out.tfevents.{pattern}")):
        for event in LegacyEventFileLoader(str(file)).Load():
            yield from ((event, value) for value in event.summary.value)


def scalars(folder):
    """For each tag, every event as it stands in the files, so that none that is doubled is hidden."""
    found = defaultdict(list)
    for event, value in values_in(folder, "*.scalars"):
        found[value.tag].append((event.step, value.simple_value, event.wall_time))
    return {tag: pd.DataFrame(rows, columns=["step", "value", "time"]) for tag, rows in found.items()}


def hparams(folder):
    (value,) = (
        value for _, value in values_in(folder) if value.metadata.plugin_data.plugin_name == "hparams"
    )
    columns = parse_session_start_info_plugin_data(value.metadata.plugin_data.content).hparams
    return {key: getattr(cell, cell.WhichOneof("kind")) for key, cell in columns.items()}


def last_step(folder):
    return max(scalars(folder).get("solved/share", {"step": [-1]})["step"])


def wait_until(condition, child):
    deadline = time.monotonic() + 240
    while not condition():
        assert child.poll() is None, child.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.2)


def assert_once_each(logged):
    for tag, events in logged.items():
        assert events["step"].is_unique and events["step"].is_monotonic_increasing, tag


def test_a_run_grows_while_it_trains_and_is_whole_after_ctrl_c(process, command, tmp_path):
    child = process("train", *ENDLESS, "replicas=40", "hydra.run.dir=r")
    wait_until(lambda: last_step(tmp_path / "r") > 0, child)
    early = last_step(tmp_path / "r")
    wait_until(lambda: last_step(tmp_path / "r") > early, child)
    child.send_signal(signal.SIGINT)
    assert child.wait() == 130
    saved, shares = gatelab.load_population("r"), scalars("r")["solved/share"]
    assert shares["step"].tolist() == saved.curve_steps
    np.testing.assert_allclose(shares["value"], saved.curve("solved").mean(1))
    assert shares["time"].is_monotonic_increasing and np.ptp(shares["time"]) > publisher.SECONDS

    longer = saved.curve_steps[-1] + 1000
    command("train", "ckpt_path=r", "hydra.run.dir=r", f"trainer.max_steps={longer}")
    assert_once_each(scalars("r"))
    assert last_step("r") == hparams("r")["trainer.max_steps"] == longer


@pytest.mark.parametrize("launcher", ["cores hydra.launcher.n_jobs=2", "submitit_local"])
def test_a_sweep_in_other_processes_grows_while_it_trains(process, tmp_path, launcher):
    launching = *f"hydra/launcher={launcher}".split(), "hydra.sweep.dir=s"
    child = process("train", "-m", *ENDLESS, *launching, "optimizer.lr=0.5", "seed=range(40)")
    folder = tmp_path / "s/tensorboard/all"  # its one setting is divided among the workers
    try:
        wait_until(lambda: last_step(folder) > 0, child)
        early = last_step(folder)
        wait_until(lambda: last_step(folder) > early, child)
    finally:
        child.send_signal(signal.SIGINT)
        for job in tmp_path.glob("s/.submitit/[0-9]*"):  # named by its process, which Ctrl-C would reach too
            with suppress(ProcessLookupError):
                os.kill(int(job.name), signal.SIGINT)
    assert "Warning" not in child.communicate(timeout=60)[0]
    logged = scalars(folder)
    assert_once_each(logged)
    alone = gatelab.train(*QUICK, "replicas=40").population
    shares = logged["solved/share"].set_index("step")["value"]
    np.testing.assert_allclose(
        shares[[100, 1000]], alone.curves().groupby("step")["solved"].mean()[[100, 1000]]
    )


def test_an_interrupted_sweep_is_whole_and_is_not_doubled_when_finished(command, monkeypatch):
    typed = "-m", *QUICK, "model.width=2,3", "optimizer.lr=0.5,2", "replicas=3", "hydra.sweep.dir=s"
    name, publish, seen = "s/tensorboard/with-width=3,lr=2.0", publisher.Publisher.publish, []

    def watch_and_interrupt(*arguments):
        publish(*arguments)
        seen.append(last_step(name))
        if 300 < seen[-1] < 1000 and arguments[3:] != (True,):
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(publisher.Autosave, "is_due", True)
        patch.setattr("population_trainer.engines.group.Group.is_save_due", False)
        patch.setattr(publisher.Publisher, "publish", watch_and_interrupt)
        patch.setattr("population_trainer.core.fit.CLOSEST_MARKS", 100)
        command("train", *typed, status=143)
    assert len(set(seen)) > 20
    assert last_step(name) == gatelab.load_population("s/1").curve_steps[-1] < 1000
    command("train", *typed)
    assert_once_each(scalars(name))
    assert last_step(name) == 1000


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_a_setting_of_a_sweep_logs_what_its_own_run_does(command, engine):
    shared = *QUICK, "trainer.max_steps=20", "trainer.log_every_n_steps=1", "replicas=2", f"engine={engine}"
    command("train", "-m", *shared, "optimizer.lr=0.5,2", "hydra.sweep.dir=s")
    command("train", *shared, "optimizer.lr=2", "trainer.gradient_clip_val=9", "hydra.run.dir=r")
    swept, alone = scalars("s/tensorboard/with-lr=2.0"), scalars("r")
    for tag in ("loss/median", "loss/q90", "solved/share", "first_seed/val/loss"):
        np.testing.assert_allclose(swept[tag]["value"], alone[tag]["value"], rtol=1e-5)
    late = int(engine == "compiled")  # Lightning measures before the update that it labels
    assert "train/loss" not in swept | alone  # which would pass for the population's
    for tag in ("first_seed/weight_norm/layers.0", "first_seed/grad_norm/layers.1", "first_seed/train/loss"):
        np.testing.assert_allclose(swept[tag]["value"][: 20 - late], alone[tag]["value"][late:], rtol=1e-4)

    summary = pd.read_csv("s/summary.csv").set_index("optimizer.lr")
    for tag in ("loss/median", "Result/median_loss"):
        assert swept[tag]["value"].iloc[-1] == pytest.approx(summary["median_loss"][2])
    assert swept["Result/median_steps_to_solve"]["value"].iloc[-1] == 20  # none is solved
    assert min(map(len, swept.values())) >= 20
    assert hparams("s/tensorboard/with-lr=2.0")["Rank"] == summary.index.get_loc(2) + 1
    assert hparams("r").items() >= {"seed": 0, "trainer.gradient_clip_val": 9, "optimizer.lr": 2}.items()
    assert "Rank" not in hparams("r")


@pytest.mark.parametrize("can_map", [True, False])
def test_a_sweep_logs_what_a_module_logs_on_only_some_steps(command, monkeypatch, can_map):
    def refuse(*_):
        raise RuntimeError("vmap lacks this op")

    if not can_map:
        functionalize = torch.func.functionalize
        monkeypatch.setattr(
            "torch.func.functionalize", lambda f: refuse if f.__name__ == "at_step" else functionalize(f)
        )
    shared = *QUICK, "trainer.max_steps=8", "trainer.log_every_n_steps=1", "engine=compiled"
    swept = "module._target_=custom_parts.LogsLate", "optimizer.lr=0.5,2", "hydra.sweep.dir=s"
    command("train", "-m", *shared, *swept)
    logged = scalars("s/tensorboard/with-lr=2.0")
    assert logged["late"]["step"].tolist() == logged["late"]["value"].tolist() == [5, 6, 7, 8]
    np.testing.assert_allclose(logged["val/loss"]["value"], logged["loss/median"]["value"][1:], rtol=1e-5)


def test_curves_are_recorded_evenly_and_do_not_change_a_network():
    usual, chosen = (
        gatelab.train(*QUICK, "replicas=30", *more) for more in ([], ["trainer.log_every_n_steps=333"])
    )
    assert {*range(0, 1001, 10)} <= {*usual.population.curve_steps}
    assert [step for step in chosen.population.curve_steps if step > 900] == [999, 1000]
    assert usual.results.equals(chosen.results)
    shorter = gatelab.train(*QUICK, "replicas=30", "trainer.max_steps=770").results
    assert usual.population.curves().query("step == 770")["loss"].tolist() == shorter["loss"].tolist()


def test_of_many_settings_the_best_are_among_those_logged(command, monkeypatch):
    monkeypatch.setattr("population_trainer.experiment.sweeps.charts.MOST_SETTINGS", 6)
    command("train", "-m", *QUICK, "optimizer.lr=range(0.5,10.5,0.5)", "hydra.sweep.dir=s")
    ranks = sorted(hparams(folder)["Rank"] for folder in Path("s/tensorboard").iterdir())
    assert len(ranks) == 6 and ranks[:3] == [1, 2, 3]


def test_eager_shows_its_finished_networks_until_all_have_a_curve(command, monkeypatch):
    monkeypatch.setattr(publisher, "SECONDS", 0)
    monkeypatch.setattr("population_trainer.core.system.autosave.LARGEST_SHARE", 1e9)
    command("train", *QUICK, "trainer.max_steps=3", "engine=eager", "replicas=3", "hydra.run.dir=r")
    logged = scalars("r")
    assert logged["finished_networks/solved_share"]["step"].tolist() == [1, 2]
    assert logged["loss/median"]["step"].tolist() == [0, 1, 2, 3]


def test_a_bare_trainer_logs_each_setting_of_its_grid(tmp_path):
    population = fit(Classifier, grid={"lr": [0.1, 1.0]}, replicas=4, max_steps=9, logger=CSVLogger(tmp_path))
    logged = pd.read_csv(next(tmp_path.rglob("metrics.csv")))["lr=1.0/val_loss/median"].dropna()
    assert logged.iloc[-1] == pytest.approx(population.results().query("lr == 1")["val_loss"].median())


def test_quantiles_are_numpys_and_take_infinities():
    values = torch.randn(5, 8, generator=torch.Generator().manual_seed(0)).numpy()
    values[1, :3] = np.nan
    np.testing.assert_allclose(
        curves.quantiles(values, [0.1, 0.5]), np.nanquantile(values, [0.1, 0.5], 1), 1e-5
    )
    assert curves.quantiles(np.array([[1, 3, 5, np.inf, np.inf]]), [0.5, 0.9]).tolist() == [[5], [np.inf]]


def drawn_in_parallel_coordinates(folder):
    """By TensorBoard's own backend. The view starts with five columns of each kind, and needs them all."""
    events = EventMultiplexer().AddRunsFromDirectory(folder)
    events.Reload()
    context, request = (
        Context(TBContext(data_provider=MultiplexerDataProvider(events, folder))),
        RequestContext(),
    )
    table = get_experiment.Handler(
        request, context, "", api_pb2.GetExperimentRequest(hparams_limit=999)
    ).run()
    keys, tags = [info.name for info in table.hparam_infos[:5]], [i.name.tag for i in table.metric_infos[:5]]
    wanted = api_pb2.ListSessionGroupsRequest(allowed_statuses=api_pb2.Status.values(), slice_size=99)
    rows = {}
    for row in list_session_groups.Handler(request, context, "", wanted).run().session_groups:
        values = {metric.name.tag: metric.value for metric in row.metric_values if metric.name.tag in tags}
        if len(values) == 5 and np.isfinite([*values.values()]).all() and set(keys) <= set(row.hparams):
            rows[row.name.split()[0]] = values
    return rows


def test_parallel_coordinates_survive_a_divergence_and_a_module_of_ones_own(command):
    swept = "objective=mse", "optimizer.lr=0.1,100", "seed=range(3)"
    command("train", "-m", *QUICK, "trainer.max_steps=50", *swept, "hydra.sweep.dir=all/s")
    own = (
        "~data.gate",
        "~data.samples",
        "data._target_=plain_modules.Clouds",
        "module._target_=plain_modules.Classifier",
    )
    command(
        "train",
        "figures=false",
        "trainer.max_steps=50",
        *own,
        "+data.batch_size=8",
        "hydra.run.dir=all/own/r",
    )
    rows = drawn_in_parallel_coordinates("all")
    assert sorted(rows) == ["optimizer.lr=0.1", "optimizer.lr=100.0"]
    sound, diverged = (rows[name]["Result/median_loss"] for name in sorted(rows))
    assert (
        sound == pytest.approx(pd.read_csv("all/s/summary.csv")["median_loss"][0]) and sound < diverged < 10
    )
    assert scalars("all/s/tensorboard/with-lr=100.0")["Result/share_diverged"]["value"].iloc[-1] == 1
    assert len(drawn_in_parallel_coordinates("all/own")) == 1
    row = hparams("all/own/r")
    assert (row["model"], row["data"]) == ("Classifier", "Clouds") and "optimizer.lr" not in row


def test_a_resumed_run_keeps_its_name(command):
    command("train", *QUICK, "trainer.max_steps=2")
    for steps in (4, 6):
        newest = max(Path("outputs").iterdir(), key=lambda folder: folder.stat().st_mtime)
        command("train", f"ckpt_path={newest}/checkpoints/last.ckpt", f"trainer.max_steps={steps}")
    names = sorted(folder.name.split("_", 1)[1].rpartition("_")[0] for folder in Path("outputs").iterdir())
    assert names == [names[0], *[f"{names[0]}_resumed"] * 2] and "model-narrow" in names[0]
    starts = (
        value.metadata.plugin_data
        for f in Path("outputs").iterdir()
        for _, value in values_in(f, "*.hparams")
    )
    assert (
        len({parse_session_start_info_plugin_data(start.content).group_name.split()[0] for start in starts})
        == 1
    )


def test_a_long_name_keeps_the_model_and_cuts_no_number():
    typed = [f"optimizer.option_{k}=0.125" for k in range(9)]
    name = run_name(["data.noise=0.1", *typed, "model=deep"])
    assert "_model-deep_noise-0.1_" in name and "-0.125_etc_" in name
    assert len(run_name(typed, "sweep")) < 25


SERVICE = "-m", *QUICK, "trainer.max_steps=10", "optimizer.lr=0.5,2", "replicas=3", "hydra.sweep.dir=s"
NAMES = ["optimizer.lr=0.5", "optimizer.lr=2.0"]


def test_the_csv_logger_gets_each_setting(command):
    command("train", *SERVICE, "logger=csv")
    assert sorted(folder.name for folder in Path("s/csv").iterdir()) == NAMES
    assert "optimizer.lr: 2.0" in Path("s/csv", NAMES[1], "hparams.yaml").read_text()
    assert pd.read_csv(f"s/csv/{NAMES[1]}/metrics.csv").dropna(subset="Result/rate")["step"].iloc[-1] == 10


@pytest.mark.filterwarnings("ignore")
def test_mlflow_gets_each_setting_and_a_resumed_run_goes_on(command, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    from mlflow import MlflowClient

    command("train", *SERVICE, "logger=mlflow")
    command("train", *QUICK, "trainer.max_steps=3", "logger=mlflow", "hydra.run.dir=r")
    command("train", "ckpt_path=r", "trainer.max_steps=5", "hydra.run.dir=r")
    client = MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow.db")
    found = client.search_runs([client.get_experiment_by_name("gatelab").experiment_id])
    runs = {run.info.run_name: run for run in found}
    assert sorted(run.info.run_name for run in found) == [*NAMES, "r"]
    assert (
        runs[NAMES[1]].data.params["optimizer.lr"] == "2.0" and "Result/rate" in runs[NAMES[1]].data.metrics
    )
    assert sorted(m.step for m in client.get_metric_history(runs["r"].info.run_id, "loss/median")) == [
        *range(6)
    ]
    assert runs["r"].data.params["trainer.max_steps from step 3"] == "5"


def test_wandb_gets_a_run_for_each_setting(process, tmp_path, monkeypatch):
    for name, value in {"ERROR_REPORTING": "false", "CACHE_DIR": tmp_path, "CONFIG_DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    child = process("train", *SERVICE, "logger=wandb")
    output = child.stdout.read()
    assert child.wait() == 0, output
    for name in NAMES:
        (file,) = (tmp_path / "s/wandb" / name).glob("wandb/offline-run-*/*.wandb")
        stored = file.read_bytes()
        assert all(word.encode() in stored for word in (name, "model.activation", "Result/rate", "loss/q90"))
        assert (NAMES[1].encode() in stored) == (name == NAMES[1])
