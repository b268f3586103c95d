"""The overrides to try, and what is known about them, in words."""

from gatelab.analysis.causes import Cause
from gatelab.analysis.diagnosis.command import Changes, Command, as_typed
from gatelab.analysis.diagnosis.remedies import Remedies
from gatelab.analysis.diagnosis.score_search import ScoreSearch
from gatelab.analysis.diagnosis.search import RARE, Search
from gatelab.analysis.diagnosis.trials import Trial, obstacle_to_trials
from gatelab.analysis.network import Network
from gatelab.baselines import Baseline
from gatelab.project.gatelab_project import PROJECT
from population_trainer.core.statistics.results import THRESHOLD_SCORES
from population_trainer.core.statistics.tables import score_text_of

TOO_COSTLY = "a trial would take too long"


def advice_for(network: Network, cause: str, solved: int) -> list[str]:
    """For a population with `solved` solved networks, in which this one failed for the commonest cause."""
    command, own = Command(PROJECT, network), Trial({}, solved, len(network.population))
    remedies = Remedies(command, Cause(cause))
    if network.baseline and network.data.judges_held_out:
        needs_advice = own.failing > RARE and cause != Cause.NOISE
        return _advice_by_score(remedies, network.baseline) if needs_advice else []
    if reason := "so few networks failed" if own.failing <= RARE else obstacle_to_trials(command):
        return _untried(command, remedies.guess(), reason)
    search = Search(remedies, own)
    search.run()
    unchanged, best = search.unchanged, search.best
    if unchanged and search.was_unlucky:
        return [f"That was bad luck: on fresh seeds, the same settings solved {_count(unchanged)}."]
    if best is None:
        reason = TOO_COSTLY if search.ran_out else "its trial could not be run"
        return _untried(command, remedies.guess(), reason)
    without = f", against {_count(unchanged)} without it" if unchanged else ""
    if search.helps(best):
        measured = f"On fresh seeds, {as_typed(best.changes)} solved {_count(best)}{without}."
        return [_suggestion(command, best.changes), measured]
    outcome = "None solved any seed."
    if best.solved:
        outcome = f"The best, {as_typed(best.changes)}, solved {_count(best)}{without}."
    verdict = f"No change that was tried on fresh seeds halved the failures ({len(search.measured)} tried)."
    return [f"{verdict} {outcome}"]


def _advice_by_score(remedies: Remedies, baseline: Baseline) -> list[str]:
    """A guess could make the held-out score worse, so only what was seen to raise it is offered."""
    command, search, name = remedies.command, ScoreSearch(remedies, baseline), baseline.score_name
    if reason := obstacle_to_trials(command):
        return _untried(command, {}, reason)
    search.run()
    label = f"held-out {THRESHOLD_SCORES[name]}"
    if not search.measured:
        return _untried(command, {}, TOO_COSTLY)
    if (best := search.best) is None:
        tried = len(search.measured)
        return [f"No change that was tried on fresh seeds clearly raised the {label} ({tried} tried)."]
    changed, unchanged = search.paired(best)
    scores = f"from {score_text_of(name, unchanged.mean())} to {score_text_of(name, changed.mean())}"
    measured = f"On {len(changed)} fresh seeds, {as_typed(best.changes)} raised the mean {label} {scores}."
    return [_suggestion(command, best.changes), measured]


def _count(trial: Trial) -> str:
    return f"{trial.solved} of {trial.networks}"


def _suggestion(command: Command, changes: Changes) -> str:
    is_resumed = command.config.get("ckpt_path") is not None  # and so cannot change its model or optimiser
    return f"{'Start again with the first command. ' * is_resumed}Try adding: {as_typed(changes)}"


def _untried(command: Command, guess: Changes, reason: str) -> list[str]:
    if command.network.baseline:  # on a dataset, a guess may well do harm
        return [f"No change was tried, because {reason}."]
    return [_suggestion(command, guess), f"This advice is untried, because {reason}."] if guess else []
