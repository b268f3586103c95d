"""The floats of a config that could have a slider, and the values at which each stops."""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from population_trainer.core.grid.swept import OWN_OPTIONS
from population_trainer.experiment.configs import keys, targets
from population_trainer.experiment.runs.job import Config

RATE = "optimizer.lr"
#: The page lists the sliders in this order, and the last are the first to go without programs.
ORDER = RATE, "optimizer.momentum", "optimizer.betas", "module.", "model.", "optimizer.", "", "data."
NEAR_ONE = 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999
FROM_ZERO = 0.0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0
#: By a key's last word. Each value of those with few is a copy of every seed's data or weights.
USUAL_STOPS = {
    "momentum": (0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99),
    "weight_decay": (0.0, 1e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1),
    "dropout": (0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7),
    "noise": (0.0, 0.05, 0.1, 0.2, 0.4),
    "label_noise": (0.0, 0.05, 0.1, 0.2, 0.4),
}
FACTORS = 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 2, 5, 10, 20, 50, 100
FEW_FACTORS = 0.25, 0.5, 2, 4
MOST_SWEPT = 12  # values of a sweep that become stops; a search has too many


class Slider(NamedTuple):
    key: str
    value: float  # the run's own
    stops: tuple[float, ...]  # in order, with `value` among them
    followers: tuple[str, ...] = ()  # the keys that copy it
    changes_start: bool = False  # whether the networks' data or first weights depend on it

    @property
    def home(self) -> int:
        return self.stops.index(self.value)

    def values_at(self, value: Any) -> dict[str, Any]:
        return dict.fromkeys((self.key, *self.followers), value)


def floats_in(config: Config) -> dict[str, float]:
    """Those that could differ between the networks of one fit, in the page's order."""
    found = {
        key: float(value)
        for key, value in _numbers_in(config)
        if key in OWN_OPTIONS or key.split(".")[0] not in (*keys.RUN_KEYS, "weights")
        if isinstance(value, float) or _takes_float(config, key)
    }
    return dict(sorted(found.items(), key=lambda item: _place_of(item[0])))


def _place_of(key: str) -> int:
    return ORDER.index(max(filter(key.startswith, ORDER), key=len))


def _numbers_in(config: Config) -> Iterator[tuple[str, float]]:
    for key, value in keys.leaves(config):
        items = (
            {f"{key}.{k}": item for k, item in enumerate(value)} if isinstance(value, list) else {key: value}
        )
        yield from ((name, item) for name, item in items.items() if type(item) in (int, float))


def _takes_float(config: Config, key: str) -> bool:
    """For a number that was typed without a point."""
    section, _, name = key.rpartition(".")
    if name in USUAL_STOPS or key in OWN_OPTIONS:
        return True
    if not isinstance(spec := config.get(section), dict) or "_target_" not in spec:
        return False
    parameter = inspect.signature(targets.target_of(section, spec)).parameters.get(name)
    return parameter is not None and (
        isinstance(parameter.default, float) or parameter.annotation in (float, "float")
    )


def stops_for(key: str, value: float, swept: list[float], has_few: bool) -> tuple[float, ...]:
    if (name := key.rpartition(".")[2]) in USUAL_STOPS:
        stops = list(USUAL_STOPS[name])
    elif value == 0:
        stops = list(USUAL_STOPS["noise"] if has_few else FROM_ZERO)
    elif 0.8 <= value < 1 and name != "lr" and not has_few:  # a decay, for which its distance from 1 counts
        stops = [*NEAR_ONE, *(round(1 - (1 - value) / factor, 12) for factor in (0.5, 2) if value > 0.99)]
    else:
        stops = [float(f"{value * factor:.3g}") for factor in (FEW_FACTORS if has_few else FACTORS)]
    return tuple(sorted({value, *stops, *(swept if len(swept) <= MOST_SWEPT else ())}))
