"""Estimates a run's peak memory from its sizes alone, so that a run that is too large is refused at once.

The costs are in bytes. They were measured on whole runs, and are mostly the copies and intermediate values
that tracing, judging and saving keep. docs/configuration.md lists them.
"""

from typing import Any

import torch

from gatelab.sampling import TaskSampler
from population_trainer.core.history import marks_up_to
from population_trainer.experiment.runs.memory import Need

# For each network of a population.
NETWORK, RECORDED_SCORE, OWN_CELL = 600, 12, 32
PARAMETER, PARAMETER_WITH_STATE = 40, 80
# Once, for the one network that is traced or trained at a time.
TRACED_PARAMETER, TRACED_PARAMETER_WITH_STATE = 160, 400
ACTIVATION, NUDGED_VALUE = 45, 130
LISTED_CELL, DRAWN_CELL = 60, 120
SHUFFLED_ROW, ONLINE_BIT, ONLINE_NOISE = 5000, 800, 1700


def needs_of_results(data: TaskSampler | None, networks: int, steps: int | None) -> Need:
    """The rows of results.csv and, unless `steps` is None, the learning curves."""
    parts = (
        sum(map(bool, (data.is_split, data.listed and data.val_rows, data.test_rows)))
        if isinstance(data, TaskSampler)
        else 0
    )
    table = data.task.table if isinstance(data, TaskSampler) else None
    each = 3 if table and table.is_measured else 2  # the scores of a part; the judged one has `solved` too
    scores = 0 if steps is None else len(marks_up_to(steps)) * (1 + each * (1 + parts))
    what = f"the results and curves of {networks:,} networks"
    return Need(networks * (NETWORK + scores * RECORDED_SCORE), what, "lower replicas")


def needs_of_run(
    module: Any, data: TaskSampler, has_state: bool, networks: int, own_cells: int, steps: int
) -> list[Need]:
    """`has_state` says whether the optimiser keeps any, and `own_cells` is the data of each network."""
    scale = data.dtype.itemsize // torch.float32.itemsize
    parameters = sum(parameter.numel() for parameter in module.parameters())
    each = PARAMETER_WITH_STATE if has_state else PARAMETER
    once = TRACED_PARAMETER_WITH_STATE if has_state else TRACED_PARAMETER
    return [
        needs_of_results(data, networks, steps),
        Need(
            scale * parameters * (once + networks * each),
            f"{networks:,} x {parameters:,} parameters",
            "lower replicas or model.width",
        ),
        Need(
            scale * networks * own_cells * OWN_CELL,
            f"{networks:,} networks that each have {own_cells:,} cells of data",
            "lower replicas, or set data.seed so that they share their data",
        ),
        *_needs_of_rows(module, data, parameters, scale),
    ]


def _needs_of_rows(module: Any, data: TaskSampler, parameters: int, scale: int) -> list[Need]:
    inputs, outputs = len(data.task.input_names), len(data.task.output_names)
    units = _units_of(module) + 2 * outputs * module.objective.units  # a loss takes several steps
    rows = data.part_rows()
    batch = data.batch_size if data.online else min(data.batch_size or rows["train"], rows["train"])
    assert batch
    passed = batch + (sum(rows.values()) if data.is_split else rows["table"])
    cell = LISTED_CELL if data.listed and not data.noise else DRAWN_CELL
    fewer_rows = "lower data.samples, data.val_size, data.test_size or data.bits"
    needs = [
        Need(
            scale * sum(rows.values()) * (inputs + 2 * outputs) * cell,
            f"{sum(rows.values()):,} rows of {inputs + outputs:,} columns",
            fewer_rows,
        ),
        Need(
            scale * passed * units * ACTIVATION,
            f"{passed:,} trained and judged rows through {_units_of(module):,} units",
            f"lower model.width, set data.batch_size, or {fewer_rows}",
        ),
    ]
    if data.online or data.batches_per_epoch > 1:
        drawn = data.online * inputs * (ONLINE_BIT * (not data.listed) + ONLINE_NOISE * bool(data.noise))
        row = SHUFFLED_ROW + drawn + scale * (inputs + 2 * outputs) * LISTED_CELL
        needs.append(Need(batch * row, f"drawing batches of {batch:,} rows", "lower data.batch_size"))
    if module.gradients:
        size = 2 * parameters * (parameters + batch * units) * NUDGED_VALUE
        needs.append(Need(size, f"nudging {parameters:,} parameters", "use gradients=backprop"))
    return needs


def _units_of(module: Any) -> int:
    """One for each row of a weight. A polynomial's factor has a bias and a product besides."""
    matrices = [(name, p) for name, p in module.named_parameters() if p.dim() > 1]
    return sum(2 * p.numel() if name.endswith("bias") else p.shape[:-1].numel() for name, p in matrices)
