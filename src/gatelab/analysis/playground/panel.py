"""The playground of a run or a sweep. A sweep's folded floats are sliders, and its other keys are menus."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gatelab.analysis import side_runs
from gatelab.analysis.playground.forks import try_in_forks
from gatelab.analysis.playground.seeds import Copies
from gatelab.analysis.playground.shapes import Shape
from gatelab.analysis.plots.selection import ChosenSetting, ranks_of, setting_at
from gatelab.analysis.plots.swept import label_of, setting_name
from population_trainer.core.errors import InputError, Unsupported, message_of
from population_trainer.core.statistics import tables
from population_trainer.core.system import terminal
from population_trainer.experiment.runs.folders import Collection

#: Unless the user says how many programs to compile, each entry of the menus gets its own and one more.
FEWEST_PROGRAMS, MOST_PROGRAMS, PROGRAMS_EACH = 12, 48, 2
ONLY_COMPILED = "since only a run on the compiled engine can train in a page."


def playground_of(
    collection: Collection, summary: pd.DataFrame, programs: int | None
) -> tuple[dict[str, Any] | None, list[str]]:
    """What playground.js needs, if the page can train anything, and notes on what it cannot."""
    if programs == 0 or not len(summary):
        return None, []
    results, ranks = collection.results, ranks_of(collection, summary)
    floats = [key for key in collection.keys if _is_folded_float(collection, key)]
    menus = [key for key in collection.keys if key not in floats]
    groups = results.groupby(menus or np.zeros(len(results)), dropna=False, sort=False).indices.values()
    by_best_rank = {int(ranks[rows].min()): results.iloc[rows] for rows in groups}
    # If the engine was swept, its column has what was typed.
    usable = sorted(rank for rank, rows in by_best_rank.items() if {*rows["engine"]} <= {"compiled", "auto"})
    if not usable:
        return None, [f"There is no playground, {ONLY_COMPILED}"]
    programs = programs or min(MOST_PROGRAMS, max(FEWEST_PROGRAMS, PROGRAMS_EACH * len(usable)))
    chosen = usable[: max(1, programs // PROGRAMS_EACH)]
    notes = [f"The playground leaves out some settings, {ONLY_COMPILED}"] * (len(usable) < len(by_best_rank))
    if len(chosen) < len(usable):
        notes.append(
            f"The playground has the best {len(chosen):,} of {len(usable):,} shapes; raise --programs."
        )
    settings = [setting_at(collection, results[ranks == rank], rank) for rank in chosen]
    copies = Copies(len(settings), len(set(map(_data_of, settings))))

    def compiled(setting: ChosenSetting) -> dict[str, Any] | str:
        swept = {key: by_best_rank[setting.rank][key].unique().tolist() for key in floats}
        return _shape_or_reason(setting, swept, menus, programs // len(settings), copies)

    shapes = []
    for setting, shape in zip(settings, _each(compiled, settings), strict=True):
        (row,) = setting.results.head(1).to_dict("records")
        if isinstance(shape, str):
            notes.append(f"There is no playground{f' for {setting_name(row, menus)}' * bool(menus)}: {shape}")
        else:
            shapes.append(shape | {"options": [label_of(row[key]) for key in menus]})
    rates = {count: _rates_among(count) for count in {len(shape["networks"]) for shape in shapes}}
    return ({"menus": menus, "shapes": shapes, "rates": rates} if shapes else None), notes


def _data_of(setting: ChosenSetting) -> str:
    return repr([(key, value) for key, value in setting.manifest.config.items() if key.startswith("data")])


def _is_folded_float(collection: Collection, key: str) -> bool:
    is_folded = all(key in run.keys and run.value_of(key) is not None for run in collection.runs.values())
    return is_folded and pd.api.types.is_float_dtype(collection.results[key])


def _shape_or_reason(
    setting: ChosenSetting, swept: dict[str, list[float]], menus: list[str], programs: int, copies: Copies
) -> dict[str, Any] | str:
    try:
        with side_runs.unnoticed():
            return Shape(setting, swept, menus).compiled(programs, copies)
    except Unsupported as reason:
        return f"{reason}."
    except Exception as error:  # the user's own code runs here, and the rest of the page does not need it
        if os.environ.get("HYDRA_FULL_ERROR") == "1" and not isinstance(error, InputError):
            raise
        return message_of(error)


def _each(work: Callable[[ChosenSetting], Any], settings: list[ChosenSetting]) -> list[Any]:
    done: dict[int, Any] = {}
    with terminal.progress_bar("Compiling the playground", len(settings) > 1) as show:

        def receive(place: int, result: Any) -> None:
            done[place] = result
            show(len(done) / len(settings))

        try_in_forks(work, settings, receive)
        for place in [place for place in range(len(settings)) if place not in done]:
            receive(place, work(settings[place]))
    return [done[place] for place in range(len(settings))]


def _rates_among(networks: int) -> list[dict[str, Any]]:
    """For each count of solved networks, so that the page need not compute an interval."""
    return [
        {
            "share": round(solved / networks, 4),
            "interval": [round(float(end), 4) for end in tables.wilson_interval(solved, networks)],
            "text": tables.describe_rate(solved, networks),
        }
        | ({"ifIdentical": tables.describe_rate(solved, networks, True)} if solved in (0, networks) else {})
        for solved in range(networks + 1)
    ]
