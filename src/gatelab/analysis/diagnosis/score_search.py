"""On a dataset, looks for the change that raises the held-out score the most."""

import numpy as np

from gatelab.analysis.causes import Cause
from gatelab.analysis.diagnosis.remedies import Remedies, merged, without_tunings
from gatelab.analysis.diagnosis.trials import FEWEST_SEEDS, TooCostly, Trial, Trials
from gatelab.baselines import Baseline

STANDARD_ERRORS = 3  # and not the usual two, since the best of many changes is picked
FLOOR = -1  # an R² has no lower bound, and one disaster would drown all other seeds


class ScoreSearch:
    def __init__(self, remedies: Remedies, baseline: Baseline) -> None:
        self.remedies, self.baseline = remedies, baseline
        self.unchanged: Trial | None = None  # the run's own command, on fresh seeds
        self.measured: list[Trial] = []

    def run(self) -> None:
        trials, begun = Trials(self.remedies.command), []
        for proposal in ([], *self.remedies.likely(), *self.remedies.last_resorts()):
            if (changes := merged(without_tunings(proposal))) in begun:
                continue
            begun.append(changes)
            try:
                found = trials.measure(changes, self.remedies.tunings(), FEWEST_SEEDS)
            except TooCostly:
                found = []
            self.unchanged = self.unchanged or next(iter(found), None)
            if self.unchanged is None:  # so there is nothing to compare with
                return
            self.measured += [trial for trial in found if trial.changes]

    @property
    def best(self) -> Trial | None:
        """Of those that help about the most, the one with the fewest overrides."""
        helping = [(self._gains(trial).mean(), trial) for trial in self.measured if self._helps(trial)]
        most = max((gain for gain, _ in helping), default=0)
        near = [(gain, trial) for gain, trial in helping if gain >= most - self.baseline.noticeable / 2]
        return min(near, key=lambda pair: (len(pair[1].changes), -pair[0]))[1] if near else None

    def paired(self, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
        """The scores with and without a change, on the seeds that both have."""
        assert self.unchanged is not None
        seeds = min(trial.networks, self.unchanged.networks)
        return np.array(trial.scores[:seeds]), np.array(self.unchanged.scores[:seeds])

    def _gains(self, trial: Trial) -> np.ndarray:
        changed, unchanged = self.paired(trial)
        return changed.clip(min=FLOOR) - unchanged.clip(min=FLOOR)

    def _helps(self, trial: Trial) -> bool:
        if self.remedies.cause == Cause.NO_SIGNAL and trial.failing > 1 / 2:
            return False  # it only comes nearer to the baseline
        gains = self._gains(trial)
        chance = STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
        return bool(gains.mean() > max(chance, self.baseline.noticeable / 2))
