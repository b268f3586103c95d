"""Which network is being built, and what a config gives for a swept key when none is."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

#: The Trainer's options that may differ between the networks of one fit.
OWN_OPTIONS = ("trainer.gradient_clip_val",)
#: The settings of the network that is being built, which is how a swept config gets its values.
BUILDING: ContextVar[dict[str, Any] | None] = ContextVar("building", default=None)


@contextmanager
def building(settings: dict[str, Any]) -> Iterator[None]:
    token = BUILDING.set(settings)
    try:
        yield
    finally:
        BUILDING.reset(token)


class CannotFold(BaseException):
    """These keys differ between the networks, and something needs one value of them for all.

    A sweep then gives each value a job of its own. It is no `Exception`, which OmegaConf would wrap.
    """

    def __init__(self, *keys: str) -> None:
        super().__init__(*keys)
        self.keys = keys


class SweptOption:
    """Stands for one of `OWN_OPTIONS` on its way to the trainer. Any other use of it unfolds the key."""

    def __init__(self, key: str) -> None:
        self.key = key

    def _refuse(self, *_: Any) -> NoReturn:
        raise CannotFold(self.key)

    __bool__ = __float__ = __int__ = __str__ = __format__ = __neg__ = __abs__ = __round__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __pow__ = __rpow__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __eq__(self, other: Any) -> bool:
        """OmegaConf compares values with its own markers."""
        return self._refuse() if isinstance(other, int | float) else self is other
