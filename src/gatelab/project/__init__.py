"""Connects the template to the runs and sweeps of `population_trainer`."""

from pathlib import Path

from omegaconf import OmegaConf

from population_trainer.experiment.runs.names import resolve_run_name

PACKAGE = Path(__file__).parents[1]
#: A wheel carries conf/ inside the package; a checkout has it at the top.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"


def log_range(low: float, high: float, count: int) -> str:
    """Values to sweep over, evenly spaced on a logarithmic axis."""
    return ",".join(f"{low * (high / low) ** (k / (count - 1)):.4g}" for k in range(count))


OmegaConf.register_new_resolver("log_range", log_range, replace=True)
OmegaConf.register_new_resolver("run_name", resolve_run_name, replace=True)
# It marks a default that a data module of the user's own does not get.
OmegaConf.register_new_resolver("for_tasks", lambda value: value, replace=True)
