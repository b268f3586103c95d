"""The shipped configs all run, and a quick subset matches an independent implementation."""

import math

import pandas as pd
import pytest

import gatelab
from gatelab.analysis.claims import CLAIMS, findings
from gatelab.project import CONF

# Solve rate, median loss and median first step, from a float32 JAX implementation with at least 500 seeds.
REFERENCE = {
    "logistic_xor": (0, 0.69316, None),
    "xor_narrow": (0.609, None, 4324),
    "xor_wide": (1, 0.00199, 1695),
    "perceptron_gates data=and": (1, 0.1433, 161),
    "xor_relu": (0.504, None, 385),
    "finite_difference replicas=64": (1, 0.050, 253),
    "rosenblatt data=or": (1, None, None),
    "sampled_perceptron data=and": (0.997, 0.061, 259),
    "sampled_xor_adam": (0.296, 0.127, 76),
    "quadratic_least_squares_shared model.pinned=true": (0.799, None, None),
    "cubic_least_squares": (0.579, None, None),
    "cubic_softmax": (1, 0.000416, 156),
    "quadratic_sigmoid": (1, 0.00986, 118),
}
NEEDS = {
    "data=curve": "objective=regression",
    "objective=regression": "data=curve",
    "experiment=threshold_functions": "data.number=1",  # and not every function
}
OPTIONS = [f"{path.parent.name}={path.stem}" for path in sorted(CONF.glob("*/*.yaml"))]


@pytest.mark.parametrize("overrides", REFERENCE)
def test_rates_and_medians_match_the_reference(overrides):
    results = gatelab.train("replicas=1000", *f"experiment={overrides}".split()).results
    rate, loss, first = REFERENCE[overrides]
    solved = results["status"] == "solved"
    error = math.sqrt(rate * (1 - rate) / 500 + solved.var() / len(results))
    assert abs(solved.mean() - rate) <= 3.5 * error
    assert loss is None or results["loss"].median() == pytest.approx(loss, rel=0.15)
    assert first is None or results["first_solved_step"][solved].median() == pytest.approx(first, rel=0.25)


@pytest.mark.parametrize(
    "option", [option for option in OPTIONS if option not in ("trainer=gpu", "trainer=ddp")]
)
def test_every_shipped_config_trains(option, tmp_path):
    (tmp_path / "train.txt").write_text("# a b out\n0 0 0\n0 1 1\n1 0 1\n1 1 0\n")
    needs = (
        [f"data.path={tmp_path / 'train.txt'}"] if option == "data=table" else NEEDS.get(option, "").split()
    )
    overrides = option, *needs, "hydra.mode=RUN", "replicas=1", "trainer.max_steps=2", "engine=eager"
    results = gatelab.train(*overrides).results
    assert results["loss"].notna().all()
    assert results["steps"][0] == 2 or results["status"][0] == "solved"


def test_a_perceptron_solves_exactly_the_threshold_functions(command):
    command("train", "experiment=threshold_functions", "figures=false", "logger=none", "hydra.sweep.dir=s")
    summary = pd.read_csv("s/summary.csv")
    assert summary[["networks", "solved"]].to_numpy().tolist() == [[16, 14], [256, 104], [65536, 1882]]


def test_reproduce_writes_one_table_and_nothing_else(command, tmp_path):
    text = command("reproduce", "xor_relu", "hand_set_xor", "--seeds", "200", "--out", "table")
    table = pd.read_csv("table/claims.csv")
    assert table["verdict"].tolist() == ["holds for some seeds", "does not hold", "holds"]
    assert ["95%" in measured for measured in table["measured"]] == [True, True, False]
    assert all(
        claim in text and claim in (tmp_path / "table/claims.md").read_text() for claim in table["claim"]
    )
    assert sorted(path.name for path in tmp_path.rglob("[!.]*.*")) == ["claims.csv", "claims.md"]
    assert "use one of logistic_xor" in command("reproduce", "xor_rleu", status=1)


def test_comparisons_pair_the_seeds():
    """The seeds differ far more than the settings do, so only a paired test sees the difference."""

    def measure(overrides):
        seeds = pd.Series(range(100))
        is_solved = seeds < {"worse": 50, "slightly better": 54, "better": 55}[overrides]
        results = pd.DataFrame({"seed": seeds, "loss": seeds - 0.1 * is_solved, "first_solved_step": 1})
        results["status"] = is_solved.map({True: "solved", False: "unsolved"})
        return results[::-1].reset_index(drop=True) if overrides == "worse" else results

    # Five seeds that all favour one side have a chance of 1/32, and four of 1/16.
    assert findings.is_solved_more("better", "worse")(measure).verdict == "holds"
    assert findings.is_solved_more("slightly better", "worse")(measure).verdict == "does not hold"
    lower = findings.is_lower("loss", lambda results: results["loss"], "better", "worse")(measure)
    assert (lower.verdict, "lower for 5 of 100 seeds" in lower.measured) == ("holds", True)


def test_verdicts_follow_the_measurements():
    def measure(overrides):
        loss = pd.Series(range(100)) + (50 if "slow" in overrides else 0)
        return pd.DataFrame(
            {"seed": range(100), "loss": loss, "status": "unsolved", "first_solved_step": None}
        )

    def verdict(first, second):
        return findings.is_lower("loss", lambda results: results["loss"], first, second)(measure).verdict

    assert (verdict("fast", "slow"), verdict("slow", "fast")) == ("holds", "does not hold")
    assert (findings.solves()(measure).verdict, findings.fails()(measure).verdict) == (
        "does not hold",
        "holds",
    )
    assert {claim.experiment for claim in CLAIMS} <= {option.partition("=")[2] for option in OPTIONS}
