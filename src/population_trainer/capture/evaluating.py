"""Records one pass of Lightning's test or validation loop, for networks that have been trained."""

from functools import partial
from typing import Any, NamedTuple

from population_trainer.capture.arrays import arrays_for
from population_trainer.capture.data_arrays import drawn, samplers_of
from population_trainer.capture.exploring import Exploration, explore
from population_trainer.capture.findings import Findings
from population_trainer.capture.graphs import Decomposer, Program
from population_trainer.capture.trace import Call, first_inputs, simplified
from population_trainer.core.building.factory import splitting_on_errors
from population_trainer.core.errors import Unsupported, stepping_down_on_errors
from population_trainer.core.fit import Fit
from population_trainer.core.grid import varying
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.population import Population
from population_trainer.core.state import named
from population_trainer.core.tensors import Tensors


class Pass(NamedTuple):
    """After its calls, the arrays "watched/..." hold what was logged."""

    programs: dict[str, Program]
    arrays: Tensors
    calls: list[Call]


class _Validation(Exploration):
    is_test = False

    def run(self) -> None:
        self.recorder.start()
        self._prepare_schedulers()
        self.first_values = dict(self.steps.examples)
        if "current_epoch" in self.steps.structures.found[-1].snapshot.names_in_code:
            raise Unsupported("the recording does not know the length of an epoch")
        if self.is_test:
            self.recorder.loop.test_in_place_of_validation()
        if not self.recorder.validation.is_enabled:
            raise Unsupported("the module makes its own loader")
        self.recorder.validation.is_watched = True
        self.pieces = self.recorder.report(self.steps.now | {"step": self.arrays["progress/steps"][0]}).pieces


class _Test(_Validation):
    is_test = True


def record_pass(
    population: Population, fit: Fit, group_settings: GroupSettings, is_test: bool, decomposer: Decomposer
) -> Pass:
    """The fit's validation loaders are those to go through. It raises `Unsupported` or splits the group."""
    samplers = samplers_of(fit.data_source, group_settings)
    with splitting_on_errors(group_settings), stepping_down_on_errors("tracing"):
        found: Any = explore(
            population,
            fit,
            group_settings,
            Findings(has_live_metrics=True),
            _Test if is_test else _Validation,
        )
        recorded = [piece.program.with_outputs(_is_kept) for piece in found.pieces]
        found.arrays |= drawn(samplers, population.settings)
        arrays = found.arrays | arrays_for(found, recorded)
        if any(name.startswith(named.STATE) for name in arrays):
            raise Unsupported("it changes the module's attributes")
        simplify = partial(simplified, inputs=first_inputs(arrays), decomposer=decomposer)
        programs = {f"pass/{k}": simplify(p, select=lambda new, _: new) for k, p in enumerate(recorded)}
    branched_on = {name for piece in found.pieces for branch in piece.branches for name in branch.inputs}
    if branched_on - {"step"}:
        raise Unsupported("it branches on a network's own values")
    steps = population.progress["steps"]
    if (branched_on or any("step" in p.inputs for p in programs.values())) and (steps != steps[0]).any():
        raise varying.Split(steps.tolist())
    return Pass(
        programs, arrays, [Call(name, p.batches) for name, p in zip(programs, found.pieces, strict=True)]
    )


def _is_kept(name: str) -> bool:
    return name.startswith(("watched/", "metrics/", "weights/"))
