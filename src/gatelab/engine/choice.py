"""Picks an engine and trains with it."""

import copy
import logging
from collections.abc import Callable
from functools import cache

import torch
from lightning.pytorch.utilities import rank_zero_only

from gatelab.data import GateDataModule
from gatelab.engine import eager, fast, guards, llvm, vmap
from gatelab.engine.harness import Harness, quiet_lightning
from gatelab.engine.merging import merging_is_exact
from gatelab.engine.muting import Unsupported
from gatelab.engine.tracing import Trace
from gatelab.errors import InputError, one_of
from gatelab.population import Population

ENGINES = "auto", "compiled", "vmap", "eager"
#: Above this many multiplications in one update, PyTorch's matrix kernels beat a SIMD lane per network.
LARGEST_COMPILED = 4_000_000
EAGER_SECONDS_PER_UPDATE = 2e-3

log = logging.getLogger(__name__)


def train(start: Population, harness: Harness, engine: str = "auto") -> Population:
    """`start` trained up to `max_steps`, and saved if the harness has a folder."""
    one_of("engine", engine, ENGINES)
    with harness.interruption, quiet_lightning():
        device = harness.trainer([]).strategy.root_device
        data = start.recipe.build_data()
        data.merge_repeats = merging_is_exact(start.recipe, harness)

        @cache
        def traced() -> Trace:
            module = start.module(0)
            guards.check_harness(harness)
            guards.check_hooks(module, data)
            guards.check_networks(start, module)
            return Trace(start, data, harness.options)

        reason = "asked for by name" if engine != "auto" else "the step is small and made of ordinary ops"
        for candidate in ENGINES[1:] if engine == "auto" else [engine]:
            # Each attempt works on a copy, because a trace can be found out half way through.
            population = _copy_of(start, harness.max_steps)
            population.serve(data, 0)
            try:
                _attempt(
                    candidate, population, harness, data, traced, device, reason, is_choice=engine == "auto"
                )
            except Unsupported as refusal:
                if engine != "auto":
                    raise InputError(
                        f"engine={engine}: {refusal}; use engine=auto or engine=eager."
                    ) from None
                reason = str(refusal)
            else:
                harness.save(population)
                harness.on_progress(1.0)
                return population
    raise AssertionError("eager refuses nothing")


def _attempt(
    engine: str,
    population: Population,
    harness: Harness,
    data: GateDataModule,
    traced: Callable[[], Trace],
    device: torch.device,
    reason: str,
    is_choice: bool,
) -> None:
    if engine == "eager":
        updates = int((harness.max_steps - population.progress["steps"]).clamp(min=0).sum())
        level = logging.WARNING if is_choice else logging.INFO
        rank_zero_only(log.log)(
            level,
            "Engine: eager (%s); expect about %s.",
            reason,
            _duration(updates * EAGER_SECONDS_PER_UPDATE),
        )
        return eager.fit(population, harness, data)
    trace = traced()
    backend: fast.Backend
    if engine == "vmap":
        backend = vmap.Vmap(trace.programs(vmap.decomposer), trace.arrays, trace.interval, device)
        log.info("Engine: vmap (%s).", reason)
    else:
        if device.type != "cpu":
            raise Unsupported("the compiler serves the CPU only")
        if is_choice and (work := _multiplications(trace)) > LARGEST_COMPILED:
            raise Unsupported(f"an update takes {work:,} multiplications, which suits matrix kernels")
        backend = llvm.Compiled(trace.programs(llvm.decomposer), trace.arrays, trace.interval)
        log.info("Engine: compiled (%s).", reason)
    fast.fit(population, harness, data, trace, backend)


def _multiplications(trace: Trace) -> int:
    update = trace.recorded["update"]
    products = [
        node
        for node in update.graph.nodes
        if str(node.target).split(".")[1:2] in (["mm"], ["addmm"], ["bmm"])
    ]
    return vmap.values_made(update) + sum(
        node.meta["value"].numel() * node.args[-1].meta["value"].shape[-2] for node in products
    )


def _copy_of(start: Population, max_steps: int) -> Population:
    population = copy.deepcopy(start, {id(start.recipe): start.recipe})
    population.history.extend_to(max_steps, population.weights)
    return population


def _duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("h", 3600), ("min", 60)) if seconds >= 2 * pair[1]), ("s", 1))
    return f"{max(1, round(seconds / size)):,} {unit}"
