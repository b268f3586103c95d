"""How data is built: under a fixed seed, and once for each value if a float under `data` is swept."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, NoReturn

from lightning import LightningDataModule
from lightning.pytorch.utilities.seed import isolate_rng
from omegaconf import DictConfig

from population_trainer.core.grid import varying
from population_trainer.core.grid.swept import BUILDING, CannotFold, building
from population_trainer.core.seeding import seed_all

PLAIN = bool, int, float, str, type(None)


@contextmanager
def under_data_seed() -> Iterator[None]:
    """What the data draws by itself, such as a random split, must be the same in every run."""
    with isolate_rng(include_cuda=False):
        seed_all(0)
        yield


def is_of_data(key: str) -> bool:
    return key.startswith("data.")


def for_each_swept_value(
    build: Callable[[DictConfig], LightningDataModule],
) -> Callable[[DictConfig], LightningDataModule]:
    """Without this, a sweep needs a job for each value of a key that `build` reads."""

    @wraps(build)
    def build_one_or_all(cfg: DictConfig) -> Any:
        try:
            return build(cfg)
        except CannotFold as read:
            if not is_of_data(str(read)):
                raise
            return Variants(partial(build, cfg), str(read))

    return build_one_or_all


class Variants:
    """While a network is built, it has the attributes of that network's data. Any other use unfolds a key."""

    def __init__(self, build: Callable[[], LightningDataModule], key: str) -> None:
        vars(self).update(_build=build, _key=key, _built={})

    def built_for(self, settings: Mapping[str, Any]) -> LightningDataModule:
        values = tuple(sorted(_floats_of_data(settings).items()))
        if values not in self._built:
            with building(dict(values)), under_data_seed():
                self._built[values] = self._build()
        return self._built[values]

    def __getattr__(self, name: str) -> Any:
        if (settings := BUILDING.get()) is None:
            self._unfold()
        floats = _floats_of_data(settings)
        if not (swept := varying.among(floats)):
            return getattr(self.built_for(floats), name)
        each = [
            {
                key: value.values[place] if varying.is_varying(value) else value
                for key, value in floats.items()
            }
            for place in range(len(swept[0].values))
        ]
        found = [getattr(self.built_for(values), name) for values in each]
        if all(type(value) in PLAIN for value in found):
            return varying.of(found)
        raise varying.Split([tuple(values.values()) for values in each])

    def _unfold(self, *_: Any) -> NoReturn:
        raise CannotFold(self._key)

    __setattr__ = _unfold
    __class__ = property(_unfold)  # which `isinstance` reads


def _floats_of_data(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if is_of_data(key) and isinstance(value, float)}
