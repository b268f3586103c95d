"""PyTorch's random ops as pure functions of the seed, the batch and the number of the call.

Every engine runs its steps with these, so dropout and noise are the same on all, and after resuming.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from population_trainer.core import randomness
from population_trainer.core.torch_internals import (
    OpOverload,
    TorchDispatchMode,
    relabel_generator,
    replacing_random_ops,
    schema_of,
)
from population_trainer.core.value_checks import check

aten = torch.ops.aten
BITS = 23  # of a uniform number. With one more, the middle of each interval would not fit in a float32.
WIDEST_RANGE = 2**30  # of whole numbers
GAMMA_TRIES = 8
NO_CALLS = 2**62  # no user's seed is this large


def key_of(seed: Tensor) -> Tensor:
    return randomness.stream(seed, "draws")


class SeededRandomOps:
    """An op is left to PyTorch if it is not in `RULES`, has a generator, or follows a `manual_seed`.

    The calls are counted in the seed of PyTorch's generator. So code that saves and restores the generator,
    as `torch.utils.checkpoint` does, gets the same draws again.
    """

    def __init__(
        self, key: Tensor, moment: Tensor, is_validation: bool = False, is_recorded: bool = False
    ) -> None:
        self.key, self.moment, self.is_validation, self.is_recorded = key, moment, is_validation, is_recorded
        # A recorder would see an op before a kernel could replace it, so there it takes the slower mode.
        self.replacing = _Mode(self._draw) if is_recorded else replacing_random_ops(RULES, self._draw)

    def __enter__(self) -> None:
        self.seed = torch.initial_seed()
        relabel_generator(NO_CALLS)
        self.replacing.__enter__()

    def __exit__(self, *error: Any) -> None:
        self.replacing.__exit__(*error)
        if _calls_so_far() is not None:
            relabel_generator(self.seed)

    def _key_of_call(self, call: int) -> Tensor:
        parts: Any = self.key, ~self.moment if self.is_validation else self.moment, torch.tensor(call)
        # On single numbers, NumPy's ops take a quarter of the time.
        key, moment, number = parts if self.is_recorded else (part.numpy()[None] for part in parts)
        key = randomness.stream(randomness.stream(key, moment), number)
        return key if self.is_recorded else torch.from_numpy(key)[0]

    def _draw(self, op: OpOverload, args: tuple, kwargs: dict[str, Any]) -> Any:
        formal = schema_of(op).arguments
        given = {a.name: None if a.name == "dtype" else a.default_value for a in formal}
        given |= dict(zip(given, args, strict=False)) | kwargs
        if given.get("generator") is None and (calls := _calls_so_far()) is not None:
            like = next((value for value in given.values() if isinstance(value, Tensor)), None)
            cells = _Cells(self._key_of_call(calls), given, like, self.is_recorded)
            rule = RULES[op.overloadpacket]
            result = NotImplemented if cells.dtype.is_complex else rule(cells, SimpleNamespace(**given))
            if result is not NotImplemented:
                relabel_generator(NO_CALLS + calls + 1)
                if "out" in given:
                    return kwargs["out"].resize_(result.shape).copy_(result)
                return args[0].copy_(result) if schema_of(op).is_mutable else result
        return op(*args, **kwargs)


def _calls_so_far() -> int | None:
    """None if the user's code has seeded the generator."""
    calls = torch.initial_seed() - NO_CALLS
    return calls if 0 <= calls < 2**32 else None


class _Mode(TorchDispatchMode):
    def __init__(self, draw: Callable[[OpOverload, tuple, dict[str, Any]], Any]) -> None:
        super().__init__()
        self.draw = draw

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        return self.draw(op, args, kwargs) if op.overloadpacket in RULES else op(*args, **kwargs)


class _Cells:
    """Random values in the shape, the type and the place that an op's arguments ask for."""

    def __init__(self, key: Tensor, given: dict[str, Any], like: Tensor | None, is_recorded: bool) -> None:
        self.dtype = given.get("dtype") or (torch.get_default_dtype() if like is None else like.dtype)
        self.device = given.get("device") or (None if like is None else like.device)
        shapes = [value.shape for name, value in given.items() if isinstance(value, Tensor) and name != "out"]
        self.shape = tuple(given["size"] if "size" in given else torch.broadcast_shapes(*shapes))
        self.key, self.is_recorded = key.to(self.device), is_recorded

    def accepts(self, is_valid: Tensor | bool) -> bool:
        """If not, a rule leaves the op to PyTorch, which has the message. A program checks at each step."""
        if self.is_recorded and isinstance(is_valid, Tensor):
            check(is_valid)
            return True
        return bool(is_valid.all() if isinstance(is_valid, Tensor) else is_valid)

    def uniform(self) -> Tensor:
        """On the open interval (0, 1)."""
        return self._uniform(0, math.prod(self.shape)).view(self.shape)

    def _uniform(self, start: int, stop: int) -> Tensor:
        words = randomness.short_words(self.key, torch.arange(start, stop, device=self.device), BITS)
        return (words.to(torch.float64 if self.dtype == torch.float64 else torch.float32) + 0.5) * 2.0**-BITS

    def normal(self) -> Tensor:
        """By Box and Muller's method, which gives two independent values for each logarithm."""
        count = math.prod(self.shape)
        pairs = -(-count // 2)
        radius, angle = (
            (-2 * self._uniform(0, pairs).log()).sqrt(),
            2 * math.pi * self._uniform(pairs, 2 * pairs),
        )
        return torch.cat([radius * angle.cos(), radius * angle.sin()])[:count].view(self.shape)

    def between(self, low: float, high: float) -> Any:
        if self.dtype in (torch.float16, torch.bfloat16):  # rounding would reach the upper end
            return NotImplemented
        return self.uniform() if (low, high) == (0, 1) else low + (high - low) * self.uniform()

    def integers(self, low: int, high: Any, dtype: torch.dtype) -> Any:
        if not isinstance(high, int) or not 0 < high - low <= WIDEST_RANGE:
            return NotImplemented
        return (low + randomness.integers(self.key.cpu(), self.shape, high - low)).to(self.device, dtype)


def _bernoulli(cells: _Cells, given: Any) -> Any:
    chance = given.p if hasattr(given, "p") else given.self
    if not cells.accepts((chance >= 0) & (chance <= 1)):
        return NotImplemented
    return (cells.uniform() < chance).to(cells.dtype)


def _dropout(cells: _Cells, given: Any) -> Any:
    """The op that dropout is on a GPU. On the CPU it is made of `bernoulli_`."""
    if given.train is False or not 0 < given.p < 1:
        return NotImplemented
    is_kept = cells.uniform() < 1 - given.p
    return given.input * is_kept / (1 - given.p), is_kept


def _normal(cells: _Cells, given: Any) -> Any:
    mean, deviation = getattr(given, "mean", None), getattr(given, "std", None)
    if mean is None or deviation is None:
        return cells.normal().to(cells.dtype)
    if not cells.accepts(deviation >= 0):
        return NotImplemented
    return (mean + deviation * cells.normal()).to(cells.dtype)


def _multinomial(cells: _Cells, given: Any) -> Any:
    """In float64, so that the engines' own rounding does not change the choice."""
    weights, count = given.self.detach().double(), given.num_samples
    if not cells.dtype.is_floating_point or weights.dim() not in (1, 2) or not weights.numel() or count < 1:
        return NotImplemented
    if not cells.accepts((weights >= 0) & (weights < math.inf) & (weights.sum(-1, keepdim=True) > 0)):
        return NotImplemented
    if given.replacement or count == 1:
        edges = weights.cumsum(-1)
        shares = randomness.uniform(cells.key.cpu(), (*weights.shape[:-1], count)).to(cells.device)
        return torch.searchsorted(edges, shares * edges[..., -1:], right=True)
    # Each category waits an exponential time, at the rate of its weight, and the first to arrive are drawn.
    waits = -randomness.uniform(cells.key.cpu(), cells.shape).to(cells.device).log()
    order = (weights / waits).argsort(dim=-1, descending=True, stable=True)
    return order[..., :count].contiguous() if count <= order.shape[-1] else NotImplemented


def _log_gamma_draws(cells: _Cells, shapes: Tensor) -> Tensor:
    """The logarithms, by Marsaglia and Tsang's method. A try fails less than once in 20."""
    key, shapes = cells.key.cpu(), shapes.detach().double()
    normal = randomness.normal(randomness.stream(key, "normal"), (GAMMA_TRIES, *cells.shape)).to(cells.device)
    logs = randomness.uniform(key, (GAMMA_TRIES + 1, *cells.shape)).to(cells.device).log()
    centre = shapes + 1 - 1 / 3  # for a shape that is larger by 1, which the last line makes up for
    cube = (1 + normal / (9 * centre).sqrt()) ** 3
    log_cube = cube.clamp(min=1e-300).log()
    is_taken = (cube > 0) & (logs[1:] < normal * normal / 2 + centre * (1 - cube + log_cube))
    result = torch.zeros_like(centre)
    for attempt in range(GAMMA_TRIES):
        result = log_cube[attempt].where(is_taken[attempt], result)
    return centre.log() + result + logs[0] / shapes


def _gamma(cells: _Cells, given: Any) -> Any:
    return _log_gamma_draws(cells, given.self).exp().to(cells.dtype).clamp(min=torch.finfo(cells.dtype).tiny)


def _dirichlet(cells: _Cells, given: Any) -> Any:
    limits = torch.finfo(cells.dtype)
    shares = _log_gamma_draws(cells, given.self).softmax(-1).to(cells.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)


def _permutation(cells: _Cells, given: Any) -> Any:
    if not 0 < given.n <= WIDEST_RANGE:
        return NotImplemented
    order = randomness.shuffled(cells.key.cpu(), torch.arange(given.n), given.n)
    return order.to(cells.device, getattr(given, "dtype", None) or torch.int64)


RULES: dict[Any, Callable[[_Cells, Any], Any]] = {
    **dict.fromkeys((aten.bernoulli, aten.bernoulli_), _bernoulli),
    **dict.fromkeys((aten.randn, aten.randn_like, aten.normal, aten.normal_), _normal),
    **dict.fromkeys((aten.rand, aten.rand_like), lambda cells, _: cells.between(0, 1)),
    aten.uniform_: lambda cells, given: cells.between(getattr(given, "from"), given.to),
    aten.exponential_: lambda cells, given: -cells.uniform().log() / given.lambd,
    aten.randint: lambda cells, g: cells.integers(
        getattr(g, "low", 0), g.high, getattr(g, "dtype", None) or torch.int64
    ),
    aten.randint_like: lambda cells, g: cells.integers(getattr(g, "low", 0), g.high, cells.dtype),
    aten.random_: lambda cells, g: cells.integers(getattr(g, "from", 0), getattr(g, "to", None), cells.dtype),
    aten.native_dropout: _dropout,
    aten.multinomial: _multinomial,
    aten._standard_gamma: _gamma,
    aten._sample_dirichlet: _dirichlet,
    aten.randperm: _permutation,
}
