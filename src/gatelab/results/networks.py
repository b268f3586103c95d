"""A population as a table with a row per network."""

import numpy as np
import pandas as pd

from gatelab.population import NEVER, Population
from gatelab.results.diagnosis import diagnose
from gatelab.results.fingerprints import fingerprints
from gatelab.results.tables import WHOLE_NUMBERS


def results_of(population: Population, checkpoint: str = "") -> pd.DataFrame:
    scores = {name: values.numpy() for name, values in population.scores.items()}
    progress = {name: values.numpy() for name, values in population.progress.items()}
    solved = scores.pop("solved")
    diverged = ~solved & ~np.isfinite(scores["loss"])

    def step_of(name: str, is_so_at_the_end: np.ndarray) -> np.ndarray:
        # The last step is judged even where it falls between the regular verdicts.
        return np.where(
            progress[name] != NEVER, progress[name], np.where(is_so_at_the_end, progress["steps"], np.nan)
        )

    columns = {
        **{key: values.numpy() for key, values in population.settings.items()},
        "status": np.select([solved, diverged], ["solved", "diverged"], "unsolved"),
        "diagnosis": diagnose(population),
        "loss": scores.pop("loss"),
        "accuracy": scores.pop("accuracy"),
        "first_solved_step": step_of("first_solved_step", solved),
        "diverged_step": step_of("diverged_step", diverged),
        "steps": progress["steps"],
        **dict(sorted(scores.items())),
        "fingerprint": fingerprints(population),
        "engine": population.engine,
        "checkpoint": checkpoint,
        "replica": np.arange(len(population)),
    }
    return pd.DataFrame(columns).astype(WHOLE_NUMBERS)
