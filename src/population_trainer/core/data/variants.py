"""How data is built: under a fixed seed, and once for each value of the settings that it depends on."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, NoReturn

from lightning import LightningDataModule
from lightning.pytorch.utilities.seed import isolate_rng
from omegaconf import DictConfig

from population_trainer.core.errors import InputError, check_lightning_import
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


def names_taken_by(function: Callable[..., Any]) -> set[str]:
    """The arguments that can be passed to it by name. A `**kwargs` names none."""
    parameters = inspect.signature(function).parameters.values()
    return {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


class DataFactory:
    """A class or a function that makes a data module from those of a network's settings that it names."""

    def __init__(self, make: Callable[..., LightningDataModule]) -> None:
        self.make, self.names = make, names_taken_by(make)
        if isinstance(make, partial) and "seed" in make.keywords:  # the user has chosen one for all
            self.names.remove("seed")
        self._built: dict[str, LightningDataModule] = {}

    def read_of(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if key in self.names}

    def built_for(self, settings: Mapping[str, Any]) -> LightningDataModule:
        values = self.read_of(settings)
        if (name := repr(sorted(values.items()))) not in self._built:
            with under_data_seed():
                self._built[name] = self._made(values)
        return self._built[name]

    def _made(self, values: dict[str, Any]) -> LightningDataModule:
        try:
            inspect.signature(self.make).bind(**values)
        except TypeError as error:
            raise InputError(f"datamodule: it is {error}; list its values in grid.") from None
        check_lightning_import("datamodule", data := self.make(**values))
        if not isinstance(data, LightningDataModule):
            raise InputError(f"datamodule gives a {type(data).__name__}; it must give a LightningDataModule.")
        if any(data is other for other in self._built.values()):
            raise InputError(
                "datamodule gives the same object for other settings; make a new one in each call."
            )
        return data


class _ConfiguredData(DataFactory):
    """Its function takes no arguments, and finds the swept floats in the config."""

    def read_of(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if is_of_data(key) and isinstance(value, float)}

    def _made(self, values: dict[str, Any]) -> LightningDataModule:
        with building(values):
            return self.make()


def factory_of(data: Any) -> DataFactory | None:
    """None if it is one data module for all networks."""
    if type(data) is Variants:
        return data._factory
    return None if isinstance(data, LightningDataModule) else DataFactory(data)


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
        vars(self).update(_factory=_ConfiguredData(build), _key=key)

    def __getattr__(self, name: str) -> Any:
        if (settings := BUILDING.get()) is None:
            self._unfold()
        floats = self._factory.read_of(settings)
        if not (swept := varying.among(floats)):
            return getattr(self._factory.built_for(floats), name)
        each = [
            {
                key: value.values[place] if varying.is_varying(value) else value
                for key, value in floats.items()
            }
            for place in range(len(swept[0].values))
        ]
        found = [getattr(self._factory.built_for(values), name) for values in each]
        if all(type(value) in PLAIN for value in found):
            return varying.of(found)
        raise varying.Split([tuple(values.values()) for values in each])

    def _unfold(self, *_: Any) -> NoReturn:
        raise CannotFold(self._key)

    __setattr__ = _unfold
    __class__ = property(_unfold)  # which `isinstance` reads
