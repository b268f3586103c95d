"""What the terminal and the report say after the verdict: why the networks ended so, and what to try."""

from typing import NamedTuple

import pandas as pd

from gatelab.analysis.causes import commonest_failure, described
from gatelab.analysis.diagnosis import explain, overrides_for
from gatelab.analysis.network import Network
from population_trainer.population import Population


class Remarks(NamedTuple):
    explanation: list[str]
    advice: list[str]


def remarks_on(population: Population, results: pd.DataFrame) -> Remarks:
    """For the networks of one setting. `results` has a row for each, in order."""
    remarks = Remarks([], [])
    if len(results) > 1:
        remarks.explanation.extend(described(results).splitlines())
    elif cause := results["diagnosis"].iloc[0]:
        remarks.explanation.extend(explain(Network(population, 0), cause))
    if (results["status"] != "solved").any():
        cause, replica = commonest_failure(results)
        lead = f'For "{cause}", try adding' if len(results) > 1 else "Try adding"
        remarks.advice.append(f"{lead}: {' '.join(overrides_for(Network(population, replica), cause))}")
    return remarks
