"""What the page says first: the task, the model, the verdict, and the remarks that the terminal gave."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch

from gatelab.analysis import causes, kept_remarks
from gatelab.analysis.figures import drawing
from gatelab.analysis.network import Network
from gatelab.analysis.page import rivals
from gatelab.analysis.page.sections import Section
from gatelab.analysis.plots.selection import ChosenSetting
from gatelab.analysis.plots.style import Picture
from gatelab.analysis.plots.swept import is_share, ranked_score, setting_name
from gatelab.analysis.remarks import Remarks, remarks_on
from gatelab.analysis.verdict import verdict_lines
from gatelab.project.introduction import lines_about
from population_trainer.core.statistics import tables
from population_trainer.core.statistics.results import scores_in
from population_trainer.experiment.runs.folders import SWEEP, Collection
from population_trainer.experiment.runs.ranking import divergence_lines, score_text
from population_trainer.experiment.sweeps.conclusion import RETEST


@dataclass
class Opening:
    """Of a sweep, all but the headline and `overall` are about its best setting."""

    headline: str
    details: list[str] = field(default_factory=list)
    subject: dict[str, str] = field(default_factory=dict)  # the task and the model
    remarks: Remarks = field(default_factory=lambda: Remarks([], []))
    picture: Picture | None = None
    overall: list[str] = field(default_factory=list)  # a line for all settings, and one for each cause


def opening_of(collection: Collection, summary: pd.DataFrame, best: Section | None) -> Opening:
    if not len(summary):
        return Opening("Nothing has finished.")
    record = summary.to_dict("records")[0]
    headline, *details = _verdict_from_tables(collection.results, collection.keys, record)
    opening = Opening(headline, details, _classes_in(best.config if best else collection.config))
    if len(summary) == 1:
        opening.remarks = Remarks(causes.described(collection.results).splitlines(), [])
    if best and best.network:
        with drawing(best.notes):
            _describe(opening, best.setting, best.network)
        galleries = [picture for picture in best.pictures if picture.name == "gallery.png"]
        opening.picture = next(iter(galleries + best.pictures), None)
    if len(summary) > 1:
        ranked = None if "rate" in summary else ranked_score(collection, summary)
        order = f" by {ranked.label}" if ranked else ""
        if score := tables.threshold_score(collection.results):
            order = f" by mean {tables.score_label(collection.results, score)}"
        opening.details = [
            opening.headline,
            *opening.details,
            *(rivals.spread_lines(collection, summary, ranked) if ranked else []),
            *(rivals.tie_lines(summary) if "rate" in summary and not score else []),
            *rivals.lead_lines(summary, collection.keys),
            *_retest(collection),
        ]
        best_name = setting_name(record, collection.keys) + rivals.lead_in_brief(summary)
        opening.headline = f"Best of {len(summary):,} settings{order}: {best_name}"
        total = _outcome(summary.sum(numeric_only=True).to_dict(), has_interval=False)
        opening.overall = [f"Over all settings: {total}.", *causes.counted_lines(collection.results)]
    opening.details += divergence_lines(collection.results, collection.config)
    return opening


def _retest(collection: Collection) -> list[str]:
    """A search measures its best setting again, once all its jobs have finished."""
    is_one_search = (collection.root / SWEEP).exists() and not len(collection.unfinished)
    if not is_one_search or not (path := collection.root / RETEST).exists():
        return []
    fresh = tables.read_results(path)
    outcome = _verdict_from_tables(
        fresh, [], tables.summarise(fresh, [], collection.config).to_dict("records")[0]
    )
    return [f"The best of many is partly luck. On fresh seeds it gives: {'. '.join(outcome)}"]


def _describe(opening: Opening, setting: ChosenSetting, network: Network) -> None:
    task, data = network.task, network.data
    rows = f"{data.rows:,} rows" if data.listed else "too many rows to list"
    counts = [_counted(len(task.input_names), "input"), _counted(len(task.output_names), "output"), rows]
    name = "Every function" if setting.results.get("data.number", pd.Series()).nunique() > 1 else task.name
    opening.subject = {
        "Task": f"{name} ({', '.join(counts)})",
        "Model": f"{network.shape} ({_counted(network.size, 'parameter')})",
    }
    # Other settings may have parts that this one lacks, and a file has no empty text.
    lacking = setting.results.filter(regex="(accuracy|r2|rmse)$").isna().all()
    results = setting.results.drop(columns=lacking.index[lacking]).fillna({"diagnosis": ""})
    opening.headline, *opening.details = verdict_lines(network, results.reset_index(drop=True))
    if "table" in network.population.notes.get("kept", {}):
        opening.details += lines_about(data)
    opening.remarks = kept_remarks.kept(results, setting.folder) or _remarks(setting, network, results)


def _remarks(setting: ChosenSetting, network: Network, results: pd.DataFrame) -> Remarks:
    """The advice comes from the networks of one folder, but the causes are counted over all."""
    home = results[results["folder"] == setting.home]
    population = network.population.part(torch.tensor(home["replica"].to_numpy()))
    remarks = remarks_on(population, home.assign(replica=range(len(home))).reset_index(drop=True))
    if len(home) < len(results):
        return remarks._replace(explanation=causes.described(results).splitlines())
    return remarks


def _classes_in(config: dict[str, Any]) -> dict[str, str]:
    """All that can be said without building the network."""
    model = config.get("model._target_") if "GateModule" in str(config.get("module._target_")) else None
    names = {"Task": config.get("data._target_"), "Model": model or config.get("module._target_")}
    return {label: str(name) for label, name in names.items() if name}


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _outcome(record: dict[Any, Any], has_interval: bool = True) -> str:
    networks, diverged = int(record["networks"]), int(record["diverged"])
    if "solved" not in record:
        outcome = f"{_counted(networks, 'network')} trained"
    elif has_interval and networks > 1:
        outcome = tables.describe_rate(
            record["solved"], networks, record["identical"], record.get(tables.FOLD_COUNT, 0)
        )
    else:
        outcome = f"{int(record['solved']):,} of {networks:,} solved"
    return outcome + f"; {diverged:,} diverged" * bool(diverged)


def _verdict_from_tables(results: pd.DataFrame, keys: list[str], record: dict[Any, Any]) -> list[str]:
    """For any module, and for networks that cannot be rebuilt."""
    names = [name for name in scores_in(results) if name not in keys]
    forms = {name: ".1%" if is_share(name) else ".4g" for name in names}
    if values := ", ".join(
        f"{name} {score_text(record[f'median_{name}'], form)}" for name, form in forms.items()
    ):
        return [_outcome(record), f"{'Medians' if record['networks'] > 1 else 'Scores'}: {values}."]
    advice = ["The module has no scores; log some in validation_step."] * ("rate" not in record)
    return [_outcome(record), *advice]
