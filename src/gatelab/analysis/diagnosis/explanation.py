"""One network's diagnosis in words, with the figures that support it."""

import torch
from torch import Tensor

from gatelab.analysis.causes import MEANINGS, Cause
from gatelab.analysis.diagnosis.capacity import capacity_of
from gatelab.analysis.diagnosis.evidence import symptoms, ties, trend
from gatelab.analysis.diagnosis.examiner import Examiner
from gatelab.analysis.diagnosis.rules import has_saturated_layer
from gatelab.objectives import PerceptronRule
from population_trainer.population import Population
from population_trainer.runs.results import NEVER

SHOWN_INPUTS = 12


def explain(population: Population, replica: int, cause: str) -> list[str]:
    """A line for the cause, if there is one, and a line if some row is right only through the tie rule."""
    case = _Case(population, replica)
    lines = []
    if cause and cause != Cause.TIE_RULE:
        lines.append(f"Diagnosis ({cause}): {case.evidence_for(Cause(cause))}.")
    if count := int(case.found["lucky_rows"]):
        row = case.row("lucky_row")
        rows = f"Row {row} is" if count == 1 else f"{count:,} rows, such as {row}, are"
        lines.append(
            f"{rows} exactly on the boundary, and right only through the tie rule: the lower class wins."
        )
    return lines


class _Case:
    def __init__(self, population: Population, replica: int) -> None:
        examiner, one = Examiner(population), torch.tensor([replica])
        self.population, self.replica = population, replica
        self.module, self.task = examiner.module, examiner.data.task
        self.table = examiner.table(examiner.network(replica))
        found = examiner.each(ties, one) | examiner.each(symptoms, one) | trend(population, one)
        self.found: dict[str, Tensor] = {name: values[0] for name, values in found.items()}
        self.found |= {name: t[replica] for name, t in (population.scores | population.progress).items()}

    def row(self, name: str) -> str:
        inputs = [f"{value:.3g}" for value in self.table.x[self.found[name]].tolist()]
        return f"({', '.join(inputs[:SHOWN_INPUTS] + ['...'] * (len(inputs) > SHOWN_INPUTS))})"

    def units(self, state: str) -> str:
        return f"{int(self.found[state].sum()):,} of {int(self.found['units'].sum()):,} hidden units"

    def evidence_for(self, cause: Cause) -> str:
        found = self.found
        match cause:
            case Cause.CANNOT_REPRESENT:
                return f"{self._obstacle()}, so no training can help"
            case Cause.DIVERGED:
                step = found["steps" if found["diverged_step"] == NEVER else "diverged_step"]
                return f"the loss had overflowed by update {int(step):,}"
            case Cause.MISSING_ROWS:
                return f"the sample never contained row {self.row('worst_row')}; every row in it is right"
            case Cause.DEAD_UNITS:
                return f"no gradient passes {self.units('dead')}, which give no response on any row"
            case Cause.SATURATED_UNITS if has_saturated_layer(found):
                return (
                    f"almost no gradient passes {self.units('saturated')}, whose curve is flat on every row"
                )
            case Cause.SATURATED_UNITS:
                return f"the output is wrong on row {self.row('worst_row')}, where its sigmoid is flat"
            case Cause.UNSTABLE:
                return f"{MEANINGS[cause]}; it has been as low as {min(found['loss'], found['best']):.3g}"
            case Cause.PLATEAU:
                return f"{MEANINGS[cause]}; it may just be under-trained"
            case Cause.LOCAL_MINIMUM:
                rows = f"{self.row('worst_row')} and {self.row('rival_row')}"
                return (
                    f"the loss has stalled, and rows {rows} get the same output though their targets differ"
                )
            case Cause.STILL_IMPROVING:
                fall = f"{found['halfway']:.4g} to {found['loss']:.4g}"
                return f"under-trained so far; the loss fell from {fall} in the second half of the run"
            case Cause.UNCLEAR if isinstance(self.module.objective, PerceptronRule):
                return "the perceptron rule's loss does not measure progress, and nothing else stands out"
            case Cause.UNCLEAR if found["halfway"].isnan():
                return "the weights do not point to one cause, and there is no learning curve to read"
        return MEANINGS[cause]

    def _obstacle(self) -> str:
        capacity = capacity_of(self.population, self.replica, self.table)
        assert capacity, "only a proof gives this cause"
        if capacity.lacks_only_bias(self.table):
            if capacity.misses_origin(self.table):
                return "this model always gives 0 where every input is 0, and that is wrong for this table"
            return "a linear model needs a bias to separate this table"
        if capacity.degree != 1:
            return f"no polynomial of degree {capacity.degree} separates this table"
        model = "a chain of single monotone units" if capacity.is_chain else "a linear model"
        if self.task.classes is None:
            return f"{model} only rises or only falls, and this curve does both"
        return f"{model} draws a straight boundary, and this table is not linearly separable"
