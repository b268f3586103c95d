"""A diverged network counts as the worst, whatever its scores are called, and a blank one does not."""

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import fit
from plain_modules import Classifier

import gatelab
from gatelab.analysis.plots import curves as figures
from population_trainer.core.errors import InputError
from population_trainer.core.statistics import tables
from population_trainer.engines.logs.curves import Curves, lines_at, of_finished
from population_trainer.experiment.runs import ranking

BROKEN = 2  # of the five networks


class Scored(Classifier):
    def validation_step(self, batch, batch_idx):
        z = self(batch[0])
        self.log_dict({"val/mse": z.square().mean(), "val/r2": -z.square().mean(), "val/size": z.mean()})
        self.log("val/acc", (z.argmax(1) == 0).float().mean())  # which is perfect if z is NaN

    def training_step(self, batch, batch_idx):
        loss = self(batch[0]).square().mean()
        self.log("train/error", loss, on_step=False, on_epoch=True)
        return loss


@pytest.fixture(scope="module", params=["compiled", "eager"])
def population(request):
    biases = torch.zeros(5, 3).index_fill(0, torch.arange(BROKEN), torch.nan)
    return fit(Scored, weights={"net.2.bias": biases}, replicas=5, max_epochs=2, engine=request.param)


def expected_medians(results):
    worst = {"val/mse": np.inf, "val/r2": -np.inf, "val/acc": 0}
    return {name: np.median([*results[name][BROKEN:], *[value] * BROKEN]) for name, value in worst.items()}


def test_tables_count_it_as_the_worst(population, capsys):
    results = population.results()
    assert results["status"].tolist() == ["diverged"] * BROKEN + ["trained"] * 3
    (summary,) = tables.summarise(results, []).to_dict("records")
    assert summary["diverged"] == BROKEN and np.isnan(summary["median_val/size"])
    for name, median in expected_medians(results).items():
        assert summary[f"median_{name}"] == pytest.approx(median)
    for direction, worst in ("minimize", max), ("maximize", min):
        config = {"optimized_metric": "val/size", "optimized_direction": direction}
        assert tables.metric_of(results, config) == pytest.approx(worst(results["val/size"][BROKEN:]))
    ranking.show_scores(results)
    text = capsys.readouterr().out
    assert "2 diverged" in text and "no median of val/size" in text and "nan" not in text


def test_curves_and_figures_count_it_as_the_worst(population):
    pieces = [Curves.of(population, members, 6) for members in torch.arange(5).split(BROKEN)]
    lines = lines_at(np.array([0, 6]), pieces)
    for name, median in expected_medians(population.results()).items():
        assert lines[f"{name}/median"][-1] == pytest.approx(median)
        assert figures._band(population, np.arange(5), name)[2, -1] == pytest.approx(median)
    assert np.isnan(lines["val/size/median"]).all() and np.isnan(lines["train/error/median"][0])
    assert of_finished(pieces) == {}
    assert "2 diverged" in figures.score_curves(population, np.arange(5)).description


def test_compare_keeps_its_seeds(population):
    healthy = fit(Scored, replicas=5, max_epochs=2)
    for score, worst in ("val/mse", np.inf), ("val/r2", -np.inf), ("val/acc", 0):
        pairs = gatelab.compare(population, healthy, score).pairs
        assert len(pairs) == 5 and pairs["first"][:BROKEN].tolist() == [worst] * BROKEN
    with pytest.raises(InputError, match="which way is better"):
        gatelab.compare(population, healthy, "val/size")
    assert gatelab.compare(population, healthy, "val/size", "maximize").pairs["first"][0] == -np.inf


def test_seeds_that_all_diverge_are_not_identical():
    results = fit(Scored, grid={"lr": [1e9]}, replicas=3, max_epochs=4).results()
    assert (results["status"] == "diverged").all() and not tables.are_identical(results)


def test_a_file_that_called_it_trained_is_read_right(population, tmp_path):
    tables.write_csv(population.results().assign(status="trained"), tmp_path / "results.csv")
    assert (tables.read_results(tmp_path / "results.csv")["status"] == "diverged").sum() == BROKEN


def test_a_score_that_was_not_measured_has_not_diverged():
    short = fit(Classifier, replicas=2, max_steps=2, engine="compiled")  # within the first epoch
    assert short.results()["train_loss_epoch"].isna().all() and not short.has_diverged().any()
    short.progress["steps"][1] = 0  # as if the eager engine had not reached it
    for values in short.scores.values():
        values[1] = torch.nan
    assert not short.has_diverged().any()
    assert tables.summarise(short.results(), [])["median_val_loss"][0] == short.scores["val_loss"][0]


def test_a_setting_may_lack_a_score_that_another_has():
    results = pd.DataFrame({"k": [0, 0, 1, 1], "seed": [0, 1] * 2, "status": ["trained", "diverged"] * 2})
    results = results.assign(loss=[1, None, 2, None], val_loss=[None, None, 3, None], steps=9)
    summary = tables.summarise(results, ["k"])
    np.testing.assert_equal(summary["median_val_loss"].to_numpy(), [np.nan, np.inf])
