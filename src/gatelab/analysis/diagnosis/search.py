"""Looks for the smallest change that works, in as many trials as the budget allows."""

from gatelab.analysis.causes import Cause
from gatelab.analysis.diagnosis.command import Changes
from gatelab.analysis.diagnosis.remedies import Proposal, Remedies, merged, without_tunings
from gatelab.analysis.diagnosis.trials import FEWEST_SEEDS, TooCostly, Trial, Trials

HELPS = 1 / 2  # of the failures remain, at most
WORKS = 1 / 4  # so few remain that a larger change is not worth looking for
RARE = 0.05  # a share of failures that the seeds of a trial are too few to compare with
#: No rate or scale can cure these, so the unchanged command is not worth a program.
BEYOND_TUNING = (
    *(Cause.CANNOT_REPRESENT, Cause.UNTRAINED, Cause.STOPPED_EARLY),
    *(Cause.MISSING_ROWS, Cause.SQUASHED_TWICE, Cause.IDENTICAL_UNITS),
)


class Search:
    def __init__(self, remedies: Remedies, own: Trial) -> None:
        """`own` is what the run itself solved."""
        self.remedies, self.trials, self.own = remedies, Trials(remedies.command), own
        self.measured: list[Trial] = []
        self.unchanged: Trial | None = None  # the run's own command, on fresh seeds
        self.ran_out = False  # of its budget
        self._begun: list[Changes] = []

    def run(self) -> None:
        if self.remedies.cause not in BEYOND_TUNING:
            self._try([])
        for parts in self.remedies.likely():
            self._try(parts)
        for parts in self.remedies.last_resorts():
            self._try(parts, 4 * FEWEST_SEEDS)  # nothing is left to save for

    @property
    def failing(self) -> float:
        """The share of seeds that fail without any change."""
        samples = [self.own, *filter(None, [self.unchanged])]
        return 1 - sum(trial.solved for trial in samples) / sum(trial.networks for trial in samples)

    @property
    def was_unlucky(self) -> bool:
        return self.unchanged is not None and self.failing <= RARE

    @property
    def best(self) -> Trial | None:
        """The one with the fewest overrides among those that work, or else the one that solved the most."""
        if working := list(filter(self._works, self.measured)):
            return min(working, key=lambda trial: (len(trial.changes), trial.failing))
        return min(self.measured, key=lambda trial: (trial.failing, len(trial.changes)), default=None)

    def helps(self, trial: Trial) -> bool:
        return trial.failing <= HELPS * self.failing

    def _works(self, trial: Trial) -> bool:
        return trial.failing <= WORKS * self.failing

    def _try(self, proposal: Proposal, networks: int = FEWEST_SEEDS) -> bool:
        """Whether it works. If so, it is tried without each of its parts in turn."""
        parts = without_tunings(proposal)
        changes, best = merged(parts), self.best
        is_beaten = best is not None and self._works(best) and len(best.changes) <= len(changes)
        if changes in self._begun or is_beaten or self.was_unlucky:
            return False
        self._begun.append(changes)
        try:
            found = self.trials.measure(changes, self.remedies.tunings(), networks)
        except TooCostly:
            self.ran_out = True
            return False
        self.measured += [trial for trial in found if trial.changes]
        self.unchanged = next((trial for trial in found if not trial.changes), self.unchanged)
        if not any(map(self._works, found)):
            return False
        for k in reversed(range(len(parts))):
            if (rest := parts[:k] + parts[k + 1 :]) and self._try(rest):
                break
        return True
