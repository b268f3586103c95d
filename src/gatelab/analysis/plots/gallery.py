"""The distinct ways in which the networks of one setting ended, and how common each is."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
import torch

from gatelab.analysis import causes
from gatelab.analysis.diagnosed_results import diagnosed_results
from gatelab.analysis.each_network import measured_in_chunks
from gatelab.analysis.network import Network, sample_of
from gatelab.analysis.plots.style import INK, RED, Picture, rendered, sheet, shortened
from gatelab.analysis.plots.surface import Plane
from gatelab.analysis.plots.truth_table import (
    SHOWN_LINES,
    label_lines,
    paint_inputs,
    paint_outputs,
    targets_of,
)

MOST_NETWORKS, MOST_OUTCOMES = 2000, 12
#: Outputs between these shares of their range are undecided. Rows that tie sit at 1/3, 1/2 or 2/3.
UNDECIDED = 0.2, 0.8


def outcomes_of(network: Network, replicas: np.ndarray) -> pd.DataFrame:
    """For each outcome, commonest first, the results of its network of median loss, and how many are alike.

    Unsolved networks are alike if each output is low, undecided or high in both. Solved ones all have the
    same table, so on a plane they are told apart by their decision at its centre.
    """
    results = diagnosed_results(network.population.part(torch.tensor(replicas))).assign(replica=replicas)
    x, is_specified = network.rows.x, network.rows.w.numpy() > 0
    x, (low, high) = torch.cat([x, x.mean(0, keepdim=True)]), network.output_range
    chunks = measured_in_chunks(
        network, replicas, lambda stack, member: {"z": stack.run(member, x).result}, len(x)
    )
    answers = (network.answers_from(z) for chunk in chunks for z in chunk["z"])
    marks = []
    for (outputs, margins), status in zip(answers, results["status"], strict=True):
        mark = np.array([])
        if status == "unsolved":
            levels = np.digitize((outputs[:-1] - low) / (high - low), UNDECIDED)
            mark = levels.reshape(*is_specified.shape, -1)[is_specified]
        elif status == "solved" and network.has_surface:
            mark = margins[-1] > 0
        marks.append(mark.tobytes())
    groups = results.assign(mark=marks).sort_values("loss", kind="stable").groupby(["status", "mark"])
    typical = [alike.iloc[[len(alike) // 2]].assign(networks=len(alike)) for _, alike in groups]
    return pd.concat(typical).sort_values("networks", ascending=False, kind="stable")


def gallery_of(network: Network, replicas: np.ndarray) -> Callable[[], Picture]:
    """A report draws it in two layouts, and the outcomes are found only once."""
    most = max(100, min(MOST_NETWORKS, network.affordable_rows // len(network.rows.x)))
    sample = replicas[sample_of(len(replicas), most)]
    outcomes = cache(lambda: outcomes_of(network, sample))
    return lambda: _gallery(network, replicas, sample, outcomes())


def _gallery(network: Network, replicas: np.ndarray, sample: np.ndarray, outcomes: pd.DataFrame) -> Picture:
    shown, rest = outcomes.iloc[:MOST_OUTCOMES], outcomes.iloc[MOST_OUTCOMES:]
    solved = int(network.population.scores["solved"][replicas].sum())
    title = f"{network.title}. {solved:,} of {len(replicas):,} seeds solve it"
    caption = "Each way that training ended, with its share and a typical network. A cross marks a wrong row."
    if len(sample) < len(replicas):
        caption += f" The shares are of {len(sample):,} networks taken at random."
    if len(rest):
        caption += (
            f" {len(rest):,} rarer outcomes make up the other {rest['networks'].sum() / len(sample):.1%}."
        )
    inputs, labels = network.task.input_names[:SHOWN_LINES], []
    size, most, left = (1.6, 1.6), 6, 0.15
    if not network.has_surface:
        labels = [shortened(name, 14) for name in (*inputs, "", *targets_of(network)[0][:SHOWN_LINES])]
        size, most, left = (2.6, 0.14 * len(labels)), 3, 0.25 + 0.065 * max(map(len, labels))
        caption += (
            " A column is a row: its inputs, dark for 1, and then its outputs, blue for 0 and orange for 1."
        )
    columns = -(-len(shown) // -(-len(shown) // most))  # rows of equal length
    figure, panels = sheet(title, caption, size, len(shown), columns, left, 0.15, 0.45, (left - 0.01, 0.72))

    plane = Plane(network, len(shown)) if network.has_surface else None
    typical = network.as_each(shown["replica"].to_numpy())
    for _, panel, row in zip(typical, panels, shown.to_dict("records"), strict=True):
        if plane:
            plane.frame(panel)
            plane.paint(panel, 110)
        else:
            paint_inputs(panel, network)
            paint_outputs(panel, network, len(inputs) + 1)
            label_lines(panel, network, labels, size=8)
        share, status = row["networks"] / len(sample), row["status"]
        heading = f"{share:.1%} {status}" if share >= 0.001 else f"<0.1% {status}"
        panel.set_title(heading, weight="bold", color=INK if status == "solved" else RED, pad=4)
        cause = row["diagnosis"] if row["diagnosis"] in causes.MEANINGS else ""
        panel.set_xlabel(f"seed {row['seed']}, loss {row['loss']:.3g}\n{cause}", size=8, labelpad=3)
    return rendered("gallery", figure)
