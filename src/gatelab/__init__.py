"""Train small networks on logic gates, a thousand seeds at a time."""

from typing import TYPE_CHECKING

from population_trainer import imported_on_use
from population_trainer.core import lineage

if TYPE_CHECKING:
    from gatelab.analysis.hidden_units import units
    from gatelab.analysis.learned_circuits import circuits
    from gatelab.api.running import train
    from gatelab.api.sweeping import sweep
    from gatelab.data import GateDataModule
    from gatelab.module import GateModule
    from gatelab.project.loading import load, load_population
    from gatelab.tasks.files import read_table
    from population_trainer import Population, PopulationTrainer
    from population_trainer.core.statistics.comparison import compare

__all__ = [
    "GateDataModule",
    "GateModule",
    "Population",
    "PopulationTrainer",
    "circuits",
    "compare",
    "load",
    "load_population",
    "read_table",
    "sweep",
    "train",
    "units",
]

lineage.FOLLOWERS.append("gatelab.project.held_out:follow")

__getattr__ = imported_on_use(
    GateDataModule="gatelab.data",
    GateModule="gatelab.module",
    Population="population_trainer",
    PopulationTrainer="population_trainer",
    circuits="gatelab.analysis.learned_circuits",
    units="gatelab.analysis.hidden_units",
    compare="population_trainer.core.statistics.comparison",
    train="gatelab.api.running",
    sweep="gatelab.api.sweeping",
    read_table="gatelab.tasks.files",
    **dict.fromkeys(("load", "load_population"), "gatelab.project.loading"),
)
