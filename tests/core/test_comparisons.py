"""Which settings are called worse than the best, against SciPy's own tests and by simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gatelab
from population_trainer.core.errors import InputError
from population_trainer.core.statistics import comparison, tables
from population_trainer.experiment.runs import ranking


def results_of(scores, name="val/acc"):
    """`scores` is [settings, seeds]."""
    settings, seeds = np.indices(np.shape(scores)).reshape(2, -1)
    values = np.ravel(scores)
    status = np.where(np.isfinite(values), "trained", "diverged")
    return pd.DataFrame(
        {"k": settings, "seed": seeds, "status": status, name: values, "fingerprint": range(len(values))}
    )


def verdicts_of(results):
    return tables.summarise(results, ["k"]).set_index("k")["versus_best"].sort_index().tolist()


@pytest.mark.parametrize(("gap", "noise"), [(1.0, 1.0), (0.02, 0.01)])
def test_the_p_value_is_from_scipys_tests(gap, noise):
    random = np.random.default_rng(0)
    losses = random.normal(size=30) + noise * random.normal(size=(2, 30)) + [[0], [gap]]
    losses[1, :2] = np.inf
    first, second = (rows for _, rows in results_of(losses, "loss").groupby("k"))
    found = gatelab.compare(first, second.sample(frac=1, random_state=0))
    by_ranks = stats.ttest_ind(*stats.rankdata(losses).reshape(2, -1)).pvalue
    by_signs = stats.binomtest(higher := int((losses[0] > losses[1]).sum()), 30).pvalue
    assert (found.first_higher, found.second_higher) == (higher, 30 - higher)
    assert found.p_value == pytest.approx(2 * min(by_ranks, by_signs)) and found.p_value < 0.05
    assert gatelab.compare(first, first).p_value == 1
    with pytest.raises(InputError, match="select one setting"):
        gatelab.compare(pd.concat([first, second]), second)


def test_five_seeds_show_a_large_gap_among_twenty_settings():
    means = np.array([0.97] * 10 + [0.9] * 5 + [0.08] * 4 + [np.nan])
    verdicts = verdicts_of(results_of(means[:, None] + np.random.default_rng(0).normal(0, 0.005, (20, 5))))
    assert verdicts[10:] == ["worse"] * 10 and verdicts[:10].count("as good") >= 7


@pytest.mark.parametrize("seeds", [1, 4])
def test_fewer_seeds_are_too_few(seeds):
    results = results_of(np.linspace(0, 0.01, seeds) + np.array([[0.97], [0.08]]))
    summary = tables.summarise(results, ["k"])
    assert summary["versus_best"].tolist() == ["best", "too few seeds"]
    assert summary["as_good_as_best"].tolist() == [True, False]
    assert "too few seeds" in ranking.comparison_lines(summary)[0]
    assert "too few seeds" in repr(gatelab.compare(*(rows for _, rows in results.groupby("k"))))


def test_diverging_is_worse_than_staying_unsolved():
    results = results_of([np.linspace(0.3, 0.4, 10), np.linspace(0.31, 0.41, 10), [np.nan] * 10], "loss")
    results = results.replace({"status": {"trained": "unsolved"}}).assign(first_solved_step=np.nan)
    assert verdicts_of(results)[::2] == ["best", "worse"]


DRAWS = {
    "independent": lambda random, shape: random.normal(size=shape),
    "paired": lambda random, shape: random.normal(size=shape[1]) + 0.05 * random.normal(size=shape),
    "diverging": lambda random, shape: np.where(random.random(shape) < 0.3, np.inf, random.pareto(1, shape)),
    "yes or no": lambda random, shape: 1.0 * (random.random(shape) < 0.5),
}


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("shape", [(2, 5), (20, 5), (20, 30)])
def test_a_setting_that_equals_the_best_is_seldom_called_worse(shape, draw):
    random, results, alarms = np.random.default_rng(0), results_of(np.zeros(shape)), []
    for _ in range(60):
        losses = DRAWS[draw](random, shape)
        best, badness = np.median(losses, 1).argmin(), [pd.Series(losses.ravel())]
        alarms.extend(comparison.versus_best(best, results["k"].to_numpy(), results, badness) == "worse")
    assert stats.binomtest(int(sum(alarms)), len(alarms), 0.05, "greater").pvalue > 0.05
