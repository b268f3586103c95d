"""Seeds that give the identical network are no sample, so their rate has no interval."""

from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gatelab
from gatelab.analysis.plots import selection, sweep_curves, swept
from population_trainer.core.statistics import tables
from population_trainer.experiment.runs import folders

QUICK = "model=perceptron data=and data.samples=null engine=vmap trainer.max_steps=5"


@pytest.mark.parametrize(
    ("overrides", "is_identical"),
    [
        ("model.init=zeros", True),
        ("model.init_scale=0 data.samples=20 data.seed=1", True),
        ("model.init=zeros data=function data.bits=1 data.number=null", True),
        ("model.init=zeros data.samples=20", False),
        ("model.init=zeros data.batch_size=1", False),
        ("objective=mse optimizer.lr=1e30", False),  # all of them end as NaN
    ],
)
def test_networks_are_identical_only_if_nothing_random_tells_them_apart(overrides, is_identical):
    results = gatelab.train(*QUICK.split(), *overrides.split(), "replicas=4").results
    (summary,) = tables.summarise(results, []).to_dict("records")
    assert (
        summary["identical"] == pd.isna(summary["rate_low"]) == pd.isna(summary["rate_high"]) == is_identical
    )
    assert (
        tables.metric_of(results, {"optimized_metric": "rate_low"})
        == summary["rate" if is_identical else "rate_low"]
    )


def test_a_run_says_so_wherever_it_would_give_an_interval(command):
    text = command(
        "train", *QUICK.split(), "model.init=zeros", "replicas=4", "figures=false", "hydra.run.dir=run"
    )
    text += command("report", "run", "--best", "0")
    for shown in (text, Path("run/report.html").read_text(encoding="utf-8")):
        assert "0 of 4 solved (no interval: every seed gives the identical network)" in shown
        assert "(95% interval" not in shown
    assert "so there is no interval" in text
    tags = EventAccumulator("run").Reload().Tags()["scalars"]
    assert [tag for tag in tags if tag.startswith("Result/rate")] == ["Result/rate"]


def test_a_sweep_tells_its_settings_apart_even_in_a_folder_of_format_1(command, monkeypatch):
    grid = "model.init=zeros,uniform", "seed=0,1,2", "figures=false", "logger=none", "hydra.sweep.dir=sweep"
    command("train", "-m", *QUICK.split(), *grid)
    summary = pd.read_csv("sweep/summary.csv")
    assert summary.set_index("model.init")["identical"].to_dict() == {"zeros": True, "uniform": False}

    for path in Path("sweep").glob("*/results.csv"):
        tables.write_csv(tables.read_results(path).drop(columns="fingerprint"), path)
    command("report", "sweep", "--tables")
    pd.testing.assert_frame_equal(pd.read_csv("sweep/summary.csv"), summary)

    monkeypatch.setattr(sweep_curves, "rendered", lambda _, figure: figure)
    collection = folders.collect([Path("sweep")], Path("sweep"))
    ranks = selection.ranks_of(collection, summary)
    figure = sweep_curves.ranking(swept.axes_of(collection), summary, collection.results, ranks, swept.RATE)
    lengths = [bar[1, 0] - bar[0, 0] for bar in figure.axes[0].collections[0].get_segments()]
    assert [length == 0 for length in lengths] == summary["identical"].tolist()
    assert "In 1 of 2, every seed gives the identical network" in figure.get_label()
