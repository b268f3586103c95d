"""Serves repeated samples as weighted rows, where `row_proof.py` shows that this changes nothing."""

from functools import partial

import torch

from population_trainer.capture import row_proof
from population_trainer.capture.exploring import Exploration
from population_trainer.capture.findings import Again
from population_trainer.capture.graphs import Program
from population_trainer.capture.schedule import Path
from population_trainer.core.data.sampler import NetworkData
from population_trainer.core.loop.trainers import quiet_lightning
from population_trainer.core.tensors import Tensors, check_size

SAMPLES = "data/train/"
WEIGHTS = f"{SAMPLES}w"


def merged_programs(
    found: Exploration, programs: dict[str, Program], paths: dict[str, Path], draw: NetworkData
) -> dict[str, Program]:
    """Those that read the samples, recorded again on the merged `draw`. None, unless all are proved exact."""
    merged, sizes = {}, (len(found.draw.parts["train"].w), len(draw.parts["train"].w))
    for name, plain in programs.items():
        if not any(array.startswith(SAMPLES) for array in plain.inputs):
            continue
        if name not in paths or (name == "report" and not found.reports.are_alike):
            return {}
        path, record = paths[name], found.recorder.report if name == "report" else found.recorder.turn
        try:
            with quiet_lightning():
                again = record(path.start, draw)
        except (Exception, Again):  # the step runs on the samples, so it must rely on their number
            return {}
        is_kept = partial(_is_proved, plain)
        merged[name] = again.pieces[0].program.with_outputs(is_kept)
        is_alike = again.outcomes == path.outcomes and again.leaves.items() >= path.leaves.items()
        if not (
            is_alike
            and row_proof.merging_is_exact(plain.with_outputs(is_kept), merged[name], WEIGHTS, *sizes)
        ):
            return {}
    return merged


def _is_proved(program: Program, name: str) -> bool:
    """A sweep's logs come from the samples as they were drawn."""
    return name in program.outputs and not name.startswith(("measured/", "validated/"))


def without_undrawn_rows(arrays: Tensors) -> Tensors:
    """Each row that a network never drew is replaced by one of its samples, taken from a row that has more.

    A weight of 0 would not be enough, since the loss may be infinite on that row, and 0 * inf is NaN.
    """
    counts = arrays[WEIGHTS].amax(2).long()  # [networks, rows]
    is_undrawn = counts == 0
    if not is_undrawn.any():
        return arrays
    names = [name for name in arrays if name.startswith(SAMPLES)]
    check_size(len(counts), sum(arrays[name][0].numel() for name in names), "data cells")
    spare_so_far = (counts - 1).clamp(min=0).cumsum(1)
    donors = torch.searchsorted(spare_so_far, is_undrawn.cumsum(1))
    sources = donors.where(is_undrawn, torch.arange(counts.shape[1]))
    counts = (counts + is_undrawn).scatter_add(1, sources, -is_undrawn.long())
    moved = {name: arrays[name].take_along_dim(sources[..., None], 1) for name in names}
    return arrays | moved | {WEIGHTS: moved[WEIGHTS].sign() * counts[..., None]}
