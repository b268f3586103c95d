import os
import shlex
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import hydra
import pandas as pd
import pytest
import submitit
import torch
from filelock import FileLock
from folders import SUPPORT
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gatelab
from gatelab.api import running
from gatelab.cli import train
from gatelab.project import CONF
from population_trainer.core.statistics import tables
from population_trainer.experiment.runs import memory
from population_trainer.experiment.runs.folders import LOCK
from population_trainer.experiment.sweeps.composing import Composer

QUICK = "figures=false", "trainer.max_steps=300"
GRID = "model.width=2,5", "optimizer.lr=0.5,3", "seed=range(2)"
UNCOMPILED = "engine=eager", "trainer.max_steps=5"  # where the engine is beside the point
TROUBLED = "~model", "+model._target_=custom_parts.Failing", "seed=0,1"


@pytest.fixture(autouse=True)
def children_find_custom_parts(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)


@pytest.fixture
def sweep(command):
    return lambda folder, *overrides, status=0: command(
        "train", "-m", *QUICK, *overrides, f"hydra.sweep.dir={folder}", status=status
    )


@pytest.fixture
def slurm(monkeypatch):
    """The overrides for a cluster of some workers. Its stand-in runs each array in this process."""

    def map_array(function, *columns):
        return [SimpleNamespace(results=lambda r=result: [r]) for result in map(function, *columns)]

    cluster = SimpleNamespace(update_parameters=lambda **_: None, map_array=map_array)
    monkeypatch.setattr(submitit, "AutoExecutor", lambda **_: cluster)
    monkeypatch.setattr(submitit, "JobEnvironment", lambda: SimpleNamespace(job_id="1"))
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    return lambda workers: ("hydra/launcher=slurm", f"hydra.launcher.array_parallelism={workers}")


def rows(folder):
    """The text of results.csv without the columns that say where a network is stored."""
    return pd.read_csv(f"{folder}/results.csv", dtype=str).drop(columns=["checkpoint", "replica", "folder"])


def networks_by_folder(folder):
    return pd.read_csv(f"{folder}/results.csv").groupby("folder", sort=False).size().tolist()


def numbers(folder, keys=("model.width", "optimizer.lr", "seed")):
    results = pd.read_csv(f"{folder}/results.csv").sort_values(list(keys), ignore_index=True)
    return results[[*keys, "status", "loss", "accuracy", "first_solved_step"]]


def test_a_swept_network_is_the_same_configuration_run_alone(sweep, command):
    text = sweep("s", *GRID, "model.init_scale=1,2")
    assert "16 networks in 2 jobs" in text
    row = pd.read_csv("s/results.csv").iloc[-3]
    alone = gatelab.train(
        *QUICK, *(f"{key}={row[key]}" for key in ("model.width", "optimizer.lr", "model.init_scale", "seed"))
    )
    swept = gatelab.load(Path("s", row["checkpoint"]), replica=int(row["replica"]))
    torch.testing.assert_close(swept.state_dict(), alone.population.module().state_dict(), rtol=0, atol=0)

    best = pd.read_csv("s/summary.csv").iloc[0]
    command(
        "train", *shlex.split(text.split("To rerun the best: ")[1].splitlines()[0])[1:], "hydra.run.dir=best"
    )
    assert pd.read_csv("best/results.csv")["loss"].median() == pytest.approx(best["median_loss"])

    runs = sorted(path.name for path in Path("s/tensorboard").iterdir())
    assert len(runs) == 8
    name = "with-width={:.0f},lr={},init_scale={}".format(
        *best[["model.width", "optimizer.lr", "model.init_scale"]]
    )
    events = EventAccumulator(f"s/tensorboard/{name}").Reload()
    assert events.Scalars("solved/share")[-1].value == best["rate"]
    assert "hparams" in events.summary_metadata["_hparams_/session_start_info"].plugin_data.plugin_name


def test_every_sweeper_and_launcher_gives_the_same_numbers(sweep, command):
    sweep("folded", *GRID)
    sweep("basic", *GRID, "hydra/sweeper=basic", "logger=none")
    command("report", "basic", "--tables")
    pd.testing.assert_frame_equal(numbers("basic"), numbers("folded"), check_exact=True)
    sweep("parts", *GRID, "model.width=2", "hydra/launcher=cores", "hydra.launcher.n_jobs=2")
    assert networks_by_folder("parts") == [2, 2]
    pd.testing.assert_frame_equal(rows("parts"), rows("folded").head(4).drop(columns="model.width"))


@pytest.mark.parametrize(
    ("overrides", "parts"),
    [
        ("optimizer.lr=0.5,3 seed=0,10 replicas=2 data.val_size=1", [2, 3, 3]),
        ("replicas=4 engine=vmap", [1, 1, 2]),
        ("data=function data.bits=2 data.number=1,6 stop.when_solved=true optimizer.lr=3", [1, 1]),
        (
            "seed=0,1 engine=eager trainer.max_steps=5 +trainer.default_root_dir=${hydra:runtime.output_dir}",
            [1, 1],
        ),
    ],
)
def test_a_divided_job_gives_the_same_rows(sweep, slurm, overrides, parts):
    sweep("whole", *overrides.split())
    assert f"in 1 job, divided into {len(parts)} parts" in sweep("s", *overrides.split(), *slurm(3))
    assert networks_by_folder("s") == parts
    pd.testing.assert_frame_equal(rows("s"), rows("whole"))
    assert Path("s/summary.csv").read_text() == Path("whole/summary.csv").read_text()


def test_a_part_opens_reports_and_resumes_like_any_run(sweep, slurm, command):
    sweep("s", "optimizer.lr=0.5,3", "seed=0,1", *slurm(2))
    row = pd.read_csv("s/results.csv").iloc[-1]
    alone = gatelab.train(*QUICK, "optimizer.lr=3", "seed=1").population.module()
    swept = gatelab.load(Path("s", row["checkpoint"]), replica=int(row["replica"]))
    torch.testing.assert_close(swept.state_dict(), alone.state_dict(), rtol=0, atol=0)
    written = Path("s/results.csv").read_text()
    command("report", "s", "--tables")
    assert Path("s/results.csv").read_text() == written
    command("train", f"ckpt_path=s/{row['folder']}", "trainer.max_steps=310", "hydra.run.dir=more")
    more = pd.read_csv("more/results.csv")
    assert more[["optimizer.lr", "seed", "steps"]].to_numpy().tolist() == [[3, 0, 310], [3, 1, 310]]


def test_a_job_that_steps_down_to_eager_is_spread_over_the_workers(sweep, slurm):
    heads = "+model._target_=custom_parts.Stack,custom_parts.Branching"
    overrides = "~model", heads, "seed=0,1", "trainer.max_steps=5", "logger=none"
    sweep("whole", *overrides)
    assert "spread over 2 parts" in sweep("s", *overrides, *slurm(2))
    assert networks_by_folder("s") == [2, 1, 1]
    assert rows("s")["engine"].tolist() == ["compiled", "compiled", "eager", "eager"]
    pd.testing.assert_frame_equal(rows("s"), rows("whole"))


def test_a_seed_that_needs_eager_takes_all_parts_there(sweep, slurm):
    """Only seed 31 flips, and the first part's own guard looks no further than seed 27."""
    overrides = "~model", "+model._target_=stateful_parts.RarelyFlipped", "seed=24,31", "trainer.max_steps=5"
    sweep("whole", *overrides)
    assert "depends on the seed" in sweep("s", *overrides, *slurm(2))
    assert rows("s")["engine"].tolist() == ["eager", "eager"]
    assert rows("s")["fingerprint"].tolist() == rows("whole")["fingerprint"].tolist()


def test_another_launcher_divides_only_what_has_no_saved_work(sweep, slurm, monkeypatch):
    overrides = "seed=range(6)", *UNCOMPILED, "logger=none"
    save, saved = torch.save, []

    def save_unless_full(contents, file):
        if "population" not in contents:  # eager's trial, in memory, of what it will have to save
            return save(contents, file)
        seeds = contents["population"]["settings"]["seed"].tolist()
        if seeds == [4, 5]:
            raise OSError(28, "No space left on device")
        saved.append(seeds)
        save(contents, file)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_unless_full)
        sweep("s", *overrides, *slurm(3), status=1)
        assert pd.read_csv("s/unfinished.csv")["folder"].tolist() == ["0/networks_4-5"]
        Path("s/0/networks_2-3/results.csv").unlink()
        saved.clear()
        assert "4 parts, of which 1 were done before" in sweep("s", *overrides, *slurm(6))
        assert "4 parts, of which 4 were done before" in sweep("s", *overrides)
    assert saved == [[2, 3], [4], [5]]
    assert not Path("s/unfinished.csv").exists()
    sweep("whole", *overrides)
    pd.testing.assert_frame_equal(rows("s"), rows("whole"))


def test_a_part_that_an_earlier_attempt_still_holds_is_not_divided(sweep, slurm, monkeypatch):
    overrides = "seed=0,1", *UNCOMPILED
    monkeypatch.setattr(
        import_module("population_trainer.experiment.sweeps.launch"), "_launch_batch", lambda *_: None
    )
    sweep("s", *overrides, status=1)
    with FileLock(Path("s/0", LOCK)):
        assert "divided" not in sweep("s", *overrides, *slurm(2), status=1)
    assert "divided into 2 parts" in sweep("s", *overrides, *slurm(2), status=1)


def test_a_job_that_is_too_large_for_memory_is_divided(sweep, monkeypatch):
    overrides = "model.width=[100,100]", "model.init_scale=0.5,1,2", "seed=0,1", "trainer.max_steps=2"
    sweep("whole", *overrides)
    monkeypatch.setattr(memory, "LIMIT", memory.PROGRAM + 3.7e6)  # which holds two of these networks
    assert "divided into 3 parts" in sweep("s", *overrides)
    pd.testing.assert_frame_equal(rows("s"), rows("whole"))
    monkeypatch.setattr(memory, "LIMIT", memory.PROGRAM + 1e6)
    assert "1 x 10,501 parameters" in sweep("none", *overrides, status=1)


OWN_DATA = (
    "~data.gate ~data.samples data._target_=plain_modules.Clouds module._target_=plain_modules.Classifier"
)


@pytest.mark.parametrize(
    ("fixed", "key", "values", "jobs"),
    [
        ("optimizer=adam optimizer.weight_decay=${optimizer.betas.0}", "optimizer.betas.0", (0.5, 0.9), 2),
        ("optimizer=adam", "optimizer.betas.1", (0.9, 0.99), 1),
        ("", "optimizer.momentum", (0.0, 0.9), 1),
        ("schedule=exponential", "schedule.gamma", (0.9, 0.99), 1),
        ("data=curve objective=regression", "objective.tolerance", (0.1, 0.5), 1),
        (OWN_DATA, "+module.penalty", (0.01, 0.1), 1),
        ("", "trainer.gradient_clip_val", (0.01, 0.02), 1),
        ("trainer.gradient_clip_algorithm=value", "trainer.gradient_clip_val", (0.01, 0.02), 1),
        ("engine=eager", "trainer.gradient_clip_val", (0.01, 0.02), 1),
        ("", "data.noise", (0.3, 0.0), 1),
        ("engine=eager", "data.noise", (0.1, 0.3), 1),
        ("data.samples=null data.online=true data.batch_size=4", "data.noise", (0.1, 0.3), 1),
        ("data=parity data.bits=4 data.batch_size=4", "data.val_size", (0.25, 0.5), 2),
        ("~data +data._target_=custom_parts.Tilted +data.samples=null", "+data.tilt", (0.5, 1.5), 1),
        (OWN_DATA + " data._target_=plain_modules.ScaledClouds", "+data.scale", (0.5, 2.0), 1),
    ],
)
def test_any_float_gives_the_networks_that_it_gives_alone(sweep, fixed, key, values, jobs):
    shared = *fixed.split(), "trainer.max_steps=20", "logger=none"
    assert f"2 networks in {jobs} job" in sweep("s", *shared, f"{key}={values[0]},{values[1]}")
    results = pd.read_csv("s/results.csv")
    assert tuple(results[key.lstrip("+")]) == values
    alone = gatelab.train(*QUICK, *shared, f"{key}={values[1]}").results
    assert results["fingerprint"][0] != results["fingerprint"][1] == alone["fingerprint"][0]


def test_only_the_float_that_changes_the_shape_is_unfolded(sweep, tmp_path):
    (tmp_path / "shared_out.py").write_text(
        "from torch import nn\n"
        "def head(inputs, outputs, share):\n"
        "    return nn.Sequential(nn.Linear(inputs, int(8 * share)), nn.Linear(int(8 * share), outputs))\n"
    )
    overrides = "~model", "+model._target_=shared_out.head", "+model.share=0.25,0.5", "optimizer.lr=0.1,0.2"
    assert "4 networks in 2 jobs" in sweep("s", *overrides, "trainer.max_steps=0", "engine=eager")


def test_a_key_that_the_data_does_not_take_as_a_list_is_unfolded(sweep, tmp_path):
    (tmp_path / "numbered_data.py").write_text(
        "from plain_modules import Clouds\ndef clouds(number):\n    return Clouds(seed=number)\n"
    )
    overrides = *OWN_DATA.split(), "data._target_=numbered_data.clouds", "+data.number=1,2"
    assert "2 networks in 2 jobs" in sweep("s", *overrides, "trainer.max_steps=2", "engine=eager")
    assert rows("s")["fingerprint"].nunique() == 2


def test_submitit_finishes_the_others_when_a_process_dies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Submitit would wait 15 seconds for each dead process's result. Two cores keep the jobs undivided.
    code = (
        "import os, submitit; submitit.Job._results_timeout_s = 1; os.cpu_count = lambda: 2; "
        "from gatelab.cli.train import main; main()"
    )
    overrides = *QUICK, *TROUBLED, "+model.trouble=die,none", "hydra/launcher=submitit_local"
    line = [sys.executable, "-c", code, "-m", *overrides, "hydra.sweep.dir=s"]
    child = subprocess.run(line, capture_output=True, text=True, timeout=200)
    assert child.returncode == 1, child.stdout + child.stderr
    assert pd.read_csv("s/unfinished.csv")["overrides"].tolist() == ["model.trouble=die"]
    alone = gatelab.train(*QUICK, *TROUBLED[:2], "replicas=2").results
    assert pd.read_csv("s/results.csv")["loss"].tolist() == pytest.approx(alone["loss"].tolist(), rel=1e-6)


@pytest.mark.parametrize("name", ["OwnRate", "ScaledByRate"])
def test_a_module_that_reads_the_folded_rate_gets_its_own(sweep, name):
    shared = f"module._target_=custom_parts.{name}", "trainer.max_steps=20"
    sweep("s", *shared, "optimizer.lr=0.01,2", "logger=none")
    row = pd.read_csv("s/results.csv").iloc[-1]
    assert row["engine"] == "compiled"
    assert row["loss"] == pytest.approx(gatelab.train(*shared, "optimizer.lr=2").results["loss"][0], rel=1e-4)


def test_a_key_that_follows_the_seed_is_not_a_setting(sweep):
    text = sweep("s", "seed=0,1", "data.seed=${seed}", "logger=none")
    assert pd.read_csv("s/summary.csv")["networks"].tolist() == [2]
    assert "-m figures=false trainer.max_steps=300 \"seed=0,1\" 'data.seed=${seed}'" in text
    assert "holds earlier results" in sweep("s", "seed=0,1", "hydra/sweeper=basic", status=1)


def test_report_tells_two_tables_of_one_name_apart(command):
    for name, last in (("or", 1), ("xor", 0)):
        Path("t.txt").write_text(f"0 0 0\n0 1 1\n1 0 1\n1 1 {last}\n")
        table = "data=table", "data.path=t.txt", "model=perceptron", "logger=none"
        command("train", *QUICK, *table, f"hydra.run.dir=runs/{name}")
    command("report", "runs", "--tables")
    assert pd.read_csv("runs/summary.csv")["solved"].tolist() == [1, 0]


def test_a_setting_without_a_split_has_no_held_out_figures(sweep):
    sweep("s", "data=parity", "data.val_size=0,2", "logger=none", *UNCOMPILED)
    summary = pd.read_csv("s/summary.csv").sort_values("data.val_size")
    assert summary[["median_val_loss", "median_val_accuracy"]].isna().sum(axis=1).tolist() == [2, 0]


def test_an_interpolation_that_reads_a_folded_key_comes_out_right(sweep):
    assert "4 networks in 2 jobs" in sweep(
        "s", "optimizer.lr=0.01,0.2", "optimizer.weight_decay=${optimizer.lr}", "seed=0,1"
    )
    alone = gatelab.train(*QUICK, "optimizer.lr=0.2", "optimizer.weight_decay=0.2", "seed=1").results
    assert pd.read_csv("s/results.csv")["loss"].iloc[-1] == pytest.approx(alone["loss"][0], rel=1e-6)


@pytest.mark.parametrize(
    ("overrides", "keys", "settings"),
    [
        ("model=perceptron,quadratic data=and,xor", ["model", "data"], 4),
        ("optimizer=adam,adamw optimizer.lr=0.01,0.1 optimizer.eps=1e-6", ["optimizer", "optimizer.lr"], 4),
        ("model=glob(dee*) seed=0,10 replicas=10", ["model"], 2),
        ("model.width=[2,3],[4] optimizer.lr=range(0.1,0.35,0.1)", ["model.width", "optimizer.lr"], 6),
        ("experiment=sweep_width replicas=2 model.width=2,3", ["model.width"], 2),
        ("data=function data.bits=2 data.number=range(16) model=perceptron", ["data.number"], 16),
        ("model.depth=0,1 model.width=3", ["model.depth"], 2),
    ],
)
def test_the_grid_grammar(sweep, overrides, keys, settings):
    sweep("s", *overrides.split(), "logger=none", "trainer.max_steps=30")
    summary = pd.read_csv("s/summary.csv")
    assert list(summary.columns[: len(keys) + 1]) == [*keys, "networks"]
    assert len(summary.drop_duplicates(keys)) == len(summary) == settings
    assert summary["rate"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.activation=tanh,rleu", "model.activation=rleu"),
        ("model.widht=2,3", "model.widht"),
        ("optimizer.lr=0.1,-1", "optimizer.lr=-1"),
        ("optimizer.lr=0.1,fast", "optimizer.lr=fast"),
        ("model=deep,depp", "model/depp"),
        ("seed=0,1 replicas=100", "overlap"),
        ("seed=0,1,1", "listed twice"),
        ("experiment=xor_deep,sweep_width", "a grid of its own"),
        ("optimizer.lr=interval(0,1)", "hydra.sweeper.samples=100"),
        ("optimizer.lr=0.1,1 hydra.sweeper.samples=5", "nothing to draw"),
        ("optimizer.lr=tag(log,interval(0,1)) hydra.sweeper.samples=5", "above 0"),
        ("data.noise=0.1,-1.0", "data.noise=-1"),
        ("model=perceptron model.width=2,3", "no hidden layer"),
        ("optimizer=adam optimizer.betas.0=0.9,1.5", "Invalid beta"),
        ("data=function data.bits=4 data.number=range(30000) model.activation=rleu", "model.activation=rleu"),
        ("seed=0,1 hydra.job.name=a/b", "hydra.job.name=a/b"),
    ],
)
def test_mistakes_are_refused_before_anything_trains(sweep, overrides, message):
    text = sweep("s", *overrides.split(), status=1)
    assert message in text
    assert "Traceback" not in text
    assert not Path("s").exists()


def test_a_failed_job_is_reported_and_the_others_finish(sweep):
    text = sweep("s", *TROUBLED, "+model.trouble=raise,none", *UNCOMPILED, status=1)
    assert "Failed: model.trouble=raise: RuntimeError: this head is broken" in text
    assert pd.read_csv("s/results.csv")["model.trouble"].tolist() == ["none", "none"]
    assert "this head is broken" in pd.read_csv("s/unfinished.csv")["reason"][0]


def test_after_a_kill_the_same_command_does_only_what_is_missing(process, sweep, command, tmp_path):
    overrides = "model.width=2,3,4,5", "seed=range(3)"
    child = process("train", "-m", *QUICK, *overrides, "hydra.sweep.dir=s")
    first = tmp_path / "s/0/results.csv"
    while not first.exists():
        assert child.poll() is None
        time.sleep(0.01)
    child.kill()
    child.wait()
    written = first.stat().st_mtime_ns
    assert "not finished" in command("report", "s", "--tables")
    assert "done before" in sweep("s", *overrides)
    assert first.stat().st_mtime_ns == written
    assert not Path("s/unfinished.csv").exists()
    sweep("whole", *overrides)
    assert Path("s/results.csv").read_text() == Path("whole/results.csv").read_text()
    assert "another configuration" in sweep("s", *overrides, "optimizer.lr=1", status=1)


def test_after_a_full_disk_the_sweep_can_be_finished(sweep, monkeypatch):
    save = torch.save

    def fill_up(contents, file):
        if contents["population"]["notes"]["config"]["model"]["width"] == 5:
            raise OSError(28, "No space left on device")
        save(contents, file)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", fill_up)
        assert "No space left" in sweep("s", *GRID, status=1)
    assert "of which 1 were done before" in sweep("s", *GRID)
    assert len(numbers("s")) == 8


def test_results_from_edited_source_are_not_mixed_in(sweep, tmp_path):
    source = tmp_path / "edited_head.py"
    source.write_text("from custom_parts import Stack\nclass Head(Stack): pass\n")
    overrides = "~model", "+model._target_=edited_head.Head", "seed=0,1", *UNCOMPILED
    sweep("s", *overrides)
    source.write_text(source.read_text() + "# changed\n")
    assert "before the source was edited" in sweep("s", *overrides, status=1)


def test_report_joins_runs_without_counting_a_network_twice_or_importing_torch(command):
    for name, overrides in {
        "a": "model=deep replicas=3",
        "b": "model=deep seed=2 replicas=3",
        "c": "replicas=2",
    }.items():
        command("train", *QUICK, "logger=none", *overrides.split(), f"hydra.run.dir=runs/{name}")
    code = "import sys; from gatelab.cli.report import main; main(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "runs", "--tables"], check=True, capture_output=True)
    assert pd.read_csv("runs/summary.csv").set_index("model")["networks"].to_dict() == {"deep": 5, "mlp": 2}


def test_train_returns_its_objective(monkeypatch, command):
    returned = []
    original = train.train
    monkeypatch.setattr(train, "train", lambda cfg: returned.append(original(cfg)))
    command("train", *QUICK, "replicas=9", "optimizer.lr=1.5", "optimized_metric=rate", "logger=none")
    results = running.train(*QUICK, "replicas=9", "optimizer.lr=1.5").results
    assert returned == [(results["status"] == "solved").mean()]


def test_unsolved_networks_are_censored_not_dropped():
    results = pd.DataFrame(
        {
            "k": ["most"] * 5 + ["few"] * 3,
            "seed": [*range(5), *range(3)],
            "status": ["solved"] * 3 + ["unsolved", "diverged", "solved", "unsolved", "unsolved"],
            "first_solved_step": pd.array([10, 20, 30, 5, None, 1, None, None], dtype="Int64"),
            "loss": [1, 2, 3, 4, None, 1, 1, 1],
        }
    )
    most, few = tables.summarise(results, ["k"]).to_dict("records")
    assert (most["median_steps_to_solve"], most["median_loss"], few["median_steps_to_solve"]) == (30, 3, None)
    assert tables.describe_rate(609, 1000) == "609 of 1,000 solved (95% interval 57.8-63.9%)"


def test_text_in_a_table_is_not_a_formula(tmp_path):
    tables.write_csv(pd.DataFrame({"a": ["=1+1", "-a", "-1.5", "x", None], "b": 1}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ["a,b", "'=1+1,1", "'-a,1", "-1.5,1", "x,1", ",1"]


def test_a_config_that_is_derived_from_another_jobs_is_the_one_that_hydra_composes():
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        master = loader.load_configuration("train", [], RunMode.MULTIRUN)
        composer = Composer(SimpleNamespace(config_loader=loader), master)
        for number in (1, 2.5):
            lines = [
                f"optimizer.betas.0={number}",
                "optimizer=adam",
                f"+module.own={number}",
                f"seed={number}",
            ]
            lines += [f"stop.loss={number}", "stop={loss:7}"]
            for some in (lines, lines[:4]):
                found, expected = composer.compose(some), loader.load_sweep_config(master, some)
                assert OmegaConf.to_container(found) == OmegaConf.to_container(expected)
    assert len(composer.composed) == 3
