"""Trains many copies of any LightningModule at once. It knows nothing of gates; see docs/architecture.md."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from population_trainer.core.population import Population
    from population_trainer.engines.trainer import PopulationTrainer

__all__ = ["Population", "PopulationTrainer"]


def imported_on_use(**homes: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. Lightning takes seconds to import, which `--help` should not pay."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(name)
        return getattr(import_module(homes[name]), name)

    return find


__getattr__ = imported_on_use(
    Population=f"{__name__}.core.population", PopulationTrainer=f"{__name__}.engines.trainer"
)
