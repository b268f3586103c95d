"""The values of the `diagnosis` column, and how to count them. This module does not import torch."""

from enum import StrEnum

import pandas as pd


class Cause(StrEnum):
    CANNOT_REPRESENT = "cannot represent"
    UNTRAINED = "untrained"
    DIVERGED = "diverged"
    MISSING_ROWS = "missing rows"
    NOT_GENERALISING = "not generalising"
    NO_SIGNAL = "no signal"
    NOISE = "noise"
    OVERFITTING = "overfitting"
    TOO_SIMPLE = "too simple"
    UNDERFITTING = "underfitting"
    STOPPED_EARLY = "stopped early"
    SQUASHED_TWICE = "squashed twice"
    IDENTICAL_UNITS = "identical units"
    DEAD_UNITS = "dead units"
    SATURATED_UNITS = "saturated units"
    UNSTABLE = "unstable"
    WEIGHT_DECAY = "weight decay"
    TINY_INITIALISATION = "tiny initialisation"
    PLATEAU = "plateau"
    LOCAL_MINIMUM = "local minimum"
    STILL_IMPROVING = "still improving"
    UNCLEAR = "unclear"
    TIE_RULE = "tie rule"  # the only value that a solved network can have; the others have none


MEANINGS: dict[str, str] = {
    Cause.CANNOT_REPRESENT: "no weights of this model get every row right",
    Cause.UNTRAINED: "no update was made",
    Cause.DIVERGED: "the loss overflowed",
    Cause.MISSING_ROWS: "wrong only on rows that the sample never contained",
    Cause.NOT_GENERALISING: "right enough on the rows that it was trained on, but not on the others",
    Cause.NO_SIGNAL: "neither the networks, a linear model nor nearest neighbours clearly beat the baseline; "
    "the inputs may be noise, or the rows too few",
    Cause.NOISE: "within chance of the best that any model reached, so nothing is stuck; "
    "the errors look like noise",
    Cause.OVERFITTING: "it has learned the noise in its training rows, which costs it on the others",
    Cause.TOO_SIMPLE: "the model is linear, and a straight line or plane cannot fit these rows",
    Cause.UNDERFITTING: "the loss has levelled off before even the training rows are fitted",
    Cause.STOPPED_EARLY: "stop.loss or EarlyStopping ended it before every row was right",
    Cause.SQUASHED_TWICE: "the sigmoid or softmax is applied twice, by the head and again by the objective; "
    "remove it from the head",
    Cause.IDENTICAL_UNITS: "units that start equal get equal updates, so the symmetry never breaks",
    Cause.DEAD_UNITS: "units that are off on every row get no gradient",
    Cause.SATURATED_UNITS: "units on the flat ends of their activation get almost no gradient",
    Cause.UNSTABLE: "the loss jumps or grows instead of settling",
    Cause.WEIGHT_DECAY: "the loss has stalled while weight decay pulls the weights towards zero",
    Cause.TINY_INITIALISATION: "still on the starting plateau, where tiny weights give tiny gradients",
    Cause.PLATEAU: "still on the starting plateau, hardly better than one answer for every row",
    Cause.LOCAL_MINIMUM: "the loss has stalled, and rows with different targets get the same output",
    Cause.STILL_IMPROVING: "under-trained; the loss was still falling when the updates ran out",
    Cause.UNCLEAR: "the evidence does not point to one cause",
    Cause.TIE_RULE: "solved, but a row is exactly on the boundary and is right only through the tie rule",
}


def counts(results: pd.DataFrame) -> pd.Series:
    """How many networks have each cause, commonest first."""
    column = results.get("diagnosis", pd.Series(dtype=str))
    return column[column.isin(MEANINGS)].value_counts()


def counted_lines(results: pd.DataFrame) -> list[str]:
    """A line for each cause, such as "212 local minimum: the loss has stalled, ..."."""
    return [f"{count:,} {cause}: {MEANINGS[str(cause)]}" for cause, count in counts(results).items()]


def described(results: pd.DataFrame) -> str:
    lines = counted_lines(results)
    return "\n  ".join(["Diagnosis, in networks:", *lines]) if lines else ""


def commonest_failure(results: pd.DataFrame) -> tuple[str, int]:
    """The commonest cause among the networks that were not solved, and the first row that has it."""
    cause = str(counts(results.loc[results["status"] != "solved", ["diagnosis"]]).index[0])
    return cause, int((results["diagnosis"] == cause).argmax())
